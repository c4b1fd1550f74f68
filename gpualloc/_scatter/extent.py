"""How far a heap reaches now, and the words through which a growing one changes that.

Each change is a *round*: the host makes one *offer*, and threads of a kernel carry it out. The
first three words are in the heap, and the others in the *mailbox*, which is the host's memory.

    state     | stamp (31) | phase (2) | round (8) | top (23) |
    work      | end (32) | the next page to open (32) |
    left      the chunks of work that are not yet done

    request   | shortfall (23) | length (23) | round (8) |       from a kernel
    offer     | end (23) | first (23) | round (8) |              from the host
    done      the last round whose offer is no longer needed     from a kernel
    refused   the shortest length that is not worth asking for   from the host
    late      1 once a thread has given up waiting               from a kernel

An offer with `first < end` gives those pages. With `first == end` it only moves the top there.
With `first > end` it refuses runs of `first` pages or more. A `first` above the heap's page count
says that the heap is at its limit, so that nobody need ask again until a later round.

The stamp is the time at which the phase began. While IDLE, it is the length that the last round
refused, or 0. The round and the top together are the heap's *extent*.
"""

from .._compiler.link.registry import device
from .._primitives.instruction import I32
from .._primitives.integers import narrow, shift_right

STATE, WORK, LEFT, MAILBOX, PATIENCE = range(0, 40, 8)
"""Offsets from `growth_address`. The last two hold the mailbox's address, and a time limit."""
REQUEST, DONE, LATE, OFFER, REFUSED = 0, 8, 16, 128, 136
"""Offsets in the mailbox."""
NO_WORK = 1

IDLE, ASKED, OPENING = range(3)
_PAGE_BITS, _ROUND_BITS, _PHASE_SHIFT, _STAMP_SHIFT = 23, 8, 31, 33
_PAGE_MASK, ROUND_MASK = (1 << _PAGE_BITS) - 1, (1 << _ROUND_BITS) - 1
STAMP_MASK = _EXTENT_MASK = (1 << 31) - 1


@device
def make_state(number: I32, top: I32, phase: I32, stamp: I32) -> int:
    return (stamp & STAMP_MASK) << _STAMP_SHIFT | phase << _PHASE_SHIFT | number << _PAGE_BITS | top


@device
def extent_in(state: int) -> I32:
    return state & _EXTENT_MASK


@device
def top_in(extent: I32) -> I32:
    return extent & _PAGE_MASK


@device
def round_in(extent: I32) -> I32:
    return shift_right(extent, _PAGE_BITS) & ROUND_MASK


@device
def next_round(extent: I32) -> I32:
    return round_in(extent) + 1 & ROUND_MASK


@device
def phase_in(state: int) -> I32:
    return state >> _PHASE_SHIFT & 3


@device
def stamp_in(state: int) -> I32:
    return state >> _STAMP_SHIFT & STAMP_MASK


@device
def is_at_the_limit(state: int, page_count: I32) -> bool:
    return (phase_in(state) == IDLE) & (stamp_in(state) > page_count)


@device
def make_message(number: I32, first: I32, second: I32) -> int:
    """A request or an offer, for the round of this number."""
    return second << _ROUND_BITS + _PAGE_BITS | first << _ROUND_BITS | number


@device
def read_message(word: int) -> tuple[I32, I32, I32]:
    first, second = word >> _ROUND_BITS & _PAGE_MASK, word >> _ROUND_BITS + _PAGE_BITS
    return narrow(word & ROUND_MASK), narrow(first), narrow(second)
