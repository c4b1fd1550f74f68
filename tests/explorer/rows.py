"""One run of a race on a Ragged: the calls that its threads make, and what must hold after them."""

import copy
import ctypes
import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

from greenlet import getcurrent, greenlet

from gpualloc._core import report
from gpualloc._primitives.words import load, store
from gpualloc._scatter import layout

from . import source
from .machine import ATOMIC, Violation, plain
from .row_pieces import Pieces
from .world import Scenario, World

APPENDING, CHUNKS, SLABS = (
    "_containers.ragged.appending",
    "_containers.ragged.chunks",
    "_containers.ragged.slabs",
)
EXTENDING, ROWS, SUPPLY = (
    "_containers.ragged.extending",
    "_containers.ragged.rows",
    "_containers.ragged.supply",
)
WRITERS = "_containers.ragged.writers"

NO_SLABS, ONE_SHARD, TWO_SHARDS = 3, 32, 64
"""Numbers of rows. Rows from 32 on have the second shard as their home."""
_SMALL = (
    (SLABS, "FEWEST_ROWS", ONE_SHARD),
    (SLABS, "FEWEST_ROOMY_ROWS", ONE_SHARD),
    (SLABS, "_MOST_SHARDS", 2),
    (SLABS, "_SLABS_IN_A_SHARD", 3),
    (SLABS, "_SLAB_BYTES_A_ROW", 8),
    (SLABS, "_USUAL_SLAB_BYTES", 256),
    (SLABS, "_ROWS_IN_A_GROUP", 256),
    (CHUNKS, "LARGEST_SLAB_SIZE", 3),
    (APPENDING, "_MOST_EXCESS", 1),
    (EXTENDING, "_MOST_CHUNK_BYTES", 112),
    (EXTENDING, "_MOST_PAUSES", 1),
)
"""Slabs of 256 bytes, which give chunks of 32, 64 and 128. All rows share their free lists."""
_IMPATIENT = (APPENDING, "_POLLS_A_RANK", 1), (SLABS, "_ATTEMPTS", 2)

DROPPED, BUSY = "dropped", "busy"
TABLE_SLOT = 1024
"""A table's block is at least this large, so that a few more fill its page."""
_POISON = 0xA5


@dataclass(frozen=True)
class RowScenario(Scenario):
    """The first lane carries on from the setup, and so can use a writer that was left open."""

    rows: int = ONE_SHARD
    itemsize: int = 16
    refusal: str | None = None
    """The one reason, DROPPED or BUSY, for which a call may take nothing."""
    heap_steps: bool = False
    """Whether lanes also stop inside malloc and free. Otherwise each of those is one step."""
    constants: tuple = ()
    """Further edits to constants of the source."""


class Item(NamedTuple):
    thread: int
    number: int
    follows: bool
    """Whether it must come straight after its thread's last item."""

    def as_bytes(self, itemsize):
        return bytes([self.thread, self.number]) * (itemsize // 2)


@dataclass
class _Thread:
    number: int
    items: int = 0
    writer: tuple | None = None
    row: int | None = None
    """The row of its writer, or None if that was refused."""
    written: int = 0

    def next_item(self, follows=False):
        self.items += 1
        return Item(self.number, self.items, follows)


@functools.cache
def _load(edits):
    return source.load(edits, plain_steps=True)


@plain
def _write_items(address, data):
    ctypes.memmove(address, data, len(data))


@plain
def _read_item(address, itemsize):
    return int.from_bytes(ctypes.string_at(address, itemsize), "little")


class RowWorld(World):
    STEP_LIMIT = 3000

    def __init__(self, scenario, faults=(), is_patient=False):
        """With `is_patient`, threads wait for each other as long as in the shipped source."""
        waits = () if is_patient else _IMPATIENT
        operations = _load((*_SMALL, *waits, *scenario.constants, *faults))
        self.rows, self.writers = operations.module(ROWS), operations.module(WRITERS)
        self.chunks, self.slabs = operations.module(CHUNKS), operations.module(SLABS)
        self.is_buffered = operations.module(WRITERS).is_buffered(scenario.itemsize)
        self.first_thread, self.place, self.may_take_slabs = _Thread(1), None, True
        self.kept, self.changing = {}, set()
        """Each row's items, and the rows that one thread is in the middle of changing."""
        self.owned = set()
        """The live blocks that the Ragged has taken."""
        self.heap_calls = {}
        self.refused = self.open_writers = self.failed_slabs = 0
        super().__init__(scenario, operations)
        self.may_take_slabs = not self._is_reusing()
        self.after_setup = self.first_thread, self.kept, self.owned, self.refused, self.open_writers
        self.sound_states = set()

    def handle_class(self):
        """The Ragged's calls of the heap are watched, and the world's own are not."""
        plain_class = super().handle_class()
        watched = plain_class.strategy._replace(
            malloc=self._malloc, free=self._try_free, grab=self._grab
        )
        self.watched = type("watched", (plain_class,), {"strategy": watched})(*self.h)
        return plain_class

    def shared(self):
        return range(self.h.hints, layout.page_address(self.h, self.h.page_count))

    def begin(self):
        thread, kept, owned, self.refused, self.open_writers = self.after_setup
        self.first_thread, self.changing, self.failed_slabs = copy.copy(thread), set(), 0
        self.kept, self.owned = {row: list(items) for row, items in kept.items()}, set(owned)
        super().begin()

    def perform(self, program):
        if self.place is None:
            self._make_table()
        index = getattr(getcurrent(), "index", 0)
        thread, held = self.first_thread if index == 0 else _Thread(index + 1), []
        for name, argument in program:
            getattr(self, name)(argument, held if hasattr(World, name) else thread)

    def step(self, lane, pick_company):
        if lane.request[0] == ATOMIC and (address := lane.request[2]) >= self.h.origin:
            for p, size in self.live.items():
                if p <= address < p + size:
                    break
            else:
                offset = address - self.h.origin
                raise Violation(f"{lane.request[1]} at offset {offset}, outside every live block")
        super().step(lane, pick_company)

    # The heap, as the Ragged sees it. Free memory is poisoned, so that nothing can rely on it.

    def _on_heap(self, function, h, *arguments):
        if self.scenario.heap_steps:
            return function(h, *arguments)
        return plain(self._malloc_or_free)(h.hints, function, arguments)

    def _malloc_or_free(self, address, function, arguments):
        """Run it alone. Runs repeat each other's calls, so each call's effect is remembered."""
        books = (ctypes.c_char * (self.h.origin - address)).from_address(address)
        call = function, arguments, books.raw
        if call not in self.heap_calls:
            result = greenlet(function).switch(self.h, *arguments)  # no lane, so it never stops
            self.heap_calls[call] = result, books.raw
        result, books.raw = self.heap_calls[call]
        return result

    def _malloc(self, h, nbytes, alignment):
        is_slab = alignment == self.slabs.UNIT
        if is_slab and not self.may_take_slabs:
            raise Violation("a Ragged that is reusing asks for a slab")
        p = self._on_heap(self.operations.strategy.malloc, h, nbytes, alignment)
        if p:
            self.adopt(p, -(-nbytes // 16) * 16)
            self.owned.add(p)
        self.failed_slabs += is_slab and not p
        return p

    def _grab(self, h, nbytes):
        if not self.may_take_slabs:
            raise Violation("a Ragged that is reusing asks for a slab")
        nbytes, p = divmod(self._on_heap(self._grab_as_one_number, h, nbytes), 1 << 48)
        if p:
            self.adopt(p, nbytes)
            self.owned.add(p)
        return p, nbytes

    def _grab_as_one_number(self, h, nbytes):
        p, nbytes = self.operations.strategy.grab(h, nbytes)
        return nbytes << 48 | p

    def _try_free(self, h, p):
        if p not in self.owned:
            raise Violation(f"a free at offset {p - h.origin}, where the Ragged has no block")
        self.owned.remove(p)
        ctypes.memset(p, _POISON, self.live.pop(p))
        return self._on_heap(self.operations.strategy.free, h, p)

    def _make_table(self):
        ctypes.memset(self.h.origin, _POISON, self.end_address - self.h.origin)
        rows = self.scenario.rows
        before, after = self.slabs.book_bytes(rows)
        nbytes = before + self.chunks.table_bytes(rows) + after
        block = self.take(max(nbytes, TABLE_SLOT), [])
        self.live[block] = nbytes
        ctypes.memset(block, 0, nbytes)
        self.place = block + before, rows, self.scenario.itemsize

    def _is_reusing(self):
        return load(self.place[0] + self.chunks.REUSING) != 0

    # What a thread can call, beside the methods of `World`.

    def _call(self, function, *arguments):
        return function(self.watched, *self.place, *arguments)

    def _refuse(self, count):
        if self.scenario.refusal is None:
            raise Violation("a call took nothing, though there was room and the row was free")
        self.refused += count if self.scenario.refusal == DROPPED else 1

    def _keep(self, row, address, items):
        if address:
            _write_items(address, b"".join(item.as_bytes(self.scenario.itemsize) for item in items))
            self.kept[row] += items
        else:
            self._refuse(len(items))

    def append(self, row, thread):
        self.kept.setdefault(row, [])
        self._keep(row, self._call(self.rows.row_append, row), [thread.next_item()])

    def extend(self, request, thread):
        row, count = request
        self.kept.setdefault(row, [])
        items = [thread.next_item(follows=k > 0) for k in range(count)]
        self._keep(row, self._call(self.rows.row_extend, row, count, 0), items)

    def open(self, row, thread):
        self.kept.setdefault(row, [])
        thread.writer, thread.written = self._call(self.writers.writer_open, row), 0
        thread.row = row if thread.writer.link & self.chunks.OPEN else None
        if thread.row is None:
            self._refuse(1)
        else:
            self.open_writers += 1

    def put(self, unused, thread):
        itemsize = self.scenario.itemsize
        item = thread.next_item(follows=thread.written > 0)
        bits = int.from_bytes(item.as_bytes(itemsize), "little") * self.is_buffered
        thread.writer, is_taken = self._call(self.writers.writer_append, thread.writer, bits)
        if is_taken and not self.is_buffered:
            _write_items(is_taken, item.as_bytes(itemsize))
        if is_taken and thread.row is None:
            raise Violation("a writer that was refused took an item")
        if is_taken:
            self.kept[thread.row].append(item)
            thread.written += 1
        elif thread.row is not None:
            self._refuse(1)

    def close(self, unused, thread):
        thread.writer, was_open = self._call(self.writers.writer_close, thread.writer)
        _, length = self._call(self.writers.writer_length, thread.writer)
        if (was_open, length) != (thread.row is not None, thread.written):
            raise Violation(f"a writer that took {thread.written} items closes with {length}")
        self.open_writers -= was_open

    def pop(self, row, thread):
        if not self.kept.get(row):
            return
        self.changing.add(row)
        itemsize, address = self.scenario.itemsize, self._call(self.rows.row_pop, row)
        if address:
            last = self.kept[row].pop().as_bytes(itemsize)
            if _read_item(address, itemsize).to_bytes(itemsize, "little") != last:
                raise Violation(f"pop returned another item than the last of row {row}")
        else:
            self._refuse(1)
        self.changing.discard(row)

    def clear(self, row, thread):
        self.changing.add(row)
        self._call(self.rows.row_clear, row)
        self.kept[row] = []
        self.changing.remove(row)

    def store(self, request, thread):
        """Replace a row with a new array, if the heap has room for one."""
        row, count = request
        if block := self._malloc(self.h, count * self.scenario.itemsize, 16):
            self.changing.add(row)
            self.kept[row] = []
            self._keep(row, block, [thread.next_item() for _ in range(count)])
            if not self._call(self.rows.row_store, row, False, block, count):
                raise Violation("store refused a live block")
            self.changing.remove(row)

    def fill_heap(self, unused, thread):
        """For a setup: take all that the heap has left."""
        self._fill()

    def owe(self, units, thread):
        """For a setup: move the first shard's cursor as cuts of so many units that failed would."""
        cursor = self.slabs._cursor(self.place[0], 1)
        store(cursor, load(cursor) + units * self.slabs._ONE_UNIT)

    # The checks.

    def judge(self):
        self.machine.require_finished(self.machine.lanes)
        kept = frozenset((row, *sorted(items)) for row, items in self.kept.items())
        state = hash((self.bookkeeping.raw, kept, self.refused, self.failed_slabs))
        if state in self.sound_states:
            return
        pieces, found = self._read_rows()
        if (open_rows := len(self.kept) - len(found)) != self.open_writers:
            raise Violation(f"{open_rows} rows are open, but {self.open_writers} writers")
        for row, items in found.items():
            self._require_items(row, items)
        pieces.require_no_claims()
        if not open_rows:  # only its writer knows all of an open row's chunks
            sets_cursors_back = any(name == "_MOST_OWED" for _, name, _ in self.scenario.constants)
            pieces.require_none_lost(may_waste=sets_cursors_back)
        if self.failed_slabs and not self._is_reusing():
            raise Violation("the heap had no room for a slab, but the Ragged is not reusing")
        self._require_counts()
        self._free_ragged()
        super().judge()
        self.sound_states.add(state)

    def _read_rows(self):
        """The pieces, and the items of each row that no thread has to itself."""
        pieces, table = Pieces(self), self.place[0]
        found = {
            row: pieces.read_row(row)
            for row in self.kept.keys() - self.changing
            if not load(self.chunks.tip_address(table, row)) & self.chunks.OPEN
        }
        pieces.enter_spare_chunks(self.kept)
        return pieces, found

    def _require_items(self, row, found):
        itemsize = self.scenario.itemsize
        kept = {item.as_bytes(itemsize): item for item in self.kept[row]}
        if sorted(found) != sorted(kept):
            holds, took = ([tuple(data[:2]) for data in each] for each in (found, kept))
            raise Violation(f"row {row} holds the items {holds}, but took {took}")
        items = [kept[data] for data in found]
        if sorted(items, key=lambda item: item.thread) != sorted(items):
            raise Violation(f"a thread's items are out of order in row {row}")
        if any(b.follows and a.thread != b.thread for a, b in itertools.pairwise(items)):
            raise Violation(f"the items of one extend or one writer are apart in row {row}")
        if (length := self._call(self.rows.row_length, row)) != len(found):
            raise Violation(f"row {row} has {len(found)} items, but the length {length}")
        for k, data in enumerate(found):
            if ctypes.string_at(self._call(self.rows.row_item, row, k), itemsize) != data:
                raise Violation(f"the search for item {k} of row {row} finds another")

    def _require_counts(self):
        record = self.memory.read(self.h.origin - report.BYTES, report.BYTES)
        misuse = report.parse(record, report.MISUSE)
        counts = {DROPPED: self.slabs.all_dropped(*self.place[:2]), BUSY: misuse.total}
        for reason, count in counts.items():
            if count != (expected := self.refused if reason == self.scenario.refusal else 0):
                raise Violation(f"{count} are counted as {reason}, not {expected}")
        if bool(misuse.total) < bool(load(self.place[0] + self.chunks.REFUSAL)):
            raise Violation("the Ragged has a refusal, but nothing was refused")
        if misuse.total and misuse.kind != report.BUSY_ROW:
            raise Violation(f"misuse of the kind {misuse.kind} is recorded")

    def _free_ragged(self):
        table, rows, _ = self.place
        for of_slabs, count in enumerate((rows, self.slabs.most_slabs(rows))):
            for index in range(count):
                self.rows.free_each(index, self.watched, table, rows, of_slabs)
        if self.owned:
            raise Violation(f"the block at offset {min(self.owned) - self.h.origin} is never freed")
        ctypes.memset(self.blocks[0], _POISON, self.live[self.blocks[0]])

    def require_reachable(self, stranded):
        """With a warp stopped: a newcomer can append, and no item or piece has been harmed."""
        raced = {given[0] if isinstance(given, tuple) else given for _, given in self._calls()}
        rows = *sorted(raced & self._read_rows()[1].keys()), self.scenario.rows - 1
        program = [("append", row) for row in rows for _ in range(3)]
        self.machine.add_warp({0: lambda: self.perform(program)}, entropy=len(self.warps))
        newcomer = self.machine.lanes[-1]
        while newcomer.request:
            self.machine.step(newcomer, None)
            if newcomer.steps > self.STEP_LIMIT * len(program):
                raise Violation("a newcomer has not finished its appends")
        for row, items in self._read_rows()[1].items():
            if any(item.as_bytes(self.scenario.itemsize) not in items for item in self.kept[row]):
                raise Violation(f"row {row} has lost an item")
        heap = ctypes.string_at(self.h.hints, self.h.origin - self.h.hints), frozenset(stranded)
        if self.scenario.heap_steps and heap not in self.sound_states:
            super().require_reachable(stranded)
            self.sound_states.add(heap)
