"""Copying a table's rows to or from (offsets, values), where the heap lives.

A few lanes copy each short row. For long rows the values are cut into *tiles*, and a job copies
from a tile's start to its end or the row's end. The job of a row's first tile also copies what the
row has before it. So no job is longer than two tiles, however the rows are skewed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._compiler.link.registry import device
from ..._compiler.link.tasks import task
from ..._compiler.values.bulk import shared_copy
from ..._memory import Access
from ..._primitives.instruction import I32, F
from ..._primitives.integers import narrow, shift_left
from ..._primitives.words import load, store
from ..ragged import chains, chunks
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
    what = _Copy(table.origin, table.address, table.itemsize, offsets, values, into_rows)
    memory.each(_COPIERS[unit], threads, *what, tile, tiles, tile_rows, *shifts)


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


class _Copy(NamedTuple):
    origin: int
    table: int
    itemsize: I32
    offsets: int
    values: int
    into_rows: I32


def _copier(unit: int) -> Callable[..., None]:
    copy_share = shared_copy(unit, I32)

    def of_this_unit(function: F) -> F:
        function.__qualname__ = f"{function.__name__}_{unit}"
        return device(function)

    @of_this_unit
    def copy_tile(c: _Copy, row: int, first: int, tile: int, lane: I32, lanes: I32) -> None:
        """The tile starts at the item `first` of the values."""
        link, row_start = load(chunks.tip_address(c.table, row)), load(c.offsets + 8 * row)
        edge = first - row_start
        low = edge if edge >= tile else 0
        high = min(edge + tile, load(c.offsets + 8 * row + 8) - row_start)
        while high > low:
            piece, start, _, link = chains.find(c.origin, link, 0, high - 1)
            begin = max(start, low)
            in_row = chains.first_item(c.origin, piece) + (begin - start) * c.itemsize
            packed = c.values + (row_start + begin) * c.itemsize
            target, source = (in_row, packed) if c.into_rows else (packed, in_row)
            copy_share(target, source, (high - begin) * c.itemsize, lane, lanes)
            high = begin

    @of_this_unit
    def copy_short_row(c: _Copy, row: int, lane: I32, lanes: I32) -> None:
        link, row_start = load(chunks.tip_address(c.table, row)), load(c.offsets + 8 * row)
        length = load(c.offsets + 8 * row + 8) - row_start
        if (length == 0) | (length * c.itemsize > LONG_ROW_BYTES):
            return
        packed, left = c.values + row_start * c.itemsize, narrow(length * c.itemsize)
        in_row, header = chains.open_piece(c.origin, link)
        while left > 0:
            # The next header is asked for first, so that it arrives while this piece is copied.
            next_in_row, next_header = chains.open_piece(c.origin, header)
            before = narrow(chains.low_start(header) * c.itemsize)
            target, source = (in_row, packed + before) if c.into_rows else (packed + before, in_row)
            copy_share(target, source, left - before, lane, lanes)
            in_row, header, left = next_in_row, next_header, before

    @task
    @of_this_unit
    def copy_rows(
        thread: int, origin: int, table: int, itemsize: I32, offsets: int, values: int,
        into_rows: I32, tile: int, tiles: int, tile_rows: int, tile_shift: I32, row_shift: I32,
    ) -> None:  # fmt: skip
        """A tile has 2^tile_shift lanes, and a short row 2^row_shift."""
        c = _Copy(origin, table, itemsize, offsets, values, into_rows)
        if thread < tiles << tile_shift:  # tiles come first, since they take longest
            job, lanes = thread >> tile_shift, shift_left(1, tile_shift)
            if load(tile_rows + 8 * job) >= 0:
                copy_tile(c, load(tile_rows + 8 * job), job * tile, tile, thread & lanes - 1, lanes)
        else:
            row, lanes = thread - (tiles << tile_shift) >> row_shift, shift_left(1, row_shift)
            copy_short_row(c, row, thread & lanes - 1, lanes)

    return copy_rows


_COPIERS = {unit: _copier(unit) for unit in (1, 2, 4, _LARGEST_UNIT)}
