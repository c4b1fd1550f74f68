"""The dtypes that a heap can hold."""

import contextlib
import math
import zlib
from typing import Any

import numpy as np
from numba.core import errors, types
from numba.np import numpy_support

from ..._base.sizes import integer
from .handles import describe

ITEM_KINDS, RECORD_KIND = "biufcmMV", "V"
_VECTOR_KINDS = "iufc"
_NUMBERS = {dtype: numpy_support.from_dtype(dtype) for dtype in map(np.dtype, "?bBhHiIlLfdFD")}
"""They need no further check, which matters to a loop that makes a container in each step."""


def element_dtype(given: Any) -> np.dtype[Any]:
    """A NumPy dtype or Numba type as a dtype, unless a GPU would fault on its fields."""
    if isinstance(given, types.Type):
        given = numpy_support.as_dtype(given)
    dtype: np.dtype[Any] = np.dtype(given)
    if dtype.hasobject:
        raise TypeError(f"a block cannot hold Python objects, as dtype {dtype} does")
    for path, offset, field in _scalar_fields(dtype, "", 0):
        if offset % field.alignment or dtype.itemsize % field.alignment:
            raise TypeError(
                f"field {path!r} of the packed dtype {dtype} is misaligned; "
                "make the dtype with np.dtype([...], align=True)"
            )
    return dtype


def array_form(shape: Any, dtype: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and the dtype that the host was given, checked."""
    given = shape if isinstance(shape, tuple | list) else (shape,)
    extents = tuple(integer(extent, "shape") for extent in given)
    if any(extent < 0 for extent in extents):
        raise ValueError(f"shape cannot be negative, but is {shape}")
    return extents, element_dtype(dtype)


def _scalar_fields(
    dtype: np.dtype[Any], path: str, offset: int
) -> list[tuple[str, int, np.dtype[Any]]]:
    if dtype.base.fields is None:
        return [(path, offset, dtype.base)]
    # An array of records has its second element checked too.
    starts = [offset, offset + dtype.base.itemsize] if math.prod(dtype.shape) > 1 else [offset]
    return [
        scalar
        for start in starts
        for name, (field, place, *_) in dtype.base.fields.items()
        for scalar in _scalar_fields(field, f"{path}.{name}".lstrip("."), start + place)
    ]


def item_dtype(given: Any, function_name: str, kinds: str = ITEM_KINDS) -> np.dtype[Any]:
    """As `element_dtype`, for what a kernel makes: one of NumPy's `kinds`, and known to Numba."""
    if given is None or isinstance(given, np.ndarray | np.generic):
        raise _not_a_dtype(function_name, type(given).__name__)
    dtype: np.dtype[Any]
    try:
        dtype = numpy_support.as_dtype(given) if isinstance(given, types.Type) else np.dtype(given)
    except (TypeError, errors.NumbaError):
        raise _not_a_dtype(function_name, repr(given)) from None
    if dtype in _NUMBERS and dtype.kind in kinds:
        return dtype
    is_vector = kinds != RECORD_KIND and dtype.base.kind in _VECTOR_KINDS
    is_usable = dtype.kind in kinds and (dtype.kind != "V" or dtype.names or is_vector)
    if not is_usable or dtype.itemsize == 0:
        wanted = "" if kinds == RECORD_KIND else "a number, a vector of numbers or "
        raise TypeError(f"{function_name}(): dtype must be {wanted}a record dtype, not {dtype}")
    numba_item(element_dtype(dtype), function_name)
    return dtype


def numba_item(dtype: np.dtype[Any], function_name: str) -> Any:
    if (number := _NUMBERS.get(dtype)) is not None:
        return number
    with contextlib.suppress(errors.NumbaError, NotImplementedError):
        if dtype.base.isnative:
            return numpy_support.from_dtype(dtype)
    cause = ", since its byte order is not this machine's" * (not dtype.base.isnative)
    raise TypeError(f"{function_name}(): Numba's kernels cannot use dtype {dtype}{cause}")


def element_type(dtype: Any, function_name: str, kinds: str | None = None) -> Any:
    """What a `dtype` argument stands for in compiled code. `kinds` is as for `item_dtype`."""
    if isinstance(dtype, types.StringLiteral):
        named = item_dtype(dtype.literal_value, function_name, kinds or ITEM_KINDS + "SU")
        return numba_item(named, function_name)
    if dtype == types.unicode_type:
        raise TypeError(f"{function_name}(): a dtype that is given as text must be a constant")
    if not isinstance(dtype, types.DTypeSpec):
        raise _not_a_dtype(function_name, describe(dtype))
    if kinds is not None:
        item_dtype(dtype.dtype, function_name, kinds)
    elif isinstance(dtype.dtype, types.Record):
        element_dtype(dtype.dtype)
    return dtype.dtype


def packed_strides(shape: tuple[int, ...], itemsize: int) -> list[int]:
    """The strides of a C-order array with no gaps."""
    return [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def vector_shape(element: Any) -> tuple[int, ...]:
    """The shape of a vector's Numba type, and () for any other."""
    return tuple(element.shape) if isinstance(element, types.NestedArray) else ()


def array_of(element: Any, axes: int = 1, layout: str = "C") -> Any:
    """The type of an array of such items. As in NumPy, a vector's axes come last."""
    inner = len(vector_shape(element))
    return types.Array(element.dtype if inner else element, axes + inner, layout)


def _not_a_dtype(function_name: str, given: str) -> TypeError:
    return TypeError(f"{function_name}(): dtype must be a NumPy dtype, not {given}")


def fingerprint(dtype: np.dtype[Any]) -> int:
    """A number that stands for a dtype's layout, the same in every process."""
    fields = [(offset, field.str) for _, offset, field in _scalar_fields(dtype, "", 0)]
    return zlib.crc32(repr((dtype.itemsize, fields)).encode())
