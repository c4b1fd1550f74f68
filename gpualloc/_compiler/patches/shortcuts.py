"""Shortens Numba's work on the allocator's source, without changing the code that comes out."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from numba.core import types, utils

from .table import replaced

_SYMBOLS = utils.BINOPS_TO_OPERATORS | utils.INPLACE_BINOPS_TO_OPERATORS


@contextlib.contextmanager
def shortcuts(typing_context: Any) -> Iterator[None]:
    """Use under the compiler's lock. Numba is left as it was found, and uses may nest."""
    with contextlib.ExitStack() as undo:
        for operator in (each for symbol, each in _SYMBOLS.items() if "@" not in symbol):
            kind = typing_context.resolve_value_type(operator)
            if "get_call_type" not in vars(kind):
                remembering = functools.partial(_resolve, kind.get_call_type, {})
                undo.enter_context(replaced(kind, "get_call_type", remembering))
        yield


def _resolve(resolve: Any, known: dict[Any, Any], context: Any, args: Any, kws: Any) -> Any:
    # Other types may have overloads, whose choice also depends on the compiler's flags.
    if kws or not all(isinstance(arg, types.Integer | types.Boolean) for arg in args):
        return resolve(context, args, kws)
    if (key := (context, *args)) not in known:
        known[key] = resolve(context, args, kws)
    return known[key]
