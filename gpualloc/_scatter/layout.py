"""Where everything is in a scatter heap.

    | hints | cursors | page states | patterns | slot bits | report | pages ...................|
                                                                    ^ origin
                                                                    slot pages ->  <- page runs

A *region* is 32 adjacent pages. Regions are dealt out in turn to *columns*, so that
each column is a thin slice of the whole heap, with cursors and hint words of its own:

    region    0    1    2    3    4    5    6    7  ...
    column    0    1    2    3    0    1    2    3
    depth   0-31 0-31 0-31 0-31 32-63 32-63 ...        (a page's index in its column)

Hints come in *lists* of one bit a page, ordered by column and then depth. List 0 marks
free pages, and list c marks the pages of size class c that have room.
"""

from typing import NamedTuple

from .._compiler.registry import device
from .._core import report
from .._core.handle import MAX_ALIGNMENT
from .._primitives.instruction import I32
from .._primitives.integers import narrow, shift_left, shift_right, wide_product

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
    depth_shift: I32
    """log2 of the hint bits that a column has in each list."""
    depth_mask: I32
    list_shift: I32
    """log2 of the hint bits in a list."""
    list_bits: I32
    quarter_depth: I32
    last_class: I32


def lay_out(
    address: int, page_count: int, page_shift: int, column_shift: int, last_class: int
) -> Layout:
    """The layout of a heap whose memory starts at `address`."""
    rows = -(-page_count >> REGION_SHIFT + column_shift)
    depth_shift = (rows - 1).bit_length() + REGION_SHIFT
    list_shift, bits_shift = column_shift + depth_shift, page_shift - _BYTES_PER_BITS_BYTE_SHIFT
    # Distances below the origin:
    bits = report.BYTES + (page_count << bits_shift)
    states = bits + (last_class << bits_shift) + page_count * STATE_BYTES
    cursors = states + (COLUMN_CURSORS * CURSOR_BYTES << column_shift)
    hints = cursors + (8 * (SUMMARY_LISTS + 1 + last_class) << list_shift - REGION_SHIFT)
    origin = -(-(address + hints) // MAX_ALIGNMENT) * MAX_ALIGNMENT
    return Layout(
        origin, origin - bits, origin - states, origin - cursors, origin - hints,
        page_count=page_count, page_size=1 << page_shift, page_shift=page_shift,
        bits_shift=bits_shift, column_shift=column_shift, column_mask=(1 << column_shift) - 1,
        depth_shift=depth_shift, depth_mask=(1 << depth_shift) - 1,
        list_shift=list_shift, list_bits=1 << list_shift,
        quarter_depth=page_count >> column_shift + 2, last_class=last_class,
    )  # fmt: skip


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
    return shift_left(SUMMARY_LISTS + hint_list, h.list_shift)


@device
def hint_of(h: Layout, hint_list: I32, page: I32) -> I32:
    """The index of a page's bit in a list."""
    column, depth = place_of(h, page)
    return list_start(h, hint_list) + shift_left(column, h.depth_shift) + depth


@device
def hinted(h: Layout, hint: I32) -> tuple[I32, I32]:
    """The list and the page that a bit stands for."""
    column = shift_right(hint, h.depth_shift) & h.column_mask
    page = page_at(h, column, hint & h.depth_mask)
    return shift_right(hint, h.list_shift) - SUMMARY_LISTS, page


def footprint(h: Layout) -> int:
    """The bytes that a heap of this shape needs, wherever its memory starts."""
    return page_address(h, h.page_count) - h.hints + MAX_ALIGNMENT
