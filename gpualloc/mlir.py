"""The heap in the kernels of numba-cuda-mlir: write `@gpualloc.mlir.jit` for its `@cuda.jit`."""

from typing import Any

from ._base.optional import optional
from ._compiler.link.c_abi import require_gpu_compiler

__all__ = ["jit"]

optional("numba_cuda_mlir", "gpualloc.mlir", "'gpualloc[mlir]'")


def jit(function_or_signature: Any = None, /, **options: Any) -> Any:
    """As `numba_cuda_mlir.cuda.jit`, for a kernel that takes a heap or a `Ragged`.

    In the kernel and its device functions, the names imported from `gpualloc` mean what they do
    under numba-cuda, except for `heap_jit`, which does not apply.

    Args:
        function_or_signature: The kernel, if this is used as a bare decorator.
        **options: Those of numba-cuda-mlir's `cuda.jit`.

    Returns:
        Its dispatcher, or a decorator that makes one.

    Raises:
        GpuAllocError: Numba's simulator is on, or the NVVM library is missing.

    Example:
        from numba_cuda_mlir import cuda

        @gpualloc.mlir.jit
        def kernel(h, addresses):
            addresses[cuda.grid(1)] = heap_malloc(h, 64)
    """
    require_gpu_compiler()
    from ._compiler.mlir import hooks  # the simulator cannot import it

    return hooks.jit(function_or_signature, options)
