"""Cursors: counters that tell requests which page to try, one for each size class in each column.

A request takes the cursor's next number, its *ticket*. Ticket t points at the page whose depth in
the column is t // (slots in a page). On untouched pages, a burst of requests is thus dealt out
with no search and no collision. A cursor is only a guess: any value is safe, and a race on one
costs nothing but time.

Each class starts at its *home*, a depth hashed into the lowest quarter of the column. That keeps
classes apart from each other, and from runs, which start at the top of the heap.

A ticket beyond the column's end means *scavenging*: the class has only scattered free slots
(*holes*) in the column, and requests go straight to them, in pages chosen by hashing.
"""

from .._compiler.link.registry import device
from .._primitives.atomics import fetch_add32_relaxed, fetch_min32_relaxed, store32_relaxed
from .._primitives.instruction import I32
from .._primitives.integers import narrow, scramble, shift_right, wide_product
from .layout import Layout, cursor_address, place_of

_LAST_TICKET = 3 << 29


@device
def take_tickets(h: Layout, column: I32, size_class: I32, count: I32) -> I32:
    """Take `count` consecutive tickets, and return the first."""
    return fetch_add32_relaxed(cursor_address(h, column, size_class), count)


@device
def aim(h: Layout, column: I32, size_class: I32, ticket: I32) -> None:
    """Make `ticket` the next one that the cursor gives out."""
    store32_relaxed(cursor_address(h, column, size_class), ticket)


@device
def scavenge(h: Layout, column: I32, size_class: I32, capacity: I32) -> None:
    """Move the cursor beyond the column's end, so that requests look for holes."""
    aim(h, column, size_class, min(wide_product(capacity, h.column_bits), _LAST_TICKET))


@device
def is_roomy(count: I32, capacity: I32) -> bool:
    """Whether a page is at least a quarter free, and so worth pointing a cursor at.

    A cursor that pointed at a page with only a few holes would send a crowd to fight over them.
    """
    return narrow(4 * count) <= narrow(3 * capacity)


@device
def rewind(h: Layout, page: I32, size_class: I32, capacity: I32, count: I32) -> None:
    """Move the cursor back to a page that it has passed, so holes fill before new pages open.

    It goes back no further than the class's home, or after many frees all classes would start the
    next burst at one page. An empty page high in the heap is better left to runs, so that sends the
    cursor home too.
    """
    (column, depth), home = place_of(h, page), home_depth(h, size_class)
    if (depth < home) | ((count == 0) & (depth >= _quarter_depth(h))):
        depth, count = home, narrow(0)
    fetch_min32_relaxed(cursor_address(h, column, size_class), depth * capacity + count)


@device
def _quarter_depth(h: Layout) -> I32:
    return shift_right(h.top, h.column_shift + 2)


@device
def home_depth(h: Layout, size_class: I32) -> I32:
    return (scramble(size_class) * _quarter_depth(h)) >> 16
