"""The other ways to get an image, each as a function of a shape and a dtype."""

import importlib.util
import sys

import numpy as np
from cuda.bindings import driver, runtime
from numba import cuda

from gpualloc._compiler.runtime import free_numbas_garbage


class _Pitched:
    """float32 rows from cudaMallocPitch, until it is dropped."""

    def __init__(self, shape, dtype):
        status, self.address, self.pitch = runtime.cudaMallocPitch(4 * shape[1], shape[0])
        if status:
            raise MemoryError(status.name)

    def __del__(self):
        runtime.cudaFree(self.address)


def _pitched_array(shape, dtype):
    rows = _Pitched(shape, dtype)
    start, nbytes = driver.CUdeviceptr(int(rows.address)), rows.pitch * shape[0]
    memory = cuda.MemoryPointer(cuda.current_context(), start, nbytes, owner=rows)
    return cuda.devicearray.DeviceNDArray(shape, (rows.pitch, 4), dtype, gpu_data=memory)


def for_kernels(backend):
    if backend != "cuda":
        return {"numpy.empty": np.empty}
    return {"cudaMallocPitch, cudaFree": _pitched_array, "cuda.device_array": cuda.device_array}


def present(backend):
    found = for_kernels(backend)
    if backend == "cuda":
        found["cudaMallocPitch, cudaFree"] = _Pitched
        if importlib.util.find_spec("cupy"):
            import cupy

            found["cupy.empty"] = cupy.empty
        if importlib.util.find_spec("torch"):
            import torch

            card, float32 = torch.device("cuda"), torch.float32
            found["torch.empty"] = lambda shape, _: torch.empty(shape, dtype=float32, device=card)
    return found


def give_back():
    if "cupy" in sys.modules:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
    if cuda.is_available():
        free_numbas_garbage()
