"""Makes plain typed Python functions callable from code that Numba compiles.

Everything is registered with Numba's core, from which numba-cuda also takes
third-party definitions, so one registration serves the GPU and the CPU.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir
from numba.core import config, types
from numba.core.extending import lower_builtin
from numba.core.typing import templates

from ..._primitives import cpu, gpu
from ..._primitives.instruction import EMITTERS, Emitter, F
from ..patches import bool_arrays  # noqa: F401 - it installs its patch
from . import cpu_units, units
from .signatures import signature_of, targets_gpu

if config.ENABLE_CUDASIM:
    from ..patches import failed_launches  # noqa: F401 - it installs its patch
else:
    from ..patches import large_blocks, row_stack  # noqa: F401 - they install their hooks

T = TypeVar("T")
Lowering = Callable[[Any, Any, Any, Any], Any]
"""Emits a call: (target context, IR builder, signature, arguments) -> value."""


def target_of(context: Any) -> Any:
    """The primitives' emitters for a context: the module `gpu` or `cpu`."""
    return gpu if targets_gpu(context) else cpu


def pointer(context: Any, builder: Any, address: Any, kind: Any) -> Any:
    """Emit a pointer to an LLVM type, from an address in a heap."""
    return target_of(context).pointer(builder, address, kind)


def lasting_cell(builder: Any, kind: Any) -> Any:
    """Emit a *cell*: uncleared room on the stack, which lasts until the user's function returns."""
    if lend := getattr(builder, "lend_cell", None):  # a shim returns earlier than that
        return lend(kind)
    with builder.goto_entry_block():
        return builder.alloca(kind)


def lasting_copy(builder: Any, value: Any) -> Any:
    builder.store(value, cell := lasting_cell(builder, value.type))
    return cell


class Meaning(NamedTuple):
    """What a function does in compiled code."""

    function: Callable[..., Any]
    typer: Callable[..., Any]
    lower: Lowering

    def bind(self, args: Any, kws: Any) -> tuple[Any, ...]:
        """A call's arguments, in the order of the parameters."""
        try:
            return inspect.signature(self.function).bind(*args, **dict(kws)).args
        except TypeError as error:
            raise TypeError(f"{self.function.__name__}(): {error}") from None


MEANINGS: dict[Callable[..., Any], Meaning] = {}
TEMPLATES: dict[Callable[..., Any], Any] = {}


def define(function: F, typer: Callable[..., Any], lower: Lowering) -> F:
    """Give `function` a meaning in compiled code, and return it.

    `typer` takes the typing context and the argument types, and returns a signature.
    """
    parameters = inspect.signature(function)
    meaning = MEANINGS[function] = Meaning(function, typer, lower)

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key, prefer_literal = function, True

        def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
            bound = meaning.bind(args, kws)
            found = typer(self.context, *map(_plain_unless_text, bound))
            given = list(parameters.parameters.values())[: len(bound)]
            if any(each.kind == each.VAR_POSITIONAL for each in given):
                return found
            return found.replace(pysig=parameters.replace(parameters=given))

    templates.infer_global(function, types.Function(Template))
    TEMPLATES[function] = Template
    lower_builtin(function, types.VarArg(types.Any))(lower)
    return function


def _plain_unless_text(kind: Any) -> Any:
    """A constant's plain type. Text keeps its value, since it can name a dtype."""
    return kind if isinstance(kind, types.StringLiteral) else types.unliteral(kind)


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
    units.register(function)
    return function


def call_plain(
    context: Any, builder: Any, function: Callable[..., Any], sig: Any, args: Any
) -> Any:
    """Emit a call of a Python function that raises nothing, compiled for these types."""
    compiled = context.compile_subroutine(builder, function, sig.replace(pysig=None))
    return units.call_compiled(context, builder, compiled, args)[1]


def plain(result: Any) -> Callable[[F], F]:
    """Mark such a function, which takes any types and returns this one."""

    def declare(function: F) -> F:
        def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            return call_plain(context, builder, function, sig, args)

        return define(function, lambda _, *kinds: templates.signature(result, *kinds), lower)

    return declare


def large(function: F, max_copies: int = 4) -> F:
    """Mark a device function that takes long to compile.

    A kernel inlines up to `max_copies` calls of it. With more, they all call one copy.
    """
    units.MAX_COPIES[function] = max_copies
    return function


def rare(function: F, max_copies: int = 4) -> F:
    """As `large`, for a function that seldom runs, and so must cost its caller little.

    On a GPU the shared copy is compiled apart from the kernel, with few registers.
    """
    units.APART.add(function)
    return large(function, max_copies)


def solitary(function: F) -> F:
    """As `rare`, for a function with no collective, which is never inlined."""
    units.SOLITARY.add(function)
    return rare(function, max_copies=0)


def call(context: Any, builder: Any, function: Callable[..., Any], args: Any) -> Any:
    """Emit a call of a device function."""
    if not units.is_linked(function):
        return units.call_from_source(context, builder, function, args)
    if not targets_gpu(context):
        cpu_units.link(context, function)
    result = units.call_linked(builder, function, args)
    return context.get_dummy_value() if isinstance(result.type, ir.VoidType) else result


def pinned(values: T) -> T:
    """These integers or tuples of them. What is worked out from them stays where it is written.

    A GPU's compiler would otherwise move such work out of a user's loop, where each result takes
    a register all the time for a path that seldom runs.
    """
    return values


def _lower_pinned(context: Any, builder: Any, _: Any, args: Any) -> Any:
    return gpu.pinned(builder, args[0]) if targets_gpu(context) else args[0]


define(pinned, lambda _, kind: templates.signature(kind, kind), _lower_pinned)


def _define_primitive(function: Callable[..., Any], emit: Emitter) -> None:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = emit(target_of(context), builder, *args)
        if isinstance(result, list):
            return context.make_tuple(builder, signature.return_type, result)
        return context.get_dummy_value() if result is None else result

    define_typed(function, lower)


for _primitive in EMITTERS.items():
    _define_primitive(*_primitive)
