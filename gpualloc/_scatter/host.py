"""The host's side of a scatter heap, as `Heap` uses it."""

from .._memory import Access
from .._occupancy import Occupancy
from . import audit, planning, survey


class ScatterHost:
    strategy = "scatter"

    def __init__(self, address: int, size: int, page_size: int | None, concurrent: bool) -> None:
        self._size = size
        self.handle = planning.plan(address, size, page_size, concurrent)
        self.page_size = self.handle.page_size

    def clear(self, memory: Access) -> None:
        planning.clear(self.handle, memory)

    def occupancy(self, memory: Access, failed_allocations: int) -> Occupancy:
        pages = survey.Pages(self.handle, memory)
        rows = pages.rows()
        return Occupancy(
            size=self._size,
            live_blocks=sum(row.live_blocks for row in rows),
            used_bytes=sum(row.used_bytes for row in rows),
            free_bytes=pages.free_bytes(),
            largest_free_block=pages.largest_free_block(),
            failed_allocations=failed_allocations,
            classes=rows,
        )

    def capacity(self, memory: Access, nbytes: int) -> int:
        return survey.Pages(self.handle, memory).capacity(nbytes)

    def block_around(self, memory: Access, address: int) -> range:
        return survey.block_around(self.handle, memory, address)

    def verify(self, memory: Access) -> None:
        audit.verify(self.handle, memory)
