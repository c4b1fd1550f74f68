"""One run of a scenario: a tiny heap, the warps on it, and what must hold of the outcome."""

import ctypes
from dataclasses import dataclass

import numpy as np
from greenlet import getcurrent

from gpualloc import HeapCorruptionError
from gpualloc._memory.host import HostAccess, HostMemory
from gpualloc._scatter import audit, layout, planning, survey
from gpualloc._scatter.size_classes import class_of

from .machine import ATOMIC, Machine, Violation

PAGE = 4096
HALF = PAGE // 2


@dataclass(frozen=True)
class Scenario:
    """A program is a sequence of calls, each (name of a `World` method, its argument)."""

    name: str
    pages: int
    setup: tuple
    """Runs alone, first. Later calls name its blocks by the order in which it got them."""
    warps: tuple
    """For each warp, {lane number: program}."""
    preemptions: int | None = None
    """The bound on exploration. None is exhaustive."""
    column_shift: int = 0


class World:
    memory = HostAccess(compiled=False)
    STEP_LIMIT = 600
    """No lane may need more of its own steps than this for one call, whatever the others do."""

    def __init__(self, scenario, operations):
        self.scenario, self.operations = scenario, operations
        self.lay_out()
        self.h = self.handle_class()(*self.h)
        self.bookkeeping = (ctypes.c_char * len(self.shared())).from_address(self.shared().start)
        self.machine, self.live, self.blocks, self.wins, self.granted = None, {}, [], [], 0
        self.perform(scenario.setup)
        self.start = self.bookkeeping.raw, self.live, self.blocks
        self.promised = self._promised()
        self.sound_outcomes = set()

    def handle_class(self):
        return self.operations.handle

    def lay_out(self):
        shape = self.scenario.pages, 12, self.scenario.column_shift, class_of(HALF)
        self.mapped = HostMemory(layout.footprint(layout.lay_out(0, *shape)), compiled=False)
        self.h = h = layout.lay_out(self.mapped.address, *shape)
        self.end_address = layout.page_address(h, h.page_count)
        planning.clear(h, self.memory, [range(h.page_count)])

    def survey(self):
        return survey.Pages(self.h, self.memory)

    def audit(self):
        audit.verify(self.h, self.memory, [range(self.h.page_count)])

    def refill(self):
        """Ask an empty heap for all that a new one grants."""
        self.perform([("need", self.h.page_count * PAGE), ("drop", 0)])
        self.perform([("need", HALF)] * (2 * self.h.page_count))

    def shared(self):
        """The addresses at which threads meet."""
        return range(self.h.hints, self.h.origin)

    def new_machine(self):
        return Machine(self.shared())

    def _calls(self):
        return [call for warp in self.scenario.warps for each in warp.values() for call in each]

    def _promised(self):
        """The blocks that `capacity` promises, where only one size is asked and nothing freed."""
        (name, size), *others = set(self._calls())
        if others or name != "take":
            return 0
        return min(self.survey().capacity(size), len(self._calls()))

    def begin(self):
        self.bookkeeping.raw, live, blocks = self.start
        self.live, self.blocks, self.wins, self.granted = dict(live), list(blocks), [], 0
        self.machine = self.new_machine()
        self.warps = [
            self.machine.add_warp(
                {number: lambda p=program: self.perform(p) for number, program in warp.items()},
                entropy=index,
            )
            for index, warp in enumerate(self.scenario.warps)
        ]

    def end(self):
        for lane in self.machine.lanes if self.machine else ():
            lane.throw()  # a suspended greenlet is never collected

    def state(self):
        """Equal for two runs only if they have the same future."""
        lanes = tuple((lane.history, lane.steps) for lane in self.machine.lanes)
        return hash((self.bookkeeping.raw, lanes))

    def step(self, lane, pick_company):
        self.machine.step(lane, pick_company)
        if lane.steps > self.STEP_LIMIT * len(self.scenario.warps[lane.entropy][lane.number]):
            raise Violation(f"lane {lane.index} has not finished after {lane.steps} steps")

    def perform(self, program):
        held = []
        for name, argument in program:
            getattr(self, name)(argument, held)

    def take(self, size, held):
        p = self.operations.host_malloc(self.h, size)
        if p:
            self.adopt(p, size)
            self.blocks.append(p)
            self.granted += 1
            held.append(p)
        return p

    def take_together(self, pages, held):
        """As the host takes a long run. Lanes 0 and 1 of a warp must both call this."""
        p = self.operations.module("_scatter.runs").allocate_together(self.h, pages)
        if p and getcurrent().number == 0:
            self.adopt(p, pages * PAGE)

    def grab(self, size, held):
        p, nbytes = self.operations.strategy.grab(self.h, size)
        if p:
            self.adopt(p, nbytes)

    def adopt(self, p, size):
        if p % 16 or not self.h.origin <= p <= self.end_address - size:
            raise Violation(f"a block at offset {p - self.h.origin} is misplaced")
        for other, its_size in self.live.items():
            if p < other + its_size and other < p + size:
                raise Violation(f"the block at offset {p - self.h.origin} overlaps a live one")
        self.live[p] = size

    def need(self, size, held):
        """As `take`, where there is room however the other calls fall."""
        if not self.take(size, held):
            raise Violation(f"a request for {size} bytes got NULL, though there was room")

    def drop(self, index, held):
        """Free one of the caller's own blocks."""
        if held:
            self._free(held.pop(index % len(held)))

    def give(self, index, held):
        self._free(self.blocks[index])

    def race_to_give(self, index, held):
        self.live.pop(self.blocks[index], None)
        self.wins.append((index, self.operations.host_free(self.h, self.blocks[index])))

    def give_wrongly(self, place, held):
        """Free an address inside a block, where no block of the scenario can start."""
        index, offset = place
        if self.operations.host_free(self.h, self.blocks[index] + offset):
            raise Violation("a wrong free was accepted")

    def shrink(self, index, held):
        self.live[self.blocks[index]] = PAGE
        if self.operations.realloc(self.h, self.blocks[index], PAGE) != self.blocks[index]:
            raise Violation("a block moved as it shrank")

    def _free(self, p):
        del self.live[p]
        if not self.operations.host_free(self.h, p):
            raise Violation(f"the live block at offset {p - self.h.origin} could not be freed")

    def judge(self):
        """Check a run that can take no further step."""
        self.machine.require_finished(self.machine.lanes)
        if self.granted < self.promised:
            raise Violation(f"capacity promised {self.promised} blocks, but {self.granted} came")
        for index in {index for index, _ in self.wins}:
            if (winners := self.wins.count((index, 1))) != 1:
                raise Violation(f"{winners} frees of one block succeeded")
        outcome = self.outcome()
        if outcome not in self.sound_outcomes:
            self._verify()
            for p in list(self.live):
                self._free(p)
            self._verify()
            self.refill()
            self.sound_outcomes.add(outcome)

    def outcome(self):
        return hash((self.bookkeeping.raw, frozenset(self.live)))

    def _verify(self):
        try:
            self.audit()
        except HeapCorruptionError as error:
            raise Violation(f"verify(): {error}") from None
        counted = sum(row.live_blocks for row in self.survey().rows())
        if counted != len(self.live):
            raise Violation(f"the heap counts {counted} live blocks, not {len(self.live)}")

    def page_touched_by(self, lane):
        """The page whose state the lane's next step accesses, or None."""
        if lane.request[0] == ATOMIC:
            page = (lane.request[2] - self.h.states) // layout.STATE_BYTES
            return page if 0 <= page < self.h.page_count else None
        return None

    def require_reachable(self, stranded):
        """Every page with room, but for those in `stranded`, can still be filled."""
        self.machine.add_warp({0: lambda: self._fill()}, entropy=len(self.warps))
        filler, before = self.machine.lanes[-1], len(self.live)
        while filler.request:
            self.machine.step(filler, None)
            if filler.steps > self.STEP_LIMIT * (len(self.live) - before + 4):
                raise Violation("a newcomer cannot fill the heap")
        pages = self.survey()
        hidden = set(np.flatnonzero(pages.is_free | (pages.room > 0)).tolist()) - stranded
        if hidden:
            raise Violation(f"a stopped warp hides page {min(hidden)}, which it never touched")

    def _fill(self):
        slot_sizes = set(self.survey().slot_size.tolist()) - {0}
        for size in (PAGE, *sorted(slot_sizes, reverse=True)):
            while self.take(size, []):
                pass
