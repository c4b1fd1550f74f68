"""A call of `collect`, with all four of its launches, on warps that the explorer schedules.

The heap here is a stand-in whose `malloc` is one step. Its memory is poisoned, and each access to
it must fall in a live slab. A lane that waits sleeps until a word that it has read changes.
"""

import ctypes
import functools
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from greenlet import getcurrent

from gpualloc._primitives import staging, words

from . import machine, source
from .machine import AT_ONCE, LAST_OF_ALL, NEVER, Machine, Violation

BOOKS, SUPPLY, STAGE, GROUPS, ORDERING, PACKING, WINDOWS, ENDING = MODULES = tuple(
    f"_containers.collect.{name}"
    for name in ("books", "supply", "stage", "groups", "ordering", "packing", "windows", "ending")
)
_POISON, _HEAP_BYTES, _ROOMS_BYTES = 0xA5, 1 << 19, 1 << 16
_SMALL = (
    (BOOKS, "_SHARD_GROUPS_SHIFT", 1),
    (BOOKS, "SPANS_SHIFT", 1),
    (BOOKS, "WINDOW_CHUNKS", 3),
    (BOOKS, "MOST_SLABS", 60),
    (SUPPLY, "LEAST_SLAB", 256),
    (STAGE, "_USUAL_SEGMENT", 128),
    (STAGE, "_LARGEST_SEGMENT", 128),
    (ORDERING, "_TEAM_BYTES_SHIFT", 7),
    (ENDING, "THREADS_A_SHARD", 2),
)
"""A segment has two chunks, and a slab has room for little more than one segment."""


@dataclass(frozen=True)
class CollectScenario:
    name: str
    lengths: tuple
    itemsize: int = 32
    """A stage holds two items of this size. One of 48 bytes is a chunk by itself."""
    blocks: int = 1
    warps: int = 2
    """In a block. One warp in each shard is its supplier."""
    shards_shift: int = 0
    slabs: int = 99
    """After this many, the heap refuses."""
    keeps_rows: bool = True
    """If so, the result has offsets, and with an even number of rows their numbers too."""
    lanes: int = 2
    is_slow: bool = False
    """Whether `malloc` lasts until every other lane is waiting."""


def _world():
    return getcurrent().machine.world


def _checked(function, is_a_step=False):
    def access(address, *values):
        _world().require_live(address, function.__name__)
        return (machine.plain(function) if is_a_step else function)(address, *values)

    return access


def _read_pair(address):
    """One step, in which a lane that goes on to wait has read both words."""
    lane, high = getcurrent(), ctypes.c_int64.from_address(address + 8)
    low = machine.atomic("load_relaxed")(address)
    lane.turn.setdefault(address + 8, (high, high.value, False))
    return low, lane.observe(high.value)


def _supplied(lanes):
    def from_below(value, distance):
        number = getcurrent().number
        found = machine.LANE_PRIMITIVES["shuffle"](
            (1 << lanes) - 1, value, max(number - distance, 0)
        )
        return found if number >= distance else 0

    return {
        "_primitives.lanes": {
            "WHOLE_WARP": (1 << lanes) - 1,
            "warp_size": lambda: lanes,
            "from_below": from_below,
            "thread_number": lambda: getcurrent().index,
            "pause": machine.LANE_PRIMITIVES["sleep"],
        },
        "_primitives.staging": vars(staging)
        | {
            "read32": machine.atomic("load32_relaxed"),
            "write32": machine.atomic("store32_relaxed"),
            "take_number": lambda address: machine.atomic("fetch_add32_relaxed")(address, 1),
            "read_pair": _read_pair,
            "write_pair": machine.plain(staging.write_pair),
            "move_out": _checked(staging.move_out),
        },
        "_primitives.words": {
            name: _checked(getattr(words, name), is_a_step=name == "store_pair")
            for name in ("load", "store", "store_pair", "load_bytes", "store_bytes", "prefetch")
        },
        "_compiler.link.tasks": {"room_of": lambda *_: lambda: _world().room()},
    }


@functools.cache
def _load(lanes, warps, faults):
    shape = (
        (BOOKS, "GROUP_SHIFT", lanes.bit_length() - 1),
        (GROUPS, "THREADS_PER_BLOCK", lanes * warps),
    )
    edits = (*(_SMALL if lanes == 2 else ()), *shape, *faults)
    return source.load(edits, supplied=_supplied(lanes), modules=MODULES)


class CollectWorld:
    STEP_LIMIT = 20_000

    def __init__(self, scenario, faults=()):
        self.scenario, self.machine = scenario, None
        loaded = _load(scenario.lanes, scenario.warps, tuple(faults))
        self.code = SimpleNamespace(**{n.split(".")[-1]: loaded.module(n) for n in MODULES})
        self.columns, self.report = map(
            loaded.module, ("_containers.exports.columns", "_core.report")
        )
        lengths, books = np.array(scenario.lengths), self.code.books
        self.rows, self.total = np.repeat(np.arange(lengths.size), lengths), int(lengths.sum())
        self.right_offsets = np.cumsum([0, *lengths])
        places = np.arange(self.total) - self.right_offsets[self.rows]
        self.items = np.repeat(self.rows << 16 | places, scenario.itemsize // 4).astype(np.int32)

        before, self._cleared_after = books.cleared_bytes(scenario.shards_shift)
        sizes = (
            4096,
            _HEAP_BYTES if scenario.lanes > 2 else 40_000,
            _ROOMS_BYTES >> 3 * (scenario.lanes == 2),
        )
        sizes += before, books.bytes_after(scenario.shards_shift), 64
        sizes += self.right_offsets.nbytes, self.rows.nbytes, self.items.nbytes
        self._starts = np.cumsum([0, *(-(-size // 16) * 16 for size in sizes)]).tolist()
        self.memory = np.zeros(self._starts[-1] // 16 + 1, np.complex128).view(np.uint8)
        self._starts = [self.memory.ctypes.data + each for each in self._starts]
        _, origin, self._rooms, _, header, self._tray, *self._results, _ = self._starts
        strategy = SimpleNamespace(malloc=self._malloc, free=self._free, block_size=self._size)
        self.h = SimpleNamespace(origin=origin, strategy=strategy)
        slab_bytes = 256 if scenario.lanes == 2 else 1 << 16
        shape = slab_bytes, scenario.keeps_rows, scenario.shards_shift, 0, 0
        self.job = books.Job(header, lengths.size, 0, *shape)

    # The heap.

    def _malloc(self, h, nbytes, alignment):
        turn = getcurrent().turn
        machine.sleep_until(lambda: LAST_OF_ALL if self.scenario.is_slow else AT_ONCE)
        getcurrent().turn = turn
        if self.granted == self.scenario.slabs:
            self.was_refused = True
            return 0
        nbytes, self.granted = -(-nbytes // 16) * 16, self.granted + 1
        self.live[self.top], self.top = nbytes, self.top + nbytes + 16
        assert self.top <= self._rooms, "the scenario needs a larger heap"
        return self.top - nbytes - 16

    def _size(self, h, p):
        return self.live[p]

    def _free(self, h, p):
        if self.live.pop(p, None) is None:
            raise Violation("a slab is freed that is not live")
        return True

    def require_live(self, address, name):
        is_outside = self._rooms <= address < self._starts[-1]
        if not (is_outside or any(p <= address < p + n for p, n in self.live.items())):
            raise Violation(f"{name} at offset {address - self.h.origin}, outside every live slab")

    def room(self):
        return self._rooms + getcurrent().entropy * self.code.stage.ROOM_BYTES * 2

    # The launches.

    def _thread(self):
        code, size, thread = self.code, self.scenario.itemsize, getcurrent().index
        out = code.groups.begin(self.h, self.job, size, self.room())
        while out.row != code.groups.ENDED:
            self.ran += [out.row] * (out.row >= 0)
            for k in range(self.scenario.lengths[out.row] if out.row >= 0 else 0):
                out, address = code.stage.append(self.h, size, out)
                if address:
                    self.require_live(address, "append")
                    ctypes.memmove(
                        address, np.full(size // 4, out.row << 16 | k, np.int32).tobytes(), size
                    )
                if size <= staging.LARGEST_STAGED:
                    out = code.stage.spill_if_full(self.h, size, out)[0]
            out = code.groups.advance(self.h, self.job, size, out, False)
        self._end_launch(1)
        code.ordering.add_up(thread, self.job, size, self._tray)
        self._end_launch(2)
        code.packing.pack(
            thread, len(self.machine.lanes), 1, self.h.origin, self.job, *self._targets()
        )
        self._end_launch(3)
        if thread < code.ending.THREADS_A_SHARD << self.scenario.shards_shift:
            code.ending.end_call(thread, self.h, self.job, 0, self.total, 0)

    def _targets(self):
        (offsets, rows, values), size, stage = (
            self._results,
            self.scenario.itemsize,
            self.code.stage,
        )
        item, make_form = (
            (size, stage.chunk_items(size), stage.chunk_bytes(size)),
            self.columns.make_form,
        )
        words = [values, make_form(0, size // 4, 4, 4, 4, 0)]
        if has_rows := self.scenario.keeps_rows and len(self.scenario.lengths) % 2 == 0:
            words += rows, make_form(0, 1, 8, 8, 0, self.columns.IS_ROW)
        into = self.columns.Columns(
            len(words) // 2, self.scenario.keeps_rows, *(words + [0] * 12)[:12]
        )
        offsets *= self.scenario.keeps_rows
        return self.code.windows.Target(
            0, self.total, self.total, offsets, 8, not has_rows, *item
        ), into

    def _end_launch(self, number):
        self.ended += 1
        everyone = number * len(self.machine.lanes)
        machine.sleep_until(lambda: AT_ONCE if self.ended >= everyone else NEVER)

    # What the schedules need.

    def begin(self):
        self.memory[:] = _POISON
        ctypes.memset(self._starts[3], 0, self.job.books + self._cleared_after - self._starts[3])
        self.live, self.top, self.granted, self.was_refused = {}, self.h.origin, 0, False
        self.ran, self.ended = [], 0
        self.machine = Machine(range(self._starts[0], self._starts[-1]), read_clock=lambda: 0)
        self.machine.world = self
        for k in range(self.scenario.blocks * self.scenario.warps):
            self.machine.add_warp(dict.fromkeys(range(self.scenario.lanes), self._start), entropy=k)

    def _start(self):
        machine.sleep_until(lambda: AT_ONCE)  # so that all the lanes exist first
        self._thread()

    def end(self):
        for lane in self.machine.lanes if self.machine else ():
            lane.throw()

    def step(self, lane, pick_company):
        self.machine.step(lane, pick_company)
        if lane.steps > self.STEP_LIMIT:
            raise Violation(f"lane {lane.index} has not finished after {lane.steps} steps")

    def judge(self):
        self.machine.require_finished(self.machine.lanes)
        total, trouble = words.load(self._tray), words.load(self._tray + 8)
        if sorted(self.ran) != list(range(len(self.scenario.lengths))):
            raise Violation(f"the rows that ran are {sorted(self.ran)}")
        if self.live:
            raise Violation(f"{len(self.live)} slabs were not freed")
        if total != self.total:
            raise Violation(f"{total} items were counted, not {self.total}")
        if trouble not in (0, self.report.LOST_ITEMS * self.was_refused):
            raise Violation(f"the call failed with the code {trouble}")
        wanted = list(zip(self._results, (self.right_offsets, self.rows, self.items), strict=True))
        if not self.scenario.keeps_rows or len(self.scenario.lengths) % 2:
            del wanted[1 if self.scenario.keeps_rows else 0 : 2]
        for address, right in [] if trouble else wanted:
            if ctypes.string_at(address, right.nbytes) != right.tobytes():
                raise Violation("the result is wrong")
