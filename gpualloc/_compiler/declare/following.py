"""Puts the calls of `places` round each statement that can move or replace a container's items.

That is a method with an `Effect`, or a call of a user's function that is given a list. Only the
variables that are read afterwards, and that may have come from a container, are treated.

A record refers to a place, as in NumPy, and so it shows whatever is later written there. But one
that is then stored back whole, as in a swap, is meant to keep its value, and is rescued.
"""

import functools
from typing import Any, NamedTuple

from numba import prange
from numba.core import types

from ..link.registry import MEANINGS
from ..patches.rewriting import after_inference
from . import places
from .flow import Flow, Rewriter, has_part, is_a, operation_of
from .lifetimes import can_point_into_a_record, method_called
from .methods import Effect
from .references import OPERATORS, function_for
from .types import ContainerType


class _Change(NamedTuple):
    effect: Effect
    holders: list[str]
    """The variables that have the containers."""
    integers: list[Any]
    """The method's, each a variable's name or a default."""
    item: str | None


def _can_lead_to_items(kind: Any) -> bool:
    if type(kind) is types.Opaque:  # one of numba-cuda-mlir's, such as the pair from a loop's step
        return True
    return has_part(kind, lambda part: isinstance(part, types.Record | types.Array | ContainerType))


def _can_follow(kind: Any) -> bool:
    if isinstance(kind, types.EnumerateType | types.ZipType):
        return has_part(kind, lambda part: isinstance(part, types.ArrayIterator))
    parts = kind if isinstance(kind, types.BaseTuple) else ()
    return can_point_into_a_record(kind) and not any(type(p) is types.Opaque for p in parts)


def _scalars(kind: Any) -> set[Any]:
    """The types that an array over a container's items, or over their fields, can hold."""
    if isinstance(kind, types.Array):
        return _scalars(kind.dtype)
    members = kind.members if isinstance(kind, types.Record) else []
    return {kind}.union(*(_scalars(member) for _, member in members))


class _Function(Flow):
    def change_by(self, statement: Any) -> _Change | None:
        if is_a(statement, "SetItem") or is_a(statement, "StaticSetItem"):
            container = statement.target.name
            method = getattr(self.typemap[container], "methods", {}).get("__setitem__")
            index = statement.index if is_a(statement, "SetItem") else statement.index_var
            item = statement.value.name
            return method and _Change(method.effect, [container], [index.name], item)
        if operation_of(statement) != "call":
            return None
        call = statement.value
        if method := method_called(statement, self.typemap):
            container = self._receiver(call.func.name)
            if not container or call.vararg:
                return _Change(method.effect, [container], [], None) if container else None
            integers, item = method.operands(call.args, dict(call.kws))
            names = [getattr(each, "name", each) for each in integers]
            return _Change(method.effect, [container], names, item and item.name)
        key = getattr(self.typemap[call.func.name], "typing_key", None)
        lists = [v.name for v in call.list_vars() if places.list_types(self.typemap[v.name])]
        if lists and not any(key is each for each in (*MEANINGS, *OPERATORS, enumerate, zip)):
            return _Change(Effect.GROWS | Effect.SHRINKS, lists, [], None)
        return None

    def _receiver(self, bound: str) -> str | None:
        """The variable from which a bound method was taken."""
        for each in self.statements:
            if is_a(each, "Assign") and each.target.name == bound:
                if operation_of(each) == "getattr":
                    return str(each.value.value.name)
                if is_a(each.value, "Var"):
                    return self._receiver(each.value.name)
        return None

    @functools.cached_property
    def suspects(self) -> set[str]:
        """The variables that may point into a container. Beside a list, an argument may."""
        names = {each.target.name for each in self.statements if is_a(each, "Assign")}
        roots = {n for n in names if has_part(self.typemap[n], _is_container)}
        arguments = [s.target.name for s in self.statements if is_a(getattr(s, "value", 0), "Arg")]
        lists = [each for name in arguments for each in places.list_types(self.typemap[name])]
        held = set().union(*(_scalars(each.element) for each in lists))
        for name in arguments:
            if has_part(self.typemap[name], lambda part: _holds_one_of(part, held)):
                roots.add(name)
        return {n for n in self.derived(roots, _can_lead_to_items) if _can_follow(self.typemap[n])}

    def shared_by_threads(self, block: Any) -> set[str]:
        """The variables from outside a parallel loop round this block, which it may not assign."""
        named = [each for each in self.statements if _names_prange(each)]
        if not named:
            return set()
        ranges = self.derived((s.target.name for s in named), _is_a_range)
        blocks, lifetime = self.function.blocks, self.function.variable_lifetime
        loops = lifetime.cfg.in_loops(next(k for k, each in blocks.items() if each is block))
        steps = [(p.header, e) for p in loops for e in blocks[p.header].find_exprs("iternext")]
        return set().union(*(lifetime.livemap[k] for k, step in steps if step.value.name in ranges))

    def require_no_stranded_loop(self, block: Any, statement: Any, change: _Change) -> None:
        """numba-cuda-mlir's iterator over an array cannot be given a new address."""
        method = method_called(statement, self.typemap)
        if not (method and Effect.GROWS in method.effect):
            return
        views = self.derived(change.holders, _can_lead_to_items) & self.suspects
        loops = self.derived(views, _is_a_foreign_loop) - views
        if loops and loops & self.needed_after(block, statement):
            raise TypeError(
                f"{statement.loc.short()}: under numba-cuda-mlir a list cannot grow in a loop over "
                "its view(); loop over the list itself, or over the view's indices"
            )

    def is_stored_back(self, name: str, container: Any) -> bool:
        copies = self.passed_on(name)
        changes = [change for each in self.statements if (change := self.change_by(each))]
        return any(
            change.item in copies and self.typemap[change.holders[0]].element == container.element
            for change in changes
        )


def _is_container(kind: Any) -> bool:
    return isinstance(kind, ContainerType)


def _names_prange(statement: Any) -> bool:
    value = statement.value if is_a(statement, "Assign") else None
    if is_a(value, "Global") or is_a(value, "FreeVar"):
        return getattr(value, "value", None) is prange
    return operation_of(statement) == "getattr" and statement.value.attr == "prange"


def _is_a_foreign_loop(kind: Any) -> bool:
    return type(kind) is types.Opaque and kind.name.startswith("iter(array")


def _is_a_range(kind: Any) -> bool:
    return isinstance(kind, types.RangeType | types.RangeIteratorType)


def _holds_one_of(kind: Any, scalars: set[Any]) -> bool:
    if isinstance(kind, types.Array):
        return kind.dtype in scalars
    return isinstance(kind, types.Record) and kind in scalars


@after_inference
class _KeepReferencesTrue:
    def __init__(self, state: Any) -> None:
        self._state, self._seen = state, set[int]()
        self._has_containers = any(map(_is_container, state.typemap.values()))
        self._flow: _Function | None = None

    def match(self, function: Any, block: Any, typemap: Any, call_types: Any) -> bool:
        if not self._has_containers:
            return False
        flow = self._flow = self._flow or _Function(function, self._state)
        for statement in block.body:
            if id(statement) in self._seen:
                continue
            self._seen.add(id(statement))
            if (change := flow.change_by(statement)) and change.effect:
                flow.require_no_stranded_loop(block, statement, change)
                live = flow.suspects & flow.needed_after(block, statement)
                if live and (live := live - flow.shared_by_threads(block)):
                    self._found = flow, block, statement, change, sorted(live)
                    return True
        return False

    def apply(self) -> Any:
        flow, block, statement, change, live = self._found
        new = _Guards(self._state, block, statement, flow, live)
        integers = [k if isinstance(k, str) else new.constant(k) for k in change.integers]
        if Effect.REPLACES in change.effect and integers:
            new.rescue(change.holders[0], integers, change.item)
        if Effect.FREES in change.effect:
            new.outlive(change.holders)
        if change.effect & (Effect.GROWS | Effect.SHRINKS):
            at = integers[0] if integers else new.constant(places.AT_THE_END)
            new.follow(change.holders, at, may_copy=Effect.SHRINKS in change.effect)
        else:
            new.added.append(statement)
        return new.finish()


class _Guards(Rewriter):
    """Assigns the `live` variables anew. One that is returned cannot point to the stack."""

    def __init__(self, state: Any, block: Any, statement: Any, flow: _Function, live: list[str]):
        super().__init__(state, block, statement)
        self._flow, self._live, self._kinds = flow, live, flow.typemap
        self._pointers = [name for name in live if self._is_a_pointer(name)]
        self._returned = {name for name in live if flow.returning(flow.passed_on(name))}

    def _is_a_pointer(self, name: str | None) -> bool:
        return name is not None and isinstance(self._kinds[name], types.Record | types.Array)

    def _held(self) -> str:
        return self.tuple_of(n for n in self._live if can_point_into_a_record(self._kinds[n]))

    def _renew(self, name: str, function: Any, *others: str) -> None:
        self.call(function, self._kinds[name], name, *others, to=name)

    def rescue(self, container: str, integers: list[str], item: str | None) -> None:
        kind = self._kinds[container]
        for name in self._pointers if places.has_references(kind) else ():
            if not self._flow.is_stored_back(name, kind):
                continue
            if name in self._returned:
                raise TypeError(
                    f"{self._statement.loc.short()}: this can replace a record that is later both "
                    "stored and returned; return its fields instead"
                )
            finder: Any = function_for(kind, "_find")
            address = self.call(finder, types.int64, container, *integers)
            source = [item] if item and self._is_a_pointer(item) else []
            self._renew(name, places.rescue, container, address, self._held(), *source)

    def outlive(self, holders: list[str]) -> None:
        for name in self._pointers:
            if name not in self._returned:
                self._renew(name, places.outlive, self.tuple_of(holders), self._held())

    def follow(self, holders: list[str], at: str, may_copy: bool) -> None:
        holder = self.tuple_of(holders)
        words = types.UniTuple(types.int64, 2 * len(places.list_types(self._kinds[holder])))
        before = self.call(places.extents, words, holder)
        self.added.append(self._statement)
        for name in self._live:
            is_copyable = may_copy and name in self._pointers and name not in self._returned
            self._renew(name, places.follow, holder, before, at, *[self._held()] * is_copyable)
