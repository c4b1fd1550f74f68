"""Adding up each arc's blocks for `Heap.occupancy()` and `Heap.plot()`.

This runs where the heap lives, because copying a large heap's marks to the host takes too long.
"""

import numpy as np

from .._compiler.link.registry import device
from .._compiler.link.tasks import task
from .._compiler.values.handles import KernelArgument
from .._core.handle import GRANULE
from .._core.occupancy import PageMap, SizeClassUse
from .._memory import Access
from .._primitives.atomics import fetch_add_relaxed
from .._primitives.integers import highest_bit
from .._primitives.words import store
from . import marks, segments
from .layout import GRANULE_SHIFT, Ring, arc_start, next_arc_start
from .survey import rows_of

_COPIES, _POWERS = 256, 64
"""Blocks and their bytes are counted for each power of two. There are many copies of the counters,
so that the threads for different arcs seldom add to the same one."""
_COUNTS_BYTES = 16 * _COPIES * _POWERS
_FIELDS = 7
"""These words describe the live segments that start in an arc: their total length, the longest
length, the first one's position, and the last one's position and length. The last two count
the *rooms*
between them, and give the longest."""


class Tally:
    """A heap's `Totals`, and the words for each arc."""

    def __init__(self, memory: Access, heap: KernelArgument) -> None:
        h, nbytes = heap._handle, _COUNTS_BYTES + 8 * _FIELDS * heap._handle.arc_count
        table = memory.new_bytes(nbytes)
        memory.zero(table, _COUNTS_BYTES)
        memory.each(_tally, h.arc_count, heap, table)
        counts, records = np.split(memory.read(table, nbytes).view(np.int64), [_COUNTS_BYTES // 8])
        self._counts = counts.reshape(_COPIES, _POWERS, 2)
        self.records = records.reshape(-1, _FIELDS)
        total, _, first, last, its_length, rooms, widest = self.records[self.records[:, 0] > 0].T
        between = np.append(first, h.positions) - np.append(0, last + its_length)
        self._free = h.positions - total.sum() - rooms.sum() - np.count_nonzero(between > 0)
        self._widest = max(between.max(), widest.max(initial=0))

    def rows(self) -> tuple[SizeClassUse, ...]:
        return rows_of(*self._counts.sum(axis=0).T)

    def free_bytes(self) -> int:
        """Each room loses a granule to the header of the block that would fill it."""
        return GRANULE * int(self._free)

    def free_slot_bytes(self) -> int:
        return 0

    def largest_free_block(self) -> int:
        return GRANULE * max(int(self._widest) - 1, 0)


def page_map(memory: Access, heap: KernelArgument) -> PageMap:
    h, tally = heap._handle, Tally(memory, heap)
    total, longest, _, last, its_length, _, _ = tally.records.T
    arcs = np.arange(h.arc_count)
    latest = np.maximum.accumulate(np.where(total > 0, arcs, 0))
    beyond = ((last + its_length)[latest] - (arcs + 1 << h.arc_shift)).clip(min=0)
    longest[1:] = np.maximum(longest[1:], np.where(beyond > 0, its_length[latest], 0)[:-1])
    return PageMap(
        page_size=GRANULE << h.arc_shift,
        used_bytes=GRANULE * np.diff(np.cumsum(total) - beyond, prepend=0),
        block_size=GRANULE * (longest - 1).clip(min=0),
        rows=tally.rows(),
    )


@task
@device
def _tally(arc: int, h: Ring, table: int) -> None:
    total = longest = last = length = rooms = widest = 0
    stop = min(next_arc_start(h, arc_start(h, arc)), h.positions)
    first = position = marks.next_live(h, arc_start(h, arc), stop)
    while position < stop:
        room = position - last - length if total != 0 else 0
        rooms, widest = rooms + (room > 0), max(widest, room)
        last = position
        length = min(max(segments.length_of(h, position), 2), h.positions - position)
        total, longest = total + length, max(longest, length)
        counts = table + 16 * (arc % _COPIES * _POWERS + _power_for(length - 1))
        fetch_add_relaxed(counts, 1)
        fetch_add_relaxed(counts + 8, length - 1 << GRANULE_SHIFT)
        position = marks.next_live(h, position + length, stop)
    for k, value in enumerate((total, longest, first, last, length, rooms, widest)):
        store(table + _COUNTS_BYTES + 8 * (_FIELDS * arc + k), value)


@device
def _power_for(granules: int) -> int:
    """The exponent of the lowest power of two that is at least the bytes in `granules`."""
    below = (granules << GRANULE_SHIFT) - 1
    return 33 + highest_bit(below >> 32) if below >> 32 else 1 + highest_bit(below)
