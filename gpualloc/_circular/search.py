"""Finding room by reading marks. Nothing is locked, so another thread may take what is found."""

from .._compiler.link.registry import device
from .._primitives.instruction import I32
from .._primitives.integers import narrow, shift_left, shift_right
from . import arcs, marks
from .layout import GRANULE_SHIFT, Ring, arc_of, arc_start
from .marks import LIVE

NOWHERE = -1
_SCANS_AN_ARC = 4
"""An arc is scanned again if a free came during the scan. This limit keeps a steady flow of frees
from holding a search in one arc for ever."""


@device
def aligned(start: int, alignment: I32) -> int:
    """The first position from `start` on where a header would be followed by an aligned block."""
    return start | shift_right(alignment, GRANULE_SHIFT) - 1


@device
def find(h: Ring, arc: I32, end_arc: I32, length: int, alignment: I32) -> int:
    """The start of the next room that is long enough and begins in these arcs, or NOWHERE."""
    scans = narrow(0)
    while arc < end_arc:
        note, following = arcs.read(h, arc), narrow(arc + 1)
        if not (arcs.bars(note, length) or _is_cut_short(h, following, length)):
            start = arcs.cursor(h, arc) if scans == 0 else 0
            # Start at the cursor only if a live segment is still there. Otherwise the scan could
            # begin in the middle of a room, so scan the whole arc.
            is_whole = start <= arc_start(h, arc) or marks.read(h, start) != LIVE
            start, longest = _scan(
                h, arc, arc_start(h, arc) if is_whole else start, length, alignment
            )
            if longest < 0:
                return start
            scans = narrow(scans + 1)
            if not (is_whole and arcs.close_scan(h, arc, note, longest)) and scans < _SCANS_AN_ARC:
                continue
            following = narrow(max(following, arc_of(h, start)))
        arc, scans = following, narrow(0)
    return NOWHERE


@device
def _is_cut_short(h: Ring, following: I32, length: int) -> bool:
    """Whether the `following` arc rules out room of `length` that starts in the arc before it.

    Room as long as two arcs would cover all of it, so one load saves a scan of many short rooms.
    """
    is_long = length >> h.arc_shift >= 2
    return is_long and (following == h.arc_count or arcs.has_live_segments(h, following))


@device
def _scan(h: Ring, arc: I32, start: int, length: int, alignment: I32) -> tuple[int, I32]:
    """Scan an arc from `start` for room of `length`.

    Returns (the room's start, -1), or on failure (how far it got, the longest room that it met).
    """
    longest = narrow(0)
    while True:
        start = marks.next_open(h, start, arc)
        if arc_of(h, start) != arc:
            return start, longest
        goal = aligned(start, alignment) + length
        end = marks.next_live(h, start, goal)
        if end >= goal:
            return start, narrow(-1)
        room = narrow(min(end - start, shift_left(1, h.arc_shift)))
        longest, start = max(longest, room), end
