"""A zero-copy device array that Numba, CuPy and PyTorch all accept."""

import functools
import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.core.utils import StridedMemoryView
from numba import cuda

from .._compiler.runtime import DeviceNDArray, dummyarray
from .._compiler.values.dtypes import packed_strides
from .driver import checked, numba_pointer

_DLPACK_CUDA = 2
_NO_SYNCHRONISATION = -1


class DeviceView(DeviceNDArray):  # type: ignore[misc]
    """Numba's device array, with DLPack export added.

    `over` fills in the attributes itself, and some only when they are read, since Numba's
    constructor takes longer than a launch.
    """

    @classmethod
    def over(
        cls, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object, context: Any
    ) -> "DeviceView":
        shape, dtype = shape + dtype.shape, dtype.base
        view, size = cls.__new__(cls), math.prod(shape)
        view.shape, view.ndim, view.size, view.dtype = shape, len(shape), size, dtype
        view.strides = (dtype.itemsize,) if len(shape) == 1 else (*packed_strides(shape, dtype.itemsize),)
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
            # Any stream may have written to a heap, so the consumer waits for them all.
            with cuda.gpus[self.__dlpack_device__()[1]]:
                checked(driver.cuCtxSynchronize())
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
