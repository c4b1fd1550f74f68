"""Device memory, reserved straight from the driver so that closing a heap gives it back at once."""

import contextlib
import weakref
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda

from .._base.errors import HeapClosedError, HeapExhaustedError, no_device
from .._base.sizes import format_size
from .._compiler.runtime import free_numbas_garbage
from .driver import (
    OUT_OF_MEMORY,
    checked,
    count_devices,
    free_and_total_bytes,
    require_compatible_numpy,
    require_compiler,
    stream_handle,
)
from .gpu_access import StreamAccess, Workspace
from .gpu_streams import ContextEvent
from .gpu_view import DeviceView
from .limits import OLDEST_CAPABILITY, share_of_free


class Card:
    def __init__(self, device: int | None) -> None:
        count = count_devices()
        require_compatible_numpy()
        require_compiler()
        if device is not None and not 0 <= device < count:
            raise ValueError(f"device={device} does not exist: GPUs are numbered 0 to {count - 1}")
        self.device: int | None = int(
            cuda.current_context().device.id if device is None else device
        )
        capability = tuple(cuda.gpus[self.device].compute_capability)
        if capability < OLDEST_CAPABILITY:
            found = ".".join(map(str, capability))
            raise no_device(f"GPU {self.device} has compute capability {found}, and 7.5 is needed")

    def share_of_free(self, share: Fraction) -> int:
        with cuda.gpus[self.device]:
            return share_of_free(share)

    def reserve(self, nbytes: int) -> "DeviceMemory":
        with cuda.gpus[self.device]:
            result = driver.cuMemAlloc(min(nbytes, 1 << 62))
            if result[0] == OUT_OF_MEMORY:
                free_numbas_garbage()
                result = driver.cuMemAlloc(min(nbytes, 1 << 62))
            if result[0] != driver.CUresult.CUDA_SUCCESS:
                free, total = free_and_total_bytes()
                if nbytes > free or result[0] == OUT_OF_MEMORY:
                    raise HeapExhaustedError(
                        f"cannot reserve a heap of {format_size(nbytes)}: GPU {self.device} "
                        f"has {format_size(free)} free, of {format_size(total)}"
                    )
            return DeviceMemory(int(checked(result)), nbytes, self.device)


class DeviceMemory:
    def __init__(self, address: int, nbytes: int, device: int | None) -> None:
        self.address, self._device = address, device
        self._buffer = _buffer_id(address)
        self._context = checked(driver.cuCtxGetCurrent())
        # At exit the driver reclaims everything, and may already have shut down.
        weakref.finalize(self, _release, address, self._buffer, self._context).atexit = False
        self._workspace = Workspace(nbytes, tuple(cuda.gpus[device].compute_capability))
        self._all_work = ContextEvent()

    def _require_mapped(self) -> None:
        if _buffer_id(self.address) != self._buffer:
            raise HeapClosedError("the heap's memory went with its CUDA context, at cuda.close()")

    def require_usable_by_kernels(self) -> None:
        self._require_mapped()
        current = int(checked(driver.cuCtxGetCurrent()))
        if not current:
            cuda.current_context()  # a new thread has none yet, and gets the first GPU's
            current = int(checked(driver.cuCtxGetCurrent()))
        if current != int(self._context):
            raise ValueError(
                f"this heap is on GPU {self._device}, but the kernel was launched on another; "
                f"call cuda.select_device({self._device}) first"
            )

    @contextlib.contextmanager
    def access(self, stream: Any, ahead: bool = False) -> Iterator[StreamAccess]:
        handle = 0 if stream is None else stream_handle(stream)
        self._require_mapped()
        is_current = int(checked(driver.cuCtxGetCurrent())) == int(self._context)
        with contextlib.nullcontext() if is_current else cuda.gpus[self._device]:
            access = StreamAccess(handle, self._workspace)
            try:
                if stream is not None:
                    checked(driver.cuStreamSynchronize(handle))
                elif ahead and self._all_work.event is not None:
                    self._workspace.results.wait_for_the_device(
                        lambda: access.follow(self._all_work.record())
                    )
                else:
                    self._workspace.results.wait_for_the_device(_wait_for_the_device)
                yield access
            finally:
                access.wait()

    def view(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceView:
        return DeviceView.over(address, shape, dtype, self, cuda.current_context())


def _wait_for_the_device() -> None:
    checked(driver.cuCtxSynchronize())


def _buffer_id(address: int) -> int | None:
    """A number that the driver never gives to another allocation, even at the same address."""
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
    status, number = driver.cuPointerGetAttribute(attribute, address)
    return int(number) if status == driver.CUresult.CUDA_SUCCESS else None


def _release(address: int, buffer: int | None, context: Any) -> None:
    if _buffer_id(address) == buffer:
        driver.cuCtxPushCurrent(context)
        driver.cuCtxSynchronize()
        driver.cuMemFree(address)
        driver.cuCtxPopCurrent()
