"""Taking a pool's memory from a heap: each piece that the pool reserves is one of its blocks."""

from collections.abc import Callable
from fractions import Fraction

from .._base.errors import HeapClosedError, HeapExhaustedError
from .._base.interrupts import locked
from .._base.sizes import round_up
from .._heap.heap import Heap
from .forms import ALIGNMENT


class HeapBacking:
    name = "its heap"

    def __init__(self, heap: Heap) -> None:
        self.granule = heap.page_size
        self._heap, self._engine = heap, heap._engine
        self._lock, self._epoch = self._engine.lock, self._engine.epoch
        self._mapped = self._engine.memory  # arrays may outlive the heap's close()
        self._blocks: dict[int, int] = {}

    def and_its_own(self, require_context: Callable[[], None]) -> Callable[[], None]:
        """Extend `require_context` to check also that the heap has not been reset or closed."""
        ended_since, epoch = self._engine.ended_since, self._epoch

        def require_usable() -> None:
            require_context()
            if cause := ended_since(epoch):
                raise HeapClosedError(f"the pool's memory went when its heap was {cause}")

        return require_usable

    def available(self) -> int:
        return self._heap.occupancy().free_bytes

    def share_of_free(self, share: Fraction) -> int:
        """That share, or as much of it as one aligned block can hold."""
        heap, now = self._heap, self._heap.occupancy()
        slack = ALIGNMENT if heap.debug or heap.strategy != "scatter" else 0
        largest = (now.largest_free_block - slack) // ALIGNMENT * ALIGNMENT
        return max(min(int(share * now.free_bytes), largest), 0)

    def reserve(self, nbytes: int) -> int:
        for slack in (0, ALIGNMENT):
            try:
                block = self._heap.malloc(nbytes + slack)
            except HeapExhaustedError:
                break
            address = round_up(block, ALIGNMENT)
            if address - block <= slack:
                self._blocks[address] = block
                return address
            self._heap.free(block)
        return 0

    @locked
    def settle(self) -> None:
        """Make the heap free the released pieces now, so that kernels can have them."""
        with self._engine.access(None):
            pass

    def release(self, address: int, nbytes: int) -> None:
        self._engine.free_later(self._blocks.pop(address), self._epoch)
