"""Native functions: device functions that the host runs as machine code, with any back end.

One needs no interpreter lock (the GIL) while it runs, and Ctrl-C cannot split a call of one.
"""

import ctypes
import functools
from collections.abc import Callable

from ..._base.interrupts import uninterrupted
from ..._primitives.instruction import F
from . import cpu_units, units
from .signatures import Function, signature_of

NATIVE: list[Function] = []


def native(function: F) -> F:
    """Mark a device function of `int` parameters and an `int` result."""
    NATIVE.append(function)
    return function


@functools.cache
def entry_of(function: Function) -> int:
    """The address of its machine code, which follows C's calling convention."""
    symbol = units.SYMBOLS[function]
    return int(uninterrupted(lambda: cpu_units.load(symbol).get_pointer_to_function(symbol)))


@functools.cache
def compiled(function: Function, holds_the_gil: bool = False) -> Callable[..., int]:
    prototype = ctypes.PYFUNCTYPE if holds_the_gil else ctypes.CFUNCTYPE
    words = [ctypes.c_int64] * (1 + len(signature_of(function).args))
    return prototype(*words)(entry_of(function))
