"""calloc, realloc, aligned and pitched blocks."""

import numpy as np
import pytest
from threads import (
    assert_like_new,
    assert_painted,
    assert_sound,
    block_size,
    calloc,
    free,
    malloc,
    malloc_aligned,
    paint,
    realloc,
    run,
)

from gpualloc import InvalidAlignmentError, InvalidFreeError, heap_malloc_pitched


def test_calloc_zeroes_recycled_memory(either_heap):
    h = either_heap
    everything = h.occupancy().largest_free_block
    whole = h.malloc(everything)
    h.write(whole, np.full(everything, 0xFF, np.uint8))
    h.free(whole)
    sizes = np.array([0, 1, 15, 17, 1050, h.page_size // 2, h.page_size + 3] * 5)
    addresses = calloc(h, sizes)
    assert_sound(h, addresses, sizes)
    assert_painted(h, addresses, block_size(h, addresses), 0)
    assert calloc(h, -1)[0] == 0


def test_realloc_keeps_the_contents_through_every_kind_of_block(either_heap):
    h, colours = either_heap, np.arange(1, 41)
    addresses, old = np.zeros(40, np.int64), 0
    for size in (5, 16, 17, 1001, h.page_size // 2 + 1, 3 * h.page_size, 700, 0, 40):
        addresses = realloc(h, addresses, size)
        assert_sound(h, addresses, size)
        assert_painted(h, addresses, min(old, size), colours)
        paint(h, addresses, size, colours)
        old = size
    assert h.occupancy().live_blocks == 40
    free(h, addresses)
    h.check()
    assert_like_new(h)


def test_realloc_stays_in_place_when_the_size_fits(either_heap):
    h = either_heap
    addresses = malloc(h, [1, 1050, h.page_size + 1])
    assert np.array_equal(realloc(h, addresses, block_size(h, addresses)), addresses)
    assert np.array_equal(realloc(h, addresses, 1), addresses)
    h.check()


@pytest.mark.only("scatter")
def test_shrinking_a_run_gives_its_pages_back(h):
    p = malloc(h, 100 * h.page_size)
    assert realloc(h, p, 2 * h.page_size + 1) == p
    assert h.occupancy().used_bytes == 3 * h.page_size
    h.verify()


@pytest.mark.parametrize("size", [-1, 2**40])
def test_a_failed_realloc_leaves_the_block_intact(either_heap, size):
    p = malloc(either_heap, 100)
    paint(either_heap, p, 100, 7)
    assert realloc(either_heap, p, size)[0] == 0
    assert_sound(either_heap, p, 100)
    assert_painted(either_heap, p, 100, 7)


def test_realloc_of_a_dead_block_is_misuse(either_heap):
    p = malloc(either_heap, 100)
    free(either_heap, p)
    assert realloc(either_heap, p, 10)[0] == 0
    with pytest.raises(InvalidFreeError, match=f"heap_realloc of {p[0]:#x}"):
        either_heap.check()
    assert_like_new(either_heap)


@pytest.mark.parametrize("page_size", [4096, 65536])
@pytest.mark.parametrize("debug", [False, True])
def test_aligned_blocks_are_aligned(new_heap, page_size, debug):
    h = new_heap(page_size=page_size, debug=debug)
    grid = np.meshgrid([0, 1, 48, 513, 1050, 2049, 5000, 33_000] * 3, 1 << np.arange(13))
    sizes, alignments = (axis.ravel() for axis in grid)
    addresses = malloc_aligned(h, sizes, alignments)
    assert_sound(h, addresses, sizes)
    assert not (addresses % alignments).any()
    free(h, addresses)
    h.check()
    assert_like_new(h)


@pytest.mark.parametrize("alignment", [0, 3, 48, -16, 8192, 2**32 + 16, -(2**63)])
def test_any_other_alignment_is_misuse(h, alignment):
    assert malloc_aligned(h, 64, alignment)[0] == 0
    with pytest.raises(InvalidAlignmentError, match=f"alignment {alignment}, which is not"):
        h.check()


def _pitched(i, h, out, widths, heights, wants_pitch):
    p, pitch = heap_malloc_pitched(h, widths[i], heights[i])
    out[i] = pitch if wants_pitch[i] else p


def test_pitched_blocks_and_pitches_are_multiples_of_512(either_heap):
    widths, heights = np.array([0, 1, 512, 513, 11_520, 9]), np.array([3, 1, 5, 7, 100, 0])
    pitches = run(_pitched, either_heap, widths, heights, True)
    assert pitches.tolist() == [512, 512, 512, 1024, 11_776, 512]
    addresses = run(_pitched, either_heap, widths, heights, False)
    assert_sound(either_heap, addresses, pitches * heights)
    assert not (addresses % 512).any()


def test_an_impossible_pitched_block_gives_two_zeros(h):
    widths = [-1, 5, -512, 2**63 - 1, 2**32, 512, 2**20]
    heights = [5, -1, -512, 1, 2**32, 2**55, 2**20]
    for wants_pitch in (False, True):
        assert not run(_pitched, h, widths, heights, wants_pitch).any()


def test_lanes_that_zero_and_move_blocks_together_keep_to_each_ones_bytes(either_heap, backend):
    """Large, small, odd and failed requests lie side by side in each warp."""
    h, rng = either_heap, np.random.default_rng(5)
    sizes = rng.choice(
        [0, 17, 511, 512, 527, 3000, 40_001, -1], 20 if backend == "simulator" else 300
    )
    dirt = malloc(h, 2 * abs(sizes))
    paint(h, dirt, block_size(h, dirt), 0xFF)
    free(h, dirt)
    blocks, colours = calloc(h, sizes), 1 + np.arange(sizes.size) % 250
    assert np.array_equal(blocks != 0, sizes >= 0)
    blocks, colours, usable = (
        blocks[sizes >= 0],
        colours[sizes >= 0],
        block_size(h, blocks[sizes >= 0]),
    )
    assert_painted(h, blocks, usable, 0)
    paint(h, blocks, usable, colours)
    wanted = np.where(np.arange(blocks.size) % 5, 2 * usable + 16, 1 << 40)
    moved = realloc(h, blocks, wanted)
    assert np.array_equal(moved != 0, wanted < 1 << 40)
    assert_painted(h, np.where(moved != 0, moved, blocks), usable, colours)
    h.check(exhaustion=False)
    h.verify()
