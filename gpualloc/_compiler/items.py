"""Reading and writing one item of a list or a row, at an address that may be 0.

A value is read in full before its place is asked for, since asking can move the list
that it came from.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.np import numpy_support
from numpy.typing import NDArray

from .arrays import simulated_array
from .dtypes import numba_item
from .handle_type import describe
from .registry import pointer, target_of

Pieces = list[tuple[int, Any, int]]
"""An item's bytes as (offset, value, alignment)."""

_WIDENING = types.Boolean, types.Integer, types.Float, types.Complex


def require_item(given: Any, element: Any, what: str) -> None:
    """Refuse a type that would lose its fraction, its imaginary part or its fields."""
    if not fits(given, element):
        also = " or a tuple of their fields" if isinstance(element, types.Record) else ""
        raise TypeError(f"{what} must fit {describe(element)}{also}, but is {describe(given)}")


def fits(given: Any, element: Any) -> bool:
    if isinstance(element, types.Record):
        if isinstance(given, types.BaseTuple) and len(given) == len(element):
            return all(map(fits, given, (kind for _, kind in element.members)))
        return isinstance(given, types.Record) and same_layout(given, element)
    ranks = [[isinstance(kind, each) for each in _WIDENING] for kind in (given, element)]
    if any(ranks[0]) and any(ranks[1]):
        return ranks[0].index(True) <= ranks[1].index(True)
    return bool(given == element) and not isinstance(element, types.Array)


def same_layout(one: Any, other: Any) -> bool:
    return bool(numpy_support.as_dtype(one) == numpy_support.as_dtype(other))


def read_value(context: Any, builder: Any, value: Any, given: Any, element: Any) -> Pieces:
    if isinstance(given, types.Record):
        return _load_record(builder, value, given)
    if isinstance(element, types.Record):
        parts = zip(cgutils.unpack_tuple(builder, value), given, element.members, strict=True)
        return [
            (element.offset(name) + offset, piece, alignment)
            for part, kind, (name, field) in parts
            for offset, piece, alignment in read_value(context, builder, part, kind, field)
        ]
    value = context.cast(builder, value, given, element)
    data = context.data_model_manager[element].as_data(builder, value)
    return [(0, data, numpy_support.as_dtype(element).alignment)]


def _load_record(builder: Any, record: Any, kind: Any) -> Pieces:
    unit = numpy_support.as_dtype(kind).alignment
    units = builder.bitcast(
        record, ir.ArrayType(ir.IntType(8 * unit), kind.size // unit).as_pointer()
    )
    return [(0, builder.load(units, align=unit), unit)]


def put(context: Any, builder: Any, address: Any, pieces: Pieces) -> Any:
    """Returns whether there was a place."""
    has_place = cgutils.is_not_null(builder, address)
    with builder.if_then(has_place, likely=True):
        write(context, builder, address, pieces)
    return has_place


def write(context: Any, builder: Any, address: Any, pieces: Pieces) -> None:
    """As `put`, at an address that is not 0."""
    for offset, piece, alignment in pieces:
        there = builder.add(address, address.type(offset))
        builder.store(piece, pointer(context, builder, there, piece.type), align=alignment)


def read(context: Any, builder: Any, address: Any, element: Any) -> Any:
    """As `get`, at an address that is not 0."""
    data_type = context.get_data_type(element)
    if isinstance(element, types.Record):
        return builder.inttoptr(address, data_type.as_pointer())
    there = pointer(context, builder, address, data_type)
    data = builder.load(there, align=numpy_support.as_dtype(element).alignment)
    return context.data_model_manager[element].from_data(builder, data)


def get(context: Any, builder: Any, address: Any, element: Any, copy: bool = False) -> Any:
    """Zero at address 0. A record is a reference, to the heap unless `copy` is asked."""
    data_type = context.get_data_type(element)
    if not isinstance(element, types.Record):
        value = cgutils.alloca_once_value(builder, context.get_value_type(element)(None))
        with builder.if_then(cgutils.is_not_null(builder, address), likely=True):
            builder.store(read(context, builder, address, element), value)
        return builder.load(value)

    spare = _spare_record(context, builder, element.size)
    missing = cgutils.is_null(builder, address)
    with builder.if_then(missing, likely=False):
        builder.store(spare.value_type(None), spare, align=16)
    generic = builder.addrspacecast(spare, data_type.as_pointer()) if spare.addrspace else spare
    record = builder.select(missing, generic, builder.inttoptr(address, data_type.as_pointer()))
    if not copy:
        return record
    ((_, units, _),) = _load_record(builder, record, element)
    return builder.bitcast(cgutils.alloca_once_value(builder, units), record.type)


def _spare_record(context: Any, builder: Any, nbytes: int) -> Any:
    """What stands in for a missing record, so that nothing goes through NULL."""
    kind, space = ir.ArrayType(ir.IntType(8), nbytes), target_of(context).ADDRESS_SPACE
    name = builder.module.get_unique_name("gpualloc_spare_record")
    spare = ir.GlobalVariable(builder.module, kind, name, space)
    spare.linkage, spare.initializer, spare.align = "internal", kind(None), 16
    return spare


def simulated_value(x: Any, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """As `require_item` and `read_value`: a copy of `x`."""
    require_item(_simulated_type(x), numba_item(dtype, what), what)
    return np.array(x, dtype) if isinstance(x, tuple) else np.array(x).astype(dtype)


def _simulated_type(x: Any) -> Any:
    if isinstance(x, tuple):
        return types.BaseTuple.from_types([_simulated_type(part) for part in x])
    if isinstance(x, int | float | complex | np.number | np.bool_ | np.void | np.datetime64):
        return numpy_support.from_dtype(np.asarray(x).dtype)
    return type(x).__name__


def simulated_put(address: int, value: NDArray[Any]) -> bool:
    if address != 0:
        simulated_array(address, (1,), value.dtype)[0] = value
    return address != 0


def simulated_extend(address: int, values: NDArray[Any]) -> bool:
    if address != 0:
        simulated_array(address, values.shape, values.dtype)[:] = values
    return address != 0 or values.size == 0


def simulated_get(address: int, dtype: np.dtype[Any], copy: bool = False) -> Any:
    spare = np.zeros(1, dtype)
    items = simulated_array(address or spare.ctypes.data, (1,), dtype)
    return (items.copy() if copy or address == 0 else items)[0]
