"""Where a row's chunks come from, and where they go.

Until a row gives up a chunk of a slab, small chunks are cut from slabs. From then on the `Ragged`
is *reusing*: it takes no more slabs, and a chunk comes from a free list or else from the heap.
Rows that change for ever therefore hold a steady amount of memory.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._compiler.registry import device, large
from .._core import report
from .._core.handle import GRANULE, Handle
from .._core.operations import Operations
from .._core.strategy import Strategy
from .._primitives.atomics import fetch_add_relaxed, load_cached, store_relaxed
from .._primitives.instruction import I32
from .._primitives.integers import narrow, shift_left
from . import chunks, slabs
from .chunks import LARGEST_SLAB_SIZE, OWN, chunk_bytes, code_in, make_link

_LONGEST_SLAB_ROW = 8192
"""In bytes. Chunks from slabs have no jumps, so a row may have only a few."""


@device
def count_dropped(origin: int, table: int, count: int, itemsize: int) -> None:
    fetch_add_relaxed(table + chunks.DROPPED, count)
    report.note_failure(origin, count * itemsize)


class Supply(NamedTuple):
    take: Callable[[Handle, int, int, int, int, I32, int, int], int]
    """(table, rows, itemsize, row, size, previous link, start) -> the link to a new chunk, or 0.

    It is smaller than asked if there is no room for that, but holds an item.
    """
    give_back: Callable[[Handle, int, int, int, int], None]
    """(table, rows, row, link), for any piece."""
    give_up: Callable[[Handle, int, int, int, int], None]
    """As `give_back`, for a piece that was part of the row."""


def supply_for(strategy: Strategy, operations: Operations, has_slabs: bool) -> Supply:
    try_malloc, free, operation = strategy.malloc, operations.free, strategy.specialise

    @operation
    def take_what_is_left(
        h: Handle, table: int, rows: int, row: int, size: I32, least: I32, from_slab: bool
    ) -> int:
        while size >= least:
            block = try_malloc(h, chunk_bytes(size), GRANULE)
            if block != 0:
                return make_link(h.origin, block, OWN | size)
            size = narrow(size - 1)
        for each in range(least, LARGEST_SLAB_SIZE + 1 if from_slab else 0):
            link = slabs.reuse(h.origin, table, rows, row, each)
            if link != 0:
                return link
        return 0

    @operation
    def take_slowly(
        h: Handle,
        table: int,
        rows: int,
        row: int,
        size: I32,
        least: I32,
        from_slab: bool,
        cursor: int,
        word: int,
    ) -> int:
        """`word` is what the cursor held, if one was tried."""
        slab_bytes, is_refilling = 0, (cursor != 0) & (slabs.units_left(word) >= 0)
        if is_refilling:
            slab_bytes = slabs.next_slab_bytes(rows, cursor)
        elif cursor != 0:
            slabs.set_back(cursor, word)
        elif from_slab and size <= LARGEST_SLAB_SIZE:
            link = slabs.reuse(h.origin, table, rows, row, size)
            if link != 0:
                return link
        if slab_bytes == 0 and is_refilling:
            slabs.open_slab(h.origin, cursor, 0, 0, 0)
        nbytes = slab_bytes if slab_bytes != 0 else chunk_bytes(size)
        block = try_malloc(h, nbytes, slabs.UNIT if slab_bytes != 0 else GRANULE)
        if slab_bytes != 0:
            units = shift_left(1, size - 1)
            word = slabs.open_slab(h.origin, cursor, block, slab_bytes, units)
            if block != 0:
                return slabs.link_from(word, units, size)
        elif block != 0:
            return make_link(h.origin, block, OWN | size)
        return take_what_is_left(h, table, rows, row, size - (slab_bytes == 0), least, from_slab)

    large(take_slowly, max_copies=1)

    @operation
    def take_chunk(
        h: Handle,
        table: int,
        rows: int,
        itemsize: int,
        row: int,
        size: I32,
        previous: int,
        start: int,
    ) -> int:
        from_slab = has_slabs & (rows >= slabs.FEWEST_ROWS) & (start * itemsize < _LONGEST_SLAB_ROW)
        cursor = word = 0
        if from_slab & (size <= LARGEST_SLAB_SIZE) and load_cached(table + chunks.REUSING) == 0:
            units = shift_left(1, size - 1)
            cursor, word = slabs.cut(table, rows, row, units)
            if slabs.units_left(word) >= units:
                return slabs.link_from(word, units, size)
        least = chunks.size_to_hold(itemsize, previous)
        return take_slowly(h, table, rows, row, size, least, from_slab, cursor, word)

    @operation
    def give_back(h: Handle, table: int, rows: int, row: int, link: int) -> None:
        if is_block(link):
            free(h, chunks.address_in(h.origin, link))
        else:
            slabs.put_back(h.origin, table, rows, row, link)

    @operation
    def give_up(h: Handle, table: int, rows: int, row: int, link: int) -> None:
        if not is_block(link) and load_cached(table + chunks.REUSING) == 0:
            store_relaxed(table + chunks.REUSING, 1)
        give_back(h, table, rows, row, link)

    return Supply(take_chunk, give_back, give_up)


@device
def is_block(link: int) -> bool:
    return (code_in(link) == 0) | (code_in(link) >= OWN)
