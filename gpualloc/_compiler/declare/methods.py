"""Declaring a container's methods, and the functions that make one in a kernel."""

import contextlib
import enum
import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import signature
from numba.np import numpy_support

from ..._primitives.instruction import F
from ..link.registry import TEMPLATES, define
from ..link.signatures import Function
from ..link.units import KERNELS_CALL
from ..values.arrays import size_of
from ..values.dtypes import ITEM_KINDS, element_type, fingerprint, item_dtype
from ..values.handles import (
    as_int64,
    call_on_heap,
    interpreted_handle,
    require_heap_type,
    require_integer_type,
    require_target,
)
from ..values.simulated_items import WrongShape
from . import roles, simulated_places
from .places import AT_THE_END
from .roles import Part, Result, Role
from .types import ContainerType, Site, container_type

_I64 = ir.IntType(64)
_SHOWN_AS = {"__contains__": "key in {}", "__getitem__": "{}[k]", "__setitem__": "{}[k] = x"}


class Effect(enum.Flag):
    """What a method does to the items that records, vectors and views may point to."""

    NONE = 0
    GROWS = enum.auto()
    """A list gains items, at the method's integer or else at its end, and all may move."""
    SHRINKS = enum.auto()
    FREES = enum.auto()
    REPLACES = enum.auto()
    """It overwrites or removes the item that the method `_find` gives for its integers."""


def _role_in(annotation: Any) -> Any:
    return getattr(annotation, "__metadata__", [None])[0]


class Method:
    """How one method is typed, emitted and simulated. Only its integers may have defaults."""

    template: Any
    """Numba's, once it is bound to a container."""

    def __init__(self, function: Function, work: Function | None, effect: Effect) -> None:
        self.effect = effect
        self.name, self.work, self._signature = function.__name__, work, inspect.signature(function)
        self._parameters = list(self._signature.parameters.values())[1:]
        self.roles: list[Role] = [_role_in(p.annotation) or Role() for p in self._parameters]
        returned = self._signature.return_annotation
        is_part = hasattr(returned, "_holds")
        self.result: Result = _role_in(returned) or (Part if is_part else Result)(returned)

    def _labels(self, reference: Any) -> list[str]:
        call = _SHOWN_AS.get(self.name, f"{self.name.strip('_')}()")
        return [f"{call.format(reference._title.split()[-1])}: {p.name}" for p in self._parameters]

    def _gathered(
        self, given: Sequence[Any], columns: int, join: Callable[[Any], Any]
    ) -> list[Any]:
        """The arguments, with those of `*values` made into one."""
        if not self._parameters or self._parameters[-1].kind != inspect.Parameter.VAR_POSITIONAL:
            return list(given)
        first, values = given[: len(self.roles) - 1], given[len(self.roles) - 1 :]
        if len(values) != columns:
            raise TypeError(
                f"{self.name}() takes a value for each of {columns} column{'s' * (columns > 1)}, "
                f"not {len(values)}"
            )
        return [*first, join(values) if columns > 1 else values[0]]

    def operands(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[list[Any], Any]:
        """Of a call's arguments: the integers, and the item to store or None."""
        (bound := self._signature.bind(None, *args, **named)).apply_defaults()
        pairs = list(zip(self.roles, bound.args[1:], strict=False))
        item = next((x for role, x in pairs if role.is_one_item), None)
        return [x for role, x in pairs if type(role) is Role], item

    def typer(self, context: Any, kind: ContainerType, *given: Any) -> Any:
        require_target(context, kind)
        gathered = self._gathered(given, len(kind.columns), types.Tuple)
        checks = zip(self.roles, gathered, self._labels(kind.reference), strict=False)
        wanted = [role.check(each, kind, label) for role, each, label in checks]
        if len(gathered) < len(given):
            wanted[-1:] = wanted[-1]
        return signature(self.result.type_for(kind), kind, *wanted)

    def lower(self, context: Any, builder: Any, sig: Any, args: Any) -> Any:
        site, columns = Site(context, builder, sig.args[0], args[0]), len(sig.args[0].columns)
        kinds = self._gathered(sig.args[1:], columns, types.Tuple)
        values = self._gathered(
            args[1:], columns, lambda v: context.make_tuple(builder, kinds[-1], v)
        )
        return self.emit(site, kinds, values)

    def emit(self, site: Site, kinds: Sequence[Any], values: Sequence[Any]) -> Any:
        def proceed(k: int, *words: Any) -> Any:
            if k == len(self.roles):
                return site.run(self.work, *words) if self.work else words[0]
            rest = functools.partial(proceed, k + 1, *words)
            if k >= len(values):
                return rest(_I64(self._parameters[k].default))
            return self.roles[k].emit(site, kinds[k], values[k], rest)

        return self.result.emit(site, proceed(0))

    def simulate(self, container: Any, *given: Any, **named: Any) -> Any:
        (bound := self._signature.bind(container, *given, **named)).apply_defaults()
        values = self._gathered(bound.args[1:], len(container._columns), tuple)
        arguments = list(zip(self.roles, values, self._labels(container), strict=True))
        with self._keeping_references(container, *self.operands(given, named)):
            try:
                result = self._simulate_from(container, arguments)
            except WrongShape as error:
                lost = roles.note_wrong_shape(container._argument._handle.origin, *error.args)
                if "_lose" in container._methods:
                    container._lose(lost)
                result = 0
            return simulated_places.handed_out(self.result.simulate(container, result))

    def _simulate_from(self, container: Any, arguments: list[Any], *words: Any) -> Any:
        if not arguments:
            return container._run(self.name, self.work, *words) if self.work else words[0]
        role, value, label = arguments[0]
        rest = functools.partial(self._simulate_from, container, arguments[1:], *words)
        return role.simulate(container, value, label, rest)

    @contextlib.contextmanager
    def _keeping_references(self, container: Any, integers: list[Any], item: Any) -> Iterator[None]:
        def extent() -> Any:
            return container._run("view", container._methods["view"].work)

        is_valid = all(isinstance(each, int | np.integer) for each in integers)
        if Effect.REPLACES in self.effect and container._dtype.kind == "V" and is_valid:
            simulated_places.rescue(container, container._find(*integers), item)
        before = extent() if self.effect & ~Effect.REPLACES else None
        if before and Effect.FREES in self.effect:
            simulated_places.follow(container, before, (before[0], 0), AT_THE_END)
        yield
        if before and Effect.FREES not in self.effect:
            simulated_places.follow(container, before, extent(), int((*integers, AT_THE_END)[0]))


def method(work: Function | None, effect: Effect = Effect.NONE) -> Callable[[F], F]:
    """Declare a method, whose body is only its docstring. Its annotations are `roles`.

    The generic device function `work` takes the heap's handle, the container's own words, the size
    of an item, what the reference holds if anything, and then the words of the arguments. With
    None, the method's one integer is the result.
    """

    def declare(function: F) -> F:
        declared = Method(function, work, effect)
        KERNELS_CALL.update([work] if work else [])

        @functools.wraps(function)
        def simulated(container: Any, *given: Any, **named: Any) -> Any:
            return declared.simulate(container, *given, **named)

        vars(simulated)["declared"] = declared
        declared.template = _bound(TEMPLATES[define(simulated, declared.typer, declared.lower)])
        return typing.cast(F, simulated)

    return declare


def _bound(unbound: Any) -> Any:
    class Bound(unbound):  # type: ignore[misc]
        def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
            found = super().generic((self.this, *args), kws)
            if found.pysig is None:  # it has `*values`
                return signature(found.return_type, *found.args[1:], recvr=self.this)
            return found.as_method()

    return Bound


def constructor(*works: Function) -> Callable[[F], F]:
    """Declare a function of a heap, a `dtype` and integers that returns a container of one word.

    The work takes the items' size, the dtype's fingerprint and the integers, and returns that word.
    The last of `works` serves a call that gives all the integers, and the one before it one fewer.
    """

    def declare(function: F) -> F:
        name, declared = function.__name__, inspect.signature(function)
        labels, reference = list(declared.parameters)[1:], declared.return_annotation
        KERNELS_CALL.update(works)

        def typer(context: Any, heap: Any, *args: Any) -> Any:
            require_heap_type(context, heap, name)
            given = dict(zip(labels, args, strict=False))
            for label in given.keys() - {"dtype"}:
                require_integer_type(given[label], f"{name}(): {label}")
                given[label] = types.int64
            element = element_type(given["dtype"], name, ITEM_KINDS)
            return signature(container_type(reference, heap, element), heap, *given.values())

        def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            kind, work = sig.return_type, works[len(args) - len(labels) - 2]
            mark = _I64(fingerprint(numpy_support.as_dtype(kind.element)))
            integers = [x for label, x in zip(labels, args[1:], strict=False) if label != "dtype"]
            given = size_of(context, kind.element), mark, *integers
            word = call_on_heap(context, builder, work, kind, args[0], *given)
            words = (
                *cgutils.unpack_tuple(builder, args[0]),
                builder.inttoptr(word, cgutils.voidptr_t),
            )
            return context.make_tuple(builder, kind, words)

        @functools.wraps(function)
        def simulated(*args: Any, **named: Any) -> Any:
            (bound := declared.bind(*args, **named)).apply_defaults()
            handle = interpreted_handle(h := bound.arguments.pop("h"), name)
            dtype = item_dtype(bound.arguments.pop("dtype"), name)
            integers = [as_int64(x, f"{name}(): {label}") for label, x in bound.arguments.items()]
            word = works[-1](handle, dtype.itemsize, fingerprint(dtype), *integers)
            return reference(h, (word,), (dtype,))

        return typing.cast(F, define(simulated, typer, lower))

    return declare
