"""Checked calls of the CUDA driver, and the reasons why a GPU may be out of reach."""

import functools
from typing import Any

from cuda.bindings import driver
from numba import cuda

from .._base.errors import GpuAllocError, no_device
from .._compiler.runtime import has_nvvm
from .gauges import free_host_bytes

_SUCCESS, OUT_OF_MEMORY = driver.CUresult.CUDA_SUCCESS, driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY


def checked(result: tuple[Any, ...]) -> Any:
    """The values that a driver call returned, or an error."""
    if result[0] != _SUCCESS:
        raise GpuAllocError(f"the CUDA driver reported {result[0].name}")
    return result[1] if len(result) == 2 else result[1:]


def count_devices() -> int:
    """The number of GPUs, which is not 0."""
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise no_device("No NVIDIA driver was found") from None
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise no_device("The NVIDIA driver sees no GPU (is CUDA_VISIBLE_DEVICES hiding it?)")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise no_device(f"The NVIDIA driver did not start ({status.name})")
    return int(checked(driver.cuDeviceGetCount()))


@functools.cache
def require_compiler() -> None:
    if not has_nvvm():
        major = checked(driver.cuDriverGetVersion()) // 1000
        raise no_device(
            "There is a GPU, but not the NVVM library that compiles for it. "
            f"Run: pip install 'numba-cuda[cu{min(major, 13)}]'"
        )


def attribute(name: str) -> int:
    """Of the current GPU."""
    which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(checked(driver.cuDeviceGetAttribute(which, checked(driver.cuCtxGetDevice()))))


def function_address(name: str) -> int:
    """Of one of the driver's functions, as CUDA 12.0 defines it."""
    return int(checked(driver.cuGetProcAddress(name.encode(), 12000, 0))[0])


def free_and_total_bytes() -> tuple[int, int]:
    """The current GPU's memory."""
    free, total = map(int, checked(driver.cuMemGetInfo()))
    if attribute("INTEGRATED"):
        # Such a GPU shares the host's memory, and the driver leaves out what Linux can reclaim.
        free = min(max(free, free_host_bytes()), total)
    return free, total


def make_current(device: int) -> None:
    """As `cuda.select_device`, which pushes the GPU's context again at each call."""
    checked(driver.cuCtxSetCurrent(cuda.gpus[device].get_primary_context().handle))


def device_memory_properties(device: int) -> Any:
    properties = driver.CUmemAllocationProp()
    properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device
    return properties


def mapping_granule(device: int) -> int:
    """The step in which the driver takes a GPU's memory."""
    smallest = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    properties = device_memory_properties(device)
    return int(checked(driver.cuMemGetAllocationGranularity(properties, smallest)))


def stream_handle(stream: Any) -> int:
    """The driver's handle of a stream from Numba, CuPy, PyTorch or cuda.core."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not isinstance(handle, int | driver.CUstream):
        raise TypeError(f"stream must be a CUDA stream, not {type(stream).__name__}")
    return int(handle)


def numba_pointer(context: Any, address: int, nbytes: int, **lifetime: Any) -> Any:
    """Device memory as Numba's arrays hold it. `lifetime` is an `owner` or a `finalizer`."""
    return cuda.MemoryPointer(context, driver.CUdeviceptr(address), nbytes, **lifetime)
