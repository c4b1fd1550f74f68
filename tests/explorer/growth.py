"""A growing heap under the explorer. The host's code is the shipped one too, in lanes of its own.

Memory is mapped 32 bytes at a time, which is one page's slot bits. New memory is full of set bits,
and a step that touches memory that is not mapped is a violation.
"""

import ctypes
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from greenlet import getcurrent

from gpualloc import HeapExhaustedError
from gpualloc._memory import pieces
from gpualloc._memory.backing import Backing
from gpualloc._memory.host import HostAccess, HostMemory
from gpualloc._memory.space import Space, gaps_between, read_pieces
from gpualloc._memory.words import Words
from gpualloc._scatter import extent, layout
from gpualloc._scatter.size_classes import class_of

from . import source
from .machine import AT_ONCE, LAST_OF_ALL, NEVER, SLEEP, Machine, Violation, atomic, sleep_until
from .world import HALF, PAGE, Scenario, World

ROUNDS, GROWING, MAPPING = "_scatter.rounds", "_scatter.growing", "_scatter.mapping"
KEEPER, ANSWERING, PIECES = "_scatter.growing_keeper", "_scatter.answering", "_memory.pieces"
_SMALL = (
    (ROUNDS, "CHUNK_PAGES", 2),
    (MAPPING, "_DOUBLING_BYTES", 0),
    (KEEPER, "_SMALLEST_PIECE_BYTES", 2 * PAGE),
    (MAPPING, "_LARGEST_LOAN_BYTES", PAGE),
    (KEEPER, "_PAGES_A_THREAD", 1),
)
_CLOCK, _HOST_BYTES = 168, 256
"""The mailbox and the clock lie ahead of the heap."""
_load, _store = map(atomic, ("load_relaxed", "store_relaxed"))


def load(faults=()):
    return source.load((*_SMALL, *faults), "growing", plain_steps=True)


@dataclass(frozen=True)
class GrowthScenario(Scenario):
    """`pages` is the most that the heap may have, and it starts with one."""

    card_pages: int = 100
    """The pages that the card has memory for."""
    host_pages: int = 0
    """And those that can be borrowed."""
    unmapping_waits: bool = False
    """Whether giving memory back waits for all kernels, as CUDA allows it to."""


class _Mailbox(Words):
    def __init__(self, address):
        self.address = address

    def __getitem__(self, offset):
        return _load(self.address + offset)

    def __setitem__(self, offset, word):
        _store(self.address + offset, word)


class _Card(Backing):
    def __init__(self, world, addresses):
        super().__init__("the card", 32, addresses)
        self.world = world

    def _room(self, pages, mark):
        own = [p for p in self.world.pieces() if p.marks & pieces.LOAN == mark]
        taken = sum(
            p.stop - max(p.start, self.world.h.origin) for p in own if p.stop > self.world.h.origin
        )
        return (pages - taken // PAGE) * (PAGE + self.granule)

    def spare_bytes(self, _):
        return self._room(self.world.scenario.card_pages, 0)

    def credit_bytes(self, *_):
        return self._room(self.world.scenario.host_pages, pieces.LOAN) + self.granule

    def map_memory(self, _, address, nbytes, is_loan):
        ctypes.memset(address, 0xFF, nbytes)
        return True

    def release(self, address, nbytes):
        world = self.world
        if world.scenario.unmapping_waits and hasattr(own := getcurrent(), "machine"):
            kernels = [o for o in own.machine.lanes if o is not own and not o.is_daemon]
            sleep_until(lambda: NEVER if any(o.request for o in kernels) else AT_ONCE)
        if any(p < address + nbytes and address < p + n for p, n in world.live.items()):
            raise Violation("the memory of a live block was given back")


class _Tasks(HostAccess):
    """A task runs in its caller's lane."""

    def each(self, task, n, *args):
        for i in range(n):
            task(i, *args)

    def map_tray(self, function, h, count):
        self.tray[:count] = [function(h, word) for word in self.tray[:count]]


class GrowthWorld(World):
    def lay_out(self):
        shape = self.scenario.pages, 12, 0, class_of(HALF), True
        nbytes = _HOST_BYTES + layout.footprint(layout.lay_out(0, *shape))
        self.mapped, self.memory = HostMemory(nbytes, compiled=False), _Tasks(compiled=False)
        self.host = self.mapped.address
        self.h = h = layout.lay_out(self.host + _HOST_BYTES, *shape)
        self.end_address = layout.page_address(h, h.page_count)
        addresses = range(self.host, self.end_address)
        self.card = _Card(self, addresses)
        self.space = space = Space(self.card, is_for_a_gpu=False)
        space.mailbox, space.mailbox_address, space.server = (
            _Mailbox(self.host),
            self.host,
            mock.Mock(),
        )
        self.use_the_card()
        keeper = self.operations.module(KEEPER).GrowingKeeper
        self.keeper = keeper(h, space, 0, len(addresses), "cpu", patience=5)
        ctypes.memset(self.host, 0, _HOST_BYTES)
        self.keeper.clear(self.memory)
        self.first_size = self.keeper.size
        self.ledgers, self.first_ledgers = (space.table.array, self.keeper._ledger.array), None

    def use_the_card(self):
        functions = {
            n: getattr(self.card, n) for n in ("spare_bytes", "credit_bytes", "map_memory")
        }
        for name in (PIECES, MAPPING, ANSWERING):
            self.operations.module(name).backing = SimpleNamespace(**functions, attach=id)

    def pieces(self):
        table = self.space.table
        return read_pieces(table.address + pieces.TABLE, table[pieces.COUNT])

    def stretches(self):
        return [range(each.start, each.stop) for each in self.pieces()]

    def shared(self):
        return range(self.host, self.h.origin)

    def __contains__(self, address):
        is_the_lock = address == self.space.table.address + pieces.LOCK
        return is_the_lock or any(address in each for each in self.stretches())

    def new_machine(self):
        return Machine(self, lambda: _load(self.host + _CLOCK))

    def begin(self):
        self.use_the_card()
        self.first_ledgers = self.first_ledgers or list(map(bytes, self.ledgers))
        for words, first in zip(self.ledgers, self.first_ledgers, strict=True):
            ctypes.memmove(words, first, len(first))
        super().begin()

    def _host_state(self):
        return *self.pieces(), self.space.table[pieces.LOCK], bytes(self.ledgers[1])

    def state(self):
        return hash((super().state(), self._host_state()))

    def outcome(self):
        return hash((super().outcome(), self._host_state()))

    def audit(self):
        self.keeper.settle(self.memory)
        if not self.keeper.is_settled:
            raise Violation("the host cannot finish the round")
        self.keeper.verify(self.memory)

    def refill(self):
        self.trim(None, None)
        if self.keeper.size != self.first_size:
            raise Violation("an empty heap does not shrink to its first size")
        if self.scenario.card_pages >= self.h.page_count:
            self.keeper.grow(self.memory, self.end_address - self.host)
            super().refill()

    def require_reachable(self, stranded):
        """A stopped warp can keep new pages from the others, who then get NULL in time."""

    def adopt(self, p, size):
        if any(gaps_between(self.stretches(), range(p, p + size))):
            raise Violation(f"the block at offset {p - self.h.origin} has no memory")
        super().adopt(p, size)

    def ask(self, size, held):
        """As a kernel allocates: `take` does not make the heap grow."""
        if p := self.operations.strategy.malloc(self.h, size, 16):
            self.adopt(p, size)
            held.append(p)
        return p

    def demand(self, size, held):
        if not self.ask(size, held):
            raise Violation(f"a request for {size} bytes got NULL, though the heap could grow")

    def be_refused(self, size, held):
        """For a setup, where the host has no thread: the caller answers its own request."""
        number = self.keeper._ledger[self.operations.module(MAPPING).ROUND] + 1
        self.space.mailbox[extent.REQUEST] = extent.make_message(number, size // PAGE, size // PAGE)
        self.operations.module(ANSWERING).answer(self.keeper._ledger.address)
        self.keeper.settle(self.memory)

    def free_nothing(self, page, held):
        if self.operations.host_free(self.h, layout.page_address(self.h, page) + 16):
            raise Violation("a wrong free was accepted")

    def grow(self, pages, held):
        try:
            self.keeper.grow(self.memory, self.first_size + (pages - 1) * PAGE)
        except HeapExhaustedError as error:
            raise Violation(f"grow(): {error}") from None

    def trim(self, _, held):
        self.keeper.trim(self.memory)

    def serve(self, _, held):
        """The host's thread."""
        request, lock = map(
            ctypes.c_int64.from_address,
            (self.host + extent.REQUEST, self.space.table.address + pieces.LOCK),
        )
        getcurrent().is_daemon = True
        while True:
            sleep_until(lambda: AT_ONCE if request.value and not lock.value else NEVER)
            self.operations.module(ANSWERING).answer(self.keeper._ledger.address)

    def time_passes(self, _, held):
        """For longer than any thread's patience."""
        _store(self.host + _CLOCK, _load(self.host + _CLOCK) + 10**6)

    def tick(self, _, held):
        """Time passes whenever nothing else can happen."""

        def is_awaited():
            sleepers = [o for o in self.machine.lanes if o.request and o.request[0] == SLEEP]
            return any(not o.is_daemon and o.request[2]() == NEVER for o in sleepers)

        getcurrent().is_daemon = True
        while True:
            sleep_until(lambda: LAST_OF_ALL if is_awaited() else NEVER)
            self.time_passes(None, held)
