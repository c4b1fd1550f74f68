"""Atomic accesses to a *place*: an item of an array, or a field of a record."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.typing import signature
from numpy.typing import NDArray

from ..._primitives.instruction import F
from ..link.registry import define, target_of
from ..patches.dead_stores import SHARING_FUNCTIONS
from .arrays import integers_in, item_pointer, unwrapped
from .handles import describe, require_integer_type
from .items import require_item
from .simulated_items import simulated_type

_I64 = ir.IntType(64)
_INTEGERS = types.int32, types.uint32, types.int64, types.uint64
_FLOATS = types.float32, types.float64
_ORDERS = {"load": "acquire", "store": "release"}
_ALIGN = "make the dtype with np.dtype([...], align=True)"


def atomic_function(function: F) -> F:
    """Compile `function(target, key, *values)` as the atomic of the same name."""
    name = function.__name__

    def typer(context: Any, target: Any, key: Any, *values: Any) -> Any:
        element = _checked_element(function, target, key, values)
        result = types.none if name == "store" else element
        return signature(result, target, key, *[element] * len(values))

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        element = sig.args[-1] if name == "store" else sig.return_type
        word, order = ir.IntType(element.bitwidth), _ORDERS.get(name, "acq_rel")
        address = _address(context, builder, *sig.args[:2], *args[:2])
        values = [builder.bitcast(value, word) for value in args[2:]]
        found = target_of(context).access_anywhere(
            builder, _operation(name, element), word.width, order, address, *values
        )
        if name == "store":
            return context.get_dummy_value()
        return builder.bitcast(found, context.get_value_type(element))

    SHARING_FUNCTIONS.append(function)
    return define(function, typer, lower)


def _operation(name: str, element: Any) -> str:
    if name == "add" and element in _FLOATS:
        return "float_add"
    if name in ("min", "max") and element.signed:
        return f"signed_{name}"
    return "exch" if name == "exchange" else name


def _checked_element(function: Callable[..., Any], target: Any, key: Any, values: Any) -> Any:
    name, labels = function.__name__, list(inspect.signature(function).parameters)[2:]
    call = f"atomic.{name}()"
    if isinstance(target, types.Record):
        element = _field(call, target, key)
    elif isinstance(target, types.Array):
        element = _item(call, target, key)
        if not target.mutable and name != "load":
            raise TypeError(f"{call}: the array is read-only")
    else:
        raise TypeError(f"{call}: target must be an array or a record, not {describe(target)}")
    takes_floats = name in ("load", "store", "add")
    if element not in _INTEGERS + _FLOATS * takes_floats:
        raise TypeError(
            f"{call}: the place must hold a 32- or 64-bit integer{' or float' * takes_floats}, "
            f"not {describe(element)}"
            + "; give that field as the target, and an index"
            * isinstance(element, types.Array)
        )
    for label, given in zip(labels, values, strict=True):
        require_item(given, element, f"{call}: {label}")
    return element


def _field(call: str, record: Any, key: Any) -> Any:
    if not isinstance(key, types.StringLiteral):
        raise TypeError(f"{call}: a record's key must be a field's name, as constant text")
    if (name := key.literal_value) not in record.fields:
        raise TypeError(f"{call}: {describe(record)} have no field {name!r}")
    element = record.typeof(name)
    width = element.bitwidth // 8 if element in _INTEGERS + _FLOATS else 1
    if record.offset(name) % width or record.size % width:
        raise TypeError(f"{call}: field {name!r} is misaligned; {_ALIGN}")
    return element


def _item(call: str, array: Any, key: Any) -> Any:
    indices = tuple(key) if isinstance(key, types.BaseTuple) else (key,)
    for index in indices:
        require_integer_type(index, f"{call}: an array's key")
    if len(indices) != array.ndim:
        raise TypeError(f"{call}: {describe(array)} needs {array.ndim} indices, not {len(indices)}")
    if not array.aligned:
        raise TypeError(f"{call}: the array may be misaligned; {_ALIGN}")
    return array.dtype


def _address(context: Any, builder: Any, kind: Any, key_type: Any, target: Any, key: Any) -> Any:
    if isinstance(kind, types.Record):
        offset = _I64(kind.offset(key_type.literal_value))
        return builder.add(builder.ptrtoint(target, _I64), offset)
    indices = integers_in(context, builder, key_type, key)
    return builder.ptrtoint(item_pointer(context, builder, kind, target, indices, wrap=True), _I64)


def simulated_place(
    function: Callable[..., Any], target: Any, key: Any, *values: Any
) -> list[NDArray[Any]]:
    """The place as an array of no dimensions, and then the values, cast to its dtype."""
    call = f"atomic.{function.__name__}()"
    key_type = types.literal(key) if isinstance(key, str) else simulated_type(key, call)
    kinds = [simulated_type(value, call) for value in values]
    _checked_element(function, simulated_type(target, call), key_type, kinds)
    where: Any = key if isinstance(key, str) else (*np.atleast_1d(key), ...)
    place = np.asarray(unwrapped(target))[where]
    if not place.flags.aligned:
        raise TypeError(f"{call}: the place is misaligned; {_ALIGN}")
    return [place, *(np.asarray(value).astype(place.dtype) for value in values)]
