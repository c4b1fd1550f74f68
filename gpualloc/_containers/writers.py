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
from .._primitives.atomics import fetch_or_relaxed, store_relaxed, store_release
from .._primitives.instruction import I32
from .._primitives.integers import narrow, shift_in
from .._primitives.lanes import fence_acq_rel
from .._primitives.words import load, load8, store, store_pair
from . import chains, chunks
from .chunks import HAS_BLOCKS, LENGTH_MASK, OPEN, capacity, code_in, link_in
from .supply import Supply, count_dropped, is_block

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


@device
def is_buffered(itemsize: int) -> bool:
    return (itemsize <= 8) & (itemsize & itemsize - 1 == 0)


@device
def _resume(origin: int, table: int, rows: int, itemsize: int, row: int, tip: int) -> State:
    fence_acq_rel()  # acquire: the row's last user has finished
    base, count = load(chunks.base_address(table, rows, row)), chunks.count_in(tip, itemsize)
    room, cursor = (
        capacity(code_in(tip), itemsize),
        chains.first_item(origin, tip) + count * itemsize,
    )
    low = high = 0
    if is_buffered(itemsize):
        for address in range(cursor & -GRANULE, cursor):
            low, high = shift_in(low, high, load8(address), 1)
    first = (base & LENGTH_MASK) + count
    return State(
        row, link_in(tip) | OPEN, base + room, first, cursor, low, high, narrow(room - count)
    )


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
    take_chunk, operation = supply.take, strategy.specialise

    @operation
    def writer_open(h: Handle, table: int, rows: int, itemsize: int, row: int) -> State:
        if chunks.is_row(h.origin, rows, row):
            tip = fetch_or_relaxed(chunks.tip_address(table, row), OPEN)
            if tip == 0:
                return State(row, OPEN, 0, 0, 0, 0, 0, narrow(0))
            if tip & OPEN == 0:
                return _resume(h.origin, table, rows, itemsize, row, tip)
            report.note(h.origin, report.MISUSE, report.BUSY_ROW, row, 0)
        return State(_REFUSED, 0, 0, 0, 0, 0, 0, narrow(0))

    @operation
    def next_chunk(h: Handle, table: int, rows: int, itemsize: int, w: State) -> State:
        previous, start, link = link_in(w.link), w.end & LENGTH_MASK, 0
        if w.link & OPEN:
            size = chunks.size_after(previous, start, itemsize)
            link = take_chunk(h, table, rows, itemsize, w.row, size, previous, start)
        if link == 0:
            _refuse(h.origin, table, itemsize, w.row, w.link)
            return w
        # A header of one word shares its granule with the first items, and is stored with them.
        header, base = chains.write_header(h.origin, link, previous, start), w.end
        if is_block(link):  # it must be found and freed even if the writer is never closed
            base |= HAS_BLOCKS
            store(chunks.base_address(table, rows, w.row), base)
            store_relaxed(chunks.tip_address(table, w.row), link | OPEN)
        room, cursor = capacity(code_in(link), itemsize), chains.first_item(h.origin, link)
        return State(w.row, link | OPEN, base + room, w.first, cursor, 0, header, room)

    @operation
    def writer_place(
        h: Handle, table: int, rows: int, itemsize: int, w: State
    ) -> tuple[State, int]:
        if w.left == 0:
            w = next_chunk(h, table, rows, itemsize, w)
            if w.left == 0:
                return w, 0
        cursor, left = w.cursor + itemsize, narrow(w.left - 1)
        return State(w.row, w.link, w.end, w.first, cursor, 0, 0, left), w.cursor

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
        return State(w.row, w.link, w.end, w.first, cursor, low, high, narrow(w.left - 1)), True

    @operation
    def writer_close(
        h: Handle, table: int, rows: int, itemsize: int, w: State
    ) -> tuple[State, bool]:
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
        return State(w.row, 0, w.end - w.left, w.first, 0, 0, 0, narrow(0)), w.link & OPEN != 0

    @operation
    def writer_length(
        h: Handle, table: int, rows: int, itemsize: int, w: State
    ) -> tuple[State, int]:
        return w, (w.end & LENGTH_MASK) - w.left - w.first

    return Writers(writer_open, writer_put, writer_place, writer_close, writer_length)
