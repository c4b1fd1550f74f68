"""`Heap.gather`: it enters the blocks as rows of a temporary `Ragged` table, and packs those."""

from typing import Any

import numpy as np

from .._compiler.handle_type import KernelArgument
from .._compiler.launch import to_backend
from .._compiler.registry import device
from .._containers import chunks
from .._containers.packing import pack
from .._device.blocks import heap_block_size
from .._memory import Access
from .._primitives.atomics import fetch_add_relaxed
from .._primitives.words import store

_REFUSALS, _ADDRESS, _COUNT, _USABLE = range(0, chunks.TIPS, 8)
"""The table's first words: the number of bad blocks, and the details of one."""


def gather(
    memory: Access, h: KernelArgument, addresses: Any, counts: Any, dtype: np.dtype[Any]
) -> tuple[Any, Any]:
    addresses = _integers(memory, addresses, "addresses", h._backend)
    rows, origin = addresses.size, h._handle.origin
    if isinstance(counts, int | np.integer):
        counts = np.full(rows, counts)
    counts = _integers(memory, counts, "counts", h._backend)
    if counts.size != rows:
        raise ValueError(f"there are {rows} addresses, but {counts.size} counts")

    _keeps_the_table, table = memory.new_bytes(chunks.table_bytes(rows))
    memory.zero(table, chunks.TIPS)
    memory.each(_enter_block, rows, h, addresses, counts, origin, table, dtype.itemsize)
    refusals, address, count, usable = memory.read(table, chunks.TIPS).view(np.int64).tolist()
    if refusals:
        cause = f"{count} items of {dtype} pass the end of the {usable} bytes at {address:#x}"
        if usable == 0:
            cause = f"{address % (1 << 64):#x} is not the start of a live block of this heap"
        if count < 0:
            cause = f"the count for {address:#x} is {count}"
        raise ValueError(f"cannot gather {refusals} of the {rows} blocks: {cause}")
    return pack(memory, origin, table, rows, dtype)


def _integers(memory: Access, given: Any, name: str, backend: str) -> Any:
    """Check a 1-d array or sequence of integers, and put it where the heap's kernels reach it."""
    array = memory.adopt(given)
    on_host = isinstance(array, np.ndarray)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, but has the shape {array.shape}")
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    return to_backend(np.ascontiguousarray(array, np.int64), backend) if on_host else array


@device
def _wide(value: int) -> int:
    """An integer of any type, as an int64."""
    return int(value)


def _enter_block(
    row: int, h: Any, addresses: Any, counts: Any, origin: int, table: int, itemsize: int
) -> None:
    address, count = _wide(addresses[row]), _wide(counts[row])
    usable = heap_block_size(h, address)
    if (count < 0) | (count > usable // itemsize) | ((usable == 0) & (address != 0)):
        if fetch_add_relaxed(table + _REFUSALS, 1) == 0:
            store(table + _ADDRESS, address)
            store(table + _COUNT, count)
            store(table + _USABLE, usable)
    else:
        store(chunks.tip_address(table, row), chunks.make_tip(origin, address, 0))
        store(chunks.stored_length_address(table, len(addresses), row), count)
