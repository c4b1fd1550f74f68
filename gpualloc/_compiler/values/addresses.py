"""Compiling the functions that turn addresses into records, and back."""

from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.core.typing import signature

from ..._primitives.instruction import F
from ..declare.sequences import is_list
from ..declare.types import Site
from ..link.registry import define
from ..link.signatures import Function
from ..link.units import KERNELS_CALL
from ..patches.dead_stores import keep_stores_through
from . import items
from .arrays import address_of, size_of
from .dtypes import RECORD_KIND, element_type
from .handles import call_on_heap, describe, require_heap_type, require_integer_type


def new_record_function(work: Function) -> Callable[[F], F]:
    """Compile `function(h, dtype)` as the work on a record's size."""

    def register(function: F) -> F:
        def typer(context: Any, heap: Any, dtype: Any) -> Any:
            require_heap_type(context, heap, function.__name__)
            element_type(dtype, function.__name__, RECORD_KIND)
            return signature(types.int64, heap, dtype)

        def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            nbytes = size_of(context, element_type(sig.args[1], function.__name__, RECORD_KIND))
            return call_on_heap(context, builder, work, sig.args[0], args[0], nbytes)

        return define(function, typer, lower)

    return register


def record_function(function: F) -> F:
    """Compile `function(p, dtype)` as the record at an address."""

    def typer(context: Any, address: Any, dtype: Any) -> Any:
        require_integer_type(address, f"{function.__name__}(): p")
        return signature(element_type(dtype, function.__name__, RECORD_KIND), types.int64, dtype)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return items.get(context, builder, args[0], sig.return_type)

    keep_stores_through(function)
    return define(function, typer, lower)


def address_function(function: F) -> F:
    """Compile `function(x)` as the address of an array, a record or a list."""

    def typer(context: Any, x: Any) -> Any:
        if not (isinstance(x, types.Array | types.Record) or is_list(x)):
            raise not_addressable(function.__name__, describe(x))
        return signature(types.int64, x)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _address(context, builder, sig.args[0], args[0])

    return define(function, typer, lower)


def _address(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if is_list(kind):
        return Site(context, builder, kind, value).own[0]
    if isinstance(kind, types.Record):
        return items.record_address(context, builder, value, kind)
    return address_of(context, builder, kind, value) if isinstance(kind, types.Array) else value


def not_addressable(function_name: str, given: str) -> TypeError:
    return TypeError(f"{function_name}(): x must be an array, a record or a heap list, not {given}")


def freeing_function(work: Function) -> Callable[[F], F]:
    """Compile `function(h, p)`, where `p` is an address, an array or a record."""
    KERNELS_CALL.add(work)

    def register(function: F) -> F:
        def typer(context: Any, heap: Any, p: Any) -> Any:
            require_heap_type(context, heap, function.__name__)
            if is_list(p):
                raise list_given_to_free()
            if isinstance(p, types.Array | types.Record):
                return signature(types.none, heap, p)
            require_integer_type(p, f"{function.__name__}(): p")
            return signature(types.none, heap, types.int64)

        def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            heap, p = args[0], _address(context, builder, sig.args[1], args[1])
            return call_on_heap(context, builder, work, sig.args[0], heap, p)

        return define(function, typer, lower)

    return register


def list_given_to_free() -> TypeError:
    return TypeError("heap_free(): p is a heap list, which is freed by its own free()")
