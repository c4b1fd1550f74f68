"""A kernel's arguments as Numba's types and the driver's words, to launch with no dispatcher.

The dispatcher takes several times as long, and waits for the streams of other libraries' arrays.
"""

import enum
import functools
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types
from numba.core.typing.typeof import typeof

from .dtypes import element_dtype, numba_item
from .gpu_arrays import GpuArray, gpu_array, layout_of
from .handles import KernelArgument

_INT64_LIMIT, _DOUBLE, _WORD = 1 << 63, struct.Struct("d"), struct.Struct("q")
Recipe = tuple[Any, ...]
"""A function that makes a Numba type, and its arguments. It is quicker to compare than the type."""


def _same(kind: Any) -> Any:
    return kind


def _array_type(dtype: np.dtype[Any], axes: int, layout: str, is_read_only: bool) -> Any:
    return types.Array(_item_type(dtype), axes, layout, readonly=is_read_only)


def _item_type(dtype: np.dtype[Any]) -> Any:
    return types.float16 if dtype == np.float16 else numba_item(element_dtype(dtype), "collect")


def _tuple_type(kind: type, *members: Recipe) -> Any:
    return types.BaseTuple.from_types(list(map(type_from, members)), kind)


def type_from(recipe: Recipe) -> Any:
    return recipe[0](*recipe[1:])


_INT, _FLOAT = (_item_type, np.dtype(np.int64)), (_item_type, np.dtype(np.float64))


class LaunchArguments:
    def __init__(
        self,
        device: int | None,
        upload: Callable[[Any, str], GpuArray],
        await_: Callable[[Any], None],
    ) -> None:
        """`upload` takes a host array and its name, and returns its copy on the GPU. `await_` is
        told of each array that is there already.
        """
        self.words: list[int] = []
        self._device, self._upload, self._await = device, upload, await_

    def add(self, value: Any, name: str) -> Recipe:
        kind, words = type(value), self.words
        if kind is int and -_INT64_LIMIT <= value < _INT64_LIMIT:
            words.append(value)
            return _INT
        if kind is float:
            words += _WORD.unpack(_DOUBLE.pack(value))
            return _FLOAT
        if isinstance(value, tuple):
            return _tuple_type, kind, *[self.add(each, name) for each in value]
        if isinstance(value, KernelArgument):
            words += value._words_for("cuda")
            return _same, value._numba_type_
        if isinstance(value, int | float | complex | np.generic | enum.Enum):
            return self._add_scalar(value, name)
        if (array := gpu_array(value, name)) is None:
            array = self._upload(value, name)
        else:
            self._await(value)
        address, shape, strides, dtype, device, is_read_only = array
        if device is not None and device != self._device:
            raise ValueError(f"{name} is on GPU {device}, but the heap is on GPU {self._device}")
        words += (0, 0, math.prod(shape), dtype.itemsize, address, *shape, *strides)
        return (
            _array_type,
            dtype,
            len(shape),
            layout_of(shape, strides, dtype.itemsize),
            is_read_only,
        )

    def _add_scalar(self, value: Any, name: str) -> Recipe:
        if isinstance(value, enum.Enum):
            self.add(value.value, name)
            return _same, _enum_type(value)
        number = np.asarray(value)
        if number.dtype.names:
            self.words.append(self._upload(value, name).address)
        elif number.dtype.kind in "biufcmM":
            for part in (number.real, number.imag) if number.dtype.kind == "c" else (number,):
                self.words.append(int.from_bytes(part.tobytes(), "little", signed=True))
        else:
            raise TypeError(f"{name} is {value!r}, which a kernel cannot take")
        return _item_type, number.dtype


_enum_type = functools.lru_cache(256, typed=True)(typeof)
