"""Copies between arrays whose rows are padded, which Numba's own copies refuse."""

import math
from typing import Any

import numpy as np
from cuda.bindings import driver

from .driver import checked, stream_handle


def copy_rows(target: Any, source: Any, stream: Any, wait: bool) -> None:
    """Each array is NumPy's or Numba's. They have the same shape and dtype."""
    copy = driver.CUDA_MEMCPY2D()
    copy.Height, copy.WidthInBytes = target.shape[0], _row_bytes(target)
    for side, array in (("dst", target), ("src", source)):
        if not pitch_of(array):
            raise ValueError(f"cannot copy an array with strides {array.strides} by rows")
        setattr(copy, side + "Pitch", pitch_of(array))
        if isinstance(array, np.ndarray):
            setattr(copy, side + "MemoryType", driver.CUmemorytype.CU_MEMORYTYPE_HOST)
            setattr(copy, side + "Host", array.ctypes.data)
        else:
            setattr(copy, side + "MemoryType", driver.CUmemorytype.CU_MEMORYTYPE_UNIFIED)
            setattr(copy, side + "Device", array.device_ctypes_pointer.value)
    checked(driver.cuMemcpy2DAsync(copy, stream_handle(stream)))
    if wait:
        checked(driver.cuStreamSynchronize(stream_handle(stream)))


def _row_bytes(array: Any) -> int:
    return int(array.dtype.itemsize * math.prod(array.shape[1:]))


def pitch_of(array: Any) -> int:
    """The stride of the first axis, or 0 unless the rows are contiguous and in order."""
    step = array.dtype.itemsize
    for extent, stride in zip(array.shape[:0:-1], array.strides[:0:-1], strict=True):
        if extent > 1 and stride != step:
            return 0
        step *= extent
    if not array.shape or array.shape[0] == 1:
        return int(step)
    return int(array.strides[0]) if array.strides[0] >= step else 0


def has_gaps(array: Any) -> bool:
    return hasattr(array, "strides") and array.size > 0 and pitch_of(array) > _row_bytes(array)
