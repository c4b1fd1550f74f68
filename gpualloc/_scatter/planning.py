"""Choosing a heap's geometry, and writing the bookkeeping of an empty one."""

import bisect
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.sizes import format_size
from .._core.handle import GRANULE, page_shift_of
from .._memory import Access
from . import hints, slots
from .cursors import home_depth
from .layout import (
    COLUMN_CURSORS,
    MAX_HEAP_BYTES,
    MAX_PAGES,
    REGION_PAGES,
    REGION_SHIFT,
    Layout,
    footprint,
    lay_out,
    list_start,
    pattern_address,
)
from .size_classes import class_of, slot_bytes, slot_sizes, slots_per_page

_LARGEST_DEFAULT_PAGE_SHIFT = 18
"""A warp's 32 requests of 8 KiB fit in one page of this size, and so in one reservation."""
_PAGES_PER_COLUMN = 1024
"""Each class in use keeps a page open in each column, so columns must not be too many."""
_LARGE_HEAP = 8 << 30
"""From this size a column has half as many pages. There are then so many columns that each has few
threads, and so few pages are opened needlessly."""
_MAX_COLUMN_SHIFT = 7


def plan(address: int, size: int, page_size: int, concurrent: bool) -> Layout:
    """The layout with the most pages that fits in the `size` bytes at `address`."""
    if size > MAX_HEAP_BYTES:
        raise ValueError(f"a heap takes at most 2 TiB, not {format_size(size)}")
    page_shift = page_shift_of(page_size)
    if size >> page_shift > MAX_PAGES:
        raise ValueError(
            f"page_size {format_size(1 << page_shift)} is too small for a heap of "
            f"{format_size(size)}: a heap has at most {MAX_PAGES:,} pages"
        )
    pages_per_column = _PAGES_PER_COLUMN // 2 if size >= _LARGE_HEAP else _PAGES_PER_COLUMN
    columns = (size >> page_shift) // pages_per_column if concurrent else 1
    column_shift = min(max(columns.bit_length() - 1, 0), _MAX_COLUMN_SHIFT)

    def with_pages(count: int) -> Layout:
        return lay_out(address, count, page_shift, column_shift, class_of(1 << page_shift - 1))

    counts = range(1, (size >> page_shift) + 1)
    page_count = bisect.bisect_right(counts, size, key=lambda n: footprint(with_pages(n)))
    if page_count == 0:
        raise ValueError(
            f"page_size {format_size(1 << page_shift)} is too large: not one page and its "
            f"bookkeeping fit in a heap of {format_size(size)}"
        )
    return with_pages(page_count)


def default_page_size(size: int) -> int:
    """About four times the square root of the size, so that pages grow in size and number alike."""
    return 1 << min((size.bit_length() - 1) // 2 + 2, _LARGEST_DEFAULT_PAGE_SHIFT)


def pages_by_hint(h: Layout) -> np.ndarray:
    """The page that each bit of a hint list stands for. Some lie beyond the last page."""
    pages = np.arange(1 << h.list_shift).reshape(-1, 1 << h.column_shift, REGION_PAGES)
    return pages.transpose(1, 0, 2).ravel()


@functools.cache
def bit_offsets(page_shift: int) -> NDArray[np.int64]:
    """The offset in a page that each slot bit stands for, by word and bit."""
    h = lay_out(0, 1, page_shift, 0, 0)
    words = range(1 << h.bits_shift - 2)
    return np.array([[slots.offset_of(h, word, bit) for bit in range(32)] for word in words])


@functools.cache
def patterns(page_shift: int) -> NDArray[np.uint32]:
    """Each class's pattern, as they lie in memory: row -c is that of class c."""
    h = lay_out(0, 1, page_shift, 0, class_of(1 << page_shift - 1))
    offsets = bit_offsets(page_shift)
    rows = []
    for size_class in range(h.last_class, 0, -1):
        size = slot_bytes(size_class)
        starts_a_slot = np.zeros(h.page_size // GRANULE, bool)
        starts_a_slot[: slots_per_page(h, size_class) * size // GRANULE : size // GRANULE] = True
        rows.append(np.packbits(starts_a_slot[offsets // GRANULE], bitorder="little").view("<u4"))
    return np.stack(rows)


def clear(h: Layout, memory: Access) -> None:
    """Make every page free."""
    memory.zero(h.hints, h.origin - h.hints)
    tickets = np.zeros((1 << h.column_shift, COLUMN_CURSORS), np.uint32)
    classes: Any = np.arange(1, h.last_class + 1)
    capacities = h.page_size // slot_sizes(h.last_class)[classes]
    tickets[:, classes] = home_depth(h, classes) * capacities % 2**32
    memory.write(h.cursors, tickets)
    memory.write(pattern_address(h, h.last_class, 0), patterns(h.page_shift))
    _mark_all_free(h, memory)
    if h.column_shift > 0:
        _connect_top_words(h, memory)


def _mark_all_free(h: Layout, memory: Access) -> None:
    first_bit = list_start(h, hints.FREE)
    is_set = pages_by_hint(h) < h.page_count
    while True:  # one level of the tree at a time, up to the root
        first_word, skipped = divmod(first_bit, REGION_PAGES)
        padded = np.pad(is_set, (skipped, -(skipped + is_set.size) % REGION_PAGES))
        words = np.packbits(padded, bitorder="little").view("<u4").astype(np.int64)
        is_set = words != 0
        memory.write(hints.word_address(h, first_word), words | hints.KNOWN * is_set)
        if first_word == 0:
            return
        first_bit >>= REGION_SHIFT


def _connect_top_words(h: Layout, memory: Access) -> None:
    """Set every summary in the root now, so that the first burst of frees need not queue to."""
    words = memory.read(h.hints, 8 * REGION_PAGES).view(np.int64) | hints.KNOWN
    words[0] |= hints.BITS & ~1
    memory.write(h.hints, words)
