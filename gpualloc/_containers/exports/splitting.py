"""From a table's packed items to columns, with their rows' numbers or in wider types."""

from ..._compiler.link.registry import device
from ..._compiler.link.tasks import room_of, task
from ..._primitives.instruction import I32
from ..._primitives.integers import divide, narrow
from ..._primitives.lanes import WHOLE_WARP, lane_number, sync_lanes, warp_size
from ..._primitives.words import load
from . import columns
from .columns import RUNS_AT_ONCE, Columns

_RUN_BYTES, ROW_NUMBERS_A_WARP = 64, 256
_SPARE = columns.RUN_BYTES * RUNS_AT_ONCE
_new_room = room_of(_SPARE + 4 * RUNS_AT_ONCE)


@device
def run_items(itemsize: I32) -> I32:
    return max(divide(_RUN_BYTES, itemsize), 1)


@task
@device
def split(thread: int, items: int, itemsize: I32, total: int, most: int, into: Columns) -> None:
    """`total` is the address of the number of items, of which the first `most` are taken."""
    room, k, longest = _new_room(), lane_number(), run_items(itemsize)
    while k < RUNS_AT_ONCE:
        first = (thread // warp_size() * RUNS_AT_ONCE + k) * longest
        columns.set_run(
            room, k, first, min(load(total), most), items + first * itemsize, longest, 0
        )
        k = narrow(k + warp_size())
    sync_lanes(WHOLE_WARP)
    columns.copy_runs(room, room + _SPARE, itemsize, RUNS_AT_ONCE, longest, 0, into)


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
    first = thread // warp_size() * ROW_NUMBERS_A_WARP
    end = min(min(first + ROW_NUMBERS_A_WARP, most), load(offsets + 8 * rows))
    if first < end:
        row, item = row_of(offsets, 0, rows, first), first + lane_number()
        high = row_of(offsets, row, rows, end - 1) + 1
        while item < end:
            row = row_of(offsets, row, high, item)
            columns.store_index(target, width, item, row)
            item += warp_size()
