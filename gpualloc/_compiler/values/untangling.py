"""Copying between two arrays that overlap in any way, with no memory to spare.

Each item of the target takes one item of the source, which may itself be an item of the target.
Those links form *paths* and *cycles*. A path is copied from the item that nothing reads, and a
cycle is turned by swaps from its lowest address.
"""

from typing import Any

from numba.core import types
from numba.core.typing import signature

from ..link.registry import define, plain
from . import items
from .arrays import address_of, load_item


def _start_of(array: Any) -> Any:
    """The address of the item with no index above 0."""


def _move(array: Any, target: int, source: int, is_swap: bool) -> None:
    """Copy or exchange items of the array's dtype, at two addresses."""


def _lower_move(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    kind, pointer = sig.args[0], context.get_data_type(sig.args[0].dtype).as_pointer()
    places = [builder.inttoptr(address, pointer) for address in args[1:3]]
    values = [load_item(context, builder, kind, each) for each in places]
    old, new = (items.read_value(context, builder, v, kind.dtype, kind.dtype) for v in values)
    items.store_in_array(builder, kind, places[0], new)
    with builder.if_then(args[3]):
        items.store_in_array(builder, kind, places[1], old)
    return context.get_dummy_value()


def _lower_start_of(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return address_of(context, builder, *sig.args, *args)


define(_start_of, lambda _, array: signature(types.int64, array), _lower_start_of)
define(_move, lambda _, *kinds: signature(types.none, *kinds), _lower_move)


@plain(types.UniTuple(types.int64, 2))
def _bounds(array: Any) -> tuple[int, int]:
    """The addresses of the lowest item and the highest."""
    low = high = _start_of(array)
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high


@plain(types.int64)
def _partner(address: int, one: Any, other: Any) -> int:
    """The item of `other` with the indices that the address has in `one`, or 0."""
    offset, found, above = address - _bounds(one)[0], _start_of(other), 1 << 62
    while offset >= 0:  # along each axis, from the one with the longest steps
        axis, step = 0, 0
        for k in range(one.ndim):
            if one.shape[k] > 1 and step < abs(one.strides[k]) < above:
                axis, step = k, abs(one.strides[k])
        if step == 0:
            return found if offset == 0 else 0
        index, last = offset // step, one.shape[axis] - 1
        if index > last:
            break
        found += (index if one.strides[axis] > 0 else last - index) * other.strides[axis]
        offset, above = offset - index * step, step
    return 0


def untangle(target: Any, source: Any) -> bool:
    """Returns False, and does nothing, if a loop over the indices gives the right result."""
    is_shifted, is_in_order, above = True, True, 1 << 62
    for axis in range(target.ndim):
        if target.shape[axis] > 1:
            if source.strides[axis] == 0:
                return False
            is_shifted &= target.strides[axis] == source.strides[axis]
            is_in_order &= abs(target.strides[axis]) < above
            above = abs(target.strides[axis])
    (low, high), (source_low, source_high) = _bounds(target), _bounds(source)
    if (is_shifted and is_in_order) or high < source_low or source_high < low:
        return False
    for number in range(target.size):
        first, rest = _start_of(target), number
        for axis in range(target.ndim):
            first += rest % target.shape[axis] * target.strides[axis]
            rest //= target.shape[axis]
        is_read = _partner(first, source, target) != 0
        here = 0 if is_read else first
        if is_read and not is_shifted:  # a shift has no cycles
            here = _partner(first, target, source)
            for _ in range(target.size):
                if here <= first:
                    break
                here = _partner(here, target, source)
        for _ in range(target.size if here == first else 0):
            there = _partner(here, target, source)
            if (there == 0) | (there == first):
                break
            _move(target, here, there, is_read)
            here = there
    return True
