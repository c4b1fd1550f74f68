"""What a kernel can do with a row of a `Ragged`."""

from collections.abc import Callable
from typing import NamedTuple

from .._compiler.registry import device
from .._compiler.tasks import task
from .._core import report
from .._core.handle import Handle
from .._core.operations import Operations
from .._core.strategy import Strategy
from .._primitives.atomics import exchange_acq_rel, fetch_add_relaxed
from .._primitives.words import load, store
from . import appending, chunks
from .lists import Lists, position


@device
def _is_row(origin: int, rows: int, row: int) -> bool:
    """Whether the row exists. If not, that is recorded."""
    if 0 <= row < rows:
        return True
    report.note(origin, report.MISUSE, report.BAD_ROW, row, rows)
    return False


class Rows(NamedTuple):
    """The work behind a `Ragged`'s methods. Each starts (table, rows, itemsize)."""

    row_count: Callable[[Handle, int, int, int], int]
    append: Callable[[Handle, int, int, int, int], int]
    length: Callable[[Handle, int, int, int, int], int]
    item: Callable[[Handle, int, int, int, int, int], int]
    store: Callable[[Handle, int, int, int, int, bool, int, int], bool]
    clear_each: Callable[[int, Handle, int, int], None]


def rows_for(strategy: Strategy, operations: Operations, lists: Lists) -> Rows:
    block_size, operation = strategy.block_size, strategy.specialise
    take_place, free, dissolve = appending.place_taker(strategy), operations.free, lists.dissolve

    @operation
    def row_count(h: Handle, table: int, rows: int, itemsize: int) -> int:
        return rows

    @operation
    def row_append(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
        if not _is_row(h.origin, rows, row):
            return 0
        address = take_place(h, table, rows, itemsize, row)
        if address == 0:
            fetch_add_relaxed(table + chunks.DROPPED, 1)
            report.note_failure(h.origin, itemsize)
        return address

    @operation
    def row_length(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
        if not _is_row(h.origin, rows, row):
            return 0
        return chunks.length_at_rest(row, h.origin, table, rows, itemsize)

    @operation
    def row_item(h: Handle, table: int, rows: int, itemsize: int, row: int, index: int) -> int:
        if not _is_row(h.origin, rows, row):
            return 0
        k = position(h.origin, index, chunks.length_at_rest(row, h.origin, table, rows, itemsize))
        if k < 0:
            return 0
        items, start, link = chunks.piece(h.origin, load(chunks.tip_address(table, row)))
        while k < start:
            items, start, link = chunks.piece(h.origin, link)
        return items + (k - start) * itemsize

    @operation
    def replace_row(h: Handle, table: int, rows: int, row: int, block: int, length: int) -> None:
        store(chunks.stored_length_address(table, rows, row), length)
        tip = chunks.make_tip(h.origin, block, 0)
        link = chunks.link_in(exchange_acq_rel(chunks.tip_address(table, row), tip))
        while (link != 0) & (link != tip):  # a row can be given the block that it already has
            old, link = chunks.address_in(h.origin, link), chunks.piece(h.origin, link)[2]
            free(h, old)

    @operation
    def row_store(
        h: Handle,
        table: int,
        rows: int,
        itemsize: int,
        row: int,
        is_list: bool,
        address: int,
        length: int,
    ) -> bool:
        if not _is_row(h.origin, rows, row):
            return False
        dropped = 1 if address == 0 else 0  # it could not be made, and how long it was is unknown
        if address != 0:
            if block_size(h, address) < max(length * itemsize, 1):
                report.note(h.origin, report.MISUSE, report.BAD_STORE, address, 0)
                return False
            if is_list:
                address, length, dropped = dissolve(h, address)
            replace_row(h, table, rows, row, address, length)
        if dropped != 0:
            fetch_add_relaxed(table + chunks.DROPPED, dropped)
        return dropped == 0

    @task
    @operation
    def clear_each(row: int, h: Handle, table: int, rows: int) -> None:
        replace_row(h, table, rows, row, 0, 0)

    return Rows(row_count, row_append, row_length, row_item, row_store, clear_each)
