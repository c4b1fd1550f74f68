"""Copying each group's items to their places in the result.

A group's tails are one *batch*, and its chunks make further ones. The warps of its team take
them in turn.
"""

from typing import NamedTuple

from ..._compiler.link.registry import device
from ..._compiler.link.tasks import room_of, task
from ..._core.together import largest, running_sum, running_sum32
from ..._primitives.instruction import I32
from ..._primitives.integers import divide, narrow, shift_left, smaller, wide_product
from ..._primitives.lanes import WHOLE_WARP, lane_number, sync_lanes, warp_size
from ..._primitives.staging import read, write
from ..._primitives.words import load, load_bytes, prefetch, store_bytes
from ..exports import columns
from ..exports.columns import Columns, set_run
from . import books, groups, stage
from .books import GROUP_ROWS, HAS_COUNTS, HAS_SPILLED, Job

_BATCH_BYTES, _SECTOR = 8192, 32
_ROW_STARTS = columns.RUN_BYTES * GROUP_ROWS
_new_room = room_of(_ROW_STARTS + 8 * GROUP_ROWS)


class Target(NamedTuple):
    """Nothing is copied unless the total is from `fewest` to `most`."""

    fewest: int
    most: int
    capacity: int
    offsets: int
    """Their address, or 0."""
    offset_bytes: int
    itemsize: int
    chunk_items: int
    chunk_bytes: int


@task
@device
def pack(thread: int, threads: int, origin: int, job: Job, to: Target, into: Columns) -> None:
    room, asked = _new_room(), load(job.books + books.ROWS)
    if load(job.books + books.TROUBLE) != 0:
        row = thread
        while (row <= min(asked, job.rows)) & (to.offsets != 0):
            store_bytes(to.offsets + row * to.offset_bytes, to.offset_bytes, 0)
            row += threads
    if (thread == 0) & (to.offsets != 0):
        store_bytes(to.offsets, to.offset_bytes, 0)
    is_fit = to.fewest <= load(job.books + books.TOTAL) <= to.most
    if (load(job.books + books.TROUBLE) != 0) | (not is_fit):
        return
    shape, team = books.shape_of(job, asked), narrow(load(job.books + books.TEAM_SHIFT))
    turn = thread // warp_size()
    while turn >> team < shape.groups:
        group, member = turn >> team, narrow(turn & shift_left(1, team) - 1)
        entry = books.entry_address(job.books, shape.shards_shift, group)
        span = group >> books.span_shift(shape.groups)
        start = load(entry + 8) + load(job.books + books.SPAN_STARTS + 8 * span)
        record, flags = books.address_in(origin, load(entry)), narrow(load(entry) & 0xFFFF)
        if (member == 0) | (flags & HAS_SPILLED != 0):
            row = group << shape.group_shift
            rows = narrow(min(shape.rows - row, shift_left(1, shape.group_shift)))
            _pack_group(room, to, into, record, flags, start, row, rows, member, team)
        turn += threads // warp_size()


@device
def _prefetch(address: int, nbytes: I32) -> None:
    at = narrow(_SECTOR * lane_number())
    while (at < nbytes) & (warp_size() > 1):
        prefetch((address & -_SECTOR) + at)
        at = narrow(at + _SECTOR * warp_size())


@device
def _place_rows(
    room: int, to: Target, record: int, flags: I32, start: int, row: int, rows: I32, is_first: bool
) -> I32:
    """Work out where each row starts, and make its tail a run. Returns the longest tail."""
    tails, longest, r = narrow(0), narrow(0), lane_number()
    while r >= 0:
        count, spilled, before = narrow(0), 0, start
        if (flags & HAS_COUNTS != 0) & (r < rows):
            count = narrow(load_bytes(record + r, 1))
        if flags & HAS_SPILLED:
            tag = narrow(load_bytes(record + groups.TAGS + 4 * r, 4) if r < rows else 0)
            spilled = wide_product(divide(tag, GROUP_ROWS), to.chunk_items)
            through, total = running_sum(spilled)
            before, start = start + through - spilled, start + total
        upto, all_counts = running_sum32(count)
        first, tails = narrow(tails + upto - count), narrow(tails + all_counts)
        write(room + _ROW_STARTS + 8 * r, before + first)
        place = before + first + spilled
        set_run(room, r, place, to.capacity, first * to.itemsize, count, r)
        if is_first & (to.offsets != 0) & (r < rows):
            there = to.offsets + (row + r + 1) * to.offset_bytes
            store_bytes(there, to.offset_bytes, min(place + count, to.capacity))
        longest, r = count if count > longest else longest, groups.next_own(r, rows)
    return longest


@device
def _pack_group(
    room: int, to: Target, into: Columns, record: int, flags: I32, start: int, row: int,
    rows: I32, member: I32, team: I32,
) -> None:  # fmt: skip
    lane, tails = lane_number(), narrow(flags & books.TAILS_MASK)
    source, runs, longest = record + groups.head_bytes(flags), rows, narrow(0)
    base = word = end = left = 0
    if flags & HAS_SPILLED:
        base, word = load(record + groups.NEWEST), load(record + groups.NEWEST + 8)
        end, left = load(record + groups.CHUNK_RANGE), load(record + groups.CHUNK_RANGE + 8)
    if member == 0:
        _prefetch(source, tails * to.itemsize)
    if (flags & HAS_COUNTS != 0) | (to.offsets != 0):
        longest = _place_rows(room, to, record, flags, start, row, rows, member == 0)
    if flags & HAS_SPILLED or into.has_rows != 0:
        longest = largest(longest)
    else:  # the tails are consecutive in the result too
        runs, longest = narrow(1), tails
        if lane == 0:
            set_run(room, 0, start, to.capacity, 0, tails, 0)
    batch = narrow(member)
    while True:
        if batch & shift_left(1, team) - 1 == 0:
            sync_lanes(WHOLE_WARP)
            columns.copy_runs(room, source, to.itemsize, runs, longest, row, into)
        sync_lanes(WHOLE_WARP)
        if left == 0:
            return
        above = narrow(end - word & 0xFFFF_FFFF)
        if above == 0:
            base, word = load(base), load(base + 8)
            above = narrow(word >> 32)
        most = smaller(max(divide(_BATCH_BYTES, to.chunk_bytes), 1), GROUP_ROWS)
        runs, longest = smaller(smaller(above, most), min(left, GROUP_ROWS)), narrow(to.chunk_items)
        end, left, batch = end - runs, left - runs, narrow(batch + 1)
        source = stage.chunk_address(base, above - runs, to.chunk_bytes)
        if batch & shift_left(1, team) - 1 == 0:
            _prefetch(source, runs * to.chunk_bytes)
            _place_chunks(room, to, stage.tag_address(base, above - runs), runs)


@device
def _place_chunks(room: int, to: Target, first_tag: int, runs: I32) -> None:
    k = lane_number()
    while k < runs:
        tag = narrow(load_bytes(first_tag - 4 * k, 4))
        r = narrow(tag & GROUP_ROWS - 1)
        place = read(room + _ROW_STARTS + 8 * r) + wide_product(
            divide(tag, GROUP_ROWS), to.chunk_items
        )
        set_run(room, k, place, to.capacity, k * to.chunk_bytes, to.chunk_items, r)
        k = narrow(k + warp_size())
