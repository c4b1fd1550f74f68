"""The keeper of a debug heap, which wraps the keeper of the inner strategy."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._compiler.values.handles import KernelArgument
from .._core import report
from .._core.keeper import Keeper, StrategyKeeper
from .._core.occupancy import Occupancy, PageMap, summarise
from .._memory import Access, Ints
from . import frames, quarantine
from .allocator import drain, inspect, peek
from .leaks import HOST, Leaks

_OVERHEAD = frames.MIN_FRONT + frames.MIN_BACK


class DebugKeeper(Keeper):
    def __init__(
        self,
        kind: str,
        new_inner: Callable[[int], StrategyKeeper],
        address: int,
        size: int,
        backend: str,
    ) -> None:
        """`new_inner(n)` makes the inner keeper, which leaves n bytes for the quarantine."""
        self._ring, self._entries = address, quarantine.entries_for(size)
        self._ring_bytes = quarantine.ENTRIES + 8 * self._entries
        self._inner = new_inner(self._ring_bytes)
        self.handle, self.page_size = self._inner.handle, self._inner.page_size
        self._argument = KernelArgument(backend, kind, self.handle)

    def clear(self, memory: Access) -> None:
        self._inner.clear(memory)
        memory.zero(self._ring, self._ring_bytes)
        memory.write(self._ring + quarantine.MASK, np.array([self._entries - 1]))
        memory.write(self.handle.origin + report.QUARANTINE, np.array([self._ring]))

    def occupancy(self, memory: Access, size: int, failed_allocations: int) -> Occupancy:
        """Frames in quarantine count as free, since a request that needs them gets them."""
        addresses, sizes = self._inner.blocks(memory)
        states, shapes = self._headers(memory, addresses)
        survey = self._inner.survey(memory)
        survey.forget(addresses[states == frames.FREED])
        found = summarise(size, failed_allocations, survey)
        used = np.where(states == frames.LIVE, self._asked(shapes).clip(min=1), 0)
        in_row = np.searchsorted([row.block_size for row in found.classes], sizes)
        rows = [
            replace(row, used_bytes=int(used[in_row == k].sum()))
            for k, row in enumerate(found.classes)
        ]
        return replace(
            found,
            used_bytes=int(used.sum()),
            largest_free_block=max(found.largest_free_block - _OVERHEAD, 0),
            classes=tuple(rows),
        )

    def empty_quarantine(self, memory: Access) -> None:
        memory.map(drain, self._argument, np.zeros(self._entries, np.int64))

    def capacity(self, memory: Access, nbytes: int) -> int:
        self.empty_quarantine(memory)
        return self._inner.capacity(memory, self.bytes_for(nbytes))

    def bytes_for(self, nbytes: int) -> int:
        return frames.usable(nbytes) + _OVERHEAD

    def block_around(self, memory: Access, address: int) -> range:
        frame = self._inner.block_around(memory, address)
        if frame:
            header = memory.read(frame.start, frames.MIN_FRONT).view(np.int64)
            seal, shape = int(header[frames.SEAL // 8]), int(header[frames.SHAPE // 8])
            if seal ^ shape ^ frame.start == frames.LIVE:
                start = frame.start + frames.front_in(shape)
                return range(start, start + frames.usable(frames.asked_in(shape)))
        return range(0)

    def page_map(self, memory: Access) -> PageMap:
        return self._inner.page_map(memory)

    def verify(self, memory: Access) -> None:
        self._inner.verify(memory)

    def inspect(self, memory: Access) -> None:
        """Record every stray write that a guard or poison shows."""
        memory.map(inspect, self._argument, self._inner.blocks(memory)[0])

    def credit_to_host(self, memory: Access, address: int) -> None:
        memory.write(address - frames.MIN_FRONT + frames.THREAD, np.array([HOST]))

    def leaks(self, memory: Access) -> Leaks:
        addresses = self._inner.blocks(memory)[0]
        states, shapes = self._headers(memory, addresses)
        addresses, shapes = addresses[states == frames.LIVE], shapes[states == frames.LIVE]
        fronts = frames.front_in(shapes)
        threads = memory.map(peek, self._argument, addresses + frames.THREAD)
        return Leaks(addresses + fronts, self._asked(shapes), threads)

    def _headers(self, memory: Access, addresses: Ints) -> tuple[Ints, Ints]:
        """The frames' states and shapes."""
        seals = memory.map(peek, self._argument, addresses + frames.SEAL)
        shapes = memory.map(peek, self._argument, addresses + frames.SHAPE)
        return seals ^ shapes ^ addresses, shapes

    @staticmethod
    def _asked(shapes: Ints) -> Ints:
        return np.asarray(frames.asked_in(shapes))  # type: ignore[arg-type]
