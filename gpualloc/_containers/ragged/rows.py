"""What a kernel can do with a row of a `Ragged`, other than through a writer."""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device
from ..._compiler.link.tasks import task
from ..._core import report
from ..._core.handle import Handle
from ..._core.operations import free
from ..._core.strategy import block_size
from ..._primitives.atomics import exchange_acq_rel, fetch_or_relaxed, store_release
from ..._primitives.words import load, store
from ..lists.work import BEFORE, dissolve_list, position
from . import chains, chunks, slabs
from .appending import take_place
from .chunks import HAS_BLOCKS, OPEN, base_address, is_row, link_in, tip_address
from .extending import take_room
from .refusals import inherit, is_settled, mark, refuse, takes_items
from .supply import give_up, is_block


@device
def _reserve(origin: int, table: int, rows: int, row: int) -> int:
    """Take a row as a writer does. Returns its tip, which has OPEN if the row was in use."""
    tip = fetch_or_relaxed(tip_address(table, row), OPEN)
    if tip & OPEN:
        refuse(origin, table, report.BUSY_ROW, row, 0)
        return OPEN
    return tip if is_settled(origin, table, rows, row, tip) else OPEN


@generic
def row_count(h: Handle, table: int, rows: int, itemsize: int) -> int:
    return rows


@generic
def row_append(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
    return (
        take_place(h, table, rows, itemsize, row) if takes_items(h.origin, table, rows, row) else 0
    )


@generic
def row_extend(
    h: Handle, table: int, rows: int, itemsize: int, row: int, count: int, lost: int
) -> int:
    if lost != 0:
        inherit(h.origin, table, lost)
    if count == 0:
        is_row(h.origin, rows, row)
    elif takes_items(h.origin, table, rows, row):
        return take_room(h, table, rows, itemsize, row, count)
    return 0


@generic
def rows_lose(h: Handle, table: int, rows: int, itemsize: int, lost: int) -> None:
    inherit(h.origin, table, lost)


@generic
def row_lose(h: Handle, table: int, rows: int, itemsize: int, row: int, lost: int) -> None:
    inherit(h.origin, table, lost)


@generic
def row_length(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
    if not is_row(h.origin, rows, row):
        return 0
    return chunks.length_at_rest(table, rows, itemsize, row)


@generic
def row_find(h: Handle, table: int, rows: int, itemsize: int, row: int, index: int) -> int:
    """An item's address, or 0. It records no misuse."""
    length = chunks.length_at_rest(table, rows, itemsize, row) if 0 <= row < rows else 0
    if not -length <= index < length:
        return 0
    k = index + length if index < 0 else index
    link, start, _, _ = chains.find(h.origin, load(tip_address(table, row)), 0, k)
    return chains.first_item(h.origin, link) + (k - start) * itemsize


@generic
def row_item(h: Handle, table: int, rows: int, itemsize: int, row: int, index: int) -> int:
    address = row_find(h, table, rows, itemsize, row, index)
    if address == 0 and is_row(h.origin, rows, row):
        position(h.origin, index, chunks.length_at_rest(table, rows, itemsize, row))
    return address


@generic
def row_place(h: Handle, table: int, rows: int, itemsize: int, row: int, index: int) -> int:
    """As `row_item`, for a write."""
    address = row_item(h, table, rows, itemsize, row, index)
    if address == 0:
        mark(h.origin, table, report.BAD_INDEX if 0 <= row < rows else report.BAD_ROW)
    return address


@generic
def row_pop(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
    """An emptied piece stays until the next pop, since the item is still to be read from it."""
    tip = _reserve(h.origin, table, rows, row) if is_row(h.origin, rows, row) else OPEN
    if tip & OPEN:
        return 0
    link, address = link_in(tip), base_address(table, rows, row)
    last = (load(address) & chunks.LENGTH_MASK) + chunks.count_in(tip, itemsize) - 1
    if last < 0:
        report.note(h.origin, report.MISUSE, report.EMPTY_ROW, row, 0)
        store_release(tip_address(table, row), link)
        return 0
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
    store(address, load(address) & HAS_BLOCKS | base)
    store_release(tip_address(table, row), link | last - base)
    return chains.first_item(h.origin, link) + (last - start) * itemsize


@generic
def replace_row(h: Handle, table: int, rows: int, row: int, block: int, length: int) -> None:
    store(base_address(table, rows, row), length | HAS_BLOCKS if block != 0 else 0)
    tip = chunks.make_link(h.origin, block, 0)
    link = link_in(exchange_acq_rel(tip_address(table, row), tip))
    while (link != 0) & (link != tip):  # a row can be given the block that it already has
        old, link = link, chains.read_header(h.origin, link)[1]
        give_up(h, table, rows, row, old)


@generic
def row_clear(h: Handle, table: int, rows: int, itemsize: int, row: int) -> None:
    if is_row(h.origin, rows, row) and _reserve(h.origin, table, rows, row) & OPEN == 0:
        replace_row(h, table, rows, row, 0, 0)


@generic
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
    if not takes_items(h.origin, table, rows, row):
        return False
    lost = 1  # for what could not be made, whose length is unknown
    if address != 0:
        if block_size(h, address - BEFORE * is_list) < max(length * itemsize, 1):
            refuse(h.origin, table, report.BAD_STORE, address, 0)
            return False
        if _reserve(h.origin, table, rows, row) & OPEN:
            return False
        lost = 0
        if is_list:
            address, length, lost = dissolve_list(h, address)
        replace_row(h, table, rows, row, address, length)
    if lost != 0:
        inherit(h.origin, table, lost)
    return lost == 0


@task
@generic
def free_each(index: int, h: Handle, table: int, rows: int, of_slabs: int) -> None:
    """Free a row's blocks, or a slab. Slabs go in a later launch, since rows lead into them.

    It does nothing the second time, so that the host can repeat what was interrupted.
    """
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
