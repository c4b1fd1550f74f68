"""What a kernel can do with a row of a `Ragged`, other than through a writer."""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device
from ..._compiler.link.tasks import task
from ..._core import report
from ..._core.handle import Handle
from ..._core.operations import free
from ..._core.strategy import block_size
from ..._primitives.atomics import add_relaxed, exchange_acq_rel, fetch_add_relaxed, store_release
from ..._primitives.words import load, store
from ..lists.work import dissolve_list, position
from . import chains, chunks, slabs
from .appending import take_place
from .chunks import HAS_BLOCKS, base_address, is_row, link_in, tip_address
from .extending import take_room
from .supply import give_up, is_block


@device
def _is_at_rest(origin: int, table: int, rows: int, row: int) -> bool:
    """Whether the row exists and has no open writer. If not, that is recorded."""
    if not is_row(origin, rows, row):
        return False
    if load(tip_address(table, row)) & chunks.OPEN == 0:
        return True
    report.note(origin, report.MISUSE, report.BUSY_ROW, row, 0)
    return False


@generic
def row_count(h: Handle, table: int, rows: int, itemsize: int) -> int:
    return rows


@generic
def row_append(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
    return take_place(h, table, rows, itemsize, row) if is_row(h.origin, rows, row) else 0


@generic
def row_extend(
    h: Handle, table: int, rows: int, itemsize: int, row: int, count: int, lost: int
) -> int:
    if not is_row(h.origin, rows, row):
        return 0
    if lost != 0:
        add_relaxed(table + chunks.DROPPED, lost)
    return take_room(h, table, rows, itemsize, row, count) if count != 0 else 0


@generic
def row_length(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
    if not is_row(h.origin, rows, row):
        return 0
    return chunks.length_at_rest(table, rows, itemsize, row)


@generic
def row_item(h: Handle, table: int, rows: int, itemsize: int, row: int, index: int) -> int:
    if not is_row(h.origin, rows, row):
        return 0
    k = position(h.origin, index, chunks.length_at_rest(table, rows, itemsize, row))
    if k < 0:
        return 0
    link, start, _, _ = chains.find(h.origin, load(tip_address(table, row)), 0, k)
    return chains.first_item(h.origin, link) + (k - start) * itemsize


@generic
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
    if _is_at_rest(h.origin, table, rows, row):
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
    if not _is_at_rest(h.origin, table, rows, row):
        return False
    dropped = 1 if address == 0 else 0  # it could not be made, and how long it was is unknown
    if address != 0:
        if block_size(h, address) < max(length * itemsize, 1):
            report.note(h.origin, report.MISUSE, report.BAD_STORE, address, 0)
            return False
        if is_list:
            address, length, dropped = dissolve_list(h, address)
        replace_row(h, table, rows, row, address, length)
    if dropped != 0:
        fetch_add_relaxed(table + chunks.DROPPED, dropped)
    return dropped == 0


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
