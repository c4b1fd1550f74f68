"""A heap that grows: when it does, when it does not, and what works on it."""

import sys

import numba
import numpy as np
import pytest
from threads import (
    assert_like_new,
    assert_painted,
    assert_sound,
    block_size,
    free,
    malloc,
    overwrite,
    paint,
    python,
    run,
)

import gpualloc as ga
from benchmarks.launch import to_host
from gpualloc._memory import pieces
from gpualloc._scatter import layout

MIB = 1 << 20
pytestmark = [pytest.mark.only("scatter"), pytest.mark.xdist_group("growing")]


@pytest.fixture
def h(new_heap):
    return new_heap("8MiB", max_size="512MiB")


@pytest.fixture
def sizes(crowd):
    """About 40 MiB of slots and runs."""
    return np.random.default_rng(0).integers(1, 80 * MIB // crowd, crowd)


@pytest.mark.parametrize("debug", [False, True])
def test_it_grows_in_a_kernel_and_shrinks_again(new_heap, sizes, debug):
    h = new_heap("8MiB", max_size="512MiB", debug=debug)
    first, colours = h.size, np.arange(sizes.size) % 251
    for _ in range(2):
        addresses = malloc(h, sizes)
        h.check()
        assert sizes.sum() < h.size == h.occupancy().size < 4 * sizes.sum()
        assert_sound(h, addresses, sizes)
        paint(h, addresses, np.minimum(sizes, 64), colours)
        assert_painted(h, addresses, np.minimum(sizes, 64), colours)
        free(h, addresses)
        grown = h.size
        assert (h.trim(), h.size, h.trim()) == (grown - first, first, 0)
        h.verify()


def test_a_heap_with_no_size_starts_small_and_may_take_most_of_the_memory(new_heap):
    h = new_heap(None)
    assert h.size <= 64 * MIB and h.max_size > 1024 * MIB and "max_size=" in repr(h)
    assert_like_new(h)
    p = h.malloc("300MiB")
    assert 300 * MIB < h.size < 450 * MIB and block_size(h, p) >= 300 * MIB


def test_capacity_speaks_of_the_present_size(h):
    size, promised = h.size, h.capacity("64KiB")
    assert malloc(h, [1 << 16] * promised).all() and h.size == size
    assert malloc(h, 1 << 16).all() and h.size > size


def test_it_stops_at_max_size_and_says_so(new_heap):
    h = new_heap("4MiB", max_size="16MiB")
    addresses = malloc(h, [1 << 18] * 100)
    assert 50 <= np.count_nonzero(addresses) < 64 and h.size == h.max_size == 16 * MIB
    pytest.raises(ga.HeapExhaustedError, h.check).match("max_size, which is 16.00 MiB")
    pytest.raises(ga.HeapExhaustedError, h.malloc, "1MiB").match("max_size")
    free(h, addresses)
    h.trim()
    assert h.size < 16 * MIB and malloc(h, [1 << 18] * 40).all()


def test_a_request_that_cannot_fit_takes_no_memory_and_harms_no_other(h):
    size = h.size
    assert not malloc(h, [1 << 40, -1, 512 * MIB]).any() and h.size == size
    pytest.raises(ga.HeapExhaustedError, h.check)
    assert malloc(h, 20 * MIB).all()


def test_grow_reaches_the_size_or_changes_nothing(h):
    h.grow("100MiB")
    size = h.size
    assert 100 * MIB <= size < 106 * MIB and h.capacity("1MiB") > 90
    h.grow(0)
    pytest.raises(ga.HeapExhaustedError, h.grow, "513MiB").match("its max_size is 512.00 MiB")
    table = h._engine.growing.space.table
    table[pieces.CAPACITY], capacity = table[pieces.COUNT] + 2, table[pieces.CAPACITY]
    pytest.raises(ga.HeapExhaustedError, h.grow, "400MiB").match("cannot grow the heap from")
    table[pieces.CAPACITY] = capacity
    assert h.size == size
    assert_like_new(h)


def test_a_fixed_heap_neither_grows_nor_shrinks(new_heap):
    h = new_heap("2MiB")
    h.grow("2MiB")
    assert (h.trim(), h.size, h.max_size) == (0, 2 * MIB, 2 * MIB)
    pytest.raises(ga.HeapExhaustedError, h.grow, "3MiB").match("fixed at 2.00 MiB")


def test_blocks_and_views_stay_where_they_are(h):
    low = h.malloc(400)
    between, high = h.malloc("200MiB"), h.malloc("50MiB")
    views = [h.view(p, 100, np.int32) for p in (low, high)]
    for p in (low, high):
        h.write(p, np.arange(100, dtype=np.int32))
    h.free(between)
    assert h.trim() >= 128 * MIB and len(h._engine.growing.mapped()) == 2
    h.verify()
    assert not block_size(h, between + 100 * MIB).any()
    free(h, between + 100 * MIB)
    pytest.raises(ga.InvalidFreeError, h.check)
    pytest.raises(ValueError, h.read, between + 100 * MIB, 1, np.uint8).match("not inside")
    top = h._engine.growing.mapped()[-1].stop
    assert (
        malloc(h, [30 * MIB] * 3).all() and h._engine.growing.mapped()[-1].stop == top
    )  # in the hole
    h.grow(h.max_size)
    h.close()
    assert all(np.array_equal(to_host(view), np.arange(100)) for view in views)


def test_reset_keeps_the_size_and_its_holes(h):
    between, _ = h.malloc("100MiB"), h.malloc("50MiB")
    h.free(between)
    h.trim()
    size = h.size
    h.reset()
    h.verify()
    assert h.size == size and malloc(h, [MIB] * 100).all()


def test_verify_and_the_plot_know_of_pages_with_no_memory(h):
    pytest.importorskip("matplotlib")
    between, _ = h.malloc("100MiB"), h.malloc("50MiB")
    assert "White" not in h.plot().axes[0].get_title()
    h.free(between)
    h.trim()
    assert "White has no memory" in h.plot().axes[0].get_title()
    page = h._engine.growing.mapped()[0].stop
    overwrite(h, layout.state_address(h._handle, page), np.zeros(1, np.int64))
    pytest.raises(ga.HeapCorruptionError, h.verify).match(f"page {page} has no memory")


def _fill_rows(i, r, out, lengths):
    if i % 2:
        w = r.writer(i)
        for k in range(lengths[i]):
            w.append(k)
        w.close()
    else:
        for k in range(lengths[i]):
            r.append(i, k)


def _sum_a_list(i, h, out, lengths):
    items = ga.heap_list(h, np.int64)
    for k in range(lengths[i]):
        items.append(k)
    for item in items:
        out[i] += item


def test_rows_writers_and_lists_make_it_grow(new_heap, backend, crowd):
    h = new_heap("1MiB", max_size="512MiB")
    is_slow, first = backend == "simulator", h.size
    lengths = np.arange(crowd) % 7 * (10 if is_slow else 60)
    if is_slow:
        h.malloc(h.occupancy().largest_free_block)
    with ga.Ragged(h, crowd, np.int64) as r:
        run(_fill_rows, r, lengths)
        offsets, values = map(to_host, r.to_csr())
        assert h.size > first and np.array_equal(np.diff(offsets), lengths)
        assert np.array_equal(values, np.arange(values.size) - np.repeat(offsets[:-1], lengths))
    h.trim()
    trimmed = h.size
    assert np.array_equal(run(_sum_a_list, h, lengths), lengths * (lengths - 1) // 2)
    h.check()
    assert h.size > trimmed


def test_a_pool_in_it_makes_it_grow(h):
    with ga.Pool(heap=h) as pool:
        array = pool.zeros(10 * MIB, np.int32)
        assert h.size > 40 * MIB and not to_host(array).any()
        del array
    h.trim()
    assert h.size < 12 * MIB


_NUMPY_IN_A_KERNEL = """
import numpy as np, gpualloc as ga
from numba import cuda
h = ga.heap.init()

@ga.heap_jit(h)
def kernel(out):
    made = np.zeros(2**18, np.int32)
    made[-1] = 7
    cuda.syncthreads()
    out[cuda.grid(1)] = made[0] + made[-1]

kernel[4, 64](out := np.zeros(256))
h.check()
assert (out == 7).all() and h.size > 2**26
"""


@pytest.mark.cuda
def test_numpy_in_a_kernel_makes_it_grow():
    done = python("-c", _NUMPY_IN_A_KERNEL)
    assert done.returncode == 0, done.stderr


@pytest.mark.cpu
def test_it_grows_for_a_function_that_holds_the_interpreter_lock():
    with ga.heap.init(backend="cpu") as h:
        assert numba.njit(lambda h: ga.heap_malloc(h, 100 * MIB))(h) and h.size > 100 * MIB


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"strategy": "circular"}, ValueError, "a circular heap cannot grow"),
        ({"size": "4MiB", "max_size": "2MiB"}, ValueError, "is more than max_size"),
        ({"max_size": "4KiB"}, ValueError, "at least 1 MiB, but max_size"),
        ({"max_size": "lots"}, ValueError, "max_size"),
        ({"max_size": 2.5}, TypeError, "max_size"),
        ({"max_size": sys.maxsize}, ValueError, "at most 2 TiB"),
        ({"max_size": "1MiB", "page_size": "1MiB"}, ValueError, "too small"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, message):
    pytest.raises(error, ga.heap.init, backend="cpu", **arguments).match(message)
