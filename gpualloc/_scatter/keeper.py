"""The keeper of a scatter heap: it lays out, clears and reads the bookkeeping for `Heap`."""

from .._core.keeper import StrategyKeeper
from .._core.occupancy import Occupancy, PageMap, summarise
from .._memory import Access, Call, Ints
from . import audit, planning, runs, survey
from .survey import Pages


class ScatterKeeper(StrategyKeeper):
    _allocate_together = staticmethod(runs.allocate_together)

    def __init__(
        self, address: int, size: int, page_size: int | None, backend: str, skipped: int = 0
    ) -> None:
        """The first `skipped` bytes are left alone, for a debug heap's quarantine."""
        page_size = planning.default_page_size(size) if page_size is None else page_size
        self.handle = planning.plan(
            address + skipped, size - skipped, page_size, concurrent=backend == "cuda"
        )
        self.page_size = self.handle.page_size

    def mapped(self) -> list[range]:
        """The pages that have memory behind them, lowest first."""
        return [range(self.handle.page_count)]

    def clear(self, memory: Access) -> None:
        planning.clear(self.handle, memory, self.mapped())

    def quick_calls(self, nbytes: int) -> list[Call]:
        length = -(-nbytes // self.page_size)
        is_long = runs.LONG_RUN <= length <= self.handle.page_count
        return [Call(self._allocate_together, length, by_warp=True)] if is_long else []

    def survey(self, memory: Access) -> Pages:
        return Pages(self.handle, memory, 0, self.mapped()[-1].stop)

    def occupancy(self, memory: Access, size: int, failed_allocations: int) -> Occupancy:
        return summarise(size, failed_allocations, self.survey(memory))

    def page_map(self, memory: Access) -> PageMap:
        pages = self.survey(memory)
        return pages.page_map(planning.as_mask(self.mapped(), pages.count.size))

    def capacity(self, memory: Access, nbytes: int) -> int:
        return self.survey(memory).capacity(nbytes)

    def block_around(self, memory: Access, address: int) -> range:
        return survey.block_around(self.handle, memory, address)

    def blocks(self, memory: Access) -> tuple[Ints, Ints]:
        return survey.live_blocks(self.handle, memory, self.mapped())

    def verify(self, memory: Access) -> None:
        audit.verify(self.handle, memory, self.mapped())
