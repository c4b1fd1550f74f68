"""Copying each group's items to their places in the result.

A group's tails are one *batch*, and its chunks make further ones. The warps of its team take
them in turn.
"""

from typing import NamedTuple

from ..._compiler.link.registry import device
from ..._compiler.link.tasks import MOST_REGISTERS, room_of, task
from ..._compiler.values.bulk import shared_copy
from ..._core.together import largest, running_sum, running_sum32
from ..._primitives.instruction import I32
from ..._primitives.integers import divide, highest_bit, narrow, shift_left, smaller, wide_product
from ..._primitives.lanes import WHOLE_WARP, lane_number, sync_lanes, warp_size
from ..._primitives.staging import read, read_pair, write, write32, write_pair
from ..._primitives.words import load, load_bytes, prefetch
from ..exports import columns
from ..exports.columns import Columns, set_run
from . import books, groups, stage
from .books import GROUP_ROWS, HAS_COUNTS, HAS_SPILLED, Job, Shape

_BATCH_BYTES, _SECTOR, _PREFETCHED_BYTES = 4096, 32, 512
MOST_TURNS_SHIFT = 4
_ROW_STARTS = columns.RUN_BYTES * GROUP_ROWS
_SPARE = _ROW_STARTS + 8 * GROUP_ROWS
_TURNS = _SPARE + 4 * GROUP_ROWS + 8 & -16
_new_room = room_of(_TURNS + (16 << MOST_TURNS_SHIFT))
_copy_words = shared_copy(4, I32)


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


@task
@device
def pack(
    thread: int, threads: int, turns_shift: I32, origin: int, job: Job, to: Target, into: Columns
) -> None:
    """A *turn* is one member's work on one group. A warp looks 2^turns_shift of them up at once."""
    room, asked = _new_room(), load(job.books + books.ROWS)
    has_failed, row = load(job.books + books.TROUBLE) != 0, thread
    while (row <= (max(min(asked, job.rows), 0) if has_failed else 0)) & (to.offsets != 0):
        columns.store_index(to.offsets, to.offset_bytes, row, 0)
        row += threads
    if has_failed or not to.fewest <= load(job.books + books.TOTAL) <= to.most:
        return
    shape, team = books.shape_of(job, asked), narrow(load(job.books + books.TEAM_SHIFT))
    first = thread >> highest_bit(warp_size()) << turns_shift
    while first < shape.groups << team:
        turns = narrow(min((shape.groups << team) - first, shift_left(1, turns_shift)))
        k = lane_number()
        while k < turns:
            _look_up(room + _TURNS + 16 * k, origin, job, to, shape, first + k >> team)
            k = narrow(k + warp_size())
        sync_lanes(WHOLE_WARP)
        k = narrow(0)
        while k < turns:
            word, start = read_pair(room + _TURNS + narrow(16 * k))
            record, flags = books.address_in(origin, word), narrow(word & 0xFFFF)
            member, row = (
                narrow(first + k & shift_left(1, team) - 1),
                first + k >> team << shape.group_shift,
            )
            rows = narrow(min(shape.rows - row, shift_left(1, shape.group_shift)))
            if (flags & HAS_SPILLED == 0) & (to.is_plain != 0):
                if member == 0:
                    _pack_tails(to, into.address0, record, flags, start, row, rows)
            elif (member == 0) | (flags & HAS_SPILLED != 0):
                _pack_group(room, to, into, record, flags, start, row, rows, member, team)
            k = narrow(k + 1)
        sync_lanes(WHOLE_WARP)
        first += threads >> highest_bit(warp_size()) << turns_shift


MOST_REGISTERS[pack] = int(__import__("os").environ.get("PACK_REGS", 48))


@device
def _look_up(turn: int, origin: int, job: Job, to: Target, shape: Shape, group: int) -> None:
    entry = books.entry_address(job.books, shape.shards_shift, group)
    word, span = load(entry), group >> books.span_shift(shape.groups)
    write_pair(turn, word, load(entry + 8) + load(job.books + books.SPAN_STARTS + 8 * span))
    nbytes = narrow(groups.head_bytes(word & 0xFFFF) + (word & books.TAILS_MASK) * to.itemsize)
    at = narrow(0)
    while (at < smaller(nbytes, _PREFETCHED_BYTES)) & (warp_size() > 1):
        prefetch(books.address_in(origin, word) + at)
        at = narrow(at + 2 * _SECTOR)


@device
def _pack_tails(
    to: Target, column: int, record: int, flags: I32, start: int, row: int, rows: I32
) -> None:
    """The short way, for a group that has only tails, which are consecutive in the result too."""
    r, items = lane_number(), narrow(max(min(to.capacity - start, flags & books.TAILS_MASK), 0))
    count = narrow(load_bytes(record + r, 1) if (flags & HAS_COUNTS != 0) & (r < rows) else 0)
    target, source = column + start * to.itemsize, record + groups.head_bytes(flags)
    _copy_words(target, source, items * to.itemsize, r, warp_size())
    while (r >= 0) & (to.offsets != 0):
        if warp_size() == 1:
            count = narrow(load_bytes(record + r, 1) if flags & HAS_COUNTS else 0)
        start += running_sum32(count)[0]
        if r < rows:
            columns.store_index(to.offsets, to.offset_bytes, row + r + 1, min(start, to.capacity))
        r = groups.next_own(r, rows)


@device
def _fetch(room: int, address: int, nbytes: I32) -> None:
    """Bring a batch into a GPU's nearest cache all at once, or each step of its copy would wait.

    The assembler drops a load that is not used, so the bytes go to a spare place in the room.
    """
    at, seen = narrow(_SECTOR * lane_number()), narrow(0)
    while (at < nbytes) & (warp_size() > 1):
        other = smaller(at + _SECTOR * warp_size(), nbytes - 1)
        seen = narrow(seen | load_bytes(address + at, 1) | load_bytes(address + other, 1))
        at = narrow(at + 2 * _SECTOR * warp_size())
    write32(room + _SPARE + 4 * lane_number(), seen)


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
            end = min(place + count, to.capacity)
            columns.store_index(to.offsets, to.offset_bytes, row + r + 1, end)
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
        _fetch(room, record, groups.head_bytes(flags) + tails * to.itemsize)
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
            _place_chunks(room, to, source, stage.tag_address(base, above - runs), runs)


@device
def _place_chunks(room: int, to: Target, source: int, first_tag: int, runs: I32) -> None:
    k = lane_number()
    tag = narrow(load_bytes(first_tag - 4 * smaller(k, runs - 1), 4))
    _fetch(room, source, runs * to.chunk_bytes)
    while k < runs:
        tag = tag if warp_size() > 1 else narrow(load_bytes(first_tag - 4 * k, 4))
        r = narrow(tag & GROUP_ROWS - 1)
        place = read(room + _ROW_STARTS + 8 * r) + wide_product(
            divide(tag, GROUP_ROWS), to.chunk_items
        )
        set_run(room, k, place, to.capacity, k * to.chunk_bytes, to.chunk_items, r)
        k = narrow(k + warp_size())
