"""Choosing a heap's geometry, and writing the bookkeeping of an empty one."""

import bisect
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.sizes import format_size, round_up
from .._core.handle import GRANULE, MAX_PAGE_SHIFT, page_shift_of
from .._memory import Access
from .._memory.space import Space
from . import hints, slots
from .cursors import home_depth
from .extent import STATE
from .layout import (
    COLUMN_CURSORS,
    MAX_HEAP_BYTES,
    MAX_PAGES,
    REGION_PAGES,
    REGION_SHIFT,
    STATE_BYTES,
    Layout,
    bits_address,
    footprint,
    growth_address,
    lay_out,
    list_start,
    page_address,
    pattern_address,
    state_address,
    with_top,
)
from .size_classes import class_of, slot_bytes, slot_sizes, slots_per_page
from .states import TAIL_STATE

_LARGEST_DEFAULT_PAGE_SHIFT = 18
"""A warp's 32 requests of 8 KiB fit in one page of this size, and so in one reservation."""
_PAGES_PER_COLUMN = 1024
"""Each class in use keeps a page open in each column, so columns must not be too many."""
_LARGE_HEAP = 8 << 30
"""From this size a column has half as many pages. There are then so many columns that each has few
threads, and so few pages are opened needlessly."""
_MAX_COLUMN_SHIFT = 7
_GROWING_COLUMN_SHIFT = 4
"""A growing heap keeps its columns at every size, so it has those of a heap of middling size."""
USUAL_GROWING_PAGES = 700_000
"""The states and hints of this many pages take about 50 MiB, which is mapped from the start."""


def plan(address: int, size: int, page_size: int, concurrent: bool) -> Layout:
    """The layout with the most pages that fits in the `size` bytes at `address`."""
    page_shift = checked_page_shift(size, page_size)
    column_shift = _column_shift(size, page_shift) if concurrent else 0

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


def plan_growing(
    space: Space, skipped: int, size: int, max_size: int, page_size: int, concurrent: bool
) -> Layout:
    """The layout for a heap that starts at `size`. Its origin is where a granule begins."""
    address, granule = space.address + skipped, space.granule
    page_shift = checked_page_shift(max_size, page_size)
    column_shift = min(_column_shift(max_size, page_shift), _GROWING_COLUMN_SHIFT)
    column_shift = max(column_shift, _column_shift(size, page_shift)) if concurrent else 0
    shape = page_shift, column_shift, class_of(page_size // 2), True

    def with_pages(count: int) -> Layout:
        return lay_out(address + -lay_out(address, count, *shape).origin % granule, count, *shape)

    def bytes_with(count: int) -> int:
        return page_address(with_pages(count), count) - space.address

    unit = max(granule >> page_shift, 1)
    counts = range(unit, (max_size >> page_shift) + 1, unit)
    if (fitting := bisect.bisect_right(counts, max_size, key=bytes_with)) == 0:
        raise ValueError(
            f"max_size {format_size(max_size)} is too small: with pages of "
            f"{format_size(page_size)}, a growing heap takes at least "
            f"{format_size(bytes_with(unit))} here"
        )
    return with_pages(counts[fitting - 1])


def first_addresses(h: Layout, space: Space, size: int) -> list[range]:
    """What a growing heap maps at first: its bookkeeping, and the pages that fit in `size`."""

    def stretches(count: int) -> list[range]:
        books = range(space.address, bits_address(h, count, 0))
        return [books, range(growth_address(h), page_address(h, count))]

    def bytes_with(count: int) -> int:
        books, pages = stretches(count)
        unmapped = (pages.start & -space.granule) - round_up(books.stop, space.granule)
        return pages.stop - books.start - max(unmapped, 0)

    counts = range(0, h.page_count + 1, max(space.granule >> h.page_shift, 1))
    return stretches(counts[max(bisect.bisect_right(counts, size, key=bytes_with) - 1, 1)])


def checked_page_shift(size: int, page_size: int) -> int:
    if size > MAX_HEAP_BYTES:
        raise ValueError(f"a heap takes at most 2 TiB, not {format_size(size)}")
    page_shift = page_shift_of(page_size)
    if size >> page_shift > MAX_PAGES:
        raise ValueError(
            f"page_size {format_size(page_size)} is too small for a heap of "
            f"{format_size(size)}: a heap has at most {MAX_PAGES:,} pages"
        )
    return page_shift


def _column_shift(size: int, page_shift: int) -> int:
    pages_per_column = _PAGES_PER_COLUMN // 2 if size >= _LARGE_HEAP else _PAGES_PER_COLUMN
    columns = (size >> page_shift) // pages_per_column
    return min(max(columns.bit_length() - 1, 0), _MAX_COLUMN_SHIFT)


def default_page_size(size: int) -> int:
    """About four times the square root of the size, so that pages grow in size and number alike.

    Pages stay at 16 KiB until there are 4,096. With fewer, long-lived blocks soon pin them all.
    """
    size_shift = size.bit_length() - 1
    return 1 << min(size_shift // 2 + 2, max(size_shift - 12, 14), _LARGEST_DEFAULT_PAGE_SHIFT)


def default_growing_page_size(max_size: int) -> int:
    fewest_bytes = -(-max_size // USUAL_GROWING_PAGES)
    return max(
        default_page_size(max_size), 1 << min((fewest_bytes - 1).bit_length(), MAX_PAGE_SHIFT)
    )


def pages_by_hint(h: Layout) -> np.ndarray:
    """The page that each bit of a hint list stands for. Some lie beyond the last page."""
    pages = np.arange(h.list_bits).reshape(-1, 1 << h.column_shift, REGION_PAGES)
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


def close_all_pages(h: Layout, memory: Access) -> None:
    """For a new growing heap. `clear` then opens those that have memory."""
    memory.zero(h.states, h.page_count * STATE_BYTES)
    memory.repeat(h.states, STATE_BYTES, h.page_count, TAIL_STATE)


def clear(h: Layout, memory: Access, mapped: Sequence[range]) -> None:
    """Make every page free that has memory behind it. `mapped` has those pages, lowest first."""
    memory.zero(h.hints, h.cursors - h.hints)
    memory.zero(growth_address(h), h.origin - growth_address(h))
    for span in mapped:
        memory.zero(state_address(h, span.start), len(span) * STATE_BYTES)
        memory.zero(bits_address(h, span.start, 0), len(span) << h.bits_shift)
    tickets = np.zeros((1 << h.column_shift, COLUMN_CURSORS), np.uint32)
    classes: Any = np.arange(1, h.last_class + 1)
    capacities = h.page_size // slot_sizes(h.last_class)[classes]
    tickets[:, classes] = home_depth(with_top(h, mapped[-1].stop), classes) * capacities % 2**32
    memory.write(h.cursors, tickets)
    memory.write(growth_address(h) + STATE, np.array([mapped[-1].stop]))
    memory.write(pattern_address(h, h.last_class, 0), patterns(h.page_shift))
    _mark_free(h, memory, mapped)
    if h.column_shift > 0:
        _connect_top_words(h, memory)


def as_mask(spans: Sequence[range], count: int) -> NDArray[np.bool_]:
    mask = np.zeros(count, bool)
    for span in spans:
        mask[span.start : span.stop] = True
    return mask


def _mark_free(h: Layout, memory: Access, mapped: Sequence[range]) -> None:
    by_region = _as_words(as_mask(mapped, mapped[-1].stop), 0)
    by_region = np.pad(by_region, (0, (h.list_bits >> REGION_SHIFT) - by_region.size))
    words = by_region.reshape(-1, 1 << h.column_shift).T.ravel()
    first_word = list_start(h, hints.FREE) >> REGION_SHIFT
    while True:  # one level of the tree at a time, up to the root
        memory.write(hints.word_address(h, first_word), words | hints.KNOWN * (words != 0))
        if first_word == 0:
            return
        first_word, skipped = divmod(first_word, REGION_PAGES)
        words = _as_words(words != 0, skipped)


def _as_words(bits: NDArray[np.bool_], skipped: int) -> NDArray[np.int64]:
    padded = np.zeros(round_up(skipped + bits.size, REGION_PAGES), bool)
    padded[skipped : skipped + bits.size] = bits
    return np.packbits(padded, bitorder="little").view("<u4").astype(np.int64)


def _connect_top_words(h: Layout, memory: Access) -> None:
    """Set every summary in the root now, so that the first burst of frees need not queue to."""
    words = memory.read(h.hints, 8 * REGION_PAGES).view(np.int64) | hints.KNOWN
    words[0] |= hints.BITS & ~1
    memory.write(h.hints, words)
