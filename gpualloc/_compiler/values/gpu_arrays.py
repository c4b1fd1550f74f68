"""Reading where another library's array lies on a GPU, quickly and without waiting for a stream."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .dtypes import packed_strides


class GpuArray(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    device: int | None = None
    """The number of its GPU, where that is quick to learn."""
    is_read_only: bool = False


Reader = Callable[[Any, str], GpuArray | None]


def gpu_array(given: Any, name: str) -> GpuArray | None:
    """None if it is no array on a GPU. `name` is for errors."""
    return _reader(given.__class__)(given, name)


@functools.lru_cache(256)
def _reader(kind: type) -> Reader:
    bases = {(each.__module__.partition(".")[0], each.__name__) for each in kind.__mro__}
    if ("cupy", "ndarray") in bases:
        return _from_cupy
    if ("torch", "Tensor") in bases:
        return _from_torch
    return _from_numba if ("numba", "DeviceNDArrayBase") in bases else _from_the_interface


def _from_cupy(given: Any, name: str) -> GpuArray:
    data = given.data
    return GpuArray(data.ptr, given.shape, given.strides, given.dtype, data.device_id)


def _from_numba(given: Any, name: str) -> GpuArray:
    """Its own interface leaves out a stride of 0, and a record's fields."""
    return GpuArray(int(given.gpu_data.device_pointer), given.shape, given.strides, given.dtype)


_KNOWN_TO_TORCH = {np.dtype(each).name for each in "?bBhHiIlLefdFD"}
_TORCH_DTYPES: dict[Any, np.dtype[Any]] = {}


def _from_torch(given: Any, name: str) -> GpuArray | None:
    if not given.is_cuda:
        return None
    if given.is_conj() or given.is_neg():
        raise ValueError(f"{name} is a lazy conjugate; call its resolve_conj() and resolve_neg()")
    if (dtype := _TORCH_DTYPES.get(given.dtype)) is None:
        text = str(given.dtype).removeprefix("torch.")
        if text not in _KNOWN_TO_TORCH:
            raise TypeError(f"{name} holds {given.dtype}, which Numba's kernels cannot use")
        dtype = _TORCH_DTYPES[given.dtype] = np.dtype(text)
    strides = tuple([each * dtype.itemsize for each in given.stride()])
    return GpuArray(given.data_ptr(), tuple(given.shape), strides, dtype, given.get_device())


def _from_the_interface(given: Any, name: str) -> GpuArray | None:
    if (interface := getattr(given, "__cuda_array_interface__", None)) is None:
        return None
    if interface.get("mask") is not None:
        raise has_missing_items(name)
    dtype, shape = getattr(given, "dtype", None), tuple(interface["shape"])
    dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"])
    strides = tuple(interface.get("strides") or packed_strides(shape, dtype.itemsize))
    return GpuArray(interface["data"][0], shape, strides, dtype, None, interface["data"][1])


def has_missing_items(name: str) -> ValueError:
    return ValueError(
        f"{name} has masked or null items, which a heap cannot hold; fill or drop them"
    )


@functools.lru_cache(1024)
def layout_of(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> str:
    """As Numba names it: "C" or "F" for an array with no gaps, and otherwise "A"."""
    for layout, order in (("C", slice(None)), ("F", slice(None, None, -1))):
        steps = zip(
            shape[order], strides[order], packed_strides(shape[order], itemsize), strict=True
        )
        if 0 in shape or all(extent == 1 or own == packed for extent, own, packed in steps):
            return layout
    return "A"
