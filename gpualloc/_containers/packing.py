"""Packing a table's rows into (offsets, values), where the heap lives.

The values are cut into *tiles*. One task copies each row as far as the first tile's edge, and
one copies from each edge to the next, or to the end of the row there. No task is longer than
a tile, however the rows are skewed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._compiler.bulk import shared_copy
from .._compiler.registry import device
from .._compiler.tasks import task
from .._memory import Access
from .._primitives.words import load
from . import chunks
from . import offsets as running

_TILE_BYTES = 4096
_SECTOR_BYTES, _FEWEST_LANES = 32, 8


def pack(
    memory: Access, origin: int, table: int, rows: int, dtype: np.dtype[Any]
) -> tuple[Any, Any]:
    itemsize = dtype.itemsize
    sums = running.add_up(memory, origin, table, rows, itemsize)
    offsets, values, *addresses = memory.new_csr(rows, sums.total, dtype)
    running.write(memory, sums, addresses[0])
    if total := values.size:
        tile_shift = (_TILE_BYTES // itemsize or 1).bit_length() - 1
        unit = min(itemsize & -itemsize, 16)
        lanes = min(max(_SECTOR_BYTES // unit, _FEWEST_LANES), memory.lanes)
        tiles = (total - 1 >> tile_shift) + 1
        arguments = origin, table, rows, itemsize, *addresses, tiles, tile_shift
        memory.each(_COPIERS[unit, lanes], (tiles + rows) * lanes, *arguments)
    memory.wait()
    return offsets, values


@device
def _row_around(offsets: int, rows: int, place: int) -> int:
    low, high = 0, rows
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if load(offsets + 8 * middle) <= place else (low, middle)
    return low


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
        job, lane = thread // lanes, thread % lanes
        # Tiles come first, since they search.
        row = _row_around(offsets, rows, job << tile_shift) if job < tiles else job - tiles
        link, row_start = load(chunks.tip_address(table, row)), load(offsets + 8 * row)
        first = job << tile_shift if job < tiles else row_start
        edge = job + 1 if job < tiles else (first - 1 >> tile_shift) + 1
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

    copy_task.__qualname__ = f"copy_{unit}_{lanes}"
    return task(device(copy_task))


_COPIERS = {
    (unit, lanes): _copier(unit, lanes)
    for unit in (1, 2, 4, 8, 16)
    for lanes in (1, max(_SECTOR_BYTES // unit, _FEWEST_LANES))
}
