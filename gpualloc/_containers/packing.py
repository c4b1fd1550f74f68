"""Copying a table's rows to or from (offsets, values), where the heap lives.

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
from . import chains, chunks
from . import offsets as running
from .offsets import Sums, Table

_TILE_BYTES, _TILE_LANES = 4096, 16
_LARGEST_UNIT = 8
"""A chunk's items follow a header of one word."""
OFFSETS_DTYPE = np.dtype(np.int64)


def pack(memory: Access, table: Table, sums: Sums, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The rows as new arrays of offsets and values."""
    offsets, values = memory.new_results((table.rows + 1, OFFSETS_DTYPE), (sums.total, dtype))
    running.write(memory, sums, offsets.address)
    copy(memory, table, sums.total, offsets.address, values.address)
    return offsets.array, values.array


def copy(
    memory: Access, table: Table, total: int, offsets: int, values: int, into_rows: bool = False
) -> None:
    """Start a copy of the rows' items to `values`, or from there."""
    if total == 0:
        return
    both = table.itemsize | values | _LARGEST_UNIT
    unit, tile_shift = both & -both, (_TILE_BYTES // table.itemsize or 1).bit_length() - 1
    tiles, units_a_row = (total - 1 >> tile_shift) + 1, total * table.itemsize // unit // table.rows
    wanted = _TILE_LANES, 4 if units_a_row < 64 else 8 if units_a_row < 512 else 16
    shifts = [min(lanes, memory.lanes).bit_length() - 1 for lanes in wanted]
    threads = (tiles << shifts[0]) + (table.rows << shifts[1])
    memory.each(
        _COPIERS[unit], threads, *table, offsets, values, tiles, tile_shift, *shifts, into_rows
    )


@device
def _row_around(offsets: int, rows: int, place: int) -> int:
    low, high = 0, rows
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if load(offsets + 8 * middle) <= place else (low, middle)
    return low


def _copier(unit: int) -> Callable[..., None]:
    copy_share = shared_copy(unit)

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
        tile_lane_shift: int,
        row_lane_shift: int,
        into_rows: int,
    ) -> None:
        if thread < tiles << tile_lane_shift:  # tiles come first, since they search
            lanes, first = 1 << tile_lane_shift, thread >> tile_lane_shift << tile_shift
            row, edge = _row_around(offsets, rows, first), first + (1 << tile_shift)
        else:
            thread -= tiles << tile_lane_shift
            lanes, row = 1 << row_lane_shift, thread >> row_lane_shift
            first = load(offsets + 8 * row)
            edge = (first - 1 >> tile_shift) + 1 << tile_shift
        link, row_start = load(chunks.tip_address(table, row)), load(offsets + 8 * row)
        low, high = first - row_start, min(load(offsets + 8 * row + 8), edge) - row_start
        if high <= low:
            return
        items, start, _, link = chains.find(origin, link, 0, high - 1)
        while high > low:
            # The next header is asked for first, so that it arrives while this piece is copied.
            next_start, next_link = chains.read_header(origin, link if start > low else 0)
            begin = min(max(start, low), high)
            packed, in_row = (
                values + (row_start + begin) * itemsize,
                items + (begin - start) * itemsize,
            )
            target, source = (in_row, packed) if into_rows else (packed, in_row)
            copy_share(target, source, (high - begin) * itemsize, thread & lanes - 1, lanes)
            items, start, link, high = chains.first_item(origin, link), next_start, next_link, begin

    copy_task.__qualname__ = f"copy_{unit}"
    return task(device(copy_task))


_COPIERS = {unit: _copier(unit) for unit in (1, 2, 4, _LARGEST_UNIT)}
