"""Numba's own device arrays from a pool.

Set NUMBA_CUDA_MEMORY_MANAGER=gpualloc.numba, or call `install()` before the first use of a GPU.
"""

from numba import cuda

from ._base.errors import GpuAllocError
from ._pool.numba_manager import PoolManager, has_other_manager
from ._pool.pool import Pool

__all__ = ["current_pool", "install"]

_numba_memory_manager = PoolManager  # the name that Numba looks for


def install() -> None:
    """Make `cuda.device_array`, `cuda.to_device` and the like use a pool on each GPU.

    Call it before the first use of a GPU. In the simulator it does nothing.

    Raises:
        GpuAllocError: Numba has already used a GPU with another memory manager.
    """
    if cuda.config.ENABLE_CUDASIM:
        return
    if has_other_manager():
        raise GpuAllocError(
            "Numba has already used a GPU with another memory manager. Call install() "
            "earlier, or set NUMBA_CUDA_MEMORY_MANAGER=gpualloc.numba"
        )
    cuda.set_memory_manager(PoolManager)


def current_pool() -> Pool:
    """Find the pool that serves Numba on the current GPU, to call its `stats()` or `trim()`.

    Returns:
        The `Pool`, which grows on demand.

    Raises:
        GpuAllocError: Numba is not using a pool.
    """
    manager = getattr(cuda.current_context(), "memory_manager", None)
    if not isinstance(manager, PoolManager):
        raise GpuAllocError("Numba is not using a pool: call gpualloc.numba.install() first")
    return manager.pool
