"""Typed arrays over raw addresses, in compiled code and on the host."""

import ctypes
import math
from typing import Any

import numpy as np
from numba.core import cgutils, ir_utils, types
from numba.core.typing import signature
from numba.cuda.core import ir_utils as cuda_ir_utils
from numba.np import numpy_support
from numpy.typing import NDArray

from .handle_type import require_integer_type
from .registry import F, define


def view_function(function: F) -> F:
    """Compile calls of `function(p, shape, dtype[, pitch])` as an array over the address."""
    name = function.__name__

    def typer(context: Any, address: Any, shape: Any, dtype: Any, *pitch: Any) -> Any:
        require_integer_type(address, f"{name}(): p")
        extents = tuple(shape) if isinstance(shape, types.BaseTuple) else (shape,)
        for extent in extents:
            require_integer_type(extent, f"{name}(): shape")
        pitched = bool(pitch) and pitch[0] != types.none
        if pitched:
            require_integer_type(pitch[0], f"{name}(): pitch")
        array = types.Array(_element_type(dtype, name), len(extents), "A" if pitched else "C")
        return signature(array, types.int64, shape, dtype, *([types.int64] if pitched else pitch))

    define(function, typer, _lower_view)
    # Numba takes an array that aliases no argument for a local, and drops stores to it
    # that are not read afterwards.
    for passes in (ir_utils, cuda_ir_utils):
        for module in (function.__module__, "gpualloc"):
            passes.alias_func_extensions[name, module] = _mark_as_outliving_the_call
    return function


def _mark_as_outliving_the_call(result: str, args: Any, aliases: Any, arg_aliases: Any) -> None:
    if isinstance(arg_aliases, set):  # the lowering of prange passes a dict that it never reads
        arg_aliases.add(result)


def _element_type(dtype: Any, function_name: str) -> Any:
    if not isinstance(dtype, types.DTypeSpec):
        raise TypeError(f"{function_name}(): dtype must be a NumPy dtype, not {dtype}")
    if isinstance(dtype.dtype, types.Record):
        element_dtype(dtype.dtype)
    return dtype.dtype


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


def _lower_view(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    array_type, shape_type = sig.return_type, sig.args[1]
    if isinstance(shape_type, types.BaseTuple):
        given = list(zip(cgutils.unpack_tuple(builder, args[1]), shape_type, strict=True))
    else:
        given = [(args[1], shape_type)]
    shape = [context.cast(builder, value, kind, types.intp) for value, kind in given]

    element = context.get_data_type(array_type.dtype)
    intp = context.get_value_type(types.intp)
    itemsize = intp(context.get_abi_sizeof(element))
    strides: list[Any] = []
    stride, count = itemsize, intp(1)
    for extent in reversed(shape):
        strides.insert(0, stride)
        stride, count = builder.mul(stride, extent), builder.mul(count, extent)
    if array_type.layout == "A" and strides:
        strides[0] = args[3]

    array = cgutils.create_struct_proxy(array_type)(context, builder)
    array.data = builder.inttoptr(args[0], element.as_pointer())
    array.itemsize, array.nitems = itemsize, count
    array.shape = cgutils.pack_array(builder, shape, intp)
    array.strides = cgutils.pack_array(builder, strides, intp)
    return array._getvalue()


def host_array(
    address: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    pitch: int | None = None,
    owner: object = None,
) -> NDArray[Any]:
    """A NumPy array over host memory, which keeps `owner` alive."""
    strides = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    nbytes = dtype.itemsize * math.prod(shape)
    if nbytes == 0:
        return np.empty(shape, dtype)
    if pitch is not None and shape:
        nbytes, strides[0] = (shape[0] - 1) * pitch + strides[0], pitch
    memory: Any = (ctypes.c_char * nbytes).from_address(address)
    memory.owner = owner
    return np.ndarray(shape, dtype, memory, strides=strides)
