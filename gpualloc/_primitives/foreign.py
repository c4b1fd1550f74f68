"""Calls of C functions, for code that runs only on the host. Every argument is a 64-bit word."""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .instruction import I32, call_external, instruction

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_AT_AN_ADDRESS = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)


def _emit_call(_: Any, builder: Any, function: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(_I32, [_I64] * len(arguments))
    return builder.call(builder.inttoptr(function, kind.as_pointer()), arguments)


@instruction(_emit_call)
def call(function: int, a: int, b: int, c: int, d: int, e: int) -> I32:
    """Call the function at an address. It ignores the arguments that it does not take."""
    return int(_AT_AN_ADDRESS(function)(a, b, c, d, e))


def _from_libc(name: str, parameters: str, result: Any = I32) -> Callable[..., int]:
    names, is_wide = parameters.split(), result is int
    kinds = ctypes.c_int64 if is_wide else ctypes.c_int32, *[ctypes.c_int64] * len(names)
    real = ctypes.CFUNCTYPE(*kinds)((name, ctypes.CDLL(None)))

    def function(*arguments: int) -> int:
        return int(real(*arguments))

    def emit(_: Any, builder: Any, *arguments: Any) -> Any:
        return call_external(builder, name, _I64 if is_wide else _I32, *arguments)

    function.__annotations__ = dict.fromkeys(names, int) | {"return": result}
    vars(function)["__signature__"] = inspect.Signature(
        [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in names]
    )
    return instruction(emit)(function)


mprotect = _from_libc("mprotect", "address nbytes protection")
madvise = _from_libc("madvise", "address nbytes advice")
memmove = _from_libc("memmove", "target source nbytes", int)
open_file = _from_libc("open", "path flags")
read_file = _from_libc("read", "descriptor target nbytes", int)
close_file = _from_libc("close", "descriptor")
strstr = _from_libc("strstr", "text wanted", int)
strlen = _from_libc("strlen", "text", int)
atoll = _from_libc("atoll", "text", int)
usleep = _from_libc("usleep", "microseconds")
pthread_create = _from_libc("pthread_create", "thread attributes routine argument")
pthread_join = _from_libc("pthread_join", "thread result")
