"""Compiling copies between arrays, and the exchange of two items that sorting needs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.typing import signature

from ..._primitives.instruction import F
from ..declare.sequences import is_list
from ..declare.types import ContainerType, Site
from ..link.registry import call_plain, define
from . import items
from .arrays import address_of, item_pointer, shape_of, simulated_array
from .dtypes import array_of
from .handles import describe
from .untangling import untangle


def _require_array(given: Any, what: str, is_written: bool = True) -> None:
    if not isinstance(given, types.Array):
        raise TypeError(f"{what} must be an array, not {describe(given)}")
    if is_written and not given.mutable:
        raise TypeError(f"{what} is read-only")


def require_copy_types(target: Any, source: Any) -> None:
    _require_array(target, "copy_array(): target")
    _require_array(source, "copy_array(): source", is_written=False)
    if not items.fits(source.dtype, target.dtype):
        raise TypeError(
            f"copy_array(): source must fit {describe(target.dtype)}, "
            f"but holds {describe(source.dtype)}"
        )


def _has_places(kind: Any) -> bool:
    """Whether it is a list or a row."""
    return isinstance(kind, ContainerType) and "__setitem__" in kind.methods


def require_sort_types(*given: Any) -> None:
    keys, values = (array_of(each.element) if _has_places(each) else each for each in given)
    _require_array(keys, "sort_array(): keys")
    if keys.ndim != 1 or not isinstance(keys.dtype, types.Boolean | types.Integer | types.Float):
        raise TypeError(
            f"sort_array(): keys must be a 1-d array of real numbers, not {describe(given[0])}"
        )
    if values != types.none:
        _require_array(values, "sort_array(): values")
        if values.ndim == 0:
            raise TypeError("sort_array(): values needs an axis, with an item for each key")


def copying_function(function: F) -> F:
    def typer(context: Any, target: Any, source: Any) -> Any:
        require_copy_types(target, source)
        return signature(types.boolean, target, source)

    return define(function, typer, _lower_copy)


def _lower_copy(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    target, source = ((context, builder, *each) for each in zip(sig.args, args, strict=True))
    if sig.args[0].ndim != sig.args[1].ndim:
        return cgutils.false_bit
    shape, is_equal = shape_of(*target), cgutils.true_bit
    for pair in zip(shape, shape_of(*source), strict=True):
        is_equal = builder.and_(is_equal, builder.icmp_signed("==", *pair))
    is_left = cgutils.alloca_once_value(builder, is_equal)
    if sig.args[0].dtype == sig.args[1].dtype and {each.layout for each in sig.args} != {"C"}:
        with builder.if_then(is_equal, likely=True):
            builder.store(builder.not_(call_plain(context, builder, untangle, sig, args)), is_left)
    with builder.if_then(builder.load(is_left), likely=True):
        # If the target is the source shifted, go the way that reads each item before writing it.
        is_above = builder.icmp_signed(">", address_of(*target), address_of(*source))
        strides = context.make_array(sig.args[0])(context, builder, args[0]).strides
        backwards = [
            builder.xor(is_above, cgutils.is_neg_int(builder, stride))
            for stride in cgutils.unpack_tuple(builder, strides, len(shape))
        ]
        with cgutils.loop_nest(builder, shape, cgutils.intp_t) as steps:
            indices = [
                builder.select(is_backwards, builder.add(extent, builder.not_(step)), step)
                for step, extent, is_backwards in zip(steps, shape, backwards, strict=True)
            ]
            pieces = items.read_from_array(
                context, builder, args[1], sig.args[1], sig.args[0].dtype, *indices
            )
            items.store_in_array(builder, sig.args[0], item_pointer(*target, indices), pieces)
    return is_equal


def swap_items(array: Any, i: int, j: int) -> None:
    """Exchange two items, or two rows. An array of None has none."""
    if isinstance(array, np.ndarray):
        array[[i, j]] = array[[j, i]]
    elif array is not None:
        one, other = (simulated_array(array._find(k), (1,), array._dtype) for k in (i, j))
        one[:], other[:] = other.copy(), one.copy()


def _lower_swap(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    kind, (array, *places) = sig.args[0], args
    if isinstance(kind, ContainerType):
        addresses = [Site(context, builder, kind, array).call("_find", k) for k in places]
        values = [items.read(context, builder, each, kind.element) for each in addresses]
        both = [items.read_value(context, builder, v, kind.element, kind.element) for v in values]
        for address, pieces in zip(addresses, reversed(both), strict=True):
            items.write(context, builder, address, pieces)
    elif kind != types.none:
        inner = shape_of(context, builder, kind, array)[1:]
        with cgutils.loop_nest(builder, inner, cgutils.intp_t) as rest:
            both = [
                items.read_from_array(context, builder, array, kind, kind.dtype, k, *rest)
                for k in places
            ]
            for k, pieces in zip(places, reversed(both), strict=True):
                there = item_pointer(context, builder, kind, array, [k, *rest])
                items.store_in_array(builder, kind, there, pieces)
    return context.get_dummy_value()


define(swap_items, lambda _, a, i, j: signature(types.none, a, types.intp, types.intp), _lower_swap)


def sorting_function(sort: Callable[[Any, Any, int], None]) -> Callable[[F], F]:
    """Compile `function(keys[, values])` as the plain function `sort`, given a length too."""

    def typer(context: Any, keys: Any, *values: Any) -> Any:
        require_sort_types(keys, *values or [types.none])
        return signature(types.boolean, keys, *values)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kinds, args, lengths = (
            [*sig.args, types.none][:2],
            [*args, context.get_dummy_value()][:2],
            [],
        )
        for k, kind in enumerate(sig.args):
            site = Site(context, builder, kind, args[k])
            lengths.append(site.call("__len__") if _has_places(kind) else shape_of(*site)[0])
            if is_list(kind):
                kinds[k], args[k] = array_of(kind.element), site.call("view")
        is_equal = builder.icmp_signed("==", lengths[0], lengths[-1])
        with builder.if_then(is_equal, likely=True):
            call_plain(
                context,
                builder,
                sort,
                signature(types.none, *kinds, types.intp),
                [*args, lengths[0]],
            )
        return is_equal

    return lambda function: define(function, typer, lower)
