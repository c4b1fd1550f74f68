"""Reading and writing one item of a list or a row, at an address that may be 0.

A value is read in full before its place is asked for, since asking can move the list
that it came from.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.np import numpy_support

from ..link.registry import lasting_copy, pointer, target_of
from .arrays import array_over, item_pointer, load_item, shape_of, size_of, vector_extents
from .dtypes import vector_shape
from .handles import describe

Pieces = list[tuple[int, Any, int]]
"""An item's bytes as (offset, value, alignment)."""

_I64 = ir.IntType(64)
_WIDENING = types.Boolean, types.Integer, types.Float, types.Complex


def require_item(given: Any, element: Any, what: str) -> None:
    """Refuse a type that would lose its fraction, its imaginary part or its fields."""
    if not fits(given, element):
        also = " or a tuple of their fields" if isinstance(element, types.Record) else ""
        also += ", as a tuple or an array" if vector_shape(element) else ""
        raise TypeError(f"{what} must fit {describe(element)}{also}, but is {describe(given)}")


def fits(given: Any, element: Any) -> bool:
    """An array's extents are not known yet. `extents_to_check` has them at run time."""
    if isinstance(given, types.BaseTuple):
        parts = [kind for _, kind in parts_of(element)]
        return len(given) == len(parts) > 0 and all(map(fits, given, parts))
    if isinstance(element, types.NestedArray):
        is_like = isinstance(given, types.Array) and given.ndim == element.ndim
        return is_like and fits(given.dtype, element.dtype)
    if isinstance(element, types.Record):
        return isinstance(given, types.Record) and same_layout(given, element)
    ranks = [[isinstance(kind, each) for each in _WIDENING] for kind in (given, element)]
    if any(ranks[0]) and any(ranks[1]):
        return ranks[0].index(True) <= ranks[1].index(True)
    return bool(given == element)


def parts_of(element: Any) -> list[tuple[int, Any]]:
    """The offset and type of each field of a record, or of each item or row of a vector."""
    if isinstance(element, types.Record):
        return [(element.offset(name), kind) for name, kind in element.members]
    if not (shape := vector_shape(element)):
        return []
    inner = types.NestedArray(element.dtype, shape[1:]) if shape[1:] else element.dtype
    return [(k * element.strides[0], inner) for k in range(shape[0])]


def with_parts(builder: Any, value: Any, given: Any, element: Any) -> Iterator[tuple[Any, ...]]:
    """For each member of a tuple: (its offset, itself, its type, the type that it must become)."""
    for part, kind, (offset, wanted) in zip(
        cgutils.unpack_tuple(builder, value), given, parts_of(element), strict=True
    ):
        yield offset, part, kind, wanted


def extents_to_check(
    context: Any, builder: Any, value: Any, given: Any, element: Any
) -> list[tuple[Any, int]]:
    """For the arrays in a value that `fits`: each extent, and what it must be."""
    if isinstance(given, types.BaseTuple):
        parts = with_parts(builder, value, given, element)
        return [pair for _, *part in parts for pair in extents_to_check(context, builder, *part)]
    if not (shape := vector_shape(element)):
        return []
    return list(zip(shape_of(context, builder, given, value)[-len(shape) :], shape, strict=True))


def same_layout(one: Any, other: Any) -> bool:
    return bool(numpy_support.as_dtype(one) == numpy_support.as_dtype(other))


def read_value(context: Any, builder: Any, value: Any, given: Any, element: Any) -> Pieces:
    if isinstance(given, types.Record):
        return _load_record(builder, value, given)
    if isinstance(given, types.BaseTuple):
        return [
            (start + offset, piece, alignment)
            for start, *part in with_parts(builder, value, given, element)
            for offset, piece, alignment in read_value(context, builder, *part)
        ]
    if isinstance(given, types.Array):
        return read_from_array(context, builder, value, given, element)
    value = context.cast(builder, value, given, element)
    data = context.data_model_manager[element].as_data(builder, value)
    return [(0, data, numpy_support.as_dtype(element).alignment)]


def read_from_array(
    context: Any, builder: Any, array: Any, kind: Any, element: Any, *leading: Any
) -> Pieces:
    """Read the item at these first indices. If it is a vector, it has the remaining axes."""
    shape = vector_shape(element)
    scalar, pieces = element.dtype if shape else element, []
    for k, inner in enumerate(np.ndindex(shape)):
        indices = [*leading, *(context.get_constant(types.intp, each) for each in inner)]
        there = item_pointer(context, builder, kind, array, indices)
        value = load_item(context, builder, kind, there)
        start = k * size_of(context, scalar).constant
        for offset, piece, alignment in read_value(context, builder, value, kind.dtype, scalar):
            pieces.append((start + offset, piece, alignment))
    return pieces


def _load_record(builder: Any, record: Any, kind: Any) -> Pieces:
    unit = numpy_support.as_dtype(kind).alignment
    units = builder.bitcast(
        record, ir.ArrayType(ir.IntType(8 * unit), kind.size // unit).as_pointer()
    )
    return [(0, builder.load(units, align=unit), unit)]


def within(pieces: Pieces, nbytes: int, widest: int = 0) -> Pieces:
    """The pieces as they are aligned in consecutive items of this size, which may have no padding.

    If the first item is aligned to `widest`, that can be more than a piece needs.
    """
    return [(at, piece, math.gcd(at, nbytes, widest or own)) for at, piece, own in pieces]


def with_zeros(context: Any, pieces: Pieces, nbytes: int) -> Pieces:
    """The pieces, and zeros for the bytes that they leave out."""
    gaps = set(range(nbytes))
    for at, piece, _ in pieces:
        gaps -= set(range(at, at + context.get_abi_sizeof(piece.type)))
    return [*pieces, *((at, ir.IntType(8)(0), 1) for at in sorted(gaps))]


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


def write_through(builder: Any, target: Any, pieces: Pieces, start: int = 0) -> None:
    """As `write`, from `start` bytes after a pointer, which need not lead into a heap."""
    for offset, piece, alignment in pieces:
        there = builder.gep(builder.bitcast(target, cgutils.voidptr_t), [_I64(start + offset)])
        builder.store(piece, builder.bitcast(there, piece.type.as_pointer()), align=alignment)


def store_in_array(builder: Any, array_type: Any, there: Any, pieces: Pieces) -> None:
    ((_, piece, alignment),) = pieces
    there = builder.bitcast(there, piece.type.as_pointer())
    builder.store(piece, there, align=alignment if array_type.aligned else 1)


def read(context: Any, builder: Any, address: Any, element: Any) -> Any:
    """As `get`, at an address that is not 0."""
    if vector_shape(element):
        return array_over(context, builder, element, address, vector_extents(context, element))
    data_type = context.get_data_type(element)
    if isinstance(element, types.Record):
        return builder.inttoptr(address, data_type.as_pointer())
    there = pointer(context, builder, address, data_type)
    data = builder.load(there, align=numpy_support.as_dtype(element).alignment)
    return context.data_model_manager[element].from_data(builder, data)


def get(context: Any, builder: Any, address: Any, element: Any) -> Any:
    """Zero at address 0. A record or a vector is a reference."""
    if not isinstance(element, types.Record | types.NestedArray):
        value = cgutils.alloca_once_value(builder, context.get_value_type(element)(None))
        with builder.if_then(cgutils.is_not_null(builder, address), likely=True):
            builder.store(read(context, builder, address, element), value)
        return builder.load(value)
    return read(context, builder, _or_spare(context, builder, address, element), element)


def copy_type(element: Any) -> Any:
    """The type of what `get_copy` gives."""
    parts = parts_of(element) if vector_shape(element) else []
    return types.UniTuple(copy_type(parts[0][1]), len(parts)) if parts else element


def get_copy(context: Any, builder: Any, address: Any, element: Any) -> Any:
    """As `get`, but a record is copied to the stack, and a vector into a tuple."""
    if vector_shape(element):
        is_missing, values = cgutils.is_null(builder, address), []
        for offset, kind in parts_of(element):
            there = builder.select(is_missing, address, builder.add(address, address.type(offset)))
            values.append(get_copy(context, builder, there, kind))
        return context.make_tuple(builder, copy_type(element), values)
    item = get(context, builder, address, element)
    if not isinstance(element, types.Record):
        return item
    ((_, units, _),) = _load_record(builder, item, element)
    return builder.bitcast(lasting_copy(builder, units), item.type)


def record_address(context: Any, builder: Any, record: Any, kind: Any) -> Any:
    """The inverse of `get`."""
    address = builder.ptrtoint(record, ir.IntType(64))
    is_spare = builder.icmp_unsigned("==", address, _spare(context, builder, kind)[1])
    return builder.select(is_spare, address.type(0), address)


def _or_spare(context: Any, builder: Any, address: Any, element: Any) -> Any:
    spare, its_address = _spare(context, builder, element)
    missing = cgutils.is_null(builder, address)
    with builder.if_then(missing, likely=False):
        builder.store(spare.value_type(None), spare, align=16)
    return builder.select(missing, its_address, address)


def _spare(context: Any, builder: Any, element: Any) -> tuple[Any, Any]:
    """What stands in for a missing item, so that nothing goes through NULL, and its address.

    All the functions of a kernel share one for each size, so that any of them can recognise it.
    """
    nbytes = size_of(context, element).constant
    kind, name = ir.ArrayType(ir.IntType(8), nbytes), f"gpualloc_spare_record_{nbytes}"
    if (spare := builder.module.globals.get(name)) is None:
        spare = ir.GlobalVariable(builder.module, kind, name, target_of(context).ADDRESS_SPACE)
        spare.linkage, spare.initializer, spare.align = "weak_odr", kind(None), 16
    generic = builder.addrspacecast(spare, kind.as_pointer()) if spare.addrspace else spare
    return spare, builder.ptrtoint(generic, ir.IntType(64))
