"""A zero-copy device array that Numba, CuPy and PyTorch all accept."""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from cuda.bindings import driver
from cuda.core.utils import StridedMemoryView
from numba import cuda

from .._compiler.runtime import DeviceNDArray, dummyarray
from .._compiler.values.dtypes import packed_strides
from . import capture
from .driver import checked, numba_pointer, stream_handle
from .gpu_marks import has_context_events

View = TypeVar("View", bound="DeviceView")
_DLPACK_CUDA = 2
_NO_SYNCHRONISATION = -1


class DeviceView(DeviceNDArray):  # type: ignore[misc]
    """Numba's device array, with DLPack export added.

    `over` fills in the attributes itself, and some only when they are read, since Numba's
    constructor takes longer than a launch.
    """

    @classmethod
    def over(
        cls: type[View],
        address: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        owner: object,
        context: Any,
    ) -> View:
        shape, dtype = shape + dtype.shape, dtype.base
        view: View = cls.__new__(cls)
        size = math.prod(shape)
        view.shape, view.ndim, view.size, view.dtype = shape, len(shape), size, dtype
        view.strides = (
            (dtype.itemsize,) if len(shape) == 1 else (*packed_strides(shape, dtype.itemsize),)
        )
        view.alloc_size, view.stream = size * dtype.itemsize, 0
        view._source = context, address if size else 0, owner
        return view

    @functools.cached_property
    def gpu_data(self) -> Any:
        context, address, owner = self._source
        return numba_pointer(context, address, self.alloc_size, owner=owner)

    @functools.cached_property
    def _dummy(self) -> Any:
        return dummyarray.Array.from_desc(0, self.shape, self.strides, self.dtype.itemsize)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, int(self.gpu_data.context.device.id)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if stream != _NO_SYNCHRONISATION:
            with cuda.gpus[self.__dlpack_device__()[1]]:
                self._make_wait(stream or capture.LEGACY)
        source: Any = self
        if self.size == 0:  # Numba gives it no address, but its GPU is found from one
            with cuda.gpus[self.__dlpack_device__()[1]]:
                byte = cuda.device_array(1, np.uint8)
            interface = self.__cuda_array_interface__ | {
                "data": byte.__cuda_array_interface__["data"]
            }
            source = SimpleNamespace(__cuda_array_interface__=interface, owner=byte)
        view = StridedMemoryView.from_cuda_array_interface(source, _NO_SYNCHRONISATION)
        return view.__dlpack__(**options)

    def _make_wait(self, consumer: int) -> None:
        """Have the consumer's stream follow the array's own. The host waits for nothing.

        A graph runs only after its capture has ended, and cannot follow work outside it.
        """
        own = stream_handle(self.stream) or capture.LEGACY
        is_captured = capture.is_capturing(own)  # the legacy stream only seems to be
        can_follow = own != capture.LEGACY if is_captured else not capture.is_capturing(consumer)
        if own != consumer and can_follow:
            _follow(consumer, lambda event: driver.cuEventRecord(event, own))


class HeapView(DeviceView):
    """Any stream may have written to a heap, so a consumer follows them all."""

    def _make_wait(self, consumer: int) -> None:
        if capture.sees_a_capture() or capture.is_capturing(consumer):
            return
        if has_context_events():
            context = checked(driver.cuCtxGetCurrent())
            _follow(consumer, lambda event: driver.cuCtxRecordEvent(context, event))
        else:
            checked(driver.cuCtxSynchronize())


def _follow(consumer: int, record: Callable[[Any], Any]) -> None:
    event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    try:
        checked(record(event))
        checked(driver.cuStreamWaitEvent(consumer, event, 0))
    finally:
        driver.cuEventDestroy(event)
