"""Shims: units through which another compiler's kernels make one of gpualloc's calls.

A shim holds what numba-cuda would have emitted in place for one function and one list of types. So
both compilers share every check and every lowering. Values cross as *leaves*, which are pointers or
64-bit integers. An array's leaves are its data, its shape and its strides in bytes.

    void shim(leaves of the arguments ..., room for the result's leaves, CELLS cells on the stack)

The cells belong to the caller, and hold what must outlast the call, such as a writer's state.
"""

import functools
import hashlib
import re
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import signature
from numba.cuda.core.targetconfig import ConfigStack

from ..._base.cache import cached
from ..link import gpu_units, units
from ..link.registry import MEANINGS, Meaning, define
from ..link.signatures import llvm_type
from ..values.arrays import array_over

CELLS, LEAF_BYTES = 5, 8
_I64, _POINTER = ir.IntType(64), cgutils.voidptr_t
_CELL_NAME = re.compile(r'%"cell of (\d+) bytes[.\d]*" =')


def begin(iterable: Any) -> Any:
    """What a `for` loop does first."""


def advance(iterator: Any) -> Any:
    """What it does in each turn. The result is an item, and whether there was one."""


def _lowering_of(operation: str) -> Any:
    return lambda context, builder, sig, args: context.get_function(operation, sig)(builder, args)


define(begin, lambda _, kind: signature(kind.iterator_type, kind), _lowering_of("getiter"))
define(
    advance,
    lambda _, kind: signature(types.Pair(kind.yield_type, types.boolean), kind),
    _lowering_of("iternext"),
)


def parts_of(kind: Any) -> list[Any] | None:
    """The types of a tuple's or a pair's members, and None for any other type."""
    if isinstance(kind, types.Pair):
        return [kind.first_type, kind.second_type]
    return list(kind) if isinstance(kind, types.BaseTuple) else None


def is_constant(kind: Any) -> bool:
    """Whether the type says all, so that there are no leaves."""
    return isinstance(kind, types.DTypeSpec | types.Dummy)


def pointer_leaves(kind: Any) -> list[bool]:
    """For each leaf of a type, whether it is a pointer."""
    if (parts := parts_of(kind)) is not None:
        return [leaf for part in parts for leaf in pointer_leaves(part)]
    if isinstance(kind, types.Array):
        return [k == 0 for k in range(1 + 2 * kind.ndim)]
    if is_constant(kind):
        return []
    return [isinstance(each, ir.PointerType) for _, each in _scalars(llvm_type(kind))]


def _scalars(kind: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(kind, ir.Aggregate):
        for k, member in enumerate(kind.elements):
            yield from _scalars(member, (*path, k))
    else:
        yield path, kind


def _bits_of(kind: Any) -> Any:
    return {ir.FloatType: ir.IntType(32), ir.DoubleType: _I64}.get(type(kind), kind)


def _from_leaves(context: Any, builder: Any, kind: Any, leaves: Iterator[Any]) -> Any:
    if (parts := parts_of(kind)) is not None:
        members = [_from_leaves(context, builder, part, leaves) for part in parts]
        return context.make_tuple(builder, kind, members)
    if isinstance(kind, types.Array):
        data, *numbers = (next(leaves) for _ in pointer_leaves(kind))
        value = array_over(context, builder, kind, _I64(0), numbers[: kind.ndim])
        array = cgutils.create_struct_proxy(kind)(context, builder, value)
        array.data = builder.bitcast(data, array.data.type)
        if kind.layout != "C":
            array.strides = cgutils.pack_array(builder, numbers[kind.ndim :], _I64)
        return array._getvalue()
    value = context.get_value_type(kind)(None)
    for path, scalar in () if is_constant(kind) else _scalars(value.type):
        leaf = next(leaves)
        leaf = builder.trunc(leaf, _bits_of(scalar)) if leaf.type == _I64 else leaf
        leaf = builder.bitcast(leaf, scalar)
        value = builder.insert_value(value, leaf, path) if path else leaf
    return value


def _to_leaves(context: Any, builder: Any, kind: Any, value: Any) -> Iterator[Any]:
    if (parts := parts_of(kind)) is not None:
        for k, part in enumerate(parts):
            yield from _to_leaves(context, builder, part, builder.extract_value(value, k))
    elif isinstance(kind, types.Array):
        array = cgutils.create_struct_proxy(kind)(context, builder, value)
        yield builder.bitcast(array.data, _POINTER)
        for numbers in (array.shape, array.strides):
            yield from cgutils.unpack_tuple(builder, numbers, kind.ndim)
    elif not is_constant(kind):
        for path, scalar in _scalars(value.type):
            leaf = builder.extract_value(value, path) if path else value
            if isinstance(scalar, ir.PointerType):
                yield builder.bitcast(leaf, _POINTER)
            else:
                yield builder.zext(builder.bitcast(leaf, _bits_of(scalar)), _I64)


class _Builder(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, entry: Any, target_data: Any) -> None:
        # Stack space gets a block of its own. After a call that is inlined it would no longer be in
        # the first block, and ptxas 13.0 misaligns the stack of a kernel that then resizes it.
        super().__init__(entry.append_basic_block())
        self.branch(body := entry.append_basic_block())
        self.position_at_end(body)
        self._cells, self._target_data = iter(entry.args[-CELLS:]), target_data

    def lend_cell(self, kind: Any) -> Any:
        """The name that it gives the cell is how `Shim.cell_sizes` learns of it."""
        name = f"cell of {kind.get_abi_size(self._target_data)} bytes"
        cast = ir.CastInstr(self.block, "bitcast", next(self._cells), kind.as_pointer(), name)
        self._insert(cast)
        return cast


def _full_name(function: Any) -> str:
    return f"{function.__module__}.{function.__qualname__}"


class Shim:
    def __init__(self, meaning: Meaning, given: tuple[Any, ...], sig: Any) -> None:
        self._meaning, self.given, self._signature = meaning, given, sig
        self.result = sig.return_type
        self.function = function = meaning.function
        # The primitives that one factory makes share a name, and differ in their order.
        namesakes = [each for each in MEANINGS if _full_name(each) == _full_name(function)]
        key = str([_full_name(function), namesakes.index(function), *map(str, given)])
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        self.symbol = f"{units.PREFIX}shim_{function.__name__}_{digest}"
        units.FUNCTIONS[self.symbol] = self  # type: ignore[assignment]

    @functools.cached_property
    def cell_sizes(self) -> list[int]:
        """The bytes of each cell that it uses."""

        def make() -> list[int]:
            return list(map(int, _CELL_NAME.findall(gpu_units.entry_text(self.symbol))))

        return cached(("cells", self.symbol, gpu_units.identify()), make)

    def define_unit(self, context: Any, symbol: str) -> units.Definition:
        library, sig = context.codegen().create_library(symbol), self._signature
        context.refresh()
        kinds = [_POINTER if each else _I64 for each in pointer_leaves(types.Tuple(self.given))]
        kind = ir.FunctionType(ir.VoidType(), kinds + [_POINTER] * (1 + CELLS))
        entry = ir.Function(library.create_ir_module(symbol), kind, symbol)
        builder, leaves = _Builder(entry, context.target_data), iter(entry.args)
        with context.push_code_library(library), ConfigStack().enter(units.flags_for(context)):
            args = [
                context.cast(builder, _from_leaves(context, builder, each, leaves), each, wanted)
                for each, wanted in zip(self.given, sig.args, strict=True)
            ]
            result, room = self._meaning.lower(context, builder, sig, args), next(leaves)
        for k, leaf in enumerate(_to_leaves(context, builder, self.result, result)):
            there = builder.gep(room, [_I64(k * LEAF_BYTES)])
            builder.store(leaf, builder.bitcast(there, leaf.type.as_pointer()))
        builder.ret_void()
        texts = str(entry.module), *gpu_units.texts_of(library)
        return units.Definition(entry.module, library, gpu_units.calls_in(texts))


@functools.cache
def shim_for(function: Any, typing_context: Any, given: tuple[Any, ...]) -> Shim:
    """It raises the function's own `TypeError` for wrong types."""
    return Shim(MEANINGS[function], given, MEANINGS[function].typer(typing_context, *given))
