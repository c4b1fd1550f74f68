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
from ._cpp.linking import link
from ._heap.heap import Heap, require_gpu_heap
from ._pool.forms import block_bytes
from ._pool.pool import Pool

__all__ = ["allocator", "raw_module"]


def raw_module(h: Heap, source: str, *, lto: bool = True, **options: Any) -> Any:
    """Compile CUDA C++ kernels that call `heap_malloc` and the rest, for CuPy to launch.

    It takes some seconds, so keep the result.

    Args:
        h: A heap on the current GPU. The kernels work with any heap that has the same strategy
            and debug setting, except that kernels made for a fixed heap cannot use a growing one.
            With any other heap, `Heap.check()` raises `WrongHeapError`.
        source: The C++ text, which may `#include "gpualloc.h"`. Kernels must be `extern "C"`, and
            take the heap as a `gpualloc_heap`, which `gpualloc.cpp.argument` makes.
        lto: Whether to use link-time optimisation. Without it the heap's functions are not inlined.
        **options: Options for `cuda.core.ProgramOptions`, such as `include_path` and
            `define_macro`.

    Returns:
        A `cupy.RawModule`.

    Raises:
        GpuAllocError: The source does not compile.
        TypeError: `h` is not a heap on a GPU, or `source` is not a string.
        ValueError: The heap is not on the current GPU.
        HeapClosedError: The heap has been closed.
        ModuleNotFoundError: CuPy is missing.

    Example:
        source = '''
        #include "gpualloc.h"
        extern "C" __global__ void make_rows(gpualloc_heap h, void** rows) {
            rows[threadIdx.x] = heap_malloc(h, 4 * threadIdx.x);
        }
        '''
        make_rows = raw_module(h, source).get_function("make_rows")
        rows = cupy.zeros(256, np.int64)
        make_rows((1,), (256,), (gpualloc.cpp.argument(h), rows))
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
    """A folder that lasts as long as the process, for linked code.

    CuPy takes such code only from a file, and may read the file at any later launch.
    """
    return tempfile.TemporaryDirectory(prefix="gpualloc-")


def _import_cupy() -> Any:
    return optional("cupy", "gpualloc.cupy", "cupy-cuda13x  # or cupy-cuda12x")


def allocator(pool: Pool | None = None) -> Callable[[int], Any]:
    """Make an allocator through which CuPy's arrays come from a pool.

    An array belongs to the stream that is current when it is made, as in CuPy's own pool. CuPy's
    own pool goes on serving every GPU but that of `pool`. When `pool` runs out, the error is both
    a `HeapExhaustedError` and CuPy's `OutOfMemoryError`.

    Args:
        pool: The pool to use. The default is a new one on the current GPU, which grows on demand.

    Returns:
        A function to pass to `cupy.cuda.set_allocator` or `cupy.cuda.using_allocator`.

    Raises:
        TypeError: `pool` is not a `Pool`.
        ValueError: `pool` has no GPU.
        ModuleNotFoundError: CuPy is missing.
    """
    if pool is not None and not isinstance(pool, Pool):
        raise TypeError(f"pool must be a gpualloc.Pool, not {type(pool).__name__}")
    if pool is not None and pool.device is None:
        raise ValueError(f"CuPy needs memory that a GPU can reach, and {pool} has none")
    cupy = _import_cupy()
    source, api = pool or Pool(), cupy.cuda
    location, device = source._location, source.device

    class OutOfMemoryError(HeapExhaustedError, api.memory.OutOfMemoryError):  # type: ignore[name-defined,misc]
        """Programs written for CuPy's own pool catch its error."""

        __init__, __reduce__ = MemoryError.__init__, MemoryError.__reduce__

    def allocate(nbytes: int) -> Any:
        if nbytes == 0 or api.runtime.getDevice() != device:
            return cupy.get_default_memory_pool().malloc(nbytes)
        location.require_usable()
        stream = location.number_of(api.get_current_stream())
        try:
            lease = source._lease(block_bytes(nbytes), stream, nbytes)
        except HeapExhaustedError as error:
            raise OutOfMemoryError(str(error)) from None
        return api.MemoryPointer(api.UnownedMemory(lease.address, nbytes, lease, device), 0)

    return allocate
