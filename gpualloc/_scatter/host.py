"""The host's side of a scatter heap, as `Heap` uses it."""

from .._handle import MAX_ALIGNMENT, Handle
from .._memory import Access
from .._occupancy import Occupancy
from . import audit, planning, survey
from .layout import bookkeeping_bytes, unpack


class ScatterHost:
    strategy = "scatter"

    def __init__(self, size: int, page_size: int | None, concurrent: bool) -> None:
        self._size = size
        self._geometry = planning.plan(size, page_size, concurrent)

    def place(self, address: int) -> None:
        """Lay the heap out in the memory that starts at `address`."""
        origin = address + bookkeeping_bytes(self._geometry)
        self.handle = Handle(origin + -origin % MAX_ALIGNMENT, self._geometry)
        self.layout = unpack(self.handle)
        self.page_size = 1 << self.layout.page_shift

    def clear(self, memory: Access) -> None:
        planning.clear(self.layout, memory)

    def occupancy(self, memory: Access, failed_allocations: int) -> Occupancy:
        pages = survey.Pages(self.layout, memory)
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
        return survey.Pages(self.layout, memory).capacity(nbytes)

    def block_around(self, memory: Access, address: int) -> range:
        return survey.block_around(self.layout, memory, address)

    def verify(self, memory: Access) -> None:
        audit.verify(self.layout, memory)
