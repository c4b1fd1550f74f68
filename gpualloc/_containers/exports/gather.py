"""Packing many blocks at once, as the rows of a table that lies outside the heap."""

from typing import Any

import numpy as np

from ..._compiler.values.dtypes import fingerprint
from ..._engine.engine import Engine
from ..._memory import Access, Located
from ..lists.header import find_list, require_told_of_losses
from ..ragged import chunks
from .exporting import to_new_arrays, whole
from .gathering import enter_block
from .inputs import as_array
from .offsets import Table


def gather(
    memory: Access, engine: Engine, addresses: Any, counts: Any, dtype: np.dtype[Any]
) -> tuple[Any, Any]:
    addresses = integers(memory, addresses, "addresses")
    rows, h = addresses.array.size, engine.argument
    if isinstance(counts, int | np.integer):
        counts = np.full(rows, counts)
    counts = integers(memory, counts, "counts")
    if counts.array.size != rows:
        raise ValueError(f"there are {rows} addresses, but {counts.array.size} counts")

    table = memory.new_bytes(chunks.table_bytes(rows))
    memory.zero(table, chunks.TIPS)
    item = dtype.itemsize, fingerprint(dtype)
    arguments = h, table, rows, *item, *as_words(addresses), *as_words(counts)
    memory.each(enter_block, rows, *arguments)
    refusals, address, count, has_losses = memory.read_words(table, chunks.TIPS // 8)
    if refusals:
        block = engine.keeper.block_around(memory, address)
        cause = f"{count} items of {dtype} pass the end of the {len(block)} bytes at {address:#x}"
        if found := find_list(memory, engine.epoch, address, block):
            cause = f"the list at {address:#x} has {found.length} items, not {count}"
            cause = cause if found.holds(dtype) else found.other_dtype(dtype)
        elif not block or block.start != address:
            cause = f"{address % (1 << 64):#x} is not the start of a live block of this heap"
        if count < 0:
            cause = f"the count for {address:#x} is {count}"
        raise ValueError(f"cannot gather {refusals} of the {rows} blocks: {cause}")
    if has_losses:
        require_told_of_losses(memory, engine)
    blocks = Table(h._handle.origin, table, rows, dtype.itemsize)
    return tuple(to_new_arrays(memory, blocks, whole(dtype)))


def integers(memory: Access, given: Any, name: str) -> Located:
    """A host or device array, or a sequence, where the heap's tasks can read it."""
    array = as_array(memory, given, name)
    on_host = isinstance(array, np.ndarray)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, but has the shape {array.shape}")
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    return memory.locate(np.ascontiguousarray(array, np.int64) if on_host else array)


def as_words(located: Located) -> tuple[int, int, int]:
    """The address, the stride and the width, which is negative for signed integers."""
    array = located.array
    width = array.dtype.itemsize * (1 if array.dtype.kind == "u" else -1)
    return located.address, array.strides[0], width
