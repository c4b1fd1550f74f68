"""Ticket counters, one for each size class in each column.

Ticket t points at depth t // (slots a page) of the column, so on untouched pages
a burst of requests is dealt out with no search and no collision. Cursors are only
guesses: any value is safe, and races on them cost time and nothing else.
"""

from .._primitives.atomics import fetch_add32_relaxed, fetch_min32_relaxed, store32_relaxed
from .._primitives.registry import I32, device
from .layout import Layout, cursor_address, place_of
from .size_classes import slots_per_page


@device
def take_tickets(h: Layout, column: I32, size_class: I32, count: I32) -> I32:
    """The first of `count` consecutive tickets."""
    return fetch_add32_relaxed(cursor_address(h, column, size_class), count)


@device
def aim(h: Layout, column: I32, size_class: I32, ticket: I32) -> None:
    store32_relaxed(cursor_address(h, column, size_class), ticket)


@device
def rewind(h: Layout, page: I32, size_class: I32, count: I32) -> None:
    """Bring the page's cursor back to it, if it has passed: holes fill before pages open."""
    column, depth = place_of(h, page)
    ticket = depth * slots_per_page(h, size_class) + count
    fetch_min32_relaxed(cursor_address(h, column, size_class), ticket)


@device
def restart(h: Layout, page: I32, size_class: I32) -> None:
    """Send an emptied page's cursor to the bottom, which keeps the top free for runs."""
    aim(h, place_of(h, page)[0], size_class, 0)
