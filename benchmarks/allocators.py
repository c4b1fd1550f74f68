"""The allocators under test, behind one shape: a handle, and malloc and free for kernels."""

import contextlib
import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, types

import gpualloc
from gpualloc._primitives.atomics import fetch_add_relaxed
from gpualloc._primitives.integers import count_bits, lowest_bit
from gpualloc._primitives.lanes import active_lanes, lanes_below, shuffle

from . import kernels
from .launch import device_function, to_backend

GPUALLOC, BUILT_IN, BUMP, STORE_ONLY = "gpualloc", "built-in malloc", "bump floor", "store floor"
CIRCULAR = "gpualloc, circular"
STRATEGIES = {GPUALLOC: "scatter", CIRCULAR: "circular"}


class Allocator(NamedTuple):
    malloc: Callable
    free: Callable
    open: Callable
    """bytes -> a context manager that yields the handle of a new heap."""
    gives_real_blocks: bool = True
    kernels: Any = kernels
    """What makes the workloads' kernels from `malloc` and `free`."""


@functools.cache
def allocator(name, backend):
    if name in STRATEGIES:
        new_heap = functools.partial(gpualloc.heap.init, backend=backend, strategy=STRATEGIES[name])
        return Allocator(gpualloc.heap_malloc, gpualloc.heap_free, new_heap)
    if name == BUILT_IN:
        return _cuda_malloc() if backend == "cuda" else _libc_malloc()
    return _floor(_bump if name == BUMP else _constant, backend)


_CUDA_SOURCE = """
extern "C" __device__ int built_in_malloc(long long* result, long long nbytes) {
    *result = (long long) malloc(nbytes);
    return 0;
}
extern "C" __device__ int built_in_free(int* unused, long long address) {
    free((void*) address);
    return 0;
}
"""


def _cuda_malloc():
    from cuda.bindings import driver

    source = cuda.CUSource(_CUDA_SOURCE)
    malloc = cuda.declare_device("built_in_malloc", types.int64(types.int64), link=source)
    free = cuda.declare_device("built_in_free", types.int32(types.int64), link=source)

    @functools.cache  # the limit cannot be set again once a kernel has used the heap
    def reserve(nbytes):
        cuda.current_context()
        (status,) = driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE, nbytes)
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"cannot size the built-in heap: {status.name}")
        return contextlib.nullcontext(0)

    return _without_handle(malloc, free, reserve, "cuda")


def _libc_malloc():
    libc = ctypes.CDLL(None)
    malloc = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(("malloc", libc))
    free = ctypes.CFUNCTYPE(None, ctypes.c_int64)(("free", libc))
    return _without_handle(malloc, free, lambda nbytes: contextlib.nullcontext(0), "cpu")


def _without_handle(malloc, free, reserve, backend):
    return Allocator(
        device_function(lambda h, nbytes: malloc(nbytes), backend),
        device_function(lambda h, p: free(p), backend),
        reserve,
    )


def _bump(counter, nbytes):
    """One shared counter, one atomic a warp, and no reuse."""
    warp = active_lanes()
    rank = count_bits(warp & lanes_below())
    first = 0
    if rank == 0:
        first = fetch_add_relaxed(counter, count_bits(warp)) & 0xFFF_FFFF
    return (shuffle(warp, first, lowest_bit(warp)) + rank + 1) * nbytes


def _constant(counter, nbytes):
    return nbytes


def _ignore(counter, p):
    if p == -1:  # never, but the compiler must load the address to know
        fetch_add_relaxed(counter, 1)


def address_of(array):
    """Where a device array or a NumPy array starts."""
    on_gpu = hasattr(array, "__cuda_array_interface__")
    return array.__cuda_array_interface__["data"][0] if on_gpu else array.ctypes.data


def _floor(malloc, backend):
    @contextlib.contextmanager
    def new_counter(nbytes):
        counter = to_backend(np.zeros(1, np.int64), backend)
        yield address_of(counter)

    functions = (device_function(function, backend) for function in (malloc, _ignore))
    return Allocator(*functions, new_counter, gives_real_blocks=False)
