"""Typing and emitting calls of gpualloc's functions, methods and operators, through shims."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import func, llvm
from numba_cuda_mlir._mlir.extras import types as mlir_types
from numba_cuda_mlir.extending import lower_builtin, lowering_registry, typing_registry
from numba_cuda_mlir.lowering_utilities import (
    ArrayIterObject,
    IterResult,
    get_or_insert_function,
    i64_of,
    llvm_ptr_add_bytes,
)
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.typing import signature, templates

from ..declare import places
from ..declare.references import OPERATORS, find_method, function_for
from ..declare.types import ContainerType
from ..link.registry import MEANINGS
from ..values.handles import describe
from . import shims
from .translation import Argument, Bridged, Method, leaf_types, original, translated
from .values import from_leaves, pack, to_leaves

Function = Callable[..., Any]


def _result_of(shim: shims.Shim, given: Any) -> Any:
    """A function of `places` gives its first argument anew, so that must keep its very type."""
    is_anew = shim.function in (places.follow, places.outlive, places.rescue)
    return given[0] if is_anew else translated(shim.result)


def _type_call(context: Any, function: Function, args: Any, kws: Any) -> Any:
    given = MEANINGS[function].bind(args, kws)
    shim = shims.shim_for(function, context, tuple(map(original, given)))
    return signature(_result_of(shim, given), *given)


def _stack_cell(builder: Any, nbytes: int) -> Any:
    with ir.InsertionPoint.at_block_begin(builder.mlir_funcOp.entry_block):  # before any call
        words = i64_of(nbytes // 8 + 1)
        return llvm.alloca(llvm.PointerType.get(), words, mlir_types.i64(), alignment=16)


def emit_call(builder: Any, function: Function, kinds: list[Any], values: list[Any]) -> Any:
    shim = shims.shim_for(function, builder.context.typing_context, tuple(map(original, kinds)))
    results = leaf_types(shim.result)
    room = _stack_cell(builder, shims.LEAF_BYTES * len(results))
    cells = [_stack_cell(builder, nbytes) for nbytes in shim.cell_sizes]
    unused = [llvm.ZeroOp(llvm.PointerType.get()).result] * (shims.CELLS - len(cells))
    pairs = zip(kinds, values, strict=True)
    operands = [leaf for pair in pairs for leaf in to_leaves(builder, *pair)]
    operands += room, *cells, *unused
    kind = ir.FunctionType.get([each.type for each in operands], [])
    get_or_insert_function(shim.symbol, kind, builder.mlir_gpu_module)
    func.call([], shim.symbol, operands)
    leaves = (
        llvm.load(leaf, llvm_ptr_add_bytes(room, i64_of(shims.LEAF_BYTES * k)))
        for k, leaf in enumerate(results)
    )
    kind = _result_of(shim, kinds)
    return kind, from_leaves(builder, kind, leaves)


def _lower(function: Function, builder: Any, target: Any, args: Any, kws: Any) -> None:
    kinds, values = [], []
    for given in MEANINGS[function].bind(args, kws):
        is_constant = isinstance(given, int)  # as an index is, in `items[0]`
        kinds.append(types.int64 if is_constant else builder.get_numba_type(given.name))
        values.append(i64_of(given) if is_constant else builder.load_var(given))
    kind, result = emit_call(builder, function, kinds, values)
    if target is not None:
        wanted = builder.get_numba_type(target.name)
        builder.store_var(
            target, result if kind == wanted else builder.lower_cast(kind, wanted, result)
        )


def _define_function(function: Function) -> None:
    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key, prefer_literal = function, True

        def generic(self, args: Any, kws: Any) -> Any:
            return _type_call(self.context, function, args, kws)

    typing_registry.register_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(lambda *given: _lower(function, *given))


@functools.cache
def _method(template: Any) -> Any:
    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key, original = template.key, template

        def generic(self, args: Any, kws: Any) -> Any:
            found = _type_call(self.context, template.key, (self.this, *args), kws)
            return signature(found.return_type, *found.args[1:], recvr=self.this)

    return Template


class _Methods(templates.AttributeTemplate):  # type: ignore[misc]
    key = Bridged

    def generic_resolve(self, kind: Bridged, name: str) -> Any:
        if not isinstance(kind.original, ContainerType):
            return None
        return Method(_method(find_method(kind.original, name)), kind)


def _bind(context: Any, builder: Any, target: Any, container: Any, name: str) -> None:
    kind = builder.get_numba_type(container.name)
    builder.store_var(target, pack(kind, to_leaves(builder, kind, builder.load_var(container))))


def _define_operator(symbol: Any, name: str, operands: tuple[int, ...]) -> None:
    def find(kind: Any) -> Any:
        found = function_for(getattr(kind, "original", None), name)
        if found is None and isinstance(kind, Argument):  # it must not pass for a tuple
            raise TypeError(f"in a kernel {describe(kind.original)} has no {name}")
        return found

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key = symbol

        def generic(self, args: Any, kws: Any) -> Any:
            function = len(args) in operands and find(args[0])
            return _type_call(self.context, function, args, kws) if function else None

    def lower(builder: Any, target: Any, args: Any, kws: Any) -> None:
        _lower(find(builder.get_numba_type(args[0].name)), builder, target, args, kws)

    typing_registry.register_global(symbol, types.Function(Template))
    for owner, count in itertools.product((Bridged, Argument), operands):
        lower_builtin(symbol, owner, *[types.Any] * (count - 1))(lower)


class Loop(ArrayIterObject):  # type: ignore[misc]
    """The state of a loop over a list or a row. The compiler steps only its own classes."""

    def __init__(self, builder: Any, kind: Any, iterable: Any) -> None:
        self._builder = builder
        self._kind, self._iterator = emit_call(builder, shims.begin, [kind], [iterable])

    def next(self) -> Any:
        return IterResult(
            *emit_call(self._builder, shims.advance, [self._kind], [self._iterator])[1]
        )


def define_all() -> None:
    for function in MEANINGS:
        _define_function(function)
    typing_registry.register_attr(_Methods)
    lowering_registry.lower_getattr_generic(Bridged)(_bind)
    for symbol, meaning in OPERATORS.items():
        _define_operator(symbol, *meaning)
