"""What a kernel can do with a row of a `Ragged`, other than through a writer."""

from collections.abc import Callable
from typing import NamedTuple

from .._compiler.registry import device
from .._compiler.tasks import task
from .._core import report
from .._core.handle import Handle
from .._core.operations import Operations
from .._core.strategy import Strategy
from .._primitives.atomics import exchange_acq_rel, fetch_add_relaxed, store_release
from .._primitives.instruction import I32
from .._primitives.words import load, store
from . import appending, chains, chunks, extending, reading, slabs
from .chunks import HAS_BLOCKS, base_address, is_row, link_in, tip_address
from .lists import Lists, position
from .supply import Supply, is_block


@device
def _is_at_rest(origin: int, table: int, rows: int, row: int) -> bool:
    """Whether the row exists and has no open writer. If not, that is recorded."""
    if not is_row(origin, rows, row):
        return False
    if load(tip_address(table, row)) & chunks.OPEN == 0:
        return True
    report.note(origin, report.MISUSE, report.BUSY_ROW, row, 0)
    return False


class Rows(NamedTuple):
    """The work behind a `Ragged`'s methods. Each starts (table, rows, itemsize)."""

    row_count: Callable[[Handle, int, int, int], int]
    append: Callable[[Handle, int, int, int, int], int]
    extend: Callable[[Handle, int, int, int, int, int], int]
    length: Callable[[Handle, int, int, int, int], int]
    item: Callable[[Handle, int, int, int, int, int], int]
    pop: Callable[[Handle, int, int, int, int], int]
    clear: Callable[[Handle, int, int, int, int], None]
    store: Callable[[Handle, int, int, int, int, bool, int, int], bool]
    free_each: Callable[[int, Handle, int, int, int], None]
    """Frees a row's blocks, or a slab. Slabs go in a later launch, since rows lead into them.

    It does nothing the second time, so that the host can repeat what was interrupted.
    """


class RowViews(NamedTuple):
    """The work behind what `Ragged.row` returns. Each starts (table, rows, row, itemsize)."""

    length: Callable[[Handle, int, int, int, int], int]
    has_items: Callable[[Handle, int, int, int, int], bool]
    item: Callable[[Handle, int, int, int, int, int], int]
    run: Callable[[Handle, int, int, int, int, int, int, I32], tuple[int, int, I32]]
    """As `reading.next_run`, for a row that exists."""


def rows_for(strategy: Strategy, operations: Operations, lists: Lists, supply: Supply) -> Rows:
    block_size, operation = strategy.block_size, strategy.specialise
    take_place, take_room = appending.place_taker(strategy, supply), extending.room_taker(strategy)
    free, dissolve, give_up = operations.free, lists.dissolve, supply.give_up

    @operation
    def row_count(h: Handle, table: int, rows: int, itemsize: int) -> int:
        return rows

    @operation
    def row_append(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
        return take_place(h, table, rows, itemsize, row) if is_row(h.origin, rows, row) else 0

    @operation
    def row_extend(h: Handle, table: int, rows: int, itemsize: int, row: int, count: int) -> int:
        if not is_row(h.origin, rows, row) or count == 0:
            return 0
        return take_room(h, table, rows, itemsize, row, count)

    @operation
    def row_length(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
        if not is_row(h.origin, rows, row):
            return 0
        return chunks.length_at_rest(table, rows, itemsize, row)

    @operation
    def row_item(h: Handle, table: int, rows: int, itemsize: int, row: int, index: int) -> int:
        if not is_row(h.origin, rows, row):
            return 0
        k = position(h.origin, index, chunks.length_at_rest(table, rows, itemsize, row))
        if k < 0:
            return 0
        link, start, _, _ = chains.find(h.origin, load(tip_address(table, row)), 0, k)
        return chains.first_item(h.origin, link) + (k - start) * itemsize

    @operation
    def row_pop(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
        """An emptied piece stays until the next pop, since the item is still to be read from it."""
        if not _is_at_rest(h.origin, table, rows, row):
            return 0
        last = chunks.length_at_rest(table, rows, itemsize, row) - 1
        if last < 0:
            report.note(h.origin, report.MISUSE, report.EMPTY_ROW, row, 0)
            return 0
        link = link_in(load(tip_address(table, row)))
        start, previous = chains.read_header(h.origin, link)
        while last < start:
            give_up(h, table, rows, row, link)
            link = previous
            start, previous = chains.read_header(h.origin, link)
        # Items that did not fit an emptied piece have left it behind. Without this, a row that is
        # extended and popped in turn would gain such a piece each time.
        if (last == start) & (previous != 0):
            earlier_start, earlier = chains.read_header(h.origin, previous)
            if earlier_start == start:
                chains.write_header(h.origin, link, earlier, start)
                give_up(h, table, rows, row, previous)
        base = start if chunks.code_in(link) & chunks.SIZE_MASK != 0 else last
        if chunks.code_in(link) == chunks.OWN:
            store(chunks.address_in(h.origin, link) + chains.END, last)
        address = base_address(table, rows, row)
        store(address, load(address) & HAS_BLOCKS | base)
        store_release(tip_address(table, row), link | last - base)
        return chains.first_item(h.origin, link) + (last - start) * itemsize

    @operation
    def replace_row(h: Handle, table: int, rows: int, row: int, block: int, length: int) -> None:
        store(base_address(table, rows, row), length | HAS_BLOCKS if block != 0 else 0)
        tip = chunks.make_link(h.origin, block, 0)
        link = link_in(exchange_acq_rel(tip_address(table, row), tip))
        while (link != 0) & (link != tip):  # a row can be given the block that it already has
            old, link = link, chains.read_header(h.origin, link)[1]
            give_up(h, table, rows, row, old)

    @operation
    def row_clear(h: Handle, table: int, rows: int, itemsize: int, row: int) -> None:
        if _is_at_rest(h.origin, table, rows, row):
            replace_row(h, table, rows, row, 0, 0)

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
        if not _is_at_rest(h.origin, table, rows, row):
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
    def free_each(index: int, h: Handle, table: int, rows: int, of_slabs: int) -> None:
        if of_slabs:
            link = chunks.make_link(h.origin, load(slabs.slab_entry(table, rows, index)), 0)
            store(slabs.slab_entry(table, rows, index), 0)
        elif load(base_address(table, rows, index)) & HAS_BLOCKS:
            link = link_in(load(tip_address(table, index)))
            store(base_address(table, rows, index), 0)
        else:
            return
        while link != 0:
            old, link = link, chains.read_header(h.origin, link)[1]
            if is_block(old):
                free(h, chunks.address_in(h.origin, old))

    return Rows(
        row_count, row_append, row_extend, row_length, row_item, row_pop, row_clear, row_store,
        free_each,
    )  # fmt: skip


def row_views_for(strategy: Strategy, work: Rows) -> RowViews:
    operation, row_length, row_item = strategy.specialise, work.length, work.item

    @operation
    def view_length(h: Handle, table: int, rows: int, row: int, itemsize: int) -> int:
        return row_length(h, table, rows, itemsize, row)

    @operation
    def view_has_items(h: Handle, table: int, rows: int, row: int, itemsize: int) -> bool:
        return row_length(h, table, rows, itemsize, row) != 0

    @operation
    def view_item(h: Handle, table: int, rows: int, row: int, itemsize: int, index: int) -> int:
        return row_item(h, table, rows, itemsize, row, index)

    @operation
    def view_run(
        h: Handle, table: int, rows: int, row: int, itemsize: int, k: int, ring: int, noted: I32
    ) -> tuple[int, int, I32]:
        return reading.next_run(h.origin, table, rows, row, itemsize, k, ring, noted)

    return RowViews(view_length, view_has_items, view_item, view_run)
