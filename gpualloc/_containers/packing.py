"""Copying a table's rows to or from (offsets, values), where the heap lives.

A few lanes copy each short row. For long rows the values are cut into *tiles*, and a job copies
from a tile's start to its end or the row's end. The job of a row's first tile also copies what the
row has before it. So no job is longer than two tiles, however the rows are skewed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._compiler.bulk import shared_copy
from .._compiler.registry import device
from .._compiler.tasks import task
from .._memory import Access
from .._primitives.instruction import I32
from .._primitives.integers import narrow, shift_left
from .._primitives.words import load, store
from . import chains, chunks
from . import offsets as running
from .offsets import LONG_ROW_BYTES, Sums, Table

_TILE_LANES = 16
_LARGEST_UNIT = 8
"""A chunk's items follow a header of one word."""
OFFSETS_DTYPE = np.dtype(np.int64)


def pack(
    memory: Access,
    table: Table,
    dtype: np.dtype[Any],
    require_fit: Callable[[Sums], None] = lambda sums: None,
) -> tuple[Any, Any]:
    """The rows as new arrays of offsets and values, unless `require_fit` raises."""
    offsets = memory.new_result(table.rows + 1, OFFSETS_DTYPE)
    offsets_array = offsets.array  # made now, while the kernel that fills the rows may still run
    sums = running.add_up(memory, table, offsets.address)
    require_fit(sums)
    values = memory.new_result(sums.total, dtype)
    copy(memory, table, sums, offsets.address, values.address)
    return offsets_array, values.array


def copy(
    memory: Access, table: Table, sums: Sums, offsets: int, values: int, into_rows: bool = False
) -> None:
    """Start a copy of the rows' items to `values`, or from there."""
    if sums.total == 0:
        return
    both = table.itemsize | values | _LARGEST_UNIT
    unit, tile = both & -both, LONG_ROW_BYTES // table.itemsize or 1
    tiles = tile_rows = 0
    if sums.has_long_rows:
        tiles = -(-sums.total // tile)
        tile_rows = memory.new_bytes(8 * tiles)
        memory.each(_find_long_row, tiles, offsets, table.rows, table.itemsize, tile, tile_rows)
    wanted = _TILE_LANES, _row_lanes(sums.total * table.itemsize // unit // table.rows)
    shifts = [min(lanes, memory.lanes).bit_length() - 1 for lanes in wanted]
    threads = (tiles << shifts[0]) + (table.rows << shifts[1])
    arguments = offsets, values, tile, tiles, tile_rows, *shifts, into_rows
    memory.each(_COPIERS[unit], threads, *table, *arguments)


def _row_lanes(units_a_row: int) -> int:
    return 1 if units_a_row < 8 else 4 if units_a_row < 64 else 8


@task
@device
def _find_long_row(k: int, offsets: int, rows: int, itemsize: int, tile: int, found: int) -> None:
    """Note the row in which tile k starts, or -1 for a short one."""
    low, high = 0, rows
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if load(offsets + 8 * middle) <= k * tile else (low, middle)
    length = load(offsets + 8 * low + 8) - load(offsets + 8 * low)
    store(found + 8 * k, low if length * itemsize > LONG_ROW_BYTES else -1)


def _copier(unit: int) -> Callable[..., None]:
    copy_share = shared_copy(unit, I32)

    def copy_task(
        thread: int,
        origin: int,
        table: int,
        rows: int,
        itemsize: int,
        offsets: int,
        values: int,
        tile: int,
        tiles: int,
        tile_rows: int,
        tile_lane_shift: I32,
        row_lane_shift: I32,
        into_rows: I32,
    ) -> None:
        size = narrow(itemsize)
        if thread < tiles << tile_lane_shift:  # tiles come first, since they take longest
            job, lanes = thread >> tile_lane_shift, shift_left(1, tile_lane_shift)
            row = load(tile_rows + 8 * job)
            if row < 0:
                return
            link, row_start = load(chunks.tip_address(table, row)), load(offsets + 8 * row)
            edge = job * tile - row_start
            low = edge if edge >= tile else 0
            high = min(edge + tile, load(offsets + 8 * row + 8) - row_start)
            while high > low:
                piece, start, _, link = chains.find(origin, link, 0, high - 1)
                begin = max(start, low)
                in_row = chains.first_item(origin, piece) + (begin - start) * size
                packed = values + (row_start + begin) * size
                target, source = (in_row, packed) if into_rows else (packed, in_row)
                copy_share(target, source, (high - begin) * size, thread & lanes - 1, lanes)
                high = begin
            return
        row, lanes = (
            thread - (tiles << tile_lane_shift) >> row_lane_shift,
            shift_left(1, row_lane_shift),
        )
        link, row_start = load(chunks.tip_address(table, row)), load(offsets + 8 * row)
        length = load(offsets + 8 * row + 8) - row_start
        if (length == 0) | (length * size > LONG_ROW_BYTES):
            return
        packed, left = values + row_start * size, narrow(length * size)
        in_row, header = chains.open_piece(origin, link)
        while left > 0:
            # The next header is asked for first, so that it arrives while this piece is copied.
            next_in_row, next_header = chains.open_piece(origin, header)
            before = narrow(chains.low_start(header) * size)
            target, source = (in_row, packed + before) if into_rows else (packed + before, in_row)
            copy_share(target, source, left - before, thread & lanes - 1, lanes)
            in_row, header, left = next_in_row, next_header, before

    copy_task.__qualname__ = f"copy_{unit}"
    return task(device(copy_task))


_COPIERS = {unit: _copier(unit) for unit in (1, 2, 4, _LARGEST_UNIT)}
