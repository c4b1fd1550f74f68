"""Kernels whose `np.empty` and `np.zeros` allocate from a heap."""

import inspect
from collections.abc import Callable
from typing import Any

from .._compiler import nrt
from .._linked.kinds import KINDS
from .heap import Heap


def heap_jit(h: Heap, **options: Any) -> Callable[[Callable[..., None]], Any]:
    """Use `@heap_jit(h)` for `@cuda.jit`, and the kernel's NumPy arrays come from `h`.

    `options` go to `cuda.jit`. It turns on Numba's runtime for the process, so it must come before
    any kernel is compiled, unless NUMBA_CUDA_ENABLE_NRT=1 is set.

    When the heap runs out, the thread ends at that allocation, and `h.check()` raises. The arrays
    that the thread still held stay allocated until `h.reset()`.
    """
    if not isinstance(h, Heap):
        raise TypeError(f"heap_jit() takes a heap, as in @heap_jit(h), not {type(h).__name__}")
    h._open_memory()
    if h.backend == "cpu":
        raise TypeError("heap_jit() makes CUDA kernels, but the heap has backend='cpu'")
    if options.get("cache") or options.get("device"):
        raise ValueError(
            "heap_jit() compiles the heap's address into a kernel, so it takes neither cache=True "
            "nor device=True. Device functions use the heap of the kernel that calls them"
        )
    if h.backend == "cuda":
        nrt.enable()

    def decorate(kernel: Callable[..., None]) -> Any:
        if not inspect.signature(kernel).parameters:
            raise TypeError("a heap_jit() kernel needs an argument, at which its launch is checked")
        operations = KINDS[h._kind].operations
        return nrt.jit(kernel, h, operations.malloc, operations.free, options)

    return decorate
