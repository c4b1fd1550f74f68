"""Loading and launching the package's own kernels."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from .._base.interrupts import uninterrupted
from .._compiler.link import tasks
from .driver import checked

_MOST_WORDS = 64


class Launcher:
    """Keeps its arrays of arguments from one launch to the next, for one thread at a time."""

    def __init__(self, capability: tuple[int, int]) -> None:
        self._capability, self._words = capability, (ctypes.c_int64 * _MOST_WORDS)()
        first = ctypes.addressof(self._words)
        self._places = (ctypes.c_int64 * _MOST_WORDS)(*range(first, first + 8 * _MOST_WORDS, 8))
        self._arguments = ctypes.addressof(self._places)

    def launch(self, task: Callable[..., Any], stream: int, n: int, words: list[int]) -> None:
        if n == 0:
            return
        self._words[: 1 + len(words)] = [n, *words]
        threads, kernel = tasks.THREADS_PER_BLOCK, _kernel(task, self._capability)
        shape = -(-n // threads), 1, 1, threads, 1, 1
        checked(driver.cuLaunchKernel(kernel, *shape, 0, stream, self._arguments, 0))


@functools.cache
def _kernel(task: Callable[..., Any], capability: tuple[int, int]) -> Any:
    """The driver loads a library into each context that launches it, so this outlives them."""
    cubin, name = uninterrupted(lambda: tasks.for_gpu(task, capability))
    library = checked(driver.cuLibraryLoadData(cubin, [], [], 0, [], [], 0))
    return driver.CUfunction(int(checked(driver.cuLibraryGetKernel(library, name.encode()))))
