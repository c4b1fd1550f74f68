"""One call of a collected function, from its arguments to its result."""

from ..._base.errors import HeapExhaustedError, InvalidShapeError
from ..._base.interrupts import finish
from ..._core import report
from ..._core.operations import INT64_MAX
from ..._engine.engine import HeapArgument
from ..._engine.incidents import misuse_of
from ..._memory import Access
from ..._primitives.integers import log2
from ..exports.columns import copied_bytes
from ..exports.destinations import Destination, NewArrays, UsersArrays
from . import books, stage
from .books import Job
from .ending import THREADS_A_SHARD, end_call
from .ordering import add_up
from .packing import MOST_TURNS_SHIFT, Target, pack
from .running import TUNE, Runner, plan_for

_BYTES_A_TURN, _WARPS_A_PROCESSOR, _FEWEST_WARPS_SHIFT = 4096, 32, 14
"""They size the grid of `pack`, which is right with any."""


class Call:
    """Its methods run in the order in which they stand, during one access."""

    def __init__(
        self, memory: Access, h: HeapArgument, itemsize: int, rows: int, at: int, keeps_rows: bool
    ) -> None:
        """If `at` is not 0, the number of rows is there, and is at most `rows`."""
        self._memory, self._h, self._has_ended = memory, h, False
        self._item = itemsize, stage.chunk_items(itemsize), stage.chunk_bytes(itemsize)
        slab_bytes, shards, groups = plan_for(h._backend, h._engine.max_size, memory.processors)
        before, after = books.cleared_bytes(shards)
        start = memory.scratch(before + books.bytes_after(shards))
        memory.zero(start, before + after)
        self._job = Job(start + before, rows, at, slab_bytes, int(keeps_rows), shards, groups, 0)
        self._most_groups = min(rows, max(2 << groups, (rows >> books.GROUP_SHIFT) + 1))

    def run(self, runner: Runner) -> None:
        memory, job = self._memory, self._job
        runner.run(job)
        spans = min((self._most_groups >> books.GROUP_SHIFT + 2) + 1, 1 << books.SPANS_SHIFT)
        tray = 0 if memory.is_queued else memory.tray_address
        memory.each(add_up, spans * memory.lanes, job, self._item[0], tray)

    def _pack(self, to: Destination, fewest: int, most: int, likely: int, count: int = 0) -> None:
        """Pack the items and end the call, if there are from `fewest` to `most`."""
        memory, job, offsets = self._memory, self._job, to.offsets
        groups, size = self._most_groups, self._item[0]
        turns, shift = max(groups, likely * size // _BYTES_A_TURN, 1), 0
        if job.rows_address:
            turns = min(turns, memory.processors * _WARPS_A_PROCESSOR)
        elif turns < 2 * groups:
            shift = min(log2(turns >> TUNE.get("turns", _FEWEST_WARPS_SHIFT)), MOST_TURNS_SHIFT)
        threads = min((turns - 1 >> shift) + 1, 1 << 22) * memory.lanes
        words, origin = to.words, self._h._handle.origin
        is_plain = len(words) == 2 and copied_bytes(words[1]) >= 4
        for columns in to.launches(words):
            target = Target(
                fewest, most, to.capacity, offsets, to.offset_bytes, is_plain, *self._item
            )
            memory.each(pack, threads, threads, shift, origin, job, target, columns)
            offsets = 0
        self._end(fewest, to.capacity if count else most, count)

    def _end(self, fewest: int, most: int, count: int = 0) -> None:
        threads = THREADS_A_SHARD << self._job.most_shards_shift
        self._memory.each(end_call, threads, self._h, self._job, fewest, most, count)

    def queue(self, to: UsersArrays, count: int) -> None:
        self._pack(to, 0, INT64_MAX, 0, count)
        self._has_ended = True

    def fill(self, to: UsersArrays, guess: int) -> int:
        """Returns the number of items."""
        self._pack(to, 0, to.capacity, min(guess, to.capacity))
        total = self._total()
        to.require_items(total)
        self._has_ended = True
        return total

    def make(self, to: NewArrays, guess: int) -> int:
        """As `fill`. If arrays of about the right size are at hand, the GPU is never idle."""
        fewest, most = 1, 0
        if self._memory.lanes > 1 and to.reserve(guess, only_if_idle=True):
            fewest, most = to.least_worth_it, to.capacity
            self._pack(to, fewest, most, guess)
        if not fewest <= (total := self._total()) <= most:
            to.reserve(total)
            self._pack(to, 0, total, total)
        self._has_ended = True
        return total

    def _total(self) -> int:
        memory, engine = self._memory, self._h._engine
        memory.wait()
        total, trouble, culprit = memory.tray[:3]
        if trouble == report.LOST_ITEMS:
            raise HeapExhaustedError(
                f"the heap ran out, and could not hold the result's {total} items of "
                f"{self._item[0]} bytes. {engine.why_it_is_full()}"
            )
        if trouble == report.NO_MEMORY:
            engine.incidents.acknowledge(memory, report.FAILURES)
            raise HeapExhaustedError(
                "the heap ran out, and out.extend() was given a list that had lost items. "
                + engine.why_it_is_full()
            )
        if trouble == report.LOST_SHAPE:
            engine.incidents.acknowledge(memory, report.MISUSE)
            raise InvalidShapeError("out was given an array of another shape than its vectors have")
        if trouble:
            raise misuse_of(trouble, culprit, self._job.rows)
        return int(total)

    def clean_up(self) -> None:
        """Give the memory back, unless that is under way already."""
        if not self._has_ended:
            finish(lambda: self._end(0, INT64_MAX))
