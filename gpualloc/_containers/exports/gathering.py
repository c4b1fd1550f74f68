"""Entering blocks as the rows of a table that lies outside the heap, for `Heap.gather`."""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device
from ..._compiler.link.tasks import task
from ..._core.handle import Handle
from ..._core.strategy import block_size
from ..._primitives.atomics import fetch_add_relaxed, store_relaxed
from ..._primitives.words import load, load_bytes, store
from ..lists import work as lists
from ..ragged import chunks

_REFUSALS, _ADDRESS, _COUNT, _LOST = range(0, 32, 8)
"""The table's first words: the number of bad blocks, the details of one, and any list's losses."""


@device
def integer_at(address: int, width: int) -> int:
    """`width` is the integer's bytes, and is negative for a signed one."""
    value = load_bytes(address, abs(width))
    sign = 1 << -8 * width - 1 if -8 < width < 0 else 0
    return (value ^ sign) - sign


@task
@generic
def enter_block(
    row: int,
    h: Handle,
    table: int,
    rows: int,
    itemsize: int,
    fingerprint: int,
    addresses: int,
    address_stride: int,
    address_width: int,
    counts: int,
    count_stride: int,
    count_width: int,
) -> None:
    address = integer_at(addresses + row * address_stride, address_width)
    count = integer_at(counts + row * count_stride, count_width)
    usable = block_size(h, address)
    items, limit = address, usable // itemsize if (usable != 0) | (address == 0) else -1
    if usable == 0 and lists.is_list(h, address):
        if load(address + lists.LOST) != 0:
            store_relaxed(table + _LOST, 1)
        items, limit = load(address + lists.DATA), load(address + lists.LENGTH)
        if load(address + lists.ITEM_TYPE) != lists.item_type(itemsize, fingerprint):
            limit = -1
    if not 0 <= count <= limit:
        if fetch_add_relaxed(table + _REFUSALS, 1) == 0:
            store(table + _ADDRESS, address)
            store(table + _COUNT, count)
    else:
        store(chunks.tip_address(table, row), chunks.make_link(h.origin, items, 0))
        store(chunks.base_address(table, rows, row), count)
