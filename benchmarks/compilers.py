"""Running the same kernels under numba-cuda-mlir, for the benchmarks and the tests."""

import functools
from types import FunctionType
from unittest import mock

from gpualloc._compiler.patches.parallel_loops import named_by

from . import launch

_OWN_FOLDERS = "benchmarks", "kernels", "test", "stress", "row_", "threads"


@functools.cache
def _share_helpers(function):
    """numba-cuda-mlir does not know of the functions that Numba's `register_jitable` has marked."""
    from numba_cuda_mlir import extending

    for each in named_by(function):
        is_ours = isinstance(each, FunctionType) and each.__module__.startswith(_OWN_FOLDERS)
        if is_ours and not hasattr(each, "__numba_cuda_mlir_jitable__"):
            extending.register_jitable(each, typing_registry=extending.typing_registry)
            _share_helpers(each)


@functools.cache
def mlir_compiler():
    from numba_cuda_mlir import cuda

    import gpualloc.mlir

    def jit(function, **options):
        _share_helpers(function)
        if options.get("device"):  # it cannot inline a call with *args early, as it would
            options["inline"] = lambda *_: False
        return gpualloc.mlir.jit(function, **options)

    return launch.Compiler(jit, cuda.grid, stream=int)


def under_mlir():
    """A context in which `for_each` and `device_function` use numba-cuda-mlir for the GPU."""
    return mock.patch.object(launch, "compiler", mlir_compiler())
