"""One call of a collected function, from its arguments to its result."""

from typing import NamedTuple

from ..._base.errors import HeapExhaustedError, InvalidShapeError
from ..._base.interrupts import finish
from ..._compiler.link.tasks import THREADS_PER_BLOCK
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
from .ending import THREADS_A_SHARD, end_call, finish_in_one_block
from .ordering import add_up, team_size
from .packing import MOST_TURNS_SHIFT, pack, round_shift_of
from .running import Runner, plan_for
from .windows import Target

_WARPS_A_PROCESSOR, _FEWEST_WARPS_SHIFT = 32, 15
"""They size the grid of `pack`, which is right with any."""
_SMALL_ROWS, _SMALL_BYTES, _SMALL_GROUPS_SHIFT = 1024, 16 << 10, 4
"""On a GPU, a call that seems to be no larger has few groups, and one block finishes it."""


class Item(NamedTuple):
    size: int
    chunk_items: int
    chunk_bytes: int


def item_of(size: int) -> Item:
    return Item(size, stage.chunk_items(size), stage.chunk_bytes(size))


class Call:
    """It is made and used during one access: `run`, then `queue`, `fill` or `make`, `clean_up`."""

    def __init__(
        self, memory: Access, h: HeapArgument, item: Item, rows: int, at: int, keeps_rows: bool,
        guess: int | None,
    ) -> None:  # fmt: skip
        """If `at` is not 0, the number of rows is there, and is at most `rows`. `guess` is at the
        number of items, and changes no result.
        """
        self._memory, self._h, self._item, self._guess = memory, h, item, guess or 0
        self._has_ended, self._is_added_up = False, False
        slab_bytes, shards, groups = plan_for(h._backend, h._engine.max_size, memory.processors)
        is_few = guess is not None and rows <= _SMALL_ROWS and guess * item.size <= _SMALL_BYTES
        self._is_small = is_few and memory.lanes > 1
        if self._is_small:
            shards, groups = 0, _SMALL_GROUPS_SHIFT
        before, after = books.cleared_bytes(shards)
        start = memory.scratch(before + books.bytes_after(shards))
        memory.zero(start, before + after)
        self._job = Job(start + before, rows, at, slab_bytes, int(keeps_rows), shards, groups, 0)
        self._tray = 0 if memory.is_queued else memory.tray_address

    def run(self, runner: Runner) -> None:
        runner.run(self._job)
        if not self._is_small:
            self._add_up()

    def _add_up(self) -> None:
        spans, memory = books.most_spans(books.most_groups(self._job)), self._memory
        memory.each(add_up, spans * memory.lanes, self._job, self._item.size, self._tray)
        self._is_added_up = True

    def _pack(self, to: Destination, fewest: int, most: int, likely: int, count: int = 0) -> None:
        """Pack the items and end the call, if there are from `fewest` to `most`."""
        memory, job, launches = self._memory, self._job, to.launches(words := to.words)
        is_plain = len(words) == 2 and copied_bytes(words[1]) >= 4
        target = Target(
            fewest, most, to.capacity, to.offsets, to.offset_bytes, is_plain, *self._item
        )
        if not self._is_added_up:
            if len(launches) == 1:
                rest = self._tray, target, launches[0], count
                memory.each(finish_in_one_block, THREADS_PER_BLOCK, self._h, job, *rest)
                self._is_added_up = True
                return
            self._add_up()
        threads, shift = self._grid(likely)
        for columns in launches:
            memory.each(pack, threads, threads, shift, self._h._handle.origin, job, target, columns)
        self._end(fewest, to.capacity if count else most, count)

    def _grid(self, likely: int) -> tuple[int, int]:
        """The threads of `pack` for about this many items, and its `turns_shift`."""
        memory, groups = self._memory, books.most_groups(self._job)
        if self._job.rows_address:
            return max(min(groups, memory.processors * _WARPS_A_PROCESSOR), 1) * memory.lanes, 0
        team = team_size(likely, self._item.size, groups) if memory.lanes > 1 else 1
        shift = min(log2(groups >> _FEWEST_WARPS_SHIFT), MOST_TURNS_SHIFT) if team == 1 else 0
        turns = (team - 1 << round_shift_of(groups)) + groups
        return min((turns >> shift) + 1, 1 << 22) * memory.lanes, shift

    def _end(self, fewest: int, most: int, count: int = 0) -> None:
        threads = THREADS_A_SHARD << self._job.most_shards_shift
        self._memory.each(end_call, threads, self._h, self._job, fewest, most, count)

    def queue(self, to: UsersArrays, count: int) -> None:
        self._pack(to, 0, INT64_MAX, 0, count)
        self._has_ended = True

    def fill(self, to: UsersArrays) -> int:
        """Returns the number of items."""
        self._pack(to, 0, to.capacity, min(self._guess, to.capacity))
        total = self._total()
        to.require_items(total)
        self._has_ended = True
        return total

    def make(self, to: NewArrays) -> int:
        """As `fill`. If arrays of about the right size are at hand, the GPU is never idle."""
        fewest, most = 1, 0
        if self._memory.lanes > 1 and to.reserve(self._guess, only_if_idle=True):
            fewest, most = to.least_worth_it, to.capacity
            self._pack(to, fewest, most, self._guess)
        if not fewest <= (total := self._total()) <= most:
            to.reserve(total)
            self._pack(to, 0, total, total)
        self._has_ended = True
        return total

    def _total(self) -> int:
        memory, engine = self._memory, self._h._engine
        if not self._is_added_up:
            self._add_up()
        memory.wait()
        total, trouble, culprit = memory.tray[:3]
        if trouble == report.LOST_ITEMS:
            raise HeapExhaustedError(
                f"the heap ran out, and could not hold the result's {total} items of "
                f"{self._item.size} bytes. {engine.why_it_is_full()}"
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
