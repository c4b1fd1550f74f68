"""Writers: one thread's way to fill a row, with no atomic for each item.

A writer marks its row's tip OPEN, and keeps the row's state in registers until it closes. Items
of 1, 2, 4 or 8 bytes collect in a 16-byte *buffer*, since the GPU's time goes by the number of
scattered stores and not by their width. An item has its room before it enters the buffer, so one
that was accepted is never lost.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._compiler.registry import device, large
from .._core import report
from .._core.handle import GRANULE, Handle
from .._core.strategy import Strategy
from .._primitives.atomics import fetch_or_relaxed, load_cached, store_relaxed, store_release
from .._primitives.instruction import I32
from .._primitives.integers import count_bits, narrow, shift_in, wide_product
from .._primitives.lanes import active_lanes, ballot, fence_acq_rel, lanes_below, sync_lanes
from .._primitives.words import load, store, store_pair
from . import chains, chunks, slabs
from .appending import from_lane
from .chunks import (
    FIRST_SIZE,
    HAS_BLOCKS,
    LARGEST_SLAB_SIZE,
    LENGTH_MASK,
    OPEN,
    capacity,
    code_in,
    link_in,
)
from .supply import LONGEST_SLAB_ROW, Supply, count_dropped, is_block

_WARP_LANES, _WARP_CHUNK_SIZE, _MOST_EMPTY_LANES = 32, 6, 24
_FAR_ROWS = 37 * _WARP_LANES
_REFUSED = -1
"""The row of a writer that could not be opened. That has been recorded already."""


class State(NamedTuple):
    row: int
    link: int
    """To the newest piece. It has OPEN until the writer closes."""
    end: int
    """The row's length once that piece is full, with the base's HAS_BLOCKS."""
    first: int
    """The row's length when the writer was opened."""
    cursor: int
    """The next item's address."""
    low: int
    high: int
    """The buffer: the 16 bytes before the cursor, of which those in its granule are not stored."""
    left: I32
    """The items that the piece still has room for."""
    home: I32
    """The shard to cut chunks from, as `Supply.home` gives it."""


@device
def is_buffered(itemsize: int) -> bool:
    return (itemsize <= 8) & (itemsize & itemsize - 1 == 0)


@device
def _resume(
    origin: int, table: int, rows: int, itemsize: int, row: int, tip: int, home: I32
) -> State:
    fence_acq_rel()  # acquire: the row's last user has finished
    base, count = load(chunks.base_address(table, rows, row)), chunks.count_in(tip, itemsize)
    room, cursor = (
        capacity(code_in(tip), itemsize),
        chains.first_item(origin, tip) + count * itemsize,
    )
    low = high = 0
    if is_buffered(itemsize) & (cursor & GRANULE - 1 != 0):
        if cursor & 8:
            high = load(cursor & -GRANULE)
        if cursor & 7:
            low, high = shift_in(low, high, load(cursor & -8), cursor & 7)
    first = (base & LENGTH_MASK) + count
    return State(
        row, link_in(tip) | OPEN, base + room, first, cursor, low, high, narrow(room - count), home
    )


@device
def _first_chunks(table: int, rows: int, row: int, is_wanted: bool) -> int:
    """If a whole warp opens empty rows, cut their first chunks at once. Returns the link, or 0.

    Its lanes would else stop it for one atomic each. But a row that stays empty wastes its chunk,
    so this ends once the `Ragged` has proved *sparse*.
    """
    warp, link = active_lanes(), 0
    if count_bits(ballot(warp, is_wanted)) < _WARP_LANES:
        return 0
    if lanes_below() == 0 and load_cached(table + chunks.SPARSE) == 0:
        link = slabs.cut(table - slabs.home_of(rows, row), _WARP_CHUNK_SIZE)
        if link == 0:  # that shard is waiting for a slab
            link = slabs.cut(table - slabs.home_of(rows, row + _FAR_ROWS), _WARP_CHUNK_SIZE)
    sync_lanes(warp)
    link = from_lane(warp, link, 0)
    if link == 0:
        return 0
    place = (link >> chunks.PLACE_SHIFT) + count_bits(lanes_below()) * (slabs.UNIT // GRANULE)
    return place << chunks.PLACE_SHIFT | FIRST_SIZE << chunks.CODE_SHIFT


@large
@device
def _refuse(origin: int, table: int, itemsize: int, row: int, link: int) -> None:
    if link & OPEN:
        count_dropped(origin, table, 1, itemsize)
    elif row != _REFUSED:
        report.note(origin, report.MISUSE, report.CLOSED_WRITER, row, 0)


class Writers(NamedTuple):
    """The work behind a writer's methods. Each starts (table, rows, itemsize).

    All but `open` take the state, and return the new state beside their result.
    """

    open: Callable[[Handle, int, int, int, int], State]
    put: Callable[[Handle, int, int, int, State, int], tuple[State, bool]]
    """Takes the bits of an item that is buffered."""
    place: Callable[[Handle, int, int, int, State], tuple[State, int]]
    """Returns the address for any other item, or 0."""
    close: Callable[[Handle, int, int, int, State], tuple[State, bool]]
    """Says whether the writer was open."""
    length: Callable[[Handle, int, int, int, State], tuple[State, int]]


def writers_for(strategy: Strategy, supply: Supply) -> Writers:
    take_chunk, home_of, operation = supply.take, supply.home, strategy.specialise

    @operation
    def writer_open(h: Handle, table: int, rows: int, itemsize: int, row: int) -> State:
        tip, home = OPEN, home_of(h, table, rows, row)
        if chunks.is_row(h.origin, rows, row):
            tip = fetch_or_relaxed(chunks.tip_address(table, row), OPEN)
            if tip & OPEN:
                report.note(h.origin, report.MISUSE, report.BUSY_ROW, row, 0)
        link = _first_chunks(table, rows, row, (tip == 0) & (home != 0) & (itemsize <= slabs.UNIT))
        if tip == 0:
            room = chunks.slab_capacity(FIRST_SIZE, itemsize) if link != 0 else narrow(0)
            end, cursor = wide_product(room, 1), chunks.address_in(h.origin, link)
            return State(row, link | OPEN, end, 0, cursor, 0, 0, room, home)
        if tip & OPEN == 0:
            return _resume(h.origin, table, rows, itemsize, row, tip, home)
        return State(_REFUSED, 0, 0, 0, 0, 0, 0, narrow(0), narrow(0))

    @operation
    def find_chunk(
        h: Handle, table: int, rows: int, itemsize: int, row: int, full: int, end: int
    ) -> int:
        """The link to the chunk that follows, with its header written, or 0."""
        previous, start, link = link_in(full), end & LENGTH_MASK, 0
        if full & OPEN:
            size = chunks.size_after(previous, start, itemsize)
            link = take_chunk(h, table, rows, itemsize, row, size, previous, start)
        if link == 0:
            _refuse(h.origin, table, itemsize, row, full)
            return 0
        chains.write_header(h.origin, link, previous, start)
        if is_block(link):  # it must be found and freed even if the writer is never closed
            store(chunks.base_address(table, rows, row), end | HAS_BLOCKS)
            store_relaxed(chunks.tip_address(table, row), link | OPEN)
        return link

    large(find_chunk, max_copies=0)

    @operation
    def next_chunk(h: Handle, table: int, rows: int, itemsize: int, w: State) -> State:
        link, end = 0, w.end
        size = chunks.small_size_after(w.link == OPEN, narrow(end) * itemsize, itemsize)
        if (w.home != 0) & (end < LONGEST_SLAB_ROW // itemsize) & (size <= LARGEST_SLAB_SIZE):
            link = slabs.cut(table - w.home, size)
        # A header of one word shares its granule with the first items, and is stored with them.
        if link != 0:
            room, cursor = chunks.slab_capacity(size, itemsize), chunks.address_in(h.origin, link)
            if size > FIRST_SIZE:
                if not is_buffered(itemsize):
                    store(cursor, chains.first_word(link_in(w.link), end))
                cursor += 8
        else:
            link = find_chunk(h, table, rows, itemsize, w.row, w.link, end)
            if link == 0:
                return State(w.row, w.link, end, w.first, 0, 0, 0, narrow(0), w.home)
            room, cursor = capacity(code_in(link), itemsize), chains.first_item(h.origin, link)
            end |= HAS_BLOCKS if is_block(link) else 0
        header = chains.first_word(link_in(w.link), end)
        return State(w.row, link | OPEN, end + room, w.first, cursor, 0, header, room, w.home)

    @operation
    def writer_place(
        h: Handle, table: int, rows: int, itemsize: int, w: State
    ) -> tuple[State, int]:
        if w.left == 0:
            w = next_chunk(h, table, rows, itemsize, w)
            if w.left == 0:
                return w, 0
        cursor, left = w.cursor + itemsize, narrow(w.left - 1)
        return State(w.row, w.link, w.end, w.first, cursor, 0, 0, left, w.home), w.cursor

    @operation
    def writer_put(
        h: Handle, table: int, rows: int, itemsize: int, w: State, bits: int
    ) -> tuple[State, bool]:
        if w.left == 0:
            w = next_chunk(h, table, rows, itemsize, w)
            if w.left == 0:
                return w, False
        cursor, (low, high) = w.cursor + itemsize, shift_in(w.low, w.high, bits, itemsize)
        if cursor & GRANULE - 1 == 0:
            store_pair(cursor - GRANULE, low, high)
        return State(
            w.row, w.link, w.end, w.first, cursor, low, high, narrow(w.left - 1), w.home
        ), True

    @operation
    def writer_close(
        h: Handle, table: int, rows: int, itemsize: int, w: State
    ) -> tuple[State, bool]:
        is_unused = (w.left != 0) & (w.end == w.left)
        if count_bits(ballot(active_lanes(), is_unused)) > _MOST_EMPTY_LANES and is_unused:
            store_relaxed(table + chunks.SPARSE, 1)
        if w.link & OPEN:
            low, high, unstored = w.low, w.high, narrow(w.cursor & GRANULE - 1)
            if is_buffered(itemsize) & (unstored != 0):
                if unstored <= 8:
                    low, high = high, 0
                if unstored != 8:
                    low, high = shift_in(low, high, 0, -unstored & 7)
                store_pair(w.cursor - unstored, low, high)
            room = capacity(code_in(w.link), itemsize)
            store(chunks.base_address(table, rows, w.row), w.end - room)
            store_release(chunks.tip_address(table, w.row), link_in(w.link) | room - w.left)
        return State(
            w.row, 0, w.end - w.left, w.first, 0, 0, 0, narrow(0), narrow(0)
        ), w.link & OPEN != 0

    @operation
    def writer_length(
        h: Handle, table: int, rows: int, itemsize: int, w: State
    ) -> tuple[State, int]:
        return w, (w.end & LENGTH_MASK) - w.left - w.first

    return Writers(writer_open, writer_put, writer_place, writer_close, writer_length)
