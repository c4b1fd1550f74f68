"""Packing a table's rows into (offsets, values), where the heap lives.

The values are cut into *tiles*. One task copies each row as far as the first tile's edge, and
one copies from each edge to the next, or to the end of the row there. No task is longer than
a tile, however the rows are skewed.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._compiler.bulk import shared_copy
from .._compiler.registry import device
from .._memory import Access
from .._primitives.words import load
from . import chunks

_TILE_BYTES = 4096
_SECTOR_BYTES, _FEWEST_LANES = 32, 8


def pack(
    memory: Access, origin: int, table: int, rows: int, dtype: np.dtype[Any]
) -> tuple[Any, Any]:
    itemsize = dtype.itemsize
    offsets, values, *addresses = memory.new_csr(
        chunks.length_at_rest, rows, dtype, origin, table, rows, itemsize
    )
    if total := values.size:
        tile_shift = (_TILE_BYTES // itemsize or 1).bit_length() - 1
        unit = min(itemsize & -itemsize, 16)
        lanes = min(max(_SECTOR_BYTES // unit, _FEWEST_LANES), memory.lanes)
        tiles = (total - 1 >> tile_shift) + 1
        arguments = origin, table, rows, itemsize, *addresses, tiles, tile_shift
        memory.each(_copier(unit, lanes), (tiles + rows) * lanes, *arguments)
    memory.wait()
    return offsets, values


@device
def _row_around(offsets: int, rows: int, place: int) -> int:
    low, high = 0, rows
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if load(offsets + 8 * middle) <= place else (low, middle)
    return low


@functools.cache
def _copier(unit: int, lanes: int) -> Callable[..., None]:
    copy_share = shared_copy(unit, lanes)

    def copy_task(
        thread: int,
        origin: int,
        table: int,
        rows: int,
        itemsize: int,
        offsets: int,
        values: int,
        tiles: int,
        tile_shift: int,
    ) -> None:
        task, lane = thread // lanes, thread % lanes
        # Tiles come first, since they search.
        row = _row_around(offsets, rows, task << tile_shift) if task < tiles else task - tiles
        link, row_start = load(chunks.tip_address(table, row)), load(offsets + 8 * row)
        first = task << tile_shift if task < tiles else row_start
        edge = task + 1 if task < tiles else (first - 1 >> tile_shift) + 1
        low = first - row_start
        high = min(load(offsets + 8 * row + 8), edge << tile_shift) - row_start
        while high > low:
            items, start, link = chunks.piece(origin, link)
            begin = max(start, low)
            if begin < high:
                target = values + (row_start + begin) * itemsize
                copy_share(
                    target, items + (begin - start) * itemsize, (high - begin) * itemsize, lane
                )
                high = begin

    return copy_task
