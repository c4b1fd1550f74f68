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

from .. import _report
from .._handle import MAX_ALIGNMENT, Handle
from .._primitives.integers import narrow, shift_left, shift_right
from .._primitives.registry import I32, device

MIN_PAGE_SHIFT, MAX_PAGE_SHIFT = 12, 22
MAX_PAGES = 1 << 22

REGION_SHIFT = 5
REGION_PAGES = 1 << REGION_SHIFT
IN_REGION = REGION_PAGES - 1

STATE_BYTES = 32
"""A page's state word and run length, alone in a cache sector."""
RUN_LENGTH_OFFSET = 8
BITS_SHIFT = 7
"""A page has a slot bit for every 16 bytes: one byte of bits for every 2^7."""
CURSOR_BYTES = 4
COLUMN_CURSOR_BYTES = 256 * CURSOR_BYTES
SUMMARY_LISTS = 8
"""The hints' summary words fill the space of this many lists, ahead of list 0."""

# The fields of `Handle.geometry`, a byte each, under the page count.
_PAGE_SHIFT, _COLUMN_SHIFT, _DEPTH_SHIFT, _LAST_CLASS, _PAGE_COUNT = 0, 8, 16, 24, 32


class Layout(NamedTuple):
    origin: int
    bits: int
    states: int
    cursors: int
    hints: int
    page_count: I32
    page_shift: I32
    column_shift: I32
    """log2 of the number of columns."""
    depth_shift: I32
    """log2 of the hint bits that a column has in each list."""
    list_shift: I32
    """log2 of the hint bits in a list."""
    last_class: I32


@device
def unpack(handle: Handle) -> Layout:
    """Spell the geometry out. On the GPU this is arithmetic on constants, with no load."""
    geometry = handle.geometry
    page_count = narrow(geometry >> _PAGE_COUNT)
    page_shift = narrow((geometry >> _PAGE_SHIFT) & 31)
    column_shift = narrow((geometry >> _COLUMN_SHIFT) & 31)
    depth_shift = narrow((geometry >> _DEPTH_SHIFT) & 31)
    last_class = narrow((geometry >> _LAST_CLASS) & 255)
    list_shift = narrow(column_shift + depth_shift)
    bits = handle.origin - _report.BYTES - (page_count << (page_shift - BITS_SHIFT))
    states = (
        bits - shift_left(last_class, page_shift - BITS_SHIFT) - narrow(page_count * STATE_BYTES)
    )
    cursors = states - shift_left(COLUMN_CURSOR_BYTES, column_shift)
    hints = cursors - shift_left(8 * (SUMMARY_LISTS + 1 + last_class), list_shift - REGION_SHIFT)
    return Layout(
        handle.origin, bits, states, cursors, hints,
        page_count, page_shift, column_shift, depth_shift, list_shift, last_class,
    )  # fmt: skip


@device
def page_address(h: Layout, page: I32) -> int:
    return h.origin + (page << h.page_shift)


@device
def state_address(h: Layout, page: I32) -> int:
    return h.states + narrow(page * STATE_BYTES)


@device
def bits_address(h: Layout, page: I32, word: I32) -> int:
    return h.bits + (page << (h.page_shift - BITS_SHIFT)) + narrow(4 * word)


@device
def pattern_address(h: Layout, size_class: I32, word: I32) -> int:
    """Patterns have the shape of slot bits, and count down from them."""
    return h.bits + narrow(4 * word - shift_left(size_class, h.page_shift - BITS_SHIFT))


@device
def cursor_address(h: Layout, column: I32, size_class: I32) -> int:
    return h.cursors + narrow(column * COLUMN_CURSOR_BYTES + size_class * CURSOR_BYTES)


@device
def page_at(h: Layout, column: I32, depth: I32) -> I32:
    """The page at a depth in a column. It may lie beyond the last page."""
    return shift_left(depth & ~IN_REGION, h.column_shift) + (
        column * REGION_PAGES + (depth & IN_REGION)
    )


@device
def place_of(h: Layout, page: I32) -> tuple[I32, I32]:
    """A page's column and depth."""
    column = shift_right(page, REGION_SHIFT) & (shift_left(1, h.column_shift) - 1)
    return column, (shift_right(page, h.column_shift) & ~IN_REGION) + (page & IN_REGION)


@device
def hint_of(h: Layout, hint_list: I32, page: I32) -> I32:
    """The index of a page's bit in a list."""
    column, depth = place_of(h, page)
    start = shift_left(SUMMARY_LISTS + hint_list, h.list_shift)
    return start + shift_left(column, h.depth_shift) + depth


@device
def hinted(h: Layout, hint: I32) -> tuple[I32, I32]:
    """The list and the page that a bit stands for."""
    column = shift_right(hint, h.depth_shift) & (shift_left(1, h.column_shift) - 1)
    page = page_at(h, column, hint & (shift_left(1, h.depth_shift) - 1))
    return shift_right(hint, h.list_shift) - SUMMARY_LISTS, page


def pack(page_count: int, page_shift: int, column_shift: int, last_class: int) -> int:
    """The geometry word of a heap."""
    regions = -(-page_count // REGION_PAGES)
    rows = -(-regions >> column_shift)
    depth_shift = (rows - 1).bit_length() + REGION_SHIFT
    return (
        page_count << _PAGE_COUNT
        | page_shift << _PAGE_SHIFT
        | column_shift << _COLUMN_SHIFT
        | depth_shift << _DEPTH_SHIFT
        | last_class << _LAST_CLASS
    )


def bookkeeping_bytes(geometry: int) -> int:
    return -unpack(Handle(0, geometry)).hints


def footprint(geometry: int) -> int:
    """The bytes that a heap needs, wherever its memory starts."""
    h = unpack(Handle(0, geometry))
    return bookkeeping_bytes(geometry) + MAX_ALIGNMENT + page_address(h, h.page_count)
