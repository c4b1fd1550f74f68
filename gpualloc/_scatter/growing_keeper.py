"""The keeper of a growing heap: what Python does to grow it, to trim it and to end its loans."""

import numpy as np

from .._base.errors import HeapExhaustedError
from .._base.sizes import format_size
from .._compiler.link.native import compiled
from .._compiler.values.handles import KernelArgument
from .._memory import Access, Work, backing, pieces
from .._memory.limits import is_under_the_sanitizer
from .._memory.pieces import FIRST, LEAVING, LOAN
from .._memory.space import Piece, Space, gaps_between, read_pieces
from .._memory.words import Words
from . import answering, extent, growing, mapping, planning, rounds
from .allocator import pages_for
from .extent import DONE, LATE, REFUSED
from .keeper import ScatterKeeper
from .layout import REGION_PAGES, Layout, growth_address

_PAGES_A_THREAD, _MOST_THREADS = 256, 1024
_SMALLEST_PIECE_BYTES = 32 << 20


class GrowingKeeper(ScatterKeeper):
    """Callers hold the heap's lock, but for `size` and `before_launch`."""

    _allocate_together = staticmethod(growing.allocate_together)

    def __init__(
        self, h: Layout, space: Space, size: int, max_size: int, backend: str, patience: float
    ) -> None:
        """A kernel waits `patience` seconds for the host."""
        self.handle, self.page_size, self.space = h, h.page_size, space
        self._max_size, self._patience, self._name = max_size, patience, space.backing.name
        self._argument = KernelArgument(backend, "growing", h)
        self._cause, self._is_new = "", True
        self._ledger = ledger = Words(mapping.LEDGER_BYTES)
        self._obey = compiled(answering.obey)
        for stretch in planning.first_addresses(h, space, size):
            if not pieces.cover(space.table.address, stretch.start, stretch.stop, FIRST):
                spare = backing.spare_bytes(space.backing.words.address)
                raise HeapExhaustedError(
                    f"cannot reserve a heap of {format_size(size)}: {self._has(spare)}"
                )
        ledger.point(mapping.SPACE, space.table)
        ledger.point(mapping.MAILBOX, space.mailbox)
        ledger[mapping.ORIGIN], ledger[mapping.BITS] = h.origin, h.bits
        ledger[mapping.PAGE_SHIFT], ledger[mapping.BITS_SHIFT] = h.page_shift, h.bits_shift
        ledger[mapping.PAGE_COUNT], ledger[mapping.MAX_SIZE] = h.page_count, max_size
        ledger[mapping.UNIT] = max(space.granule >> h.page_shift, 1)
        ledger[mapping.ROW] = REGION_PAGES << h.column_shift
        ledger[mapping.PIECE] = max(_SMALLEST_PIECE_BYTES >> h.page_shift, 1)
        ledger[mapping.UNCOUNTED] = max(size - space.table[pieces.NBYTES], 0)
        ledger[mapping.IS_FORBIDDEN] = space.is_for_a_gpu and is_under_the_sanitizer()
        space.server.serve(answering.serve, ledger)

    def _order(self, order: int, a: int = 0, b: int = 0) -> int:
        return self._obey(self._ledger.address, order, a, b)

    @property
    def size(self) -> int:
        return self._ledger[mapping.SIZE]

    def pieces(self, mark: int = 0) -> list[Piece]:
        """Those with this mark, lowest first."""
        room, count = -1, self.space.table[pieces.COUNT]
        while count > room:
            copy, room = np.empty((count, 3), np.int64), count
            count = self._order(answering.COPY_TABLE, copy.ctypes.data, room)
        return [each for each in read_pieces(copy.ctypes.data, count) if each.marks & mark == mark]

    def _pages_of(self, piece: Piece) -> range:
        """It is empty for a piece of the bookkeeping."""
        first, end = (max(each - self.handle.origin, 0) // self.page_size for each in piece[:2])
        return range(first, end)

    def mapped(self) -> list[range]:
        everything = range(self.handle.page_count)
        gaps = gaps_between(map(self._pages_of, self.pieces()), everything)
        return list(gaps_between(gaps, everything))

    def clear(self, memory: Access) -> None:
        self._order(answering.RESTART)  # no kernel may be using the heap, so none is asking
        if self._is_new:
            planning.close_all_pages(self.handle, memory)
            self._is_new = False
        planning.clear(self.handle, memory, mapped := self.mapped())
        count, number = self.handle.page_count, self._ledger[mapping.ROUND]
        refused = count + 1 if mapped == [range(count)] else 0
        state = extent.make_state(number, mapped[-1].stop, extent.IDLE, refused)
        patience = int(self._patience * 1e9) >> 20
        words = [state, extent.NO_WORK, 0, self.space.mailbox_address, patience]
        memory.write(growth_address(self.handle), np.array(words))

    def before_launch(self) -> None:
        self.space.server.ensure_running()
        if self.space.mailbox[REFUSED]:  # memory may have come free since
            self.space.mailbox[REFUSED] = 0

    @property
    def is_settled(self) -> bool:
        ledger = self._ledger
        return not ledger[mapping.NEWS] and self.space.mailbox[DONE] == ledger[mapping.ROUND]

    def settle(self, memory: Access) -> None:
        """Carry out the offers that no kernel has taken."""
        tried = None
        while not self.is_settled and (offer := self._order(answering.MAKE_OFFER)) != tried:
            (number, first, end), tried = extent.read_message(offer), offer
            if self.space.mailbox[DONE] != number:
                threads = min(max(end - first, 0) // rounds.CHUNK_PAGES + 1, _MOST_THREADS)
                memory.each(rounds.carry_out, threads, self._argument, number)
                memory.wait()

    def spare_bytes(self) -> int:
        return self._order(answering.SPARE_BYTES)

    def grow(self, memory: Access, size: int) -> None:
        is_refused = size > self.size and self._order(answering.GROW_TO, size)
        if is_refused:
            self._end_trim()
        self.settle(memory)
        if is_refused:
            raise HeapExhaustedError(
                f"cannot grow the heap from {format_size(self.size)} to {format_size(size)}: "
                + self._has(self.spare_bytes())
            )

    def grow_for(self, memory: Access, nbytes: int, may_borrow: bool) -> int:
        """Grow as for a kernel's request. Returns the outcome, for `explain`."""
        length = pages_for(self.handle, nbytes)
        if length > self.handle.page_count:
            return mapping.AT_THE_LIMIT
        is_taken = np.append(~self.survey(memory).is_free[::-1], True)
        shortfall = max(length - int(is_taken.argmax()), 1)
        order = answering.BORROW_FOR if may_borrow else answering.GROW_FOR
        outcome = self._order(order, length, shortfall)
        self.settle(memory)
        return outcome

    def trim(self, memory: Access, mark: int = 0) -> int:
        """Give back the free pieces that have this mark. Returns the bytes by which `size` fell."""
        self._order(answering.BEGIN_TRIM)
        try:
            self.settle(memory)
            is_free = self.survey(memory).is_free
            starts = {self._pages_of(p): p.start for p in self.pieces(mark) if not p.marks & FIRST}
            below_top = [p for p in starts if 0 < p.stop <= is_free.size]
            free = [p for p in below_top if is_free[p.start : p.stop].all()]
            for pages in self._hold(memory, free):
                self._order(answering.RETIRE, starts[pages])
            self._order(answering.RETIRE_SLOT_BITS)
        finally:
            given_back = self._end_trim()
        self.settle(memory)
        return given_back

    def _end_trim(self) -> int:
        """Unmapping may wait for kernels, so it leaves the lock free for their requests."""
        for piece in self.pieces(LEAVING):
            self.space.backing.release(piece.start, piece.stop - piece.start)
        return self._order(answering.END_TRIM)

    def _hold(self, memory: Access, pieces: list[range]) -> set[range]:
        """Take the pages of these pieces. Returns those pieces that were still wholly free."""
        parts = [
            (piece, min(first + _PAGES_A_THREAD, piece.stop) << 32 | first)
            for piece in pieces
            for first in piece[::_PAGES_A_THREAD]
        ]
        is_held = self._run(memory, rounds.hold, [span for _, span in parts])
        lost = {piece for (piece, _), held in zip(parts, is_held, strict=True) if not held}
        spare = [
            s for (piece, s), held in zip(parts, is_held, strict=True) if held and piece in lost
        ]
        self._run(memory, rounds.let_go, spare)
        return set(pieces) - lost

    def _run(self, memory: Access, task: Work, values: list[int]) -> list[int]:
        """As `memory.map`, which a full card has no memory for."""
        results: list[int] = []
        while batch := values[len(results) :][: len(memory.tray)]:
            memory.tray[: len(batch)] = batch
            memory.map_tray(task, self._argument, len(batch))
            memory.wait()
            results += memory.tray[: len(batch)]
        return results

    def move_loans(self) -> None:
        """Move the borrowed pieces that fit onto the GPU. Nothing may be using the heap."""
        for piece in self.pieces(LOAN):
            nbytes, source = piece.stop - piece.start, self.space.backing
            if nbytes <= self.spare_bytes() and source.move_onto_the_gpu(piece.start, nbytes):
                self._order(answering.REPAY, piece.start)

    def _has(self, spare: int) -> str:
        return f"{self._name} has {format_size(spare)} to spare"

    def explain(self, outcome: int) -> str:
        """Why an attempt to grow failed."""
        if outcome == mapping.AT_THE_LIMIT:
            limit = format_size(self._max_size)
            return f"there is no room for it within max_size, which is {limit}"
        if outcome == mapping.FORBIDDEN:
            return (
                "compute-sanitizer would stop a kernel that used memory mapped after its "
                "launch. Give the heap a size, or call h.grow(size) before the launch"
            )
        words, text = self.space.backing.words, f"{self._name} is full"
        if words[backing.STATUS] not in (0, backing.OUT_OF_MEMORY):
            return f"{text}, or cannot map memory: CUDA's driver gave error {words[backing.STATUS]}"
        if words[backing.HOST_PROPERTIES]:
            borrowed = format_size(self.space.table[pieces.BORROWED])
            text += f", and beyond {borrowed} it would borrow over half of the host's free memory"
        return text

    def why_it_did_not_grow(self, nbytes: int) -> str:
        """For a kernel's request of this size."""
        if nbytes > self.handle.page_count * self.page_size:
            return self.explain(mapping.AT_THE_LIMIT)
        if self.size == self._max_size:
            self._cause = ""
        if outcome := self._ledger[mapping.CAUSE]:
            self._ledger[mapping.CAUSE], self._cause = 0, self.explain(outcome)
        if self.space.mailbox[LATE]:
            self.space.mailbox[LATE] = 0
            self._cause = (
                f"the host did not answer within {self._patience:g} s. A profiler or a debugger "
                f"can cause that. Call h.grow(size) before the launch; the heap has "
                f"{format_size(self.size)} now"
            )
        return self._cause or self.explain(mapping.AT_THE_LIMIT)
