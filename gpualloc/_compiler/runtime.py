"""The private parts of numba-cuda's runtime that the layers above need: arrays and contexts."""

from typing import Any

from numba import config, cuda
from numba.cuda.cudadrv import driver, nvvm
from numba.cuda.cudadrv.driver import CudaAPIError as CudaAPIError

MANAGER_BASES: tuple[type, ...] = ()
"""The bases of an external memory manager. The simulator has no managers."""

if config.ENABLE_CUDASIM:
    from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray as FakeCUDAArray
else:
    from numba.cuda.cudadrv import dummyarray as dummyarray
    from numba.cuda.cudadrv.devicearray import DeviceNDArray as DeviceNDArray
    from numba.cuda.cudadrv.devicearray import is_cuda_ndarray as is_cuda_ndarray
    from numba.cuda.cudadrv.driver import Stream as Stream

    MANAGER_BASES = cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager


def has_nvvm() -> bool:
    return bool(nvvm.is_available())


def linker_clash() -> str:
    """As the function of that name in `gpu_units`, wherever that can be asked."""
    if config.ENABLE_CUDASIM or not has_nvvm():
        return ""
    from .link import gpu_units

    return gpu_units.linker_clash()


def existing_contexts() -> list[Any]:
    """The contexts that Numba has made. Asking does not start the driver."""
    contexts = (device.primary_context for device in driver.driver.devices.values())
    return [context for context in contexts if context]


def free_numbas_garbage() -> None:
    """Numba frees lazily, and has one queue for arrays and one for all else."""
    context = cuda.current_context()
    for holder in (context, context.memory_manager):
        if hasattr(holder, "deallocations"):
            holder.deallocations.clear()
