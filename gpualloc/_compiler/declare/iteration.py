"""Iterating over a container, one *run* of consecutive items at a time.

The work takes a state, which starts as zeros, and the address of some words on the stack. It
returns the new state, the next run's address, and how many items that has, which is 0 at the end.
"""

import contextlib
import functools
import typing
from collections.abc import Callable
from collections.abc import Iterator as Generator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.extending import lower_builtin, models, register_model

from ..._primitives.instruction import F
from ..link.registry import lasting_cell, lasting_copy
from ..link.signatures import Function, llvm_type, numba_type
from ..link.units import KERNELS_CALL
from ..values import items
from ..values.arrays import size_of
from ..values.simulated_items import simulated_get
from .types import IterableType, Iterator, Site

_I64 = ir.IntType(64)


class Runs(NamedTuple):
    work: Function
    state: Any
    """`int`, or a named tuple's class."""
    scratch_words: int


def runs(work: Function, scratch_words: int = 0) -> Callable[[F], F]:
    """Declare a container's `__iter__`."""
    state = typing.get_args(work.__annotations__["return"])[0]
    KERNELS_CALL.add(work)

    def simulate(container: Any) -> Generator[Any]:
        now = 0 if state is int else state(*[0] * len(state._fields))
        scratch, count, dtype = np.empty(scratch_words, np.int64), 1, container._dtype
        while count:
            now, address, count = container._run("iter", work, now, scratch.ctypes.data)
            yield from (simulated_get(address + k * dtype.itemsize, dtype) for k in range(count))

    def declare(function: F) -> F:
        iterate = functools.wraps(function)(simulate)
        vars(iterate)["declared"] = Runs(work, state, scratch_words)
        return typing.cast(F, iterate)

    return declare


@register_model(Iterator)
class _IteratorModel(models.StructModel):  # type: ignore[misc]
    """`cursor` is the next item's address, and `limit` the address after its run."""

    def __init__(self, manager: Any, kind: Iterator) -> None:
        state = numba_type(kind.container.methods["__iter__"].state)
        cells = {"state": state, "cursor": types.int64, "limit": types.int64}
        members = [(name, types.EphemeralPointer(each)) for name, each in cells.items()]
        super().__init__(
            manager, kind, [("of", kind.container), ("scratch", types.int64), *members]
        )


def _begin(site: Site) -> Any:
    builder, declared = site.builder, site.kind.methods["__iter__"]
    it = site.context.make_helper(builder, Iterator(site.kind))
    it.of, it.state = site.value, lasting_copy(builder, llvm_type(numba_type(declared.state))(None))
    it.cursor, it.limit = lasting_copy(builder, _I64(0)), lasting_copy(builder, _I64(0))
    if declared.scratch_words:
        scratch = lasting_cell(builder, ir.ArrayType(_I64, declared.scratch_words))
        it.scratch = builder.ptrtoint(scratch, _I64)
    return it


@contextlib.contextmanager
def _if_there_is_an_item(site: Site, it: Any) -> Generator[tuple[Any, Any]]:
    """Emit one step. The body gets whether there is an item, and the item."""
    context, builder, kind, _ = site
    itemsize = size_of(context, kind.element)

    def is_inside_a_run() -> Any:
        return builder.icmp_signed("!=", builder.load(it.cursor), builder.load(it.limit))

    with builder.if_then(builder.not_(is_inside_a_run()), likely=False):
        run = site.run(kind.methods["__iter__"].work, builder.load(it.state), it.scratch)
        state, address, count = cgutils.unpack_tuple(builder, run)
        builder.store(state, it.state)
        builder.store(address, it.cursor)
        builder.store(builder.add(address, builder.mul(count, itemsize)), it.limit)
    with builder.if_then(has_item := is_inside_a_run(), likely=True):
        builder.store(builder.add(cursor := builder.load(it.cursor), itemsize), it.cursor)
        yield has_item, items.read(context, builder, cursor, kind.element)


@contextlib.contextmanager
def each_item(site: Site, count: Any) -> Generator[tuple[Any, Any]]:
    """Emit a loop over the first items. Its body gets each one's index, and the item."""
    it = _begin(site)
    with (
        cgutils.for_range(site.builder, count) as loop,
        _if_there_is_an_item(site, it) as (_, item),
    ):
        yield loop.index, item


@lower_builtin("getiter", IterableType)  # type: ignore[untyped-decorator]
def _lower_begin(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _begin(Site(context, builder, *signature.args, *args))._getvalue()


@lower_builtin("iternext", Iterator)  # type: ignore[untyped-decorator]
def _lower_next(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    it = context.make_helper(builder, *signature.args, *args)
    result = context.make_helper(builder, signature.return_type)
    site = Site(context, builder, signature.args[0].container, it.of)
    with _if_there_is_an_item(site, it) as (has_item, item):
        result.first = item
    result.second = has_item
    return result._getvalue()
