"""Atomic accesses to a *place*: an item of an array, or a field of a record."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import signature
from numpy.typing import NDArray

from ..._primitives.instruction import F
from ..declare.flow import Flow, operation_of
from ..link.registry import define, target_of
from ..patches.dead_stores import SHARING_FUNCTIONS
from ..patches.rewriting import after_inference
from .arrays import integers_in, item_pointer, unwrapped
from .handles import describe, require_integer_type
from .items import require_item
from .simulated_items import simulated_type

_I64 = ir.IntType(64)
_INTEGERS = types.int32, types.uint32, types.int64, types.uint64
_FLOATS = types.float32, types.float64
_ORDERS = {"load": "acquire", "store": "release"}
_COMPARISONS = {"min": "<", "max": ">", "cas": "=="}
_ALIGN = "make the dtype with np.dtype([...], align=True)"
_ATOMICS: list[Callable[..., Any]] = []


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

        def access(operation: str, order: str, *values: Any) -> Any:
            words = [builder.bitcast(value, word) for value in values]
            target = target_of(context)
            return target.access_anywhere(builder, operation, word.width, order, address, *words)

        if element in _FLOATS and name in _COMPARISONS:
            return _compare_floats(builder, access, _COMPARISONS[name], *args[2:])
        found = access(_operation(name, element), order, *args[2:])
        if name == "store":
            return context.get_dummy_value()
        return builder.bitcast(found, context.get_value_type(element))

    SHARING_FUNCTIONS.append(function)
    _ATOMICS.append(function)
    return define(function, typer, lower)


def _compare_floats(builder: Any, access: Callable[..., Any], relation: str, *values: Any) -> Any:
    """Emit a write of the last value, if the first has this relation to what is there.

    A processor compares bits, by which 0.0 and -0.0 differ, and a NaN equals itself.
    """
    seen = cgutils.alloca_once_value(builder, access("load", "acquire"))
    again, attempt, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(again)
    builder.position_at_end(again)
    old = builder.bitcast(bits := builder.load(seen), values[0].type)
    builder.cbranch(builder.fcmp_ordered(relation, values[0], old), attempt, done)
    builder.position_at_end(attempt)
    builder.store(found := access("cas", "acq_rel", bits, values[-1]), seen)
    builder.cbranch(builder.icmp_unsigned("==", found, bits), done, again)
    builder.position_at_end(done)
    return old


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
    if element not in _INTEGERS + _FLOATS:
        raise TypeError(
            f"{call}: the place must hold a 32- or 64-bit integer or float, "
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
    if (record.offset(name) | record.size) % _widest(element):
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


@after_inference
class _RefuseMisalignedParts:
    """A field that is a record or an array has a type that does not tell where it starts."""

    def __init__(self, state: Any) -> None:
        self._state = state

    def match(self, function: Any, block: Any, typemap: Any, call_types: Any) -> bool:
        for call in block.find_exprs("call"):
            atomic: Any = getattr(typemap[call.func.name], "typing_key", None)
            if any(atomic is each for each in _ATOMICS):
                target: Any = dict(call.kws).get("target") or next(iter(call.args), None)
                flow = Flow(function, self._state)
                for statement in flow.statements if target else ():
                    field = _misaligned_field(statement, typemap)
                    if field and target.name in flow.derived([statement.target.name], _is_compound):
                        raise TypeError(
                            f"atomic.{atomic.__name__}(): field {field!r} is misaligned; {_ALIGN}"
                        )
        return False


def _is_compound(kind: Any) -> bool:
    return isinstance(kind, types.Record | types.Array)


def _widest(kind: Any) -> int:
    """The bytes of the widest number in a type that an atomic can reach, or 1."""
    if isinstance(kind, types.Record):
        return max(_widest(member) for _, member in kind.members)
    if isinstance(kind, types.Array):
        return _widest(kind.dtype)
    return kind.bitwidth // 8 if kind in _INTEGERS + _FLOATS else 1


def _misaligned_field(statement: Any, typemap: Any) -> str | None:
    """The record or array that a statement takes from a record, if it starts misaligned."""
    if operation_of(statement) not in ("getattr", "static_getitem"):
        return None
    kind = typemap[statement.value.value.name]
    record = kind.dtype if isinstance(kind, types.Array) else kind
    name = statement.value.attr if operation_of(statement) == "getattr" else statement.value.index
    if isinstance(record, types.Record) and isinstance(name, str) and name in record.fields:
        field = record.typeof(name)
        if _is_compound(field) and (record.offset(name) | record.size) % _widest(field):
            return name
    return None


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
