"""Packing a group in full: a *window* of its chunks at a time, from the newest back.

A GPU is slow to write part of a 32-byte sector, and a chunk seldom starts at one. So a window's
chunks are first sorted by row, and then neighbours in the result are written together. The first
window also has the rows' tails. The warps of a group's team take the windows in turn.
"""

from typing import NamedTuple

from ..._compiler.link.registry import device
from ..._core.together import largest, running_sum, running_sum32
from ..._primitives.instruction import I32
from ..._primitives.integers import divide, narrow, smaller, wide_product
from ..._primitives.lanes import WHOLE_WARP, lane_number, sync_lanes, warp_size
from ..._primitives.staging import read, read32, read_pair, take_number, write32, write_pair
from ..._primitives.words import load, load_bytes
from ..exports import columns
from ..exports.columns import Columns, set_run
from . import groups, stage
from .books import GROUP_ROWS, HAS_COUNTS, HAS_SPILLED, TAILS_MASK, WINDOW_CHUNKS

# The room has the runs, each row's start and tail, and each row's number of runs.
_ROWS = columns.RUN_BYTES * (WINDOW_CHUNKS + GROUP_ROWS)
_COUNTS = _ROWS + 16 * GROUP_ROWS
ROOM_BYTES = _COUNTS + max(4 * GROUP_ROWS, 16)


class Target(NamedTuple):
    """Nothing is copied unless the total is from `fewest` to `most`."""

    fewest: int
    most: int
    capacity: int
    offsets: int
    """Their address, or 0."""
    offset_bytes: int
    is_plain: int
    """Whether there is one column, which takes the items as they are, in words of 4 bytes."""
    itemsize: int
    chunk_items: int
    chunk_bytes: int


class Group(NamedTuple):
    record: int
    start: int
    """Where its items start in the result."""
    row: int
    rows: I32
    flags: I32


class _Place(NamedTuple):
    """In a warp's chain of segments: a segment's base, and how many of its chunks are ahead."""

    base: int
    ahead: I32


@device
def _place_rows(room: int, to: Target, g: Group, is_first: bool) -> I32:
    """Work out where each row starts, and write its offset. Returns the longest tail."""
    tails, longest, r, start = narrow(0), narrow(0), lane_number(), g.start
    while r >= 0:
        # With no counts the rows do not matter, so the tails are taken as full stages.
        count = smaller(max((g.flags & TAILS_MASK) - r * to.chunk_items, 0), to.chunk_items)
        spilled, before = 0, start
        if g.flags & HAS_COUNTS:
            count = narrow(load_bytes(g.record + r, 1) if r < g.rows else 0)
        if g.flags & HAS_SPILLED:
            tag = narrow(load_bytes(g.record + groups.TAGS + 4 * r, 4) if r < g.rows else 0)
            spilled = wide_product(divide(tag, GROUP_ROWS), to.chunk_items)
            through, total = running_sum(spilled)
            before, start = start + through - spilled, start + total
        upto, all_counts = running_sum32(count)
        first, tails = narrow(tails + upto - count), narrow(tails + all_counts)
        write_pair(room + _ROWS + 16 * r, before + first, spilled << 24 | first << 8 | count)
        if is_first & (to.offsets != 0) & (r < g.rows):
            end = min(before + first + spilled + count, to.capacity)
            columns.store_index(to.offsets, to.offset_bytes, g.row + r + 1, end)
        longest, r = count if count > longest else longest, groups.next_own(r, g.rows)
    return longest


@device
def _with_chunks_ahead(at: _Place) -> _Place:
    return at if at.ahead != 0 else _Place(load(at.base), narrow(load(at.base + 8) >> 32))


@device
def _skip(at: _Place, chunks: I32) -> _Place:
    while chunks != 0:
        at = _with_chunks_ahead(at)
        step = smaller(at.ahead, chunks)
        at, chunks = _Place(at.base, narrow(at.ahead - step)), narrow(chunks - step)
    return at


@device
def _visit_chunks(room: int, to: Target, at: _Place, chunks: I32, is_listing: bool) -> None:
    """Each takes a number from its row's count. When listing, that says which run it becomes."""
    while chunks != 0:
        at = _with_chunks_ahead(at)
        step = smaller(smaller(at.ahead, chunks), warp_size())
        if lane_number() < step:
            index = narrow(at.ahead - 1 - lane_number())
            tag = narrow(load_bytes(stage.tag_address(at.base, index), 4))
            r = narrow(tag & GROUP_ROWS - 1)
            number = take_number(room + _COUNTS + 4 * r)
            if is_listing:
                place = read(room + _ROWS + 16 * r)
                place += wide_product(divide(tag, GROUP_ROWS), to.chunk_items)
                source = stage.chunk_address(at.base, index, to.chunk_bytes)
                set_run(room, ~number, place, to.capacity, source, to.chunk_items, r)
        at, chunks = _Place(at.base, narrow(at.ahead - step)), narrow(chunks - step)
    sync_lanes(WHOLE_WARP)


@device
def _list_window(room: int, to: Target, g: Group, at: _Place, chunks: I32, has_tails: bool) -> I32:
    """List its runs in the result's order, by a counting sort. Returns how many there are."""
    r, runs = lane_number(), narrow(0)
    while r >= 0:
        write32(room + _COUNTS + 4 * r, 0)
        r = groups.next_own(r, g.rows)
    sync_lanes(WHOLE_WARP)  # the last window has been copied, and the counts are clear
    _visit_chunks(room, to, at, chunks, False)
    r = lane_number()
    while r >= 0:
        start, word = read_pair(room + _ROWS + 16 * r)
        count = narrow(word & 255 if has_tails else 0)
        upto, total = running_sum32(read32(room + _COUNTS + 4 * r) + (count != 0))
        if count != 0:
            source = g.record + groups.head_bytes(g.flags) + (word >> 8 & 0xFFFF) * to.itemsize
            set_run(room, runs + upto - 1, start + (word >> 24), to.capacity, source, count, r)
        write32(room + _COUNTS + 4 * r, (count != 0) - runs - upto)  # it counts up from below 0
        runs, r = narrow(runs + total), groups.next_own(r, g.rows)
    sync_lanes(WHOLE_WARP)
    _visit_chunks(room, to, at, chunks, True)
    return runs


@device
def pack_windows(room: int, to: Target, into: Columns, g: Group, member: I32, team: I32) -> None:
    """For one of a team of this many warps."""
    at, skipped = _Place(0, narrow(0)), narrow(member * WINDOW_CHUNKS)
    if g.flags & HAS_SPILLED:
        ahead = load(g.record + groups.CHUNK_RANGE) - load(g.record + groups.NEWEST + 8)
        at = _Place(load(g.record + groups.NEWEST), narrow(ahead & 0xFFFF_FFFF))
    chunks = load(g.record + groups.CHUNK_RANGE + 8) if g.flags & HAS_SPILLED else 0
    longest, is_first = _place_rows(room, to, g, member == 0), member == 0
    longest = narrow(to.chunk_items) if g.flags & HAS_SPILLED else largest(longest)
    while is_first | (chunks > skipped):
        at, chunks = _skip(at, skipped), chunks - skipped
        runs = _list_window(room, to, g, at, min(chunks, WINDOW_CHUNKS), is_first)
        columns.copy_runs(room, room + _COUNTS, to.itemsize, runs, longest, g.row, into)
        is_first, skipped = False, narrow(team * WINDOW_CHUNKS)
        sync_lanes(WHOLE_WARP)  # the room may now be used again
