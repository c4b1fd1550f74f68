"""The host reads a list's items, and never takes its header for them."""

import numpy as np
import pytest
from threads import run

import gpualloc as ga
from benchmarks.launch import to_host


def _count_up(i, h, out, lengths, wants_view):
    items = ga.heap_list(h, np.int64)
    for k in range(lengths[i]):
        items.append(100 * i + k)
    out[i] = ga.heap_address(items.view()) if wants_view[i] else ga.heap_address(items)


def _free(i, h, out, addresses):
    ga.heap_list_at(h, addresses[i], np.int64).free()


def test_read_list_returns_a_copy_of_the_items(either_heap):
    h = either_heap
    empty, full = run(_count_up, h, [0, 40], False)
    items = h.read_list(full, "int64")
    assert items.dtype == np.int64 and items.tolist() == list(range(100, 140))
    items[:] = 0
    assert h.read_list(full, np.int64)[0] == 100
    for p in (empty, 0):
        assert (h.read_list(p, np.int64).shape, h.read_list(p, np.int64).dtype) == ((0,), np.int64)


def test_read_list_names_what_is_wrong(either_heap):
    h = either_heap
    p, freed, view = run(_count_up, h, 9, [False, False, True])
    run(_free, h, freed)
    for address in (freed, view, p + 16, h.malloc(48), h.malloc(1), 16, -16, 2**70):
        with pytest.raises(ga.InvalidListError, match="is not the address of a live list"):
            h.read_list(address, np.int64)
    with pytest.raises(ValueError, match="was made with another dtype than float64"):
        h.read_list(p, np.float64)
    with pytest.raises(TypeError, match=r"read_list\(\): dtype must be"):
        h.read_list(p, object)
    with pytest.raises(TypeError, match="p must be an integer"):
        h.read_list(0.5, np.int64)
    h.check()
    h.reset()
    with pytest.raises(ga.InvalidListError):
        h.read_list(p, np.int64)


def test_gather_takes_lists_and_their_views(either_heap):
    h = either_heap
    addresses = run(_count_up, h, [2, 0, 30, 3, 30], [False, False, False, True, True])
    offsets, values = map(to_host, h.gather(addresses, [2, 0, 20, 3, 1], np.int64))
    assert offsets.tolist() == [0, 2, 2, 22, 25, 26]
    assert values.tolist() == [0, 1, *range(200, 220), 300, 301, 302, 400]
    with pytest.raises(ValueError, match=r"1 of the 1 blocks: the list at 0x.* has 2 items, not 3"):
        h.gather(addresses[:1], 3, np.int64)
    with pytest.raises(ValueError, match="was made with another dtype than int32"):
        h.gather(addresses[:1], 1, np.int32)


@pytest.mark.parametrize("method", ["read", "view"])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_lists_address_is_not_read_as_an_array(h, method, dtype):
    (p,) = run(_count_up, h, 2, False)
    with pytest.raises(ValueError, match=r"is the address of a list.*h\.read_list"):
        getattr(h, method)(p, 2, dtype)
