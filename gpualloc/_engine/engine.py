"""A heap's *engine*: it holds the memory, waits for kernels, and allocates and grows from the host.

`Heap`, the containers and pools all work through it. They keep the `Heap` alive, and the engine is
closed when that goes.
"""

import atexit
import contextlib
import itertools
import os
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .._base.errors import GpuAllocError, HeapClosedError, HeapExhaustedError
from .._base.interrupts import locked
from .._base.sizes import format_size
from .._compiler.values.handles import KernelArgument
from .._core import report
from .._core.operations import INT64_MAX, host_free, host_malloc
from .._memory import Access, Call, Entry, Memory, Source
from .._scatter.mapping import GRANTED, NO_MEMORY
from .incidents import Incidents, advice
from .keepers import Shape, reserve
from .kinds import kind_name
from .loans import Loans

_epochs = itertools.count(1)
_SECONDS_AT_EXIT = 2.0
"""How long Python's exit waits for kernels, in order to tell of their failures."""


class Holding(weakref.ref[Any]):
    """An owner's block. Its callback, which is written in C, only reports the owner's end.

    So dropping an owner waits for nothing, and Ctrl-C cannot lose its memory.
    """

    block, epoch, is_freed = 0, 0, False
    empty: Callable[[Access, int], None]
    """Frees the other blocks, to which this one leads."""
    freeing: Call


class Engine:
    """Callers hold `lock`, but for `require_usable_by_kernels` and `free_later`."""

    def __init__(self, shape: Shape, source: Source, backend: str) -> None:
        reserved = reserve(shape, source, backend)
        self.keeper, self.growing, self.max_size = reserved[1:4]
        self._memory: Memory | None = reserved.memory
        self.why_fixed, self._shape = reserved.why_fixed, shape
        kind = kind_name(shape.strategy, shape.debug, self.growing is not None)
        self.argument = KernelArgument(backend, kind, self.keeper.handle)
        self.lock = self._lock = threading.RLock()
        self._loans = Loans(self.growing) if self.growing else None
        self._abandoned: deque[tuple[Call, int]] = deque()
        self._holdings, self._orphans = set[Holding](), deque[Holding]()
        """The second are those whose owners have gone."""
        self.incidents, self.epoch = Incidents(self.keeper.handle.origin), 0
        self.reset(None)
        _open[self] = os.getpid()

    @property
    def size(self) -> int:
        return self.growing.size if self.growing else self.max_size

    @property
    def is_closed(self) -> bool:
        return self._memory is None

    @property
    def memory(self) -> Memory:
        """Holding it keeps the heap's addresses mapped, also after `close`."""
        memory = self._memory
        if memory is None:
            raise HeapClosedError("the heap has been closed")
        return memory

    def ended_since(self, epoch: int) -> str | None:
        """Return "closed" or "reset" if that has happened since `epoch` had this value."""
        return "closed" if self.is_closed else None if self.epoch == epoch else "reset"

    def require_usable_by_kernels(self) -> None:
        self.memory.require_usable_by_kernels()
        if self.growing and self._loans is not None:
            self.growing.before_launch()
            self._loans.before_launch()

    def access(self, stream: Any, entry: Entry = Entry.PLAIN) -> AbstractContextManager[Access]:
        """Wait for `stream`, or for all streams, and catch up on what was put off."""
        memory, growing = self.memory, self.growing
        if growing:
            growing.before_launch()
        if entry in (Entry.QUEUED, Entry.QUEUED_LAST):
            if self._loans is not None:
                self._loans.before_launch()
            return memory.access(stream, entry)
        is_unsettled = growing is not None and not growing.is_settled
        # A kernel on any stream may still be using an orphan.
        orphans = len(self._orphans) if stream is None else 0
        if (self._abandoned or orphans or is_unsettled) and entry != Entry.CAPTURABLE:
            with memory.access(stream, all_streams=self._shape.debug) as access:
                if growing and not growing.is_settled:
                    access.uninterrupted(lambda: growing.settle(access))
                while self._abandoned:
                    freeing, epoch = self._abandoned[0]
                    if epoch == self.epoch:
                        freeing.make(access, self.argument)
                    self._abandoned.popleft()
                for _ in range(orphans):
                    self._release(access, self._orphans[0])
                    self._orphans.popleft()
        # A debug heap reads its blocks' own bytes, so it waits for every stream.
        return memory.access(stream, entry, self._shape.debug, afterwards=self._repay_loans)

    def _repay_loans(self) -> None:
        """This follows an access, so that an export has the first claim on the GPU's room."""
        if loans := self._loans:
            loans.warn()
            if loans.is_worth_repaying() and self.memory.can_wait():
                with self.memory.access(None) as access:
                    loans.repay(access)

    def freeing(self, p: int) -> Call:
        return Call(host_free, p)

    def free_later(self, p: int, epoch: int) -> None:
        """Have the next access free `p`. This is for finalisers, which can run at any time."""
        self._abandoned.append((self.freeing(p), epoch))

    @locked
    def hold(self, owner: object, nbytes: int, empty: Callable[[Access, int], None]) -> Holding:
        """A new block of zeros, which goes back at the first wait for all streams after `owner`."""
        holding = Holding(owner, self._orphans.append)
        holding.empty, holding.epoch = empty, self.epoch
        self._holdings.add(holding)
        holding.block = self.allocate(nbytes, None, lambda memory, p: memory.zero(p, nbytes))
        return holding

    def release(self, holding: Holding, stream: Any) -> None:
        if holding in self._holdings and not self.is_closed:
            with self.access(stream) as memory:
                self._release(memory, holding)
        holding.is_freed = True

    def _release(self, memory: Access, holding: Holding) -> None:
        """It can be repeated after an interrupt."""
        if holding in self._holdings and holding.block:
            if not holding.is_freed:
                holding.freeing = self.freeing(holding.block)
                holding.empty(memory, holding.block)
            holding.is_freed = True
            holding.freeing.make(memory, self.argument)
        self._holdings.discard(holding)

    @locked
    def allocate(
        self, nbytes: int, stream: Any, prepare: Callable[[Access, int], None] | None = None
    ) -> int:
        """A new block's address. If this or `prepare` raises, the block is not lost."""
        calls = list[Call]()
        try:
            with self.access(stream) as memory:
                while not (address := self._try_to_allocate(memory, nbytes, calls)):
                    self._grow_or_raise(memory, nbytes)
                self.keeper.credit_to_host(memory, address)
                if prepare:
                    prepare(memory, address)
            return address
        except BaseException:
            for call in calls:
                if call.result:
                    self.free_later(call.result, self.epoch)
            raise

    def _try_to_allocate(self, memory: Access, nbytes: int, made: list[Call]) -> int:
        """Each call is added to `made` before it is made."""
        calls = self.keeper.quick_calls(nbytes)
        calls.append(Call(host_malloc, min(nbytes, INT64_MAX)))
        made += calls
        return next(filter(None, (call.make(memory, self.argument) for call in calls)), 0)

    def _grow_or_raise(self, memory: Access, nbytes: int) -> None:
        cause = self.why_fixed
        if growing := self.growing:
            needed = self.keeper.bytes_for(nbytes)
            outcome = memory.uninterrupted(lambda: growing.grow_for(memory, needed, False))
            if outcome == NO_MEMORY:
                memory.empty_idle_caches()
                outcome = memory.uninterrupted(lambda: growing.grow_for(memory, needed, True))
            if outcome == GRANTED:
                return
            cause = growing.explain(outcome)
        now = self.keeper.occupancy(memory, self.size, 0)
        raise HeapExhaustedError(
            f"cannot allocate {nbytes} bytes: {format_size(now.free_bytes)} is free, "
            f"and the largest free block is {format_size(now.largest_free_block)}"
            + advice(nbytes, cause, now, self._shape.grows)
        )

    def grow(self, nbytes: int, stream: Any) -> None:
        if nbytes > self.max_size:
            limit = "its max_size is" if self.growing else "it has no max_size, and is fixed at"
            raise HeapExhaustedError(
                f"cannot grow the heap to {format_size(nbytes)}: "
                + (self.why_fixed or f"{limit} {format_size(self.max_size)}")
            )
        with self.access(stream) as memory:
            if growing := self.growing:
                try:
                    memory.uninterrupted(lambda: growing.grow(memory, nbytes))
                except HeapExhaustedError:
                    memory.empty_idle_caches()
                    memory.uninterrupted(lambda: growing.grow(memory, nbytes))

    def trim(self) -> int:
        with self.access(None) as memory:
            if (growing := self.growing) is None:
                return 0
            self.keeper.empty_quarantine(memory)
            memory.drop_spares()
            return memory.uninterrupted(lambda: growing.trim(memory))

    def reset(self, stream: Any) -> None:
        with self.access(stream) as memory:
            self.epoch = next(_epochs)
            self._holdings.clear()
            self.keeper.clear(memory)
            memory.write(self.keeper.handle.origin + report.EPOCH, np.array([self.epoch]))
            self.incidents = Incidents(self.keeper.handle.origin)

    def why_it_ran_out(self, memory: Access, nbytes: int) -> str:
        """Sentences for the error about a kernel's request of this size."""
        if nbytes < 0:
            return ""
        cause = self.growing.why_it_did_not_grow(nbytes) if self.growing else self.why_fixed
        is_paged = self._shape.strategy == "scatter"
        now = self.keeper.occupancy(memory, self.size, 0) if is_paged else None
        return advice(nbytes, cause, now, self._shape.grows)

    def why_it_is_full(self, nbytes: int = 0) -> str:
        """A sentence for an error, with no survey of the heap."""
        if self._shape.grows:
            cause = self.growing.why_it_did_not_grow(nbytes) if self.growing else self.why_fixed
            return f"The heap did not grow: {cause}"
        return f"It is fixed at {format_size(self.size)}, so use a larger heap or one that grows"

    def warn_of_the_untold(self, event: str, stream: Any = None) -> None:
        """Before the record of incidents goes: tell of those that nothing has reported."""
        errors = []
        with (
            contextlib.suppress(GpuAllocError),  # its context is lost, or a graph is being captured
            self.memory.access(stream) as memory,
        ):
            errors = self.incidents.take_untold(
                memory, lambda n: f". {self.why_it_is_full(n)}" * (n >= 0)
            )
        if self._loans is not None:
            self._loans.warn()
        if errors:
            warnings.warn(
                f"a heap was {event} with an error that h.check() had not reported: "
                + "; ".join(f"{type(error).__name__}: {error}" for error in errors),
                RuntimeWarning,
                stacklevel=4,
            )

    @locked
    def close(self, event: str = "closed") -> None:
        try:
            if _open.get(self) == os.getpid():
                self.warn_of_the_untold(event)
        finally:
            self._memory = None
            _open.pop(self, None)


class HeapArgument(KernelArgument):
    """What the layers below `Heap` know of one."""

    _engine: Engine


def require_heap(h: object, function_name: str) -> None:
    if not isinstance(h, HeapArgument):
        raise TypeError(f"{function_name}() takes a heap first, not {type(h).__name__}")


_open: weakref.WeakKeyDictionary[Engine, int] = weakref.WeakKeyDictionary()
"""With the process that made each."""


@atexit.register
def _warn_at_exit() -> None:
    for engine, process in list(_open.items()):
        if process == os.getpid() and engine.memory.can_wait(_SECONDS_AT_EXIT):
            engine.warn_of_the_untold("still open at exit")
