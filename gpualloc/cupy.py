"""For CuPy: C++ kernels that use a heap, and arrays from a pool."""

import functools
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import cuda

from ._base.errors import HeapExhaustedError
from ._base.optional import optional
from ._host.heap import Heap, require_gpu_heap
from ._linked.linking import link
from ._pool.forms import block_bytes
from ._pool.pool import Pool

__all__ = ["allocator", "raw_module"]


def raw_module(h: Heap, source: str, *, lto: bool = True, **options: Any) -> Any:
    """A `cupy.RawModule` of CUDA C++ `source`, which may `#include "gpualloc.h"`.

    Its kernels take `gpualloc.cpp.argument(h)`, of any heap with the strategy and the debug
    setting of `h`. Without link-time optimisation, `lto`, the heap's functions are real calls.
    `options` are those of `cuda.core.ProgramOptions`, such as `include_path` and `define_macro`.
    """
    require_gpu_heap(h, "raw_module")
    if not isinstance(source, str):
        raise TypeError(f"source must be the C++ text, not {type(source).__name__}")
    cupy = _import_cupy()
    major, minor = cuda.get_current_device().compute_capability
    cubin = link(source, h._kind, (major, minor), lto, **options)
    path = Path(_cubins().name, hashlib.sha256(cubin).hexdigest() + ".cubin")
    path.write_bytes(cubin)
    return cupy.RawModule(path=str(path))


@functools.cache
def _cubins() -> "tempfile.TemporaryDirectory[str]":
    """CuPy takes linked code only from a file, and may read it at any later launch."""
    return tempfile.TemporaryDirectory(prefix="gpualloc-")


def _import_cupy() -> Any:
    return optional("cupy", "gpualloc.cupy", "cupy-cuda13x  # or cupy-cuda12x")


def allocator(pool: Pool | None = None) -> Callable[[int], Any]:
    """What `cupy.cuda.set_allocator` and `using_allocator` take. By default its pool grows.

    An array belongs to the stream that is current when it is made, as in CuPy's own pool.
    CuPy's own pool goes on serving other GPUs than that of `pool`.
    """
    if pool is not None and not isinstance(pool, Pool):
        raise TypeError(f"pool must be a gpualloc.Pool, not {type(pool).__name__}")
    if pool is not None and pool.device is None:
        raise ValueError(f"CuPy needs memory that a GPU can reach, and {pool} has none")
    cupy = _import_cupy()
    source, api = pool or Pool(), cupy.cuda
    place, device = source._place, source.device

    class OutOfMemoryError(HeapExhaustedError, api.memory.OutOfMemoryError):  # type: ignore[name-defined,misc]
        """Programs written for CuPy's own pool catch its error."""

        __init__, __reduce__ = MemoryError.__init__, MemoryError.__reduce__

    def allocate(nbytes: int) -> Any:
        if nbytes == 0 or api.runtime.getDevice() != device:
            return cupy.get_default_memory_pool().malloc(nbytes)
        place.require_usable()
        stream = place.number_of(api.get_current_stream().ptr)
        try:
            lease = source._lease(block_bytes(nbytes), stream, nbytes)
        except HeapExhaustedError as error:
            raise OutOfMemoryError(str(error)) from None
        return api.MemoryPointer(api.UnownedMemory(lease.block[2], nbytes, lease, device), 0)

    return allocate
