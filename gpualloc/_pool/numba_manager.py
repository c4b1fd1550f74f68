"""A pool as Numba's external memory manager."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from numba import cuda

from .._base.errors import HeapExhaustedError
from .._base.interrupts import locked
from .._compiler.runtime import MANAGER_BASES, CudaAPIError, existing_contexts
from .._memory.driver import OUT_OF_MEMORY, free_and_total_bytes, numba_pointer
from .forms import block_bytes
from .lease import ANY_STREAM
from .pool import Pool


class _SharablePool(Pool):
    _joins_pieces = False  # CUDA IPC cannot share memory that is mapped piece by piece

    def __init__(self) -> None:
        super().__init__()
        self._location.expect_any_stream()


class _OutOfMemoryError(HeapExhaustedError, CudaAPIError):  # type: ignore[misc]
    """Programs written for Numba's own manager catch its error."""

    def __init__(self, code: Any, message: str) -> None:
        HeapExhaustedError.__init__(self, code, message)
        self.code, self.msg = code, message


class PoolManager(*MANAGER_BASES):  # type: ignore[misc]
    interface_version = 1

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._pool: Pool | None = None
        self._lock = threading.Lock()

    @property
    @locked
    def pool(self) -> Pool:
        if self._pool is None or self._pool.closed:
            self._pool = _SharablePool()
        return self._pool

    @contextlib.contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        """Meanwhile the pool grows, and does nothing that could wait for the GPU."""
        deferrals, token = self.pool._open_arena().deferrals, object()
        try:
            deferrals.add(token)
            with super().defer_cleanup():
                yield
        finally:
            deferrals.discard(token)

    def initialize(self) -> None:
        if not self.deallocations.memory_capacity:  # Numba limits its deferred frees by this
            self.deallocations.memory_capacity = free_and_total_bytes()[1]

    def memalloc(self, size: int) -> Any:
        # Numba does not say which stream will use the memory, and its programs rely on a free
        # that waits for all streams. So the block is not reused until it is idle.
        try:
            lease = self.pool._lease(block_bytes(int(size)), ANY_STREAM, size)
        except HeapExhaustedError as error:
            raise _OutOfMemoryError(OUT_OF_MEMORY, str(error)) from None
        return numba_pointer(weakref.proxy(self.context), lease.address, size, finalizer=lease.end)

    def get_memory_info(self) -> Any:
        """The GPU's free and total bytes. Memory that is free in the pool counts as free."""
        free, total = free_and_total_bytes()
        if self._pool and not self._pool.closed:
            free += self._pool.stats().free_bytes
        return cuda.MemoryInfo(free=free, total=total)

    def reset(self) -> None:
        super().reset()
        if self._pool:
            self._pool.close()


def has_other_manager() -> bool:
    """Whether another manager already serves a context. Asking does not start the driver."""
    return any(not isinstance(each.memory_manager, PoolManager) for each in existing_contexts())
