"""What the circular heap does that the scatter heap does not."""

from dataclasses import replace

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
    raw_bytes,
    realloc,
)

from benchmarks import requests
from benchmarks.space import fill_share
from gpualloc import HeapCorruptionError
from gpualloc._circular import arcs, layout
from gpualloc._core.occupancy import summarise

pytestmark = pytest.mark.only("circular")


def test_a_block_takes_its_size_rounded_to_16_and_a_header(h):
    empty, sizes = h.occupancy(), np.array([0, 1, 16, 17, 1050, 1500, 3 * h.page_size + 1])
    usable = block_size(h, malloc(h, sizes))
    assert usable.tolist() == [16, 16, 16, 32, 1056, 1504, 3 * h.page_size + 16]
    now = h.occupancy()
    rows = [(r.block_size, r.live_blocks, r.used_bytes, r.reserved_bytes) for r in now.classes]
    assert rows[:3] == [(16, 3, 48, 96), (32, 1, 32, 48), (2048, 2, 2560, 2592)]
    assert 16 * 7 <= empty.free_bytes - now.free_bytes - now.used_bytes <= 2 * 16 * 7
    assert h.strategy == "circular" and "circular" in repr(h)


def test_realloc_grows_into_free_neighbours_and_gives_its_tail_back(tiny):
    size = tiny.size // 5 // 16 * 16  # such blocks follow each other from the start
    first, second, third = (tiny.malloc(size) for _ in range(3))
    paint(tiny, first, 999, 7)
    free(tiny, second)
    for wanted in (size + 1, 2 * size + 16, 999, size):
        assert realloc(tiny, first, wanted)[0] == first
        assert block_size(tiny, first)[0] == -(-wanted // 16) * 16
        assert_sound(tiny, np.array([first, third]), 999)
    assert realloc(tiny, first, 2 * size + 17)[0] == 0
    assert_painted(tiny, [first], 999, 7)
    assert tiny.malloc(size) == second


def test_the_room_that_is_left_anywhere_is_found(tiny):
    addresses = malloc(tiny, np.full(tiny.capacity(2000), 2000))
    while size := tiny.occupancy().largest_free_block:
        assert malloc(tiny, [size + 1])[0] == 0
        addresses = np.append(addresses, malloc(tiny, size))
    assert_sound(tiny, addresses, 1)
    free(tiny, addresses)
    assert_like_new(tiny)


@pytest.mark.parametrize("size", [513, 4097, 65537, 2**18 - 15, 246_000])
def test_any_one_size_fills_nine_tenths(new_heap, size):
    h = new_heap("4MiB")
    assert h.capacity(size) * size > 0.9 * h.size


def test_sizes_of_all_kinds_fill_a_small_heap(new_heap, backend):
    if backend == "simulator":
        pytest.skip("the benchmarks do not run in the simulator")
    assert fill_share(new_heap("4MiB"), requests.log_uniform, 8192) > 0.85


def test_small_blocks_in_more_than_half_of_the_heap_leave_room_for_a_large_one(new_heap):
    h = new_heap("8500KiB")
    assert malloc(h, np.full(int(0.55 * h.size) // 2048, 2032)).all()
    assert h.occupancy().largest_free_block > h.size // 12


def test_an_overrun_into_the_next_header_is_named(tiny):
    p = tiny.malloc(48)
    paint(tiny, p, 49, 0)
    with pytest.raises(HeapCorruptionError, match=f"{p + 48:#x} .* was the block before overrun"):
        tiny.verify()


def test_verify_names_each_flipped_bit(tiny):
    h = tiny._handle
    live = (tiny.malloc(tiny.size // 4) - h.origin) // 16 - 1
    spare = layout.arc_start(h, h.arc_count - 2)
    note = layout.arc_address(h, h.arc_count - 2)

    def mark(position, is_held):
        return layout.word_address(h, position), position % 32 + 32 * is_held

    positions = [
        mark(p, held) for p in (live, live + 3, spare, spare + 3, h.positions) for held in (0, 1)
    ]
    positions += [(layout.header_address(h, position), 1) for position in (live, spare)]
    positions += [(note, 3), (note, arcs.LIVE_SHIFT), (note + layout.CURSOR_OFFSET, 0)]
    for address, bit in positions:
        tiny.verify()
        sound = raw_bytes(tiny, address + bit // 8, 1)
        overwrite(tiny, address + bit // 8, sound ^ np.uint8(1 << bit % 8))
        with pytest.raises(HeapCorruptionError, match=r"segment at|arc \d+|ends of the ring"):
            tiny.verify()
        overwrite(tiny, address + bit // 8, sound)


@pytest.mark.parametrize("largest", [16, 3000, 50_000])
def test_occupancy_counted_where_the_heap_lives_agrees_with_its_marks(tiny, largest):
    rng = np.random.default_rng(largest)
    addresses = malloc(tiny, rng.integers(1, largest + 1, 60))
    for gone in (addresses[::3], addresses[1::3], addresses[2::3], [0]):
        with tiny._engine.access(None) as memory:
            from_the_marks = summarise(tiny.size, 0, tiny._keeper.survey(memory))
        assert replace(tiny.occupancy(), failed_allocations=0) == from_the_marks
        free(tiny, gone)
