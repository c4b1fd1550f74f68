"""An array's shape, strides and block size, worked out once for each shape and dtype."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._base.sizes import round_up
from .._compiler.values.dtypes import array_form, packed_strides

ALIGNMENT = 512
"""Every block's address and every pitch is a multiple of this, as CUDA's textures need."""


class Form(NamedTuple):
    block_bytes: int
    nbytes: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pitch: int | None
    attributes: dict[str, Any]
    """The attributes of a Numba device array of this form, ready to be copied into one."""


def block_bytes(nbytes: int) -> int:
    return round_up(nbytes, ALIGNMENT) or ALIGNMENT


@functools.lru_cache(4096, typed=True)
def form_of(given_dtype: Any, pitched: bool, *extents: Any) -> Form:
    """The extents come one by one, so that the cache tells 4 from 4.0."""
    shape, dtype = array_form(extents, given_dtype)
    shape, dtype = shape + dtype.shape, dtype.base
    if dtype.itemsize == 0:
        raise TypeError(f"dtype {dtype} has no size")
    if pitched and len(shape) < 2:
        raise ValueError(f"a pitched array needs two or more dimensions, but shape is {shape}")
    size = math.prod(shape)
    strides = packed_strides(shape, dtype.itemsize)
    reserved = extent = nbytes = size * dtype.itemsize
    pitch = None
    if pitched and size:
        # Other libraries count strides in items, so the pitch must be a whole number of items.
        pitch = round_up(strides[0], math.lcm(ALIGNMENT, dtype.itemsize))
        reserved, extent, strides[0] = shape[0] * pitch, (shape[0] - 1) * pitch + strides[0], pitch
    attributes = {"shape": shape, "strides": tuple(strides), "dtype": dtype}
    attributes |= {"ndim": len(shape), "size": size, "alloc_size": extent}
    return Form(block_bytes(reserved), nbytes, shape, dtype, pitch, attributes)


def require_alike(own: Any, other: Any) -> None:
    if own.dtype != other.dtype:
        raise TypeError(f"cannot copy between dtypes {own.dtype} and {other.dtype}")
    if own.shape != other.shape:
        raise ValueError(f"cannot copy between shapes {own.shape} and {other.shape}")
