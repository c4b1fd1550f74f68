"""Makes plain typed Python functions callable from code that Numba compiles.

Everything is registered with Numba's core, from which numba-cuda also takes
third-party definitions, so one registration serves the GPU and the CPU.
"""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

from numba.core import compiler, types
from numba.core.extending import lower_builtin
from numba.core.typing import templates

from .._primitives import cpu, gpu
from .._primitives.instruction import EMITTERS, I32, Emitter, F
from .shortcuts import shortcuts

Lowering = Callable[[Any, Any, Any, Any], Any]
"""Emits a call: (target context, IR builder, signature, arguments) -> value."""


def targets_gpu(context: Any) -> bool:
    """Whether a typing or target context compiles for CUDA."""
    return type(context).__module__.startswith("numba.cuda")


def target_of(context: Any) -> Any:
    """The primitives' emitters for a context: the module `gpu` or `cpu`."""
    return gpu if targets_gpu(context) else cpu


def pointer(context: Any, builder: Any, address: Any, kind: Any) -> Any:
    """Emit a pointer to an LLVM type, from an address in a heap."""
    return target_of(context).pointer(builder, address, kind)


def define(function: Callable[..., Any], typer: Callable[..., Any], lower: Lowering) -> Any:
    """Give `function` a meaning in compiled code, and return its typing template.

    `typer` takes the typing context and the argument types, and returns a signature.
    """
    parameters = inspect.signature(function)

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
            try:
                bound = parameters.bind(*args, **kws).arguments
            except TypeError as error:
                raise TypeError(f"{function.__name__}(): {error}") from None
            given = [parameters.parameters[name] for name in bound]
            found = typer(self.context, *map(types.unliteral, bound.values()))
            return found.replace(pysig=parameters.replace(parameters=given))

    templates.infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(lower)
    return Template


def define_typed(function: Callable[..., Any], lower: Lowering) -> None:
    """As `define`, with the one signature that the annotations give."""
    signature = signature_of(function)
    define(function, lambda *_: signature, lower)


def device(function: F) -> F:
    """Mark allocator source: it runs as it is in Python, and compiles for GPU and CPU.

    Arguments are cast to the annotated types, so each function is compiled once
    for a target however it is called.
    """

    def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return call(context, builder, function, args)

    define_typed(function, lower)
    return function


def out_of_line(function: F) -> F:
    """Keep one copy of a device function in a kernel. Calls cost more, and compile faster."""
    _out_of_line.add(function)
    return function


_out_of_line: set[Callable[..., Any]] = set()


def call(context: Any, builder: Any, function: Callable[..., Any], args: Any) -> Any:
    """Emit a call of an annotated function, compiling it on first use."""
    signature = signature_of(function)
    flags = _flags(context)
    flags.forceinline = targets_gpu(context) and function not in _out_of_line
    # Numba's own subroutine cache ignores flags, and would mix code with and without
    # debug information, which NVVM refuses to link.
    key = (function, targets_gpu(context), flags.get_mangle_string())
    if key not in _compiled:
        with shortcuts(context.typing_context):
            _compiled[key] = context.compile_subroutine(
                builder, function, signature, flags=flags, caching=False
            )
        if targets_gpu(context) and function in _out_of_line:
            name = _compiled[key].fndesc.llvm_func_name
            _compiled[key].library.get_function(name).attributes.add("noinline")
    context.active_code_library.add_linking_library(_compiled[key].library)
    return context.call_internal(builder, _compiled[key].fndesc, signature, args)


_compiled: dict[tuple[Any, ...], Any] = {}


def _flags(context: Any) -> Any:
    if targets_gpu(context):
        from numba.cuda.core.targetconfig import ConfigStack

        flags = ConfigStack().top().copy()
        if not flags.dbg_directives_only:
            # ptxas 13.0 crashes on the allocator's full debug information. Line numbers are fine.
            flags.debuginfo = flags.dbg_extend_lifetimes = False
    else:
        flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    flags.no_rewrites = True  # they take time, and serve only indexing into mixed tuples
    return flags


def signature_of(function: Callable[..., Any]) -> Any:
    """The Numba signature that a function's annotations describe."""
    hints = typing.get_type_hints(function, include_extras=True)
    result = numba_type(hints.pop("return"))
    return templates.signature(result, *map(numba_type, hints.values()))


@functools.cache
def numba_type(hint: Any) -> Any:
    """The Numba type of an annotation: a scalar, a tuple or a named tuple."""
    if hint in _SCALARS:
        return _SCALARS[hint]
    if typing.get_origin(hint) is tuple:
        return types.BaseTuple.from_types([numba_type(h) for h in typing.get_args(hint)])
    fields = typing.get_type_hints(hint, include_extras=True).values()
    return types.BaseTuple.from_types([numba_type(h) for h in fields], hint)


_SCALARS: dict[Any, Any] = {
    int: types.int64,
    I32: types.int32,
    bool: types.boolean,
    type(None): types.none,
}


def _define_primitive(function: Callable[..., Any], emit: Emitter) -> None:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = emit(target_of(context), builder, *args)
        if isinstance(result, list):
            return context.make_tuple(builder, signature.return_type, result)
        return context.get_dummy_value() if result is None else result

    define_typed(function, lower)


for _primitive in EMITTERS.items():
    _define_primitive(*_primitive)
