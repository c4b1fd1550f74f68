"""Keeps what a method returns on the stack from being used after it has gone.

Each such call in the source has one *cell*, which ends when the function returns and is overwritten
when the call runs again. A writer's state may outlast neither. A popped record may outlast the
second: where variables may still hold earlier results, the call gets one cell more than they have
pointers, and each turn takes a cell that none of them points into.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import signature

from ..link.registry import define, lasting_cell
from ..patches.rewriting import after_inference
from ..values import items
from .flow import Flow, Rewriter, has_part, operation_of
from .types import ContainerType

_I64 = ir.IntType(64)


def _copy_apart(record: Any, held: Any) -> Any:
    """A copy of the record, in a cell that nothing in the tuple `held` points into."""
    return record.copy()


def free_cell(builder: Any, nbytes: int, held: Any) -> Any:
    """Emit a cell that no pointer in the value `held` leads into."""
    pointers = [builder.ptrtoint(each, _I64) for each in _pointers_in(builder, held)]
    # Cells of whole 16-byte words are aligned for any field.
    cell_type = ir.ArrayType(ir.VectorType(_I64, 2), -(-nbytes // 16))
    cells = lasting_cell(builder, ir.ArrayType(cell_type, len(pointers) + 1))
    chosen, *others = (cgutils.gep_inbounds(builder, cells, 0, k) for k in range(len(pointers) + 1))
    for cell in others:
        start, is_taken = builder.ptrtoint(cell, _I64), cgutils.false_bit
        for each in pointers:
            is_inside = builder.icmp_unsigned("<", builder.sub(each, start), _I64(nbytes))
            is_taken = builder.or_(is_taken, is_inside)
        chosen = builder.select(is_taken, chosen, cell)
    return chosen


def _lower_copy_apart(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    (record, held), kind = args, sig.return_type
    cell = free_cell(builder, kind.size, held)
    items.write_through(builder, cell, items.read_value(context, builder, record, kind, kind))
    return builder.bitcast(cell, record.type)


def _pointers_in(builder: Any, value: Any) -> Iterator[Any]:
    if isinstance(value.type, ir.PointerType):
        yield value
    elif isinstance(value.type, ir.Aggregate):
        for k in range(len(value.type.elements)):
            yield from _pointers_in(builder, builder.extract_value(value, k))


define(_copy_apart, lambda _, record, held: signature(record, record, held), _lower_copy_apart)


def can_point_into_a_record(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(can_point_into_a_record, kind))
    if isinstance(kind, types.Optional):
        return can_point_into_a_record(kind.type)
    return isinstance(kind, types.Record | types.Array | types.ArrayIterator)


def _has_a_state(kind: Any) -> bool:
    def is_one(part: Any) -> bool:
        return isinstance(part, ContainerType) and part.reference._holds not in (None, int)

    return has_part(kind, is_one)


def method_called(statement: Any, typemap: Any) -> Any:
    """The declaration of the container's method that a statement calls, or None."""
    callee = typemap[statement.value.func.name] if operation_of(statement) == "call" else None
    is_ours = isinstance(callee, types.BoundFunction) and isinstance(callee.this, ContainerType)
    return callee.typing_key.declared if is_ours else None  # type: ignore[union-attr]


def _check_state(flow: Flow, block: Any, opening: Any, name: str) -> None:
    copies = flow.derived([opening.target.name], _has_a_state)
    if flow.returning(copies) or flow.function.is_generator:
        fault = "must stay in the function that opened it. Open it in the caller, and pass it on"
    elif any(kind.mutable and _has_a_state(kind) for kind in flow.typemap.values()):
        fault = "cannot be kept in a list or a dict"
    elif copies & flow.needed_after(block, opening):
        fault = (
            "is still used after that call has opened another. Close each before the next, "
            f"or open them with two calls of {name}()"
        )
    else:
        return
    raise TypeError(f"the {name} opened at {opening.loc.short()} {fault}")


def _holders_of_earlier_records(flow: Flow, block: Any, call: Any, name: str) -> set[str]:
    """Returning one is refused. That follows only the steps that are sure to pass it on."""
    if escape := flow.returning(flow.passed_on(call.target.name)):
        raise TypeError(
            f"{escape.loc.filename}:{escape.loc.line}: a record from {name}() lasts only until its "
            "function returns, so it cannot be returned; return its fields instead"
        )
    derived = flow.derived([call.target.name], can_point_into_a_record)
    return derived & flow.needed_after(block, call)


@after_inference
class _KeepStackResults:
    """Turns `x = items.pop()` into `x = _copy_apart(items.pop(), held)` where that is needed."""

    def __init__(self, state: Any) -> None:
        self._state, self._seen = state, set[int]()

    def match(self, function: Any, block: Any, typemap: Any, call_types: Any) -> bool:
        for statement in block.body:
            method = method_called(statement, typemap)
            if method and method.result.is_on_the_stack and id(statement.value) not in self._seen:
                self._seen.add(id(statement.value))
                found = Flow(function, self._state), block, statement, method.name
                kind = method.result.type_for(typemap[statement.value.func.name].this)
                if isinstance(kind, ContainerType):
                    _check_state(*found)
                elif isinstance(kind, types.Record) and (
                    held := _holders_of_earlier_records(*found)
                ):
                    self._found = block, statement, kind, sorted(held)
                    return True
        return False

    def apply(self) -> Any:
        block, statement, kind, held = self._found
        new = Rewriter(self._state, block, statement)
        popped = new.assign(statement.value, kind)
        new.call(_copy_apart, kind, popped, new.tuple_of(held), to=statement.target.name)
        return new.finish()
