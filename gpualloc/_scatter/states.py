"""A page's state word, the one source of truth about who may use the page.

    | position (16) | LISTED (1) | pins (19) | class (8) | count (20) |

count     slots live or reserved; 1 on each page of a run
class     a size class, RUN_HEAD or RUN_TAIL. It changes only while the page is empty
pins      frees in progress, which keep the class from changing under them
LISTED    the page went straight into its class's ROOM list when it was opened
position  slots issued since the page was opened: a guess at the next clear slot bit

A page is empty, and free to anyone, when count and pins are both 0. The fields leave
room for every resident thread of a GPU to overshoot or pin one page at once.
"""

from .._primitives.registry import I32, device
from .layout import Layout
from .size_classes import slots_per_page

CLASS_SHIFT, PINS_SHIFT, _LISTED_SHIFT, POSITION_SHIFT = 20, 28, 47, 48
COUNT_MASK = (1 << CLASS_SHIFT) - 1
CLASS_MASK = (1 << (PINS_SHIFT - CLASS_SHIFT)) - 1
PINS_MASK = (1 << (_LISTED_SHIFT - PINS_SHIFT)) - 1
POSITION_MASK = (1 << (64 - POSITION_SHIFT)) - 1

IN_USE = COUNT_MASK | PINS_MASK << PINS_SHIFT
"""The bits that are all 0 in an empty page."""
LISTED = 1 << _LISTED_SHIFT
ONE_PIN = 1 << PINS_SHIFT
ONE_RESERVATION = 1 | 1 << POSITION_SHIFT

RUN_TAIL, RUN_HEAD = 0, CLASS_MASK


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
def holds_slots(state: int) -> bool:
    size_class = class_in(state)
    return (size_class != RUN_TAIL) & (size_class != RUN_HEAD)


@device
def has_seen_frees(state: int) -> bool:
    return position_in(state) != count_in(state) & POSITION_MASK


@device
def capacity_in(h: Layout, state: int) -> I32:
    """The slots that a page of this state's class has. A run's pages have none."""
    return slots_per_page(h, class_in(state)) if holds_slots(state) else 0
