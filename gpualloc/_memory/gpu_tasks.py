"""Loading and launching the package's own kernels."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from .._compiler import tasks
from .driver import checked


def launch(
    task: Callable[..., Any], capability: tuple[int, int], stream: int, n: int, words: list[int]
) -> None:
    if n == 0:
        return
    values = (ctypes.c_int64 * (1 + len(words)))(n, *words)
    first = ctypes.addressof(values)
    places = (ctypes.c_int64 * len(values))(*range(first, first + ctypes.sizeof(values), 8))
    threads = tasks.THREADS_PER_BLOCK
    shape = -(-n // threads), 1, 1, threads, 1, 1
    kernel = _kernel(task, capability)
    checked(driver.cuLaunchKernel(kernel, *shape, 0, stream, ctypes.addressof(places), 0))


@functools.cache
def _kernel(task: Callable[..., Any], capability: tuple[int, int]) -> Any:
    """The driver loads a library into each context that launches it, so this outlives them."""
    cubin, name = tasks.for_gpu(task, capability)
    library = checked(driver.cuLibraryLoadData(cubin, [], [], 0, [], [], 0))
    return driver.CUfunction(int(checked(driver.cuLibraryGetKernel(library, name.encode()))))
