"""What a heap made with `debug=True` catches."""

import threading
import warnings

import numpy as np
import pytest
from threads import (
    assert_like_new,
    assert_painted,
    assert_sound,
    block_size,
    free,
    malloc,
    malloc_aligned,
    overwrite,
    paint,
    realloc,
)

from gpualloc import HeapCorruptionError, HeapLeakWarning, InvalidFreeError
from gpualloc._debug import quarantine

SIZES = [1, 15, 16, 100, 4096, 50_001]


@pytest.fixture
def h(new_heap):
    return new_heap("4MiB", debug=True)


def expect_stray_write(h, where, p, size):
    with pytest.raises(HeapCorruptionError, match=rf"^1 stray .*{where}.* {p:#x}, of {size} bytes"):
        h.check()
    h.check()


@pytest.mark.parametrize("freed", [False, True])
def test_one_byte_past_either_end_is_caught(h, freed):
    for size in SIZES:
        for where, offset in (("past the end", size), ("before the start", -1)):
            p = malloc(h, size)[0]
            paint(h, p, size, 0)
            h.check()
            paint(h, p + offset, 1, 0)
            free(h, p * freed)
            expect_stray_write(h, where, p, size)


def test_aligned_and_shrunk_blocks_are_guarded(h):
    p = malloc_aligned(h, 100, 1024)[0]
    paint(h, p - 900, 1, 0)
    expect_stray_write(h, "before the start", p, 100)
    assert realloc(h, p, 33)[0] == p
    paint(h, p + 33, 1, 0)
    expect_stray_write(h, "past the end", p, 33)


def test_shrinking_does_not_hide_an_overrun(h):
    p = malloc(h, 100)[0]
    paint(h, p, 101, 0)
    realloc(h, p, 50)
    expect_stray_write(h, "past the end", p, 100)


def test_a_write_after_free_is_caught(h):
    for size in SIZES:
        for offset in {0, size // 2, size - 1}:
            p = malloc(h, size)[0]
            free(h, p)
            assert p not in malloc(h, [size] * 2)
            paint(h, p + offset, 1, 0)
            expect_stray_write(h, "to the block", p, size)


def test_a_write_after_free_is_remembered_when_the_memory_is_reused(h):
    p = malloc(h, 100)[0]
    free(h, p)
    paint(h, p, 1, 0)
    assert_like_new(h)
    expect_stray_write(h, "to the block", p, 100)


def test_the_quarantine_lets_blocks_go_when_it_comes_round(new_heap):
    h = new_heap("1MiB", debug=True)
    first = malloc(h, 16)[0]
    free(h, first)
    paint(h, first, 1, 0)
    for _ in range(3):
        free(h, malloc(h, np.full(700, 16)))
    with h._engine.access(None) as memory:
        assert h._keeper._inner.blocks(memory)[0].size == 2048
    expect_stray_write(h, "to the block", first, 16)


def test_a_destroyed_header_is_reported_once_and_never_believed(h):
    p = malloc(h, 100)[0]
    paint(h, p - 64, 64, 0x7F)
    free(h, p)
    with pytest.raises(HeapCorruptionError, match=f"about {p:#x} that its size was overwritten"):
        h.check()
    pytest.raises(InvalidFreeError, h.check)
    h.check()
    h.verify()


def test_fresh_blocks_are_poisoned_and_exactly_as_large_as_asked(h):
    addresses = malloc(h, SIZES)
    assert block_size(h, addresses).tolist() == SIZES
    assert_painted(h, addresses, SIZES, 0xCD)
    free(h, addresses)
    assert_painted(h, addresses, SIZES, 0xDD)


def test_the_quarantine_costs_no_request_its_block(new_heap, backend):
    h = new_heap("1MiB" if backend == "simulator" else "4MiB", debug=True)
    count = h.capacity(3000)
    for _ in range(3):
        if h.strategy == "scatter":
            addresses = malloc(h, np.full(count, 3000))
        else:  # it makes its promise to one thread at a time
            addresses = np.array([h.malloc(3000) for _ in range(count)])
        assert_sound(h, addresses, 3000)
        assert malloc(h, 3000)[0] == 0
        assert h.capacity(3000) == 0
        free(h, addresses)
    assert h.capacity(3000) == count


def test_leaks_are_listed_by_size_and_by_thread(h, backend):
    addresses = malloc(h, [10, 10, 500, 7, 10])
    free(h, addresses[[0, 3]])
    from_host = h.malloc(9000)
    leaks = h.leaks()
    assert leaks.addresses.tolist() == sorted([*addresses[[1, 2, 4]], from_host])
    assert list(leaks.by_size().items()) == [(9000, (1, 9000)), (500, (1, 500)), (10, (2, 20))]
    by_thread = leaks.by_thread()
    assert by_thread.pop(-1) == (1, 9000)
    if backend == "cpu":
        ((worker, held),) = by_thread.items()
        assert held == (3, 520) and worker != threading.get_ident()
    else:
        assert by_thread == {1: (1, 10), 2: (1, 500), 4: (1, 10)}
    assert "4 live blocks" in str(leaks) and "host" in str(leaks)


def test_close_warns_of_leaks_once_and_only_then(h, new_heap):
    malloc(h, [24, 24])
    with pytest.warns(HeapLeakWarning, match=r"2 live blocks, 48 B"):
        h.close()
    clean, plain = new_heap(debug=True), new_heap()
    clean.free(clean.malloc(5))
    plain.malloc(5)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for quiet in (h, clean, plain):
            quiet.close()


def test_an_ordinary_heap_has_no_leak_report(new_heap):
    with pytest.raises(ValueError, match="debug=True"):
        new_heap().leaks()


def test_a_frame_that_never_leaves_the_quarantine_hangs_no_request(new_heap, backend):
    if backend == "simulator":
        pytest.skip("the wait takes too long to simulate")
    h = new_heap("1MiB", debug=True)
    h.malloc(h.occupancy().largest_free_block)
    overwrite(h, h._keeper._ring + quarantine._ADDED, np.array([1]))
    assert malloc(h, 16)[0] == 0
