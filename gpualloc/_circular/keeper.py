"""The keeper of a circular heap: it lays out, clears and reads the bookkeeping for `Heap`."""

import numpy as np

from .._compiler.link.registry import device
from .._compiler.link.tasks import task
from .._compiler.values.handles import KernelArgument
from .._core.handle import GRANULE, page_shift_of
from .._core.keeper import StrategyKeeper
from .._core.occupancy import Occupancy, PageMap, summarise
from .._memory import Access, Ints
from .._primitives.atomics import load_relaxed
from . import arcs, audit, layout, survey, tally
from .layout import Ring
from .marks import FREE, LIVE
from .survey import Segments

_ARCS_SHIFT, _DEFAULT_PAGE_SHIFTS = 15, (12, 18)
"""By default there are about 2^15 arcs, of 4 to 256 KiB. More would keep more threads apart, but
make a request on a full heap take longer to fail."""


class CircularKeeper(StrategyKeeper):
    def __init__(
        self, address: int, size: int, page_size: int | None, backend: str, skipped: int = 0
    ) -> None:
        """The first `skipped` bytes are left alone, for a debug heap's quarantine."""
        default = int(np.clip(size.bit_length() - 1 - _ARCS_SHIFT, *_DEFAULT_PAGE_SHIFTS))
        self.page_size = 1 << default if page_size is None else page_size
        shift = page_shift_of(self.page_size)
        self.handle = layout.plan(address + skipped, size - skipped, shift, backend == "cuda")
        self._argument = KernelArgument(backend, "circular", self.handle)

    def clear(self, memory: Access) -> None:
        clear(self.handle, memory)

    def survey(self, memory: Access) -> Segments:
        return Segments(self.handle, memory)

    def occupancy(self, memory: Access, size: int, failed_allocations: int) -> Occupancy:
        return summarise(size, failed_allocations, tally.Tally(memory, self._argument))

    def page_map(self, memory: Access) -> PageMap:
        return tally.page_map(memory, self._argument)

    def capacity(self, memory: Access, nbytes: int) -> int:
        return self.survey(memory).capacity(nbytes)

    def block_around(self, memory: Access, address: int) -> range:
        return survey.block_around(self.handle, memory, address)

    def blocks(self, memory: Access) -> tuple[Ints, Ints]:
        return self.survey(memory).blocks()

    def verify(self, memory: Access) -> None:
        audit.verify(self.handle, memory, lambda at: memory.map(_read_header, self._argument, at))


@task
@device
def _read_header(h: Ring, address: int) -> int:
    return load_relaxed(address)


def clear(h: Ring, memory: Access) -> None:
    """Make each arc one free segment."""
    memory.zero(h.marks, h.origin - h.marks)
    length, last = 1 << h.arc_shift, layout.arc_start(h, h.arc_count - 1)
    memory.repeat(h.marks, layout.word_address(h, length) - h.marks, h.arc_count, FREE)
    memory.repeat(h.origin, GRANULE * length, h.arc_count, length)
    memory.write(layout.header_address(h, last), np.array([h.positions - last]))

    word = layout.word_address(h, h.positions)
    stopper = np.uint64(LIVE << h.positions % (1 << layout.WORD_SHIFT))
    memory.write(word, memory.read(word, 8).view(np.uint64) | stopper)
    memory.write(layout.arc_address(h, layout.arc_of(h, h.positions)), np.array([arcs.ONE_LIVE]))
