"""Typed arrays over raw addresses, in compiled code and on the host."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.typing import signature
from numpy.typing import NDArray

from ..._primitives.instruction import F
from ..link.registry import call, define
from ..link.signatures import Function
from ..link.units import KERNELS_CALL
from ..patches.dead_stores import keep_stores_through
from .dtypes import ITEM_KINDS, array_of, element_type, packed_strides, vector_shape
from .handles import call_on_heap, require_heap_type, require_integer_type

_NOWHERE = np.empty(2, np.int64)
"""Stands in for address 0, which no NumPy array can have."""


def view_function(function: F) -> F:
    """Compile calls of `function(p, shape, dtype[, pitch])` as an array over the address."""
    name = function.__name__

    def typer(context: Any, address: Any, shape: Any, dtype: Any, *pitch: Any) -> Any:
        require_integer_type(address, f"{name}(): p")
        axes = _count_axes(shape, name)
        pitched = bool(pitch) and pitch[0] != types.none
        if pitched:
            require_integer_type(pitch[0], f"{name}(): pitch")
        array = array_of(element_type(dtype, name), axes, "A" if pitched else "C")
        return signature(array, types.int64, shape, dtype, *([types.int64] if pitched else pitch))

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        shape = integers_in(context, builder, sig.args[1], args[1])
        shape += vector_extents(context, element_type(sig.args[2], name))
        pitch = args[3] if sig.return_type.layout == "A" else None
        return array_over(context, builder, sig.return_type, args[0], shape, pitch)

    keep_stores_through(function)
    return define(function, typer, lower)


def allocating_function(work: Function, times: Callable[[int, int], int]) -> Callable[[F], F]:
    """Compile calls of `function(h, shape, dtype)` as an array over a new block.

    `times` is the device function that multiplies a size by an extent.
    """

    def register(function: F) -> F:
        name = function.__name__
        KERNELS_CALL.update((work, times))

        def typer(context: Any, heap: Any, shape: Any, dtype: Any) -> Any:
            require_heap_type(context, heap, name)
            axes = _count_axes(shape, name)
            require_an_axis(axes, name)
            array = array_of(element_type(dtype, name, ITEM_KINDS), axes)
            return signature(array, heap, shape, dtype)

        def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            shape = integers_in(context, builder, sig.args[1], args[1])
            shape += vector_extents(context, element_type(sig.args[2], name))
            nbytes = size_of(context, sig.return_type.dtype)
            for extent in shape:
                nbytes = call(context, builder, times, (nbytes, extent))
            address = call_on_heap(context, builder, work, sig.args[0], args[0], nbytes)
            failed = cgutils.is_null(builder, address)
            shape = [builder.select(failed, extent.type(0), extent) for extent in shape]
            return array_over(context, builder, sig.return_type, address, shape)

        return define(function, typer, lower)

    return register


def require_an_axis(axes: int, function_name: str) -> None:
    if axes == 0:
        raise TypeError(f"{function_name}(): shape needs an axis, which is 0 when memory runs out")


def _count_axes(shape: Any, function_name: str) -> int:
    extents = tuple(shape) if isinstance(shape, types.BaseTuple) else (shape,)
    for extent in extents:
        require_integer_type(extent, f"{function_name}(): shape")
    return len(extents)


def integers_in(context: Any, builder: Any, given_type: Any, integers: Any) -> list[Any]:
    """The parts of a shape or an index, which is one integer or a tuple of them, cast to intp."""
    if isinstance(given_type, types.BaseTuple):
        given = list(zip(cgutils.unpack_tuple(builder, integers), given_type, strict=True))
    else:
        given = [(integers, given_type)]
    return [context.cast(builder, value, kind, types.intp) for value, kind in given]


def vector_extents(context: Any, element: Any) -> list[Any]:
    return [context.get_constant(types.intp, extent) for extent in vector_shape(element)]


def size_of(context: Any, element: Any) -> Any:
    """An element's bytes, as a constant."""
    nbytes = context.get_abi_sizeof(context.get_data_type(array_of(element).dtype))
    return context.get_constant(types.intp, nbytes * math.prod(vector_shape(element)))


def item_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, indices: list[Any], wrap: bool = False
) -> Any:
    """With `wrap`, a negative index counts from the end."""
    fields = cgutils.create_struct_proxy(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, fields, indices, wrap)


def shape_of(context: Any, builder: Any, array_type: Any, array: Any) -> list[Any]:
    fields = cgutils.create_struct_proxy(array_type)(context, builder, array)
    return list(cgutils.unpack_tuple(builder, fields.shape, array_type.ndim))


def load_item(context: Any, builder: Any, array_type: Any, there: Any) -> Any:
    return context.unpack_value(builder, array_type.dtype, there, None if array_type.aligned else 1)


def array_over(
    context: Any, builder: Any, array_type: Any, address: Any, shape: list[Any], pitch: Any = None
) -> Any:
    itemsize = size_of(context, array_type.dtype)
    strides: list[Any] = []
    stride, count = itemsize, itemsize.type(1)
    for extent in reversed(shape):
        strides.insert(0, stride)
        stride, count = builder.mul(stride, extent), builder.mul(count, extent)
    if pitch is not None and strides:
        strides[0] = pitch

    array = cgutils.create_struct_proxy(array_type)(context, builder)
    array.data = builder.inttoptr(address, context.get_data_type(array_type.dtype).as_pointer())
    array.itemsize, array.nitems = itemsize, count
    array.shape = cgutils.pack_array(builder, shape, itemsize.type)
    array.strides = cgutils.pack_array(builder, strides, itemsize.type)
    return array._getvalue()


def address_of(context: Any, builder: Any, array_type: Any, value: Any) -> Any:
    array = cgutils.create_struct_proxy(array_type)(context, builder, value)
    return builder.ptrtoint(array.data, array.nitems.type)


def host_array(
    address: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    pitch: int | None = None,
    owner: object = None,
) -> NDArray[Any]:
    """A NumPy array over host memory, which keeps `owner` alive."""
    shape, dtype = shape + dtype.shape, dtype.base
    strides = packed_strides(shape, dtype.itemsize)
    nbytes = dtype.itemsize * math.prod(shape)
    if nbytes == 0:
        address, strides = address or _NOWHERE.ctypes.data, [dtype.itemsize] * len(shape)
    elif pitch is not None and shape:
        nbytes, strides[0] = (shape[0] - 1) * pitch + strides[0], pitch
    memory: Any = (ctypes.c_char * nbytes).from_address(address)
    memory.owner = owner
    return np.ndarray(shape, dtype, memory, strides=strides)


def simulated_array(
    address: int, shape: tuple[int, ...], dtype: np.dtype[Any], pitch: int | None = None
) -> NDArray[Any]:
    """As `host_array`, with a record's fields as attributes, as they are in compiled code."""
    array = host_array(address, shape, dtype, pitch)
    return array if dtype.fields is None else array.view(np.recarray)


def unwrapped(value: Any) -> Any:
    """The array or record inside the wrapper that the simulator gives to kernels."""
    value = getattr(value, "__dict__", {}).get("_item", value)
    return getattr(value, "__dict__", {}).get("_ary", value)


def host_address(array: NDArray[Any]) -> int:
    """The inverse of `host_array`."""
    return 0 if array.ctypes.data == _NOWHERE.ctypes.data else int(array.ctypes.data)
