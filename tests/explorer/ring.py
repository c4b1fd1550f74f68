"""The circular heap's races. Its arcs here are 512 bytes, and a scenario's pages are arcs."""

import ctypes
import random
from types import SimpleNamespace

from gpualloc._circular import audit, keeper, layout, survey
from gpualloc._memory.host import HostMemory

from .machine import ATOMIC, Violation
from .scenarios import apart, cycle, give, need, take, together
from .world import Scenario, World

ARC = 512


def block(arcs):
    """The size of a block whose segment is so many arcs long."""
    return int(arcs * ARC) - 16


QUARTER, HALF, WHOLE = block(1 / 4), block(1 / 2), block(1)


class RingWorld(World):
    STEP_LIMIT = 5000

    def lay_out(self):
        shape = self.scenario.pages * ARC // 16, 9, 1
        self.mapped = HostMemory(16384 + self.scenario.pages * ARC, compiled=False)
        self.h = h = layout.lay_out(self.mapped.address + 4096 - 1600, *shape)
        self.end_address = layout.header_address(h, h.positions)
        keeper.clear(h, self.memory)

    def shared(self):
        return range(self.h.marks, self.end_address)

    def survey(self):
        return survey.Segments(self.h, self.memory)

    def audit(self):
        read = lambda at: self.memory.map(_read, SimpleNamespace(_handle=None), at)  # noqa: E731
        audit.verify(self.h, self.memory, read)

    def refill(self):
        whole = self.end_address - self.h.origin - 16
        self.perform([("need", whole), ("drop", 0), *[("need", HALF)] * (2 * self.scenario.pages)])

    def step(self, lane, pick_company):
        address = lane.request[2] if lane.request[0] == ATOMIC else 0
        if any(p <= address < p + size for p, size in self.live.items()):
            raise Violation(f"{lane.request[1]} in a user's data")
        super().step(lane, pick_company)

    def adopt(self, p, size):
        super().adopt(p, size)
        ctypes.memset(p, 0x7F, size)  # over any header that was there

    def align(self, request, held):
        size, alignment = request
        if p := self.operations.strategy.malloc(self.h, size, alignment):
            if p % alignment:
                raise Violation(f"the block at offset {p - self.h.origin} is misaligned")
            self.adopt(p, size)
            held.append(p)

    def resize(self, request, held):
        index, size = request
        p = self.blocks[index] if index is not None else held[-1] if held else 0
        if p:
            self.live[p] = old = min(self.live[p], size)
            if self.operations.strategy.resize(self.h, p, size):
                del self.live[p]
                self.adopt(p, size)
            elif size == old:
                raise Violation("a block could not shrink")


def _read(h, address):
    return ctypes.c_int64.from_address(address).value


def resize(index, size):
    return (("resize", (index, size)),)


def _two_rooms(*lengths):
    """Five segments of this length. The first is freed, and the third and fourth, unmerged."""
    return sum((take(16 * length - 16) for length in lengths), ()) + give(0, 2, 3)


_FOR_THREE_QUARTERS = apart(take(QUARTER), take(QUARTER, 2))
_RACE = (("race_to_give", 0),)
_SCENARIOS = [
    Scenario("ring-split-one-segment", 1, (), apart(take(HALF), take(HALF))),
    Scenario("ring-last-room", 1, take(HALF), apart(take(HALF), take(HALF))),
    Scenario("ring-three-for-two", 1, (), apart(take(HALF), take(HALF), take(HALF)), 2),
    Scenario("ring-one-warp", 1, (), together(cycle(HALF), cycle(HALF), cycle(HALF)), 1),
    Scenario("ring-free-neighbours", 1, take(QUARTER, 2), apart(give(0), give(1))),
    Scenario("ring-free-twice", 1, take(QUARTER), apart(_RACE, _RACE)),
    Scenario("ring-wrong-free", 1, take(HALF), apart((("give_wrongly", (0, 32)),), take(HALF))),
    Scenario("ring-merge-behind-a-search", 1, take(QUARTER), apart(give(0), need(HALF))),
    Scenario("ring-free-against-a-barrier", 1, take(HALF, 2), apart(give(0), take(HALF))),
    Scenario(
        "ring-header-becomes-data",
        1,
        take(QUARTER),
        apart(give(0) + take(HALF), take(HALF)),
        3,
    ),
    Scenario(
        "ring-two-merge-the-same",
        1,
        take(QUARTER, 2) + give(0, 1),
        apart(take(block(3 / 4)), take(block(3 / 4))),
    ),
    Scenario("ring-cross-an-arc", 2, (), apart(need(block(3 / 2)), need(QUARTER))),
    Scenario("ring-two-across", 3, (), apart(take(block(3 / 2)), take(block(3 / 2)))),
    Scenario("ring-free-across", 2, take(block(3 / 2)), apart(give(0), need(HALF))),
    Scenario(
        "ring-room-reaches-further", 2, take(HALF, 4) + give(1), apart(give(2), take(block(3 / 4)))
    ),
    Scenario(
        "ring-room-before-a-long-block", 2, take(QUARTER, 2) + give(0), apart(give(1), take(WHOLE))
    ),
    Scenario(
        "ring-room-ends-in-a-used-arc",
        2,
        take(block(7 / 4)) + take(block(1 / 8)) + give(0),
        apart(need(block(7 / 4)), give(1)),
    ),
    Scenario(
        "ring-long-room-in-a-used-arc",
        3,
        take(HALF, 2) + give(1),
        apart(need(block(5 / 2)), give(0)),
        3,
    ),
    Scenario("ring-guess-another-length", 1, (), apart(take(QUARTER, 2), take(HALF)), 3),
    Scenario("ring-guess-an-old-block", 1, _two_rooms(8, 2, 6, 10, 6), _FOR_THREE_QUARTERS, 3),
    Scenario("ring-guess-a-short-room", 1, _two_rooms(10, 2, 4, 12, 4), _FOR_THREE_QUARTERS, 3),
    Scenario("ring-aligned", 2, (), apart((("align", (HALF, 512)),), need(QUARTER))),
    Scenario("ring-grow", 1, take(QUARTER), apart(resize(0, HALF), need(QUARTER))),
    Scenario("ring-grow-across", 3, take(HALF), apart(resize(0, block(9 / 4)), need(HALF))),
    Scenario("ring-grow-into-a-free", 1, take(QUARTER, 2), apart(resize(0, WHOLE), give(1))),
    Scenario("ring-shrink", 2, take(block(3 / 2)), apart(resize(0, QUARTER), take(WHOLE))),
]
SCENARIOS = {scenario.name: scenario for scenario in _SCENARIOS}


def random_scenario(seed):
    """Every third asks for one size only. A ring of 8 arcs or more has several stretches."""
    rng = random.Random(seed)
    sizes = rng.sample([16, 48, QUARTER, 400, WHOLE, 600, block(5 / 2)], rng.randint(1, 4))
    arcs = rng.choice([1, 2, 5, 9, 20])
    setup = sum((take(rng.choice(sizes)) for _ in range(rng.randint(0, 2 * arcs))), ())
    setup += tuple(("drop", rng.randrange(99)) for _ in range(len(setup) // 2))
    calls = [("align", (sizes[0], 128)), ("drop", 0), ("drop", 1)]
    calls += [call for size in sizes for call in take(size) + resize(None, size)]

    def program():
        return take(sizes[0]) + tuple(rng.choices(calls, k=rng.randint(0, 4) if seed % 3 else 0))

    warps = tuple(
        {lane: program() for lane in sorted(rng.sample(range(32), rng.choice([1, 2, 4, 8])))}
        for _ in range(rng.randint(2, 3))
    )
    return Scenario(f"ring-random-{seed}", arcs, setup, warps)


def named(name):
    return SCENARIOS.get(name) or random_scenario(int(name.removeprefix("ring-random-")))


_ALLOCATOR, _ARCS, _SEGMENTS, _MARKS, _SEARCH = (
    f"_circular.{name}" for name in ("allocator", "arcs", "segments", "marks", "search")
)
FAULTS = {
    "a lock is taken without a compare-and-swap": [
        "ring-split-one-segment",
        (_MARKS, "cas_acquire(address, word, word | LOCKED << shift)", "word; cut(h, position)"),
    ],
    "a header is read before its segment is locked": [
        "ring-header-becomes-data",
        (_SEGMENTS, "        found = marks.", "        length_of(h, end)\n        found = marks."),
    ],
    "a free trusts the mark that it read": [
        "ring-free-twice",
        (
            _ALLOCATOR,
            "marks.try_lock(h, position, LIVE) != LIVE:",
            "marks.read(h, position) != LIVE or marks.cut(h, position):",
        ),
    ],
    "a free leaves the barrier up": [
        "ring-free-against-a-barrier",
        (_ARCS, "fetch_and_relaxed(address, ~BARRIER_MASK)", "pass"),
    ],
    "a barrier is set whatever has happened since": [
        "ring-free-against-a-barrier",
        (
            _ARCS,
            "    seen = cas_acquire(arc_",
            "    note = read(h, arc)\n    seen = cas_acquire(arc_",
        ),
    ],
    "a long block bars the room before it": [
        "ring-room-before-a-long-block",
        (_ARCS, "into_arc(h, position) + 1)", "1)"),
    ],
    "a free does not tell the arc before": [
        "ring-room-reaches-further",
        (_SEGMENTS, "if arc_of(h, start) > 0:", "if False:"),
    ],
    "a used arc rules out room that would end inside it": [
        "ring-room-ends-in-a-used-arc",
        (_SEARCH, "h.arc_shift >= 2", "h.arc_shift >= 1"),
    ],
    "a used arc rules out room that starts inside it": [
        "ring-long-room-in-a-used-arc",
        (_SEARCH, "has_live_segments(h, following)", "has_live_segments(h, following - 1)"),
    ],
    "a loser steps over a block that was there before": [
        "ring-guess-an-old-block",
        (_ALLOCATOR, "not marks.is_open(h, start)", "marks.read(h, start) == 0"),
    ],
    "a loser steps over a room that is too short": [
        "ring-guess-a-short-room",
        (_ALLOCATOR, "if marks.read(h, position) != LIVE:", "if False:"),
    ],
    "a hold is not checked to be long enough": [
        "ring-last-room",
        (_SEGMENTS, "if end < position + length:", "if False:"),
    ],
    "a free segment is left across an arc's end": [
        "ring-free-across",
        (
            _SEGMENTS,
            "        marks.cut(h, position)\n        arcs.announce",
            "        arcs.announce",
        ),
    ],
    "a lock is kept": [
        "ring-split-one-segment",
        (_SEGMENTS, "    marks.unlock(h, position, LIVE)\n", ""),
    ],
}
