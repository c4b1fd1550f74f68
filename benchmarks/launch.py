"""Running a function for each index in an ordinary kernel, for the benchmarks and the tests."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np
from numba import config, cuda
from numpy.typing import NDArray

from gpualloc._primitives.simulator import thread_number

T = TypeVar("T")
_THREADS_PER_BLOCK = {"cuda": 256, "simulator": 16}
_FEWEST_BLOCKS = {"cuda": 128, "simulator": 1}
"""Numba warns of a smaller grid."""
_CPU_THREADS = max(config.NUMBA_NUM_THREADS, 2)
_CPU_BATCH = 64


class Compiler(NamedTuple):
    """What makes kernels for the GPU and the simulator."""

    jit: Callable[..., Any]
    grid: Callable[[int], Any]
    stream: Callable[[Any], Any] = lambda stream: stream
    """Turns one of numba-cuda's streams into what a launch takes."""


compiler = Compiler(cuda.jit, (lambda _: thread_number()) if config.ENABLE_CUDASIM else cuda.grid)
"""The tests and the benchmarks can swap it. The simulator has `cuda.grid` only inside kernels."""


def device_function(function: Callable[..., Any], backend: str) -> Any:
    """`function`, compiled so that the back end's kernels can call it."""
    return numba.njit(function) if backend == "cpu" else compiler.jit(function, device=True)


def cached_for_each_compiler(make: Callable[..., T]) -> Callable[..., T]:
    cached = functools.cache(lambda _, *args, **options: make(*args, **options))
    return functools.wraps(make)(lambda *args, **options: cached(compiler, *args, **options))


@cached_for_each_compiler
def for_each(body: Callable[..., None], backend: str) -> Callable[..., None]:
    """A function `(n, *args)` that runs `body(i, *args)` for every i below n, in parallel.

    On the GPU it returns before the work has finished, as a kernel launch does.
    """
    each, (jit, grid, own_stream) = device_function(body, backend), compiler
    if backend == "cpu":
        return _on_threads(each)

    def kernel(n: int, args: tuple[Any, ...]) -> None:
        i = grid(1)
        if i < n:
            each(i, *args)

    compiled, most = jit(kernel), _THREADS_PER_BLOCK[backend]

    def launch(n: int, *args: Any, stream: Any = 0) -> None:
        block = most if backend == "cuda" else int(np.clip(n, 1, most))  # each is a real thread
        compiled[max(-(-n // block), _FEWEST_BLOCKS[backend]), block, own_stream(stream)](n, args)

    launch.kernel = compiled
    return launch


def _on_threads(each: Any) -> Callable[..., None]:
    def share(thread: int, n: int, args: tuple[Any, ...]) -> None:
        for start in range(thread * _CPU_BATCH, n, _CPU_THREADS * _CPU_BATCH):
            for i in range(start, min(start + _CPU_BATCH, n)):
                each(i, *args)

    compiled = numba.njit(share, nogil=True)

    def launch(n: int, *args: Any) -> None:
        compiled(0, 0, args)  # compile, or fail, in the calling thread
        with ThreadPoolExecutor(_CPU_THREADS) as pool:
            list(pool.map(lambda thread: compiled(thread, n, args), range(_CPU_THREADS)))

    return launch


def to_backend(array: NDArray[Any], backend: str) -> Any:
    """The array where the back end's kernels can reach it. On the host it is the same array."""
    return cuda.to_device(array) if backend == "cuda" else array


def to_host(array: Any) -> NDArray[Any]:
    return np.asarray(array.copy_to_host() if hasattr(array, "copy_to_host") else array)


def wait(backend: str) -> None:
    if backend == "cuda":
        cuda.synchronize()
