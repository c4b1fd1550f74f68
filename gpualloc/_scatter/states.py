"""A page's state word, the one source of truth about who may use the page.

    | position (16) | LISTED (1) | capacity (19) | class (8) | count (20) |

count     slots live or reserved; 1 on each page of a run
class     a size class, RUN_HEAD or RUN_TAIL. It changes only while the page is empty
capacity  the slots of that class in a page; 0 in a run
LISTED    the page went straight into its class's ROOM list when it was opened
position  slots issued since the page was opened: a guess at the next clear slot bit

A page is empty, and free to anyone, when its count is 0. Threads add to the count first and undo
any excess afterwards, so the field is wide enough for all of a GPU's threads to add at once.
"""

from .._compiler.link.registry import device
from .._primitives.instruction import I32

CLASS_SHIFT, CAPACITY_SHIFT, _LISTED_SHIFT, POSITION_SHIFT = 20, 28, 47, 48
COUNT_MASK = (1 << CLASS_SHIFT) - 1
CLASS_MASK = (1 << (CAPACITY_SHIFT - CLASS_SHIFT)) - 1
CAPACITY_MASK = (1 << (_LISTED_SHIFT - CAPACITY_SHIFT)) - 1
POSITION_MASK = (1 << (64 - POSITION_SHIFT)) - 1

LISTED = 1 << _LISTED_SHIFT
ONE_RESERVATION = 1 | 1 << POSITION_SHIFT

RUN_TAIL, RUN_HEAD = 0, CLASS_MASK
HEAD_STATE = RUN_HEAD << CLASS_SHIFT | 1
TAIL_STATE = RUN_TAIL << CLASS_SHIFT | 1
"""A growing heap's pages also have this state while there is no memory behind them."""


@device
def count_in(state: int) -> I32:
    return state & COUNT_MASK


@device
def class_in(state: int) -> I32:
    return (state >> CLASS_SHIFT) & CLASS_MASK


@device
def position_in(state: int) -> I32:
    return (state >> POSITION_SHIFT) & POSITION_MASK


@device
def has_seen_frees(state: int) -> bool:
    """Whether a slot was freed since the page was opened: a free lowers only the count."""
    return position_in(state) != count_in(state) & POSITION_MASK


@device
def capacity_in(state: int) -> I32:
    return (state >> CAPACITY_SHIFT) & CAPACITY_MASK
