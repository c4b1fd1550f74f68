"""Entering blocks as the rows of a table that lies outside the heap, for `Heap.gather`."""

from collections.abc import Callable

from .._compiler.registry import device
from .._compiler.tasks import task
from .._core.handle import Handle
from .._core.strategy import Strategy
from .._primitives.atomics import fetch_add_relaxed
from .._primitives.words import load, load8, load16, load32, store
from . import chunks, lists

_REFUSALS, _ADDRESS, _COUNT, _USABLE = range(0, 32, 8)
"""The table's first words: the number of bad blocks, and the details of one."""


@device
def integer_at(address: int, width: int) -> int:
    """`width` is the integer's bytes, and is negative for a signed one."""
    nbytes = abs(width)
    if nbytes == 8:
        return load(address)
    value = load32(address) if nbytes == 4 else load16(address) if nbytes == 2 else load8(address)
    sign = 1 << 8 * nbytes - 1 if width < 0 else 0
    return (value ^ sign) - sign


def block_enterer(strategy: Strategy) -> Callable[..., None]:
    block_size = strategy.block_size

    @task
    @strategy.specialise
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
        if lists.is_list(h.origin, address, usable):
            items, limit = load(address + lists.DATA), load(address + lists.LENGTH)
            if load(address + lists.ITEM_TYPE) != lists.item_type(itemsize, fingerprint):
                limit = -1
        if not 0 <= count <= limit:
            if fetch_add_relaxed(table + _REFUSALS, 1) == 0:
                store(table + _ADDRESS, address)
                store(table + _COUNT, count)
                store(table + _USABLE, usable)
        else:
            store(chunks.tip_address(table, row), chunks.make_link(h.origin, items, 0))
            store(chunks.base_address(table, rows, row), count)

    return enter_block
