"""Where everything lies in a circular heap.

    | marks | arcs | turn | report | segments ................................ |
     2 bits   2 words               ^ origin
     a position  an arc                | header | block ... | header | block ...

A *segment* is a header of 16 bytes and the block after it. A *position* is a distance from the
origin, and positions and lengths both count granules of 16 bytes. A *room* is all the space between
two live segments. The *turn* is one word that varies where requests start to search. Beside
it lies a note like an arc's, for the whole ring.

The ring is cut into *arcs* of one page. A live segment may cross from one arc to the next, but a
free one never does, so a search can start at any arc. A *stretch* is a group of adjacent arcs,
long enough for many segments of the length that is wanted. A request searches one stretch at a
time, and tries to keep its segment inside it.
"""

import bisect
from typing import NamedTuple

from .._base.sizes import round_up
from .._compiler.link.registry import device
from .._core import report
from .._core.handle import GRANULE, MAX_ALIGNMENT
from .._primitives.instruction import I32
from .._primitives.integers import highest_bit, shift_left, shift_right

GRANULE_SHIFT = 4
WORD_SHIFT = 5
"""A word of marks covers 32 positions."""
ARC_BYTES, CURSOR_OFFSET = 16, 8
_TURN_BYTES = 128
_SEGMENTS_A_STRETCH_SHIFT = 6
"""A stretch can waste up to one segment's length at its end, so it holds at least 64 of them."""


class Ring(NamedTuple):
    """A circular heap's handle: the addresses of the parts drawn above, and their sizes."""

    origin: int
    marks: int
    arcs: int
    positions: int
    """The ring's length. One more position is marked live, with no segment, to stop every scan."""
    arc_shift: I32
    arc_count: I32
    first_window_shift: I32
    """A request starts among the lowest `stretch_count >> first_window_shift` stretches."""


def lay_out(address: int, positions: int, page_shift: int, first_window_shift: int) -> Ring:
    arc_shift = page_shift - GRANULE_SHIFT
    marks = round_up(address, 8)
    with_stopper = (positions >> arc_shift) + 1
    arcs = marks + 8 * (with_stopper << arc_shift - WORD_SHIFT)
    end = arcs + ARC_BYTES * with_stopper
    origin = round_up(end + _TURN_BYTES + report.BYTES, MAX_ALIGNMENT)
    count = (positions - 1 >> arc_shift) + 1
    return Ring(origin, marks, arcs, positions, arc_shift, count, first_window_shift)


def plan(address: int, size: int, page_shift: int, concurrent: bool) -> Ring:
    """The longest ring that fits in the `size` bytes at `address`."""

    def with_positions(positions: int) -> Ring:
        return lay_out(address, positions, page_shift, 2 if concurrent else 6)

    def end(positions: int) -> int:
        return with_positions(positions).origin + positions * GRANULE

    return with_positions(bisect.bisect_right(range(1, size // GRANULE), address + size, key=end))


@device
def header_address(h: Ring, position: int) -> int:
    """The address of a segment's header, whose first word is its length, header included."""
    return h.origin + (position << GRANULE_SHIFT)


@device
def word_address(h: Ring, position: int) -> int:
    return h.marks + 8 * (position >> WORD_SHIFT)


@device
def arc_address(h: Ring, arc: I32) -> int:
    return h.arcs + ARC_BYTES * arc


@device
def turn_address(h: Ring) -> int:
    return h.origin - report.BYTES - _TURN_BYTES


@device
def full_note_address(h: Ring) -> int:
    return turn_address(h) + _TURN_BYTES // 2


@device
def arc_of(h: Ring, position: int) -> I32:
    return position >> h.arc_shift


@device
def arc_start(h: Ring, arc: I32) -> int:
    return arc << h.arc_shift


@device
def into_arc(h: Ring, position: int) -> I32:
    """How far a position lies from the start of its arc."""
    return position & shift_left(1, h.arc_shift) - 1


@device
def rest_of_arc(h: Ring, position: int) -> I32:
    return shift_left(1, h.arc_shift) - into_arc(h, position)


@device
def next_arc_start(h: Ring, position: int) -> int:
    return position + rest_of_arc(h, position)


@device
def is_arc_start(h: Ring, position: int) -> bool:
    return into_arc(h, position) == 0


@device
def length_for(nbytes: int) -> int:
    """The length of a segment for a block of `nbytes`: its granules, and one for the header."""
    return (nbytes - (nbytes > 0) >> GRANULE_SHIFT) + 2


@device
def stretch_shift(h: Ring, length: int) -> I32:
    """log2 of the arcs in a stretch, for segments of this length. The last stretch is longer."""
    arcs_but_one = min((length << _SEGMENTS_A_STRETCH_SHIFT) - 1 >> h.arc_shift, (1 << 29) - 1)
    return highest_bit(2 * arcs_but_one + 1)


@device
def stretch_count(h: Ring, shift: I32) -> I32:
    return max(shift_right(arc_of(h, h.positions), shift), 1)
