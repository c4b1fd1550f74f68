"""Shortens Numba's work on the allocator's source, without changing the code that comes out."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import types, utils

_OPERATORS = [
    operator
    for symbol, operator in (utils.BINOPS_TO_OPERATORS | utils.INPLACE_BINOPS_TO_OPERATORS).items()
    if "@" not in symbol
]


@contextlib.contextmanager
def shortcuts(typing_context: Any) -> Iterator[None]:
    """Use under the compiler's lock. Numba is left as it was found, and uses may nest."""
    with _collector_paused(), _operators_remembered(typing_context):
        yield


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes many objects that live on, and scanning them is wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _operators_remembered(typing_context: Any) -> Iterator[None]:
    """Numba tries an operator's templates anew at each use, which takes a fifth of its time."""
    with contextlib.ExitStack() as undo:
        for operator in _OPERATORS:
            kind = typing_context.resolve_value_type(operator)
            if "get_call_type" not in vars(kind):
                kind.get_call_type = _remembering(kind.get_call_type)
                undo.callback(delattr, kind, "get_call_type")
        yield


def _remembering(resolve: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    signatures: dict[tuple[Any, ...], Any] = {}

    def get_call_type(context: Any, args: Any, kws: Any) -> Any:
        # Other types may have overloads, whose choice also depends on the compiler's flags.
        if kws or not all(isinstance(arg, types.Integer | types.Boolean) for arg in args):
            return resolve(context, args, kws)
        key = (context, *args)
        if key not in signatures:
            signatures[key] = resolve(context, args, kws)
        return signatures[key]

    return get_call_type
