"""Races to append to the rows of a Ragged, over the real allocator."""

import collections
import ctypes
import itertools
import random

from gpualloc._containers import chunks
from gpualloc._primitives.words import load, store
from gpualloc._scatter import layout

from .machine import Violation
from .scenarios import apart, give, take, together
from .world import PAGE, Scenario, World

APPENDING = "_containers.appending"
IMPATIENT = [(APPENDING, "_POLLS_A_RANK = 32", "_POLLS_A_RANK = 1"), (APPENDING, "1 << 16", "1")]
"""Edits that bring helping, and setting a count back, within a short run's reach."""

_ROWS, _ITEMSIZE = 3, 16  # a first chunk holds three items


class RowWorld(World):
    STEP_LIMIT = 3000

    def __init__(self, scenario, operations):
        self.kept, self.dropped = [], 0
        super().__init__(scenario, operations)
        self.kept_at_start = self.kept

    def shared(self):
        return range(self.h.hints, layout.page_address(self.h, self.h.page_count))

    def begin(self):
        self.kept, self.dropped = list(self.kept_at_start), 0
        super().begin()

    def _on_row(self, work, *arguments):
        function = getattr(self.operations.rows, work)
        return function(self.h, self.blocks[0], _ROWS, _ITEMSIZE, *arguments)

    def table(self, unused, held):
        """Every scenario starts with this call."""
        ctypes.memset(self.take(chunks.table_bytes(_ROWS), []), 0, chunks.table_bytes(_ROWS))

    def offer(self, item, held):
        """`item` is (row, its thread, its number), and is stored as it is."""
        address = self._on_row("append", item[0])
        if address:
            store(address, item[1])
            store(address + 8, item[2])
            self.kept.append(item)
        self.dropped += not address
        return address

    def append(self, item, held):
        """As `offer`, where there is room however the other calls fall."""
        if not self.offer(item, held):
            raise Violation("an item was dropped, though there was room")

    def judge(self):
        self.machine.require_finished(self.machine.lanes)
        found = []
        for row in range(_ROWS):
            places = [self._on_row("item", row, k) for k in range(self._on_row("length", row))]
            found += [(row, load(place), load(place + 8)) for place in places]
        if collections.Counter(found) != collections.Counter(self.kept):
            raise Violation(f"the rows hold {sorted(found)}, not {sorted(self.kept)}")
        if sorted(found, key=lambda item: item[:2]) != sorted(found):
            raise Violation("a thread's items are out of order")
        if (counted := load(self.blocks[0] + chunks.DROPPED)) != self.dropped:
            raise Violation(f"{counted} items are counted as dropped, not {self.dropped}")
        for row in range(_ROWS):
            self.operations.rows.clear_each(row, self.h, self.blocks[0], _ROWS)
        super().judge()  # which finds any chunk that was lost


_threads = itertools.count(1)


def _items(call, *rows):
    thread = next(_threads)
    return tuple((call, (row, thread, k)) for k, row in enumerate(rows))


def _appends(*rows):
    return _items("append", *rows)


def _offers(*rows):
    return _items("offer", *rows)


_TABLE = (("table", 0),)
_FULL = _TABLE + _appends(0, 0, 0)
_NO_ROOM = _TABLE + take(PAGE) + take(80, 50)
"""Nothing is free in a heap of two pages. Block 1 is a page, and the later ones hold a chunk."""

_SCENARIOS = [
    Scenario("row-last-place", 3, _TABLE + _appends(0, 0), apart(_appends(0), _appends(0))),
    Scenario("row-first-chunk", 2, _TABLE, apart(_appends(0), _appends(0)), preemptions=3),
    Scenario("row-next-chunk", 3, _FULL, apart(_appends(0, 0), _appends(0))),
    Scenario("row-three-threads", 3, _FULL, apart(*(_appends(0) for _ in "abc")), preemptions=2),
    Scenario(
        "row-party-spans-chunks",
        3,
        _TABLE + _appends(0, 0),
        together(_appends(0), _appends(0)) + apart(_appends(0)),
        preemptions=2,
    ),
    Scenario(
        "row-for-each-lane",
        2,
        _TABLE,
        together(_appends(0), _appends(1)) + apart(_appends(1)),
        preemptions=1,
    ),
    Scenario(
        "row-starves",
        2,
        _NO_ROOM + give(2) + _appends(0, 0, 0),
        apart(_offers(0, 0), _offers(0)),
        preemptions=2,
    ),
    Scenario("row-one-chunk-left", 2, _NO_ROOM + give(2), apart(_offers(0), _offers(0)), 3),
    Scenario("row-memory-returns", 2, _NO_ROOM, apart(_offers(0, 0), give(2) + _offers(0)), 2),
]
ROW_SCENARIOS = {scenario.name: scenario for scenario in _SCENARIOS}


def random_row_scenario(seed):
    """Warps of up to 32 lanes, on a heap with room or on one that runs out."""
    rng = random.Random(seed)
    is_tight, rows = seed % 3 == 0, range(rng.randint(1, _ROWS))

    def program():
        return (_offers if is_tight else _appends)(*rng.choices(rows, k=rng.randint(1, 3)))

    warps = tuple(
        {lane: program() for lane in sorted(rng.sample(range(32), rng.choice([1, 2, 5, 12, 32])))}
        for _ in range(rng.randint(2, 3))
    )
    return Scenario(f"row-random-{seed}", rng.randint(1, 3) if is_tight else 40, _TABLE, warps)


def named(name):
    return ROW_SCENARIOS.get(name) or random_row_scenario(int(name.removeprefix("row-random-")))


ROW_FAULTS = {
    "a plain store makes a chunk the tip": [
        "row-next-chunk",
        (APPENDING, "    load_acquire,\n", "    load_acquire,\n    store_release,\n"),
        (APPENDING, "cas_acq_rel(address, full, fresh)", "full; store_release(address, fresh)"),
    ],
    "the loser keeps its chunk": ["row-first-chunk", (APPENDING, "try_free(h, chunk)", "pass")],
    "a chunk is pushed over a rival's": [
        "row-first-chunk",
        (APPENDING, " & (link_in(seen) == link_in(full)):", ":"),
    ],
    "a chunk's start counts those who wait": [
        "row-next-chunk",
        (
            "_containers.chunks",
            "min(tip & COUNT_MASK, capacity(",
            "max(tip & COUNT_MASK, capacity(",
        ),
    ],
    "a count is set back to zero": [
        "row-starves",
        (APPENDING, " | capacity(code_in(tip), itemsize)", ""),
    ],
}
NOBODY_HELPS = APPENDING, "polls - (polls > 0)", "polls"
