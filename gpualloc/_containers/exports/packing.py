"""Copying a table's rows to or from (offsets, values), where the heap lives.

A few lanes copy each short row. For long rows the values are cut into *tiles*, and a job copies
from a tile's start to its end or the row's end. The job of a row's first tile also copies what the
row has before it. So no job is longer than two tiles, however the rows are skewed.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..._compiler.link.registry import device
from ..._compiler.link.tasks import task
from ..._compiler.values.bulk import shared_copy
from ..._memory import Access
from ..._primitives.instruction import I32, F
from ..._primitives.integers import narrow, shift_left, smaller
from ..._primitives.words import load, store
from ..ragged import chains, chunks
from .offsets import LONG_ROW_BYTES, Table
from .splitting import row_of

_TILE_LANES = 16
_LARGEST_UNIT = 8
"""A chunk's items follow a header of one word."""


def copy(
    memory: Access, table: Table, offsets: int, values: int, most: int, has_long_rows: bool,
    into_rows: bool = False,
) -> None:  # fmt: skip
    """Start a copy of the rows' items to `values`, or from there. It stops after `most` items."""
    if most == 0 or table.rows == 0:
        return
    both = table.itemsize | values | _LARGEST_UNIT
    unit, tile = both & -both, LONG_ROW_BYTES // table.itemsize or 1
    tiles = tile_rows = 0
    if has_long_rows:
        tiles = most // tile + 2  # a row that `most` cuts short may have its first tile after that
        tile_rows = memory.new_bytes(8 * tiles)
        memory.each(_find_long_row, tiles, offsets, table.rows, table.itemsize, tile, tile_rows)
    wanted = _TILE_LANES, _row_lanes(most * table.itemsize // unit // table.rows)
    shifts = [min(lanes, memory.lanes).bit_length() - 1 for lanes in wanted]
    threads = (tiles << shifts[0]) + (table.rows << shifts[1])
    what = _Copy(table.origin, table.address, table.itemsize, offsets, values, most, into_rows)
    memory.each(_COPIERS[unit], threads, *what, tile, tiles, tile_rows, *shifts)


def _row_lanes(units_a_row: int) -> int:
    return 1 if units_a_row < 8 else 4 if units_a_row < 64 else 8


@task
@device
def _find_long_row(k: int, offsets: int, rows: int, itemsize: int, tile: int, found: int) -> None:
    """Note the row in which tile k starts, or -1 for a short one."""
    row = row_of(offsets, 0, rows, k * tile)
    start, end = load(offsets + 8 * row), load(offsets + 8 * row + 8)
    is_long = ((end - start) * itemsize > LONG_ROW_BYTES) & (k * tile < end)
    store(found + 8 * k, row if is_long else -1)


class _Copy(NamedTuple):
    origin: int
    table: int
    itemsize: I32
    offsets: int
    values: int
    most: int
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
        high = min(edge + tile, min(load(c.offsets + 8 * row + 8), c.most) - row_start)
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
        room = narrow(max(min(c.most - row_start, length), 0) * c.itemsize)
        in_row, header = chains.open_piece(c.origin, link)
        while left > 0:
            # The next header is asked for first, so that it arrives while this piece is copied.
            next_in_row, next_header = chains.open_piece(c.origin, header)
            before = narrow(chains.low_start(header) * c.itemsize)
            target, source = (in_row, packed + before) if c.into_rows else (packed + before, in_row)
            copy_share(target, source, smaller(left, room) - before, lane, lanes)
            in_row, header, left = next_in_row, next_header, before

    @task
    @of_this_unit
    def copy_rows(
        thread: int, origin: int, table: int, itemsize: I32, offsets: int, values: int,
        most: int, into_rows: I32, tile: int, tiles: int, tile_rows: int,
        tile_shift: I32, row_shift: I32,
    ) -> None:  # fmt: skip
        """A tile has 2^tile_shift lanes, and a short row 2^row_shift."""
        c = _Copy(origin, table, itemsize, offsets, values, most, into_rows)
        if thread < tiles << tile_shift:  # tiles come first, since they take longest
            job, lanes = thread >> tile_shift, shift_left(1, tile_shift)
            if load(tile_rows + 8 * job) >= 0:
                copy_tile(c, load(tile_rows + 8 * job), job * tile, tile, thread & lanes - 1, lanes)
        else:
            row, lanes = thread - (tiles << tile_shift) >> row_shift, shift_left(1, row_shift)
            copy_short_row(c, row, thread & lanes - 1, lanes)

    return copy_rows


_COPIERS = {unit: _copier(unit) for unit in (1, 2, 4, _LARGEST_UNIT)}
