"""Taking MLIR values apart into a shim's leaves, and putting them together again."""

from collections.abc import Iterator
from typing import Any

from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import arith, builtin, llvm, memref
from numba_cuda_mlir._mlir.dialects import complex as complex_numbers
from numba_cuda_mlir._mlir.extras import types as mlir_types
from numba_cuda_mlir.array_storage import ArrayStorageLayout
from numba_cuda_mlir.lowering_utilities import (
    convert,
    i64_of,
    memref_data_pointer,
    memref_descriptor_type,
)
from numba_cuda_mlir.numba_cuda import types

from .shims import is_constant
from .translation import Argument, Bridged, Packed, leaf_types, original, struct_type


def to_leaves(builder: Any, kind: Any, value: Any) -> Iterator[Any]:
    if isinstance(kind, Argument) and isinstance(value, tuple):
        yield from (llvm.inttoptr(llvm.PointerType.get(), word) for word in value)
    elif isinstance(kind, Bridged):
        for k, leaf in enumerate(leaf_types(kind.original)):
            yield llvm.extractvalue(leaf, value, [k])
    elif isinstance(kind, types.BaseTuple):
        for part, member in zip(kind, value, strict=True):
            yield from to_leaves(builder, part, builder.lower_literal_if_needed(member, part))
    elif isinstance(kind, types.NestedArray):
        yield from (value, *map(i64_of, (*kind.shape, *kind.strides)))
    elif isinstance(kind, types.Array):
        unit, numbers = ArrayStorageLayout(kind).unit_bytes, memref.extract_strided_metadata(value)
        numbers = [convert(each, mlir_types.i64()) for each in numbers[2:]]
        yield from (memref_data_pointer(value, unit_bytes=unit), *numbers[: kind.ndim])
        yield from (arith.muli(stride, i64_of(unit)) for stride in numbers[kind.ndim :])
    elif isinstance(kind, types.Record):
        yield value
    elif isinstance(kind, types.Complex):
        yield from map(_to_bits, (complex_numbers.re(value), complex_numbers.im(value)))
    elif not is_constant(original(kind)):
        yield _to_bits(convert(value, builder.get_mlir_type(kind)))


def _to_bits(value: Any) -> Any:
    if isinstance(value.type, ir.FloatType):
        value = arith.bitcast(ir.IntegerType.get_signless(value.type.width), value)
    return value if value.type.width == 64 else arith.extui(mlir_types.i64(), value)


def _from_bits(wanted: Any, leaf: Any) -> Any:
    if wanted.width < 64:
        leaf = arith.trunci(ir.IntegerType.get_signless(wanted.width), leaf)
    return arith.bitcast(wanted, leaf) if isinstance(wanted, ir.FloatType) else leaf


def _insert_all(kind: Any, members: Any) -> Any:
    """`members` has pairs of a position and a value."""
    whole = llvm.UndefOp(kind).result
    for position, member in members:
        whole = llvm.insertvalue(whole, member, ir.DenseI64ArrayAttr.get(position))
    return whole


def pack(kind: Bridged, leaves: Iterator[Any]) -> Any:
    return _insert_all(
        struct_type(kind), [([k], next(leaves)) for k in range(len(leaf_types(kind.original)))]
    )


def from_leaves(builder: Any, kind: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(kind, Argument):
        return tuple(llvm.ptrtoint(mlir_types.i64(), next(leaves)) for _ in kind)
    if isinstance(kind, types.BaseTuple | types.Pair):
        parts = (kind.first_type, kind.second_type) if isinstance(kind, types.Pair) else kind
        return tuple(from_leaves(builder, part, leaves) for part in parts)
    wanted = builder.get_mlir_type(kind)
    if isinstance(kind, Packed):
        return pack(kind, leaves)
    if isinstance(kind, types.NestedArray):
        return [next(leaves) for _ in range(1 + 2 * kind.ndim)][0]  # noqa: RUF015 - take them all
    if isinstance(kind, types.Array):
        data, unit, axes = next(leaves), ArrayStorageLayout(kind).unit_bytes, range(kind.ndim)
        members = [([0], data), ([1], data), ([2], i64_of(0))]
        members += [([3, k], next(leaves)) for k in axes]
        members += [([4, k], arith.divsi(next(leaves), i64_of(unit))) for k in axes]
        descriptor = _insert_all(memref_descriptor_type(kind.ndim), members)
        return builtin.unrealized_conversion_cast([wanted], [descriptor])
    if isinstance(kind, types.Complex):
        parts = [_from_bits(wanted.element_type, next(leaves)) for _ in range(2)]
        return complex_numbers.create_(wanted, *parts)
    if kind == types.none:
        return wanted
    return next(leaves) if isinstance(kind, types.Record) else _from_bits(wanted, next(leaves))
