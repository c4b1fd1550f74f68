"""From a table's packed items to columns, with their rows' numbers or in wider types."""

from ..._compiler.link.registry import device
from ..._compiler.link.tasks import room_of, task
from ..._primitives.integers import narrow
from ..._primitives.lanes import WHOLE_WARP, lane_number, sync_lanes, warp_size
from ..._primitives.words import load
from . import columns
from .columns import Columns

_TILE_BYTES, _MOST_TILE_ITEMS = 8192, 256
_new_room = room_of(columns.RUN_BYTES)


@device
def tile_items(itemsize: int) -> int:
    """How many a warp takes."""
    return max(min(_TILE_BYTES // itemsize, _MOST_TILE_ITEMS), 1)


@task
@device
def split(thread: int, items: int, itemsize: int, total: int, most: int, into: Columns) -> None:
    """`total` is the address of the number of items, of which the first `most` are taken."""
    room, first = _new_room(), thread // warp_size() * tile_items(itemsize)
    count = narrow(max(min(min(load(total), most) - first, tile_items(itemsize)), 0))
    if lane_number() == 0:
        columns.set_run(room, 0, first, most, 0, count, 0)
    sync_lanes(WHOLE_WARP)
    columns.copy_runs(room, items + first * itemsize, itemsize, 1, count, 0, into)


@device
def row_of(offsets: int, low: int, high: int, item: int) -> int:
    """The row that holds an item. It is from `low` on, and below `high`."""
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if load(offsets + 8 * middle) <= item else (low, middle)
    return low


@task
@device
def write_rows(thread: int, offsets: int, rows: int, most: int, target: int, width: int) -> None:
    first = thread // warp_size() * tile_items(1)
    end = min(min(first + tile_items(1), most), load(offsets + 8 * rows))
    if first < end:
        row, item = row_of(offsets, 0, rows, first), first + lane_number()
        high = row_of(offsets, row, rows, end - 1) + 1
        while item < end:
            row = row_of(offsets, row, high, item)
            columns.store_index(target, width, item, row)
            item += warp_size()
