"""Where everything is in a scatter heap.

    | hints | cursors | page states | patterns | slot bits | growth | report | pages .............|
                                                                             ^ origin
                                                                             slots ->     <- runs

A *region* is 32 adjacent pages. Regions are dealt out in turn to *columns*, so that
each column is a thin slice of the whole heap, with cursors and hint words of its own:

    region    0    1    2    3    4    5    6    7  ...
    column    0    1    2    3    0    1    2    3
    depth   0-31 0-31 0-31 0-31 32-63 32-63 ...        (a page's index in its column)

Hints come in *lists* of one bit a page, ordered by column and then depth. List 0 marks
free pages, and list c marks the pages of size class c that have room.

A growing heap is laid out for its largest size. Only some of its pages and their slot bits have
memory behind them, and all of those lie below its *top*.
"""

from typing import NamedTuple

from .._base.sizes import round_up
from .._compiler.link.registry import device
from .._core import report
from .._core.handle import MAX_ALIGNMENT
from .._primitives.instruction import I32
from .._primitives.integers import divide, narrow, shift_left, shift_right, smaller, wide_product

MAX_PAGES = 1 << 22
NO_PAGE = -1
MAX_HEAP_BYTES = 1 << 41
"""The limit comes from numbering the words of slot bits in 32 bits."""

REGION_SHIFT = 5
REGION_PAGES = 1 << REGION_SHIFT
IN_REGION = REGION_PAGES - 1

STATE_BYTES = 32
"""A page's state word and run length get a cache sector to themselves, away from other pages'."""
RUN_LENGTH_OFFSET = 8
_BYTES_PER_BITS_BYTE_SHIFT = 7
"""A page has a slot bit for every 16 bytes: one byte of bits for every 2^7."""
CURSOR_BYTES = 4
COLUMN_CURSORS = 256
SUMMARY_LISTS = 8
"""The hints' summary words fill the space of this many lists, ahead of list 0."""
GROWTH_BYTES = 128
_SUMMARISED_AT_ONCE = REGION_PAGES * REGION_PAGES


class Layout(NamedTuple):
    """A scatter heap's handle: the addresses of the parts drawn above, and their sizes."""

    origin: int
    bits: int
    states: int
    cursors: int
    hints: int
    page_count: I32
    page_size: I32
    page_shift: I32
    bits_shift: I32
    """log2 of the bytes of slot bits that a page has."""
    column_shift: I32
    """log2 of the number of columns."""
    column_mask: I32
    column_bits: I32
    """The hint bits that a column has in each list."""
    list_bits: I32
    last_class: I32
    top: I32
    """All pages that have memory lie below this. On a fixed heap it is `page_count`."""
    columns: I32
    """The number of columns that have such pages."""


def lay_out(
    address: int,
    page_count: int,
    page_shift: int,
    column_shift: int,
    last_class: int,
    grows: bool = False,
) -> Layout:
    """The layout of a heap whose memory starts at `address`."""
    rows = -(-page_count >> REGION_SHIFT + column_shift)
    # A power of two is quickest to search, but could double what a growing heap takes at first.
    column_bits = REGION_PAGES << (rows - 1).bit_length()
    if grows:
        column_bits = min(column_bits, round_up(rows * REGION_PAGES, _SUMMARISED_AT_ONCE))
    list_bits, bits_shift = column_bits << column_shift, page_shift - _BYTES_PER_BITS_BYTE_SHIFT
    # Distances below the origin:
    bits = report.BYTES + GROWTH_BYTES + (page_count << bits_shift)
    states = bits + (last_class << bits_shift) + page_count * STATE_BYTES
    cursors = states + (COLUMN_CURSORS * CURSOR_BYTES << column_shift)
    hints = cursors + 8 * (SUMMARY_LISTS + 1 + last_class) * list_bits // REGION_PAGES
    origin = round_up(address + hints, MAX_ALIGNMENT)
    return Layout(
        origin, origin - bits, origin - states, origin - cursors, origin - hints,
        page_count=page_count, page_size=1 << page_shift, page_shift=page_shift,
        bits_shift=bits_shift, column_shift=column_shift, column_mask=(1 << column_shift) - 1,
        column_bits=column_bits, list_bits=list_bits, last_class=last_class,
        top=page_count, columns=1 << column_shift,
    )  # fmt: skip


@device
def with_top(h: Layout, top: I32) -> Layout:
    """A growing heap's handle, for as long as this is its top."""
    columns = smaller(shift_right(top + IN_REGION, REGION_SHIFT), h.columns)
    return Layout(
        h.origin, h.bits, h.states, h.cursors, h.hints, h.page_count, h.page_size, h.page_shift,
        h.bits_shift, h.column_shift, h.column_mask, h.column_bits, h.list_bits, h.last_class,
        top, columns,
    )  # fmt: skip


@device
def growth_address(h: Layout) -> int:
    return h.origin - report.BYTES - GROWTH_BYTES


@device
def page_address(h: Layout, page: I32) -> int:
    return h.origin + wide_product(page, h.page_size)


@device
def state_address(h: Layout, page: I32) -> int:
    return h.states + wide_product(page, STATE_BYTES)


@device
def bits_address(h: Layout, page: I32, word: I32) -> int:
    return h.bits + wide_product(shift_left(page, h.bits_shift - 2) + word, 4)


@device
def pattern_address(h: Layout, size_class: I32, word: I32) -> int:
    """The address of a word of a class's pattern. Class c's lies where page -c's bits would."""
    return h.bits + narrow(4 * word - shift_left(size_class, h.bits_shift))


@device
def cursor_address(h: Layout, column: I32, size_class: I32) -> int:
    return h.cursors + wide_product(column * COLUMN_CURSORS + size_class, CURSOR_BYTES)


@device
def page_at(h: Layout, column: I32, depth: I32) -> I32:
    """The page at a depth in a column. It may lie beyond the last page."""
    return shift_left(depth & ~IN_REGION, h.column_shift) + (
        column * REGION_PAGES + (depth & IN_REGION)
    )


@device
def place_of(h: Layout, page: I32) -> tuple[I32, I32]:
    """A page's column and depth."""
    column = shift_right(page, REGION_SHIFT) & h.column_mask
    return column, (shift_right(page, h.column_shift) & ~IN_REGION) + (page & IN_REGION)


@device
def list_start(h: Layout, hint_list: I32) -> I32:
    """The index of a list's first bit."""
    return (SUMMARY_LISTS + hint_list) * h.list_bits


@device
def hint_of(h: Layout, hint_list: I32, page: I32) -> I32:
    """The index of a page's bit in a list."""
    column, depth = place_of(h, page)
    return list_start(h, hint_list) + column * h.column_bits + depth


@device
def hinted(h: Layout, hint: I32) -> tuple[I32, I32]:
    """The list and the page that a bit stands for."""
    columns_before = divide(hint, h.column_bits)
    page = page_at(h, columns_before & h.column_mask, hint - columns_before * h.column_bits)
    return shift_right(columns_before, h.column_shift) - SUMMARY_LISTS, page


def footprint(h: Layout) -> int:
    """The bytes that a heap of this shape needs, wherever its memory starts."""
    return page_address(h, h.page_count) - h.hints + MAX_ALIGNMENT
