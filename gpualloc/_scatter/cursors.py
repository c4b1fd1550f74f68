"""Ticket counters, one for each size class in each column.

Ticket t points at depth t // (slots a page) of the column, so on untouched pages
a burst of requests is dealt out with no search and no collision. Cursors are only
guesses: any value is safe, and races on them cost time and nothing else.

Each class starts from a *home*, hashed into the lowest quarter of the column. Classes
then keep out of each other's way, and out of the way of runs.

A ticket beyond the column's end means *scavenging*: the class has only scattered holes
there, and requests go straight to them, in pages chosen by hashing.
"""

from .._compiler.registry import device
from .._primitives.atomics import fetch_add32_relaxed, fetch_min32_relaxed, store32_relaxed
from .._primitives.instruction import I32
from .._primitives.integers import narrow, scramble, shift_left
from .layout import Layout, cursor_address, place_of


@device
def take_tickets(h: Layout, column: I32, size_class: I32, count: I32) -> I32:
    """The first of `count` consecutive tickets."""
    return fetch_add32_relaxed(cursor_address(h, column, size_class), count)


@device
def aim(h: Layout, column: I32, size_class: I32, ticket: I32) -> None:
    store32_relaxed(cursor_address(h, column, size_class), ticket)


@device
def scavenge(h: Layout, column: I32, size_class: I32, capacity: I32) -> None:
    aim(h, column, size_class, shift_left(capacity, h.depth_shift))


@device
def is_roomy(count: I32, capacity: I32) -> bool:
    """Whether a page is worth pointing a cursor at. Chasing single holes makes a stampede."""
    return narrow(4 * count) <= narrow(3 * capacity)


@device
def rewind(h: Layout, page: I32, size_class: I32, capacity: I32, count: I32) -> None:
    """Bring the page's cursor back to it, if it has passed: holes fill before pages open.

    An empty page high in the heap is better left to runs, so it sends the cursor home.
    """
    column, depth = place_of(h, page)
    if (count == 0) & (depth >= h.quarter_depth):
        depth = home_depth(h, size_class)
    fetch_min32_relaxed(cursor_address(h, column, size_class), depth * capacity + count)


@device
def home_depth(h: Layout, size_class: I32) -> I32:
    return (scramble(size_class) * h.quarter_depth) >> 16
