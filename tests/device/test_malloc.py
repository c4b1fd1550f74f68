"""heap_malloc and heap_free: sizes, reuse and wrong frees."""

import numpy as np
import pytest
from threads import (
    assert_like_new,
    assert_painted,
    assert_sound,
    block_size,
    free,
    malloc,
    paint,
    run,
)

from benchmarks.launch import for_each, to_backend, to_host
from gpualloc import HeapExhaustedError, InvalidFreeError, heap_block_size, heap_free, heap_malloc
from gpualloc._scatter.size_classes import class_of, slot_bytes


def test_a_crowd_gets_separate_blocks_that_other_threads_free(either_heap, crowd):
    h, rng = either_heap, np.random.default_rng(1)
    sizes = rng.integers(0, 600, crowd)
    addresses = malloc(h, sizes)
    assert_sound(h, addresses, sizes)
    now = h.occupancy()
    assert (now.live_blocks, now.used_bytes) == (crowd, block_size(h, addresses).sum())
    free(h, rng.permutation(addresses))
    h.check()
    assert_like_new(h)


@pytest.mark.parametrize("page_size", [4096, 32768, 262144])
def test_sizes_on_every_boundary_can_be_written_to_the_last_byte(new_heap, page_size):
    h = new_heap(400 * page_size + (4 << 20), page_size=page_size)
    limits = [slot_bytes(c + 1) for c in range(class_of(page_size // 2))]
    sizes = np.add.outer([*limits, page_size, 2 * page_size, 33 * page_size], [-1, 0, 1]).ravel()
    addresses = malloc(h, sizes)
    assert_sound(h, addresses, sizes)
    usable, colours = block_size(h, addresses), 1 + np.arange(sizes.size) % 255
    paint(h, addresses, usable, colours)
    assert_painted(h, addresses, usable, colours)
    free(h, addresses)
    assert_like_new(h)


def _usable_size(i, h, out, sizes):
    p = heap_malloc(h, sizes[i])
    out[i] = heap_block_size(h, p)
    heap_free(h, p)


def test_every_size_gets_at_least_what_it_asked_and_little_more(new_heap, backend):
    h = new_heap("16MiB", page_size=4096) if backend == "simulator" else new_heap("1GiB")
    step = 13 if backend == "simulator" else 1
    for sizes in np.array_split(np.arange(1, h.page_size + 2, step), 40):
        usable = run(_usable_size, h, sizes)
        assert (usable >= sizes).all()
        assert (usable <= 1.0625 * sizes + 15)[sizes <= h.page_size // 2].all()


def test_every_class_of_the_largest_page_holds_its_sizes():
    for size_class in range(2, class_of(2 << 20) + 1):
        smallest, largest = slot_bytes(size_class - 1) + 1, slot_bytes(size_class)
        assert class_of(smallest) == class_of(largest) == size_class
        assert largest % 16 == 0


def test_zero_bytes_gives_unique_smallest_blocks(either_heap):
    addresses = malloc(either_heap, np.zeros(70))
    assert_sound(either_heap, addresses, 0)
    assert block_size(either_heap, addresses).max() <= 16


def test_impossible_sizes_give_null_and_are_recorded(either_heap):
    h = either_heap
    wrapping = [(1 << bits) + extra for bits in (31, 32, 40, 48, 62) for extra in (0, 16)]
    sizes = [-1, -16, -(2**63), -(2**32) + 16, h.size, 2**63 - 1, 2**63 - 16, *wrapping]
    assert not malloc(h, sizes).any()
    assert h.occupancy().failed_allocations == len(sizes)
    with pytest.raises(HeapExhaustedError, match=f"{len(sizes)} allocations failed"):
        h.check()
    assert_like_new(h)


def _with_each_integer_type(i, h, out, small, unsigned):
    p, q, r = heap_malloc(h, small[0]), heap_malloc(h, unsigned[0]), heap_malloc(h, unsigned[1])
    out[0], out[1], out[2] = heap_block_size(h, p), heap_block_size(h, q), r


def test_sizes_may_be_of_any_integer_type(h, backend):
    arrays = np.zeros(3, np.int64), np.array([255], np.uint8), np.array([48, 2**64 - 1], np.uint64)
    out, *sizes = (to_backend(array, backend) for array in arrays)
    for_each(_with_each_integer_type, backend)(1, h, out, *sizes)
    assert to_host(out).tolist() == [256, 48, 0]


def test_freeing_null_does_nothing(either_heap):
    free(either_heap, [0, 0])
    either_heap.check()
    assert_like_new(either_heap)


def test_a_wrong_free_changes_nothing_and_is_reported(either_heap, new_heap):
    h = either_heap
    slot, gone, large, gone_large = malloc(h, [48, 48, 3 * h.page_size, h.page_size]).tolist()
    free(h, [gone, gone_large])
    foreign = new_heap("1MiB").malloc(48)
    wrong = [
        *(slot + 1, slot + 16, slot + 4800, gone, gone_large, large + 16, large + h.page_size),
        *(foreign, 16, -16, 2**63 - 16, -(2**63), slot + 2**32, slot - 2**32, slot + 2**56),
        *(h._handle.origin - 16, h._engine.memory.address + h.size),
    ]
    before = h.occupancy()
    assert not block_size(h, wrong).any()
    for address in wrong:
        free(h, address)
        with pytest.raises(InvalidFreeError, match=rf"^1 invalid call.* {address % 2**64:#x},"):
            h.check()
    h.check()
    assert h.occupancy() == before
    free(h, [slot, large])
    assert_like_new(h)


@pytest.mark.parametrize("size", [16, 48, 100_000])
def test_of_many_threads_that_free_one_block_one_wins(either_heap, size):
    h = either_heap
    kept, *blocks = malloc(h, np.full(4, size))
    free(h, np.tile(blocks, 45))
    with pytest.raises(InvalidFreeError, match=r"^132 invalid calls"):
        h.check()
    assert h.occupancy().live_blocks == 1
    free(h, kept)
    assert_like_new(h)


def test_check_raises_misuse_first_and_clears_each_record(h):
    malloc(h, -7)
    free(h, 32)
    with pytest.raises(InvalidFreeError):
        h.check(exhaustion=False)
    h.check(exhaustion=False)
    with pytest.raises(MemoryError, match="1 allocation failed; the first asked for -7 bytes"):
        h.check()
    h.check()
    malloc(h, [-9, -9])
    with pytest.raises(HeapExhaustedError, match="2 allocations failed; the first asked for -9"):
        h.check()
    assert h.occupancy().failed_allocations == 3


def _allocate_and_free_apart(i, h, out, addresses):
    """Neighbours free and allocate in opposite branches, and loop for different lengths."""
    if i % 3 == 0:
        heap_free(h, addresses[i])
    elif i % 3 == 1:
        for k in range(i % 7):
            heap_free(h, out[i])
            out[i] = heap_malloc(h, 16 + 40 * ((i + k) % 5))
    elif i % 32 == 2:
        out[i] = heap_malloc(h, 64)


def test_lanes_need_not_be_converged(either_heap, crowd):
    h, i = either_heap, np.arange(crowd)
    old = malloc(h, np.full(crowd, 56))
    new = run(_allocate_and_free_apart, h, old)
    expected = ((i % 3 == 1) & (i % 7 != 0)) | ((i % 3 == 2) & (i % 32 == 2))
    assert np.array_equal(new != 0, expected)
    live = np.concatenate([old[i % 3 != 0], new[expected]])
    assert_sound(h, live, 16)
    free(h, live)
    h.check()
    assert_like_new(h)


def _use_either_heap(i, heaps, out):
    h = heaps[i % 2]
    heap_free(h, out[i])
    out[i] = heap_malloc(h, 64 if i % 5 else -1)


def test_neighbouring_lanes_can_use_different_heaps(new_heap, backend, crowd):
    heaps, i = (new_heap(), new_heap()), np.arange(crowd)
    out = to_backend(np.zeros(crowd, np.int64), backend)
    for _ in range(2):
        for_each(_use_either_heap, backend)(crowd, heaps, out)
    for parity, h in enumerate(heaps):
        own = to_host(out)[i % 2 == parity]
        assert_sound(h, own[own != 0], 64)
        assert h.occupancy().failed_allocations == 2 * np.sum(own == 0)
        h.check(exhaustion=False)
