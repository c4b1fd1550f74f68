"""Loading and launching the package's own kernels."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from .._base.interrupts import uninterrupted
from .._compiler.link import tasks
from .._compiler.link.units import version_of
from .driver import checked

_MOST_WORDS = 4096
"""A kernel's parameters take 32 KiB at most."""


class Launcher:
    """Keeps its arrays of arguments from one launch to the next, for one thread at a time."""

    def __init__(self) -> None:
        self._words = (ctypes.c_int64 * _MOST_WORDS)()
        first = ctypes.addressof(self._words)
        self._places = (ctypes.c_int64 * _MOST_WORDS)(*range(first, first + 8 * _MOST_WORDS, 8))
        self._arguments = ctypes.addressof(self._places)

    def launch(self, kernel: Any, blocks: int, threads: int, stream: int, words: list[int]) -> None:
        """Each parameter has a word of its own, and reads as many of its low bytes as it needs."""
        _format(len(words)).pack_into(self._words, 0, *words)
        checked(
            driver.cuLaunchKernel(
                kernel, blocks, 1, 1, threads, 1, 1, 0, stream, self._arguments, 0
            )
        )


@functools.cache
def _format(words: int) -> struct.Struct:
    return struct.Struct(f"{words}q")


def prepare(handle: int, threads: int) -> tuple[Any, int]:
    """A kernel that Numba has loaded, and how many of its blocks a multiprocessor holds at once."""
    function = checked(driver.cuKernelGetFunction(driver.CUkernel(handle)))
    blocks = checked(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, 0))
    return driver.CUfunction(handle), int(blocks)


@functools.cache
def kernel_of(task: Callable[..., Any], kind: str, capability: tuple[int, int]) -> Any:
    """The driver loads a library into each context that launches it, so this outlives them."""
    cubin, name = uninterrupted(lambda: tasks.for_gpu(version_of(task, kind), capability))
    library = checked(driver.cuLibraryLoadData(cubin, [], [], 0, [], [], 0))
    return driver.CUfunction(int(checked(driver.cuLibraryGetKernel(library, name.encode()))))
