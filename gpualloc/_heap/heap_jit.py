"""Kernels whose `np.empty` and `np.zeros` allocate from a heap."""

import inspect
from collections.abc import Callable
from typing import Any

from .._compiler.link import nrt
from .._core import operations
from .heap import Heap


def heap_jit(h: Heap, **options: Any) -> Callable[[Callable[..., None]], Any]:
    """Compile a kernel as `@cuda.jit` does, with `np.empty` and the like allocating from a heap.

    It turns on Numba's runtime for the whole process, so it must come before any kernel is
    compiled, unless NUMBA_CUDA_ENABLE_NRT=1 is set. In the simulator, NumPy itself allocates.

    When the heap runs out, the thread ends at that allocation, and `h.check()` later raises
    `HeapExhaustedError`. The arrays that the thread still held stay allocated until `h.reset()`.

    It is for numba-cuda only. Under numba-cuda-mlir, such arrays lie on the stack.

    Args:
        h: The heap. The kernel is tied to it, and cannot be launched once it is closed.
        **options: Options for `cuda.jit`.

    Returns:
        A decorator for a kernel that takes at least one argument.

    Raises:
        TypeError: `h` is not a heap or has `backend="cpu"`, or the kernel takes no argument.
        ValueError: `options` has `cache=True` or `device=True`.
        HeapClosedError: The heap has been closed.
        GpuAllocError: A kernel has already been compiled without Numba's runtime.

    Example:
        @heap_jit(h)
        def kernel(counts):
            i = cuda.grid(1)
            scratch = np.ones(counts[i], np.int64)  # freed when the last reference goes
            counts[i] = scratch.sum()
    """
    if not isinstance(h, Heap):
        raise TypeError(f"heap_jit() takes a heap, as in @heap_jit(h), not {type(h).__name__}")
    h._keep_mapped()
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
        return nrt.jit(kernel, h, operations.malloc, operations.free, options)

    return decorate
