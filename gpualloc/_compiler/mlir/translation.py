"""Translating between Numba's types, the *originals*, and those of numba-cuda-mlir."""

import functools
from typing import Any

from numba.core import types as own
from numba.np import numpy_support as own_numpy
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import llvm
from numba_cuda_mlir.extending import register_model
from numba_cuda_mlir.models import PrimitiveModel, TupleModel
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.np import numpy_support
from numba_cuda_mlir.numba_cuda.types.containers import _HeterogeneousTuple

from ..values.handles import Launchable
from .shims import parts_of, pointer_leaves


class Bridged(types.Type):  # type: ignore[misc]
    """Stands for one of gpualloc's own types."""

    def __init__(self, original: Any) -> None:
        self.original = original
        types.Type.__init__(self, f"gpualloc {original}")


class Argument(Bridged, _HeterogeneousTuple):  # type: ignore[misc]
    """A heap or a `Ragged`. It is a tuple of words, since a launch can pass nothing else."""

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        self.types, self.count = (types.int64,) * original.count, original.count


class Packed(Bridged):
    """Any other, as a struct of its leaves."""


class Iterator(Packed, types.IteratorType):  # type: ignore[misc]
    @property
    def yield_type(self) -> Any:
        return translated(self.original.yield_type)


class Iterable(Bridged, types.IterableType):  # type: ignore[misc]
    @property
    def iterator_type(self) -> Any:
        return translated(self.original.iterator_type)


class _PackedIterable(Packed, Iterable):
    pass


class _IterableArgument(Argument, Iterable):
    pass


class Method(types.BoundFunction):  # type: ignore[misc]
    """Its value is the leaves of its container, which must last while the arguments branch."""


def leaf_types(kind: Any) -> list[Any]:
    """The MLIR type of each leaf of an original."""
    pointer, integer = llvm.PointerType.get(), ir.IntegerType.get_signless(64)
    return [pointer if is_pointer else integer for is_pointer in pointer_leaves(kind)]


def struct_type(kind: Bridged) -> Any:
    return llvm.StructType.get_literal(leaf_types(kind.original))


class _PackedModel(PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, struct_type(getattr(kind, "this", kind)))


register_model(Argument)(TupleModel)
register_model(_IterableArgument)(TupleModel)
for _kind in (Packed, Iterator, _PackedIterable, Method):
    register_model(_kind)(_PackedModel)

_ITEMS = "Boolean", "Number", "NPDatetime", "NPTimedelta", "Record", "NestedArray", "CharSeq"


def _is_item(kind: Any, module: Any) -> bool:
    return isinstance(kind, tuple(getattr(module, name) for name in (*_ITEMS, "UnicodeCharSeq")))


def original(kind: Any) -> Any:
    """A type that gpualloc has no use for becomes an opaque one of the same name."""
    if isinstance(kind, Bridged | own.Type):
        return getattr(kind, "original", kind)
    if isinstance(kind, types.StringLiteral):
        return own.StringLiteral(kind.literal_value)
    if isinstance(kind, types.BaseTuple):
        return own.BaseTuple.from_types([original(part) for part in kind])
    if _is_item(kind := types.unliteral(kind), types):
        try:
            return own_numpy.from_dtype(numpy_support.as_dtype(kind))
        except Exception:  # either compiler's own error, for a number such as bfloat16
            return own.Opaque(str(kind))
    if isinstance(kind, types.Array) and _is_item(item := original(kind.dtype), own):
        return own.Array(item, kind.ndim, kind.layout, not kind.mutable, aligned=kind.aligned)
    if isinstance(kind, types.DTypeSpec) and _is_item(item := original(kind.dtype), own):
        return own.DType(item)
    if isinstance(kind, Method):
        return own.BoundFunction(kind.template.original, kind.this.original)
    if isinstance(kind, types.Function):
        return own.Function(kind.templates[0])
    named = {types.none: own.none, types.unicode_type: own.unicode_type}
    return named.get(kind, own.Opaque(str(kind)))


@functools.cache
def translated(kind: Any) -> Any:
    """The inverse of `original`, for what a call returns. A vector becomes a plain array."""
    if isinstance(kind, own.Pair):
        return types.Pair(translated(kind.first_type), types.boolean)
    if (parts := parts_of(kind)) is not None:
        return types.BaseTuple.from_types([translated(part) for part in parts])
    if isinstance(kind, own.Array):
        # An aligned array counts its strides in items, and a pitch need not be a whole number.
        is_whole = kind.layout != "A" or not isinstance(kind.dtype, own.Record | own.Complex)
        item, aligned = translated(kind.dtype), kind.aligned and is_whole
        return types.Array(item, kind.ndim, kind.layout, not kind.mutable, aligned=aligned)
    if _is_item(kind, own):
        return numpy_support.from_dtype(own_numpy.as_dtype(kind))
    if kind == own.none:
        return types.none
    if isinstance(kind, own.IteratorType):
        return Iterator(kind)
    if isinstance(kind, own.IterableType):
        return (_IterableArgument if isinstance(kind, Launchable) else _PackedIterable)(kind)
    return (Argument if isinstance(kind, Launchable) else Packed)(kind)
