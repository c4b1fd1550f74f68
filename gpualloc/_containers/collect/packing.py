"""Copying each group's items to their places in the result."""

from ..._compiler.link.registry import device
from ..._compiler.link.tasks import MOST_REGISTERS, room_of, task
from ..._compiler.values.bulk import shared_copy
from ..._core.together import running_sum32
from ..._primitives.instruction import I32
from ..._primitives.integers import highest_bit, log2, narrow, shift_left, smaller
from ..._primitives.lanes import WHOLE_WARP, lane_number, sync_lanes, warp_size
from ..._primitives.staging import read_pair, write_pair
from ..._primitives.words import load, load_bytes, prefetch
from ..exports.columns import Columns, store_index
from . import books, groups, windows
from .books import HAS_COUNTS, HAS_SPILLED, TAILS_MASK, Job, Shape
from .windows import Group, Target

MOST_TURNS_SHIFT = 4
_PREFETCH_STEP, _PREFETCHED_BYTES = 64, 512
_TURNS, _NO_WORK = windows.ROOM_BYTES, -1
_new_room = room_of(_TURNS + (16 << MOST_TURNS_SHIFT))
_copy_words = shared_copy(4, I32)


@task
@device
def pack(
    thread: int, threads: int, turns_shift: I32, origin: int, job: Job, to: Target, into: Columns
) -> None:
    """A *turn* is one member's work on one group. A warp looks 2^turns_shift of them up at once.

    The teams' last members come first, since only the largest groups have work for them.
    """
    room, asked = _new_room(), load(job.books + books.ROWS)
    has_failed, row = load(job.books + books.TROUBLE) != 0, thread
    while (row <= (max(min(asked, job.rows), 0) if has_failed else 0)) & (to.offsets != 0):
        store_index(to.offsets, to.offset_bytes, row, 0)
        row += threads
    if has_failed or not to.fewest <= load(job.books + books.TOTAL) <= to.most:
        return
    shape, team = books.shape_of(job, asked), narrow(load(job.books + books.TEAM))
    first, round_shift = (
        thread >> highest_bit(warp_size()) << turns_shift,
        round_shift_of(shape.groups),
    )
    while first < (team - 1 << round_shift) + shape.groups:
        member, group = narrow(team - 1 - (first >> round_shift)), first & (1 << round_shift) - 1
        turns, k = narrow(min(shape.groups - group, shift_left(1, turns_shift))), lane_number()
        while k < turns:
            _look_up(room + _TURNS + 16 * k, origin, job, to, shape, group + k, member)
            k = narrow(k + warp_size())
        sync_lanes(WHOLE_WARP)
        k = narrow(0)
        while k < turns:
            word, start = read_pair(room + _TURNS + narrow(16 * k))
            row, flags = group + k << shape.group_shift, narrow(word & 0xFFFF)
            rows = narrow(min(shape.rows - row, shift_left(1, shape.group_shift)))
            g = Group(books.address_in(origin, word), start, row, rows, flags)
            if start == _NO_WORK:
                pass
            elif (flags & HAS_SPILLED == 0) & (to.is_plain != 0):
                _pack_tails(to, into.address0, g)
            else:
                windows.pack_windows(room, to, into, g, member, team)
            k = narrow(k + 1)
        sync_lanes(WHOLE_WARP)
        first += threads >> highest_bit(warp_size()) << turns_shift


MOST_REGISTERS[pack] = 64


@device
def round_shift_of(groups: int) -> I32:
    """Each member has 2 to this power of turns, of which those past the last group are empty."""
    return max(log2(max(groups - 1, 0)) + 1, MOST_TURNS_SHIFT)


@device
def _look_up(
    turn: int, origin: int, job: Job, to: Target, shape: Shape, group: int, member: I32
) -> None:
    entry = books.entry_address(job.books, shape.shards_shift, group)
    word, span = load(entry), group >> books.span_shift(shape.groups)
    start = load(entry + 8) + load(job.books + books.SPAN_STARTS + 8 * span)
    write_pair(turn, word, start if member <= books.last_window(word) else _NO_WORK)
    nbytes = narrow(groups.head_bytes(word & 0xFFFF) + (word & TAILS_MASK) * to.itemsize)
    at = narrow(0)
    while (at < smaller(nbytes, _PREFETCHED_BYTES)) & (member == 0) & (warp_size() > 1):
        prefetch(books.address_in(origin, word) + at)
        at = narrow(at + _PREFETCH_STEP)


@device
def _pack_tails(to: Target, column: int, g: Group) -> None:
    """The short way, for a group that has only tails, which are consecutive in the result too."""
    r, end = lane_number(), g.start
    items = narrow(max(min(to.capacity - g.start, g.flags & TAILS_MASK), 0))
    count = narrow(load_bytes(g.record + r, 1) if (g.flags & HAS_COUNTS != 0) & (r < g.rows) else 0)
    target, source = column + g.start * to.itemsize, g.record + groups.head_bytes(g.flags)
    _copy_words(target, source, items * to.itemsize, r, warp_size())
    while (r >= 0) & (to.offsets != 0):
        if warp_size() == 1:
            count = narrow(load_bytes(g.record + r, 1) if g.flags & HAS_COUNTS else 0)
        end += running_sum32(count)[0]
        if r < g.rows:
            store_index(to.offsets, to.offset_bytes, g.row + r + 1, min(end, to.capacity))
        r = groups.next_own(r, g.rows)
