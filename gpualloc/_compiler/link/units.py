"""Units: device functions that are compiled once, kept in the cache, and linked by name.

A user's kernel holds only the declaration of each device function that it calls. Such a function
is a unit, and holds a copy of all that it calls in turn, except for the *large* functions, such
as a strategy's `malloc`. Those are units of their own, so that a kernel with many calls can share
one copy. `gpu_units` and `cpu_units` compile and link them.
"""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import llvmlite
import numba
from llvmlite import ir
from numba.core import cgutils, codegen, compiler, types

from ..patches.shortcuts import shortcuts
from .signatures import Function, llvm_type, signature_of, targets_gpu

PREFIX = "gpualloc_unit_"
VERSIONS = numba.__version__, llvmlite.__version__

FUNCTIONS: dict[str, Function] = {}
"""The package's own device functions, by symbol."""
SYMBOLS: dict[Function, str] = {}
MAX_COPIES: dict[Function, int] = {}
"""For each large function, how many calls of it a kernel may have and still inline them all."""
APART: set[Function] = set()
"""The large functions that a GPU's kernels link as finished machine code."""
SOLITARY: set[Function] = set()
"""Those that have no collective, so that a loop which calls one can be unrolled."""
HANDLES: dict[str, Any] = {}
"""The class of handle of each kind of heap."""
GENERIC: dict[Function, Callable[[Any], Function] | None] = {}
"""The functions that have a version for each kind. One that is `varying` has its way to choose."""
KERNELS_CALL: set[Function] = set()
"""The device functions that a user's kernel can call, for `gpualloc warm`."""
_BEFORE_THE_KIND = "__"


@functools.cache
def version_of(function: Function, kind: str) -> Function:
    """What is compiled for this kind of heap. A function that is not generic serves every kind."""
    if function not in GENERIC:
        return function
    if choose := GENERIC[function]:
        return version_of(choose(HANDLES[kind]), kind)
    version = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    # Compiled symbols take this name, and code for two kinds can be loaded into one process.
    version.__qualname__ = function.__qualname__ + _BEFORE_THE_KIND + kind
    version.__annotations__ = function.__annotations__ | {"h": HANDLES[kind]}
    register(version)
    if function in MAX_COPIES:
        MAX_COPIES[version] = MAX_COPIES[function]
    APART.update([version] * (function in APART))
    return version


def function_of(symbol: str) -> Function:
    name, _, kind = symbol.partition(_BEFORE_THE_KIND)
    return FUNCTIONS.get(symbol) or version_of(FUNCTIONS[name], kind)


def register(function: Function) -> None:
    """Only the package's own functions can be units, since the cache knows no other source."""
    package, _, module = function.__module__.partition(".")
    if package == __name__.partition(".")[0]:
        symbol = PREFIX + re.sub(r"\W+_?", "_", f"{module[1:]}.{function.__qualname__}")
        if FUNCTIONS.setdefault(symbol, function) is not function:
            raise AssertionError(f"two device functions are named {symbol}")
        SYMBOLS[function] = symbol


def is_linked(function: Function) -> bool:
    """Whether a call from the function now being compiled goes to a unit."""
    return function in SYMBOLS and (function in MAX_COPIES or not _calls_so_far)


def declare(module: Any, function: Function) -> Any:
    signature = signature_of(function)
    result = signature.return_type
    kind = ir.FunctionType(
        ir.VoidType() if result == types.none else llvm_type(result), map(llvm_type, signature.args)
    )
    declared = cgutils.get_or_insert_function(module, kind, SYMBOLS[function])
    if module.triple.startswith("nvptx") and function not in SOLITARY:
        declared.attributes.add("convergent")  # it may hold collectives
    return declared


def call_linked(builder: Any, function: Function, args: Any) -> Any:
    """Emit a call of a unit. It returns an LLVM void where the function returns None."""
    if _calls_so_far:
        _calls_so_far[-1][SYMBOLS[function]] += 1
    return builder.call(declare(builder.module, function), args)


def call_from_source(context: Any, builder: Any, function: Function, args: Any) -> Any:
    """Emit a call of a function that Numba compiles here, once for each process and target."""
    key = function, targets_gpu(context)
    if key not in _compiled:
        with shortcuts(context.typing_context), _counting_calls() as calls:
            result = _compile(context, builder, function)
        _compiled[key] = _Compiled(result, calls)
    result, calls = _compiled[key]
    if _calls_so_far:
        _calls_so_far[-1].update(calls)
    return call_compiled(context, builder, result, args)[1]


def call_compiled(context: Any, builder: Any, result: Any, args: Any) -> Any:
    """Emit a call that passes no exception on. Returns its status and its result."""
    context.active_code_library.add_linking_library(result.library)
    caller = result.fndesc.call_conv if targets_gpu(context) else context
    return caller.call_internal_no_propagate(builder, result.fndesc, result.signature, args)


class Definition(NamedTuple):
    module: Any
    """It defines the unit's symbol, which calls the function as Numba compiled it."""
    library: Any
    """It links that function and all it calls."""
    calls: dict[str, int]
    """How many calls of each large function the unit has."""


def define(context: Any, symbol: str) -> Definition:
    """Compile a unit's source. The caller holds the compiler's lock."""
    function, library = function_of(symbol), context.codegen().create_library(symbol)
    context.refresh()
    entry = declare(library.create_ir_module(symbol), function)
    builder = ir.IRBuilder(entry.append_basic_block())
    with context.push_code_library(library), _counting_calls() as calls:
        result = call_from_source(context, builder, function, entry.args)
    if isinstance(entry.ftype.return_type, ir.VoidType):
        builder.ret_void()
    else:
        builder.ret(result)
    return Definition(entry.module, library, dict(calls))


class _Compiled(NamedTuple):
    result: Any
    calls: Counter[str]


_compiled: dict[tuple[Function, bool], _Compiled] = {}
_calls_so_far: list[Counter[str]] = []
"""For each device function now being compiled, from the outermost, its calls of units."""


@contextlib.contextmanager
def _counting_calls() -> Iterator[Counter[str]]:
    _calls_so_far.append(Counter())
    try:
        yield _calls_so_far[-1]
    finally:
        _calls_so_far.pop()


class _InlinedOnly(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Holds a function that its callers copy. Numba would also make machine code of it alone."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _compile(context: Any, builder: Any, function: Function) -> Any:
    signature, flags = signature_of(function), flags_for(context)
    if targets_gpu(context):
        return context.compile_subroutine(builder, function, signature, flags=flags, caching=False)
    library = _InlinedOnly(context.codegen(), function.__name__)
    kinds = signature.args, signature.return_type
    return compiler.compile_internal(
        context.typing_context, context, library, function, *kinds, flags, locals={}
    )


def flags_for(context: Any) -> Any:
    """The same whoever calls. There is no debug information, on which ptxas 13.0 crashes."""
    if targets_gpu(context):
        from numba.cuda.flags import CUDAFlags

        flags = CUDAFlags()
        flags.forceinline = True
    else:
        flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    flags.no_rewrites = True  # they take time, and serve only indexing into mixed tuples
    return flags
