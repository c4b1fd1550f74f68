"""Keeping a record, a vector or a view true while the container that it came from changes.

Such a value is a pointer. These functions go round a change, and give the value's new form:

- `follow` points it to where its item has moved, or to a copy if the item has left a list.
- `rescue` points it to a copy if its item is about to be replaced.

A copy is a cell of the stack that none of the values in `held` points into. `following` decides
where the calls go.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import signature

from ..link.registry import call, define, device
from ..link.units import KERNELS_CALL
from ..values import items
from ..values.arrays import size_of
from ..values.dtypes import vector_shape
from .lifetimes import free_cell
from .sequences import extent_of, is_list
from .types import Site

_I64 = ir.IntType(64)
AT_THE_END = (1 << 63) - 1
"""In place of the index at which a list changes."""


@device
def new_place(
    p: int, data: int, length: int, new_data: int, new_length: int, itemsize: int, at: int
) -> tuple[int, int]:
    """For a pointer into one item: its new value, and the item's address if it has left the list.

    An insertion takes a pointer along with its item. After `pop(k)` a pointer keeps its place, as
    in NumPy, unless that place has gone and its item has not.
    """
    offset = p - data
    if not 0 <= offset < length * itemsize:
        return p, 0
    k = min(max(at + length, 0) if at < 0 else at, length)
    if (new_length > length) & (offset >= k * itemsize):
        offset += itemsize
    elif (new_length < length) & (k < new_length) & (offset >= new_length * itemsize):
        offset -= itemsize
    if offset < new_length * itemsize:
        return new_data + offset, 0
    return new_data + offset, new_data + offset - offset % itemsize


KERNELS_CALL.add(new_place)


def extents(holder: Any) -> Any:
    """The address and the length of each list in a tuple."""


def follow(value: Any, holder: Any, before: Any, at: int, held: Any = None) -> Any:
    """After a change to the lists, whose `extents` were `before`. Only with `held` may it copy."""


def outlive(value: Any, holder: Any, held: Any) -> Any:
    """As `follow`, before the lists are freed."""


def rescue(value: Any, container: Any, item: int, held: Any, source: Any = None) -> Any:
    """Before the item at this address is removed, or is overwritten with `source`."""


def _members(builder: Any, kind: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    return zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)


def list_types(kind: Any) -> list[Any]:
    if isinstance(kind, types.BaseTuple):
        return [each for part in kind for each in list_types(part)]
    return [kind] * is_list(kind)


def _lists(context: Any, builder: Any, kind: Any, value: Any) -> list[Site]:
    if isinstance(kind, types.BaseTuple):
        return [s for m in _members(builder, kind, value) for s in _lists(context, builder, *m)]
    return [Site(context, builder, kind, value)] * is_list(kind)


def _repointed(builder: Any, value: Any, change: Callable[[Any], Any]) -> Any:
    """The value, with a change to the address in each of its pointers."""
    if isinstance(value.type, ir.PointerType):
        return builder.inttoptr(change(builder.ptrtoint(value, _I64)), value.type)
    for k in range(len(value.type.elements) if isinstance(value.type, ir.Aggregate) else 0):
        member = _repointed(builder, builder.extract_value(value, k), change)
        value = builder.insert_value(value, member, k)
    return value


def _with_pointer(site: Site, kind: Any, value: Any, change: Callable[[Any, Any], Any]) -> Any:
    """Change the address of a record or an array, given that and whether it is inside one item."""
    context, builder, container, _ = site
    if isinstance(kind, types.BaseTuple):
        parts = [_with_pointer(site, *each, change) for each in _members(builder, kind, value)]
        return context.make_tuple(builder, kind, parts)
    if not isinstance(kind, types.Array):  # a record, or something like an array's iterator
        is_inside = cgutils.true_bit if isinstance(kind, types.Record) else cgutils.false_bit
        return _repointed(builder, value, lambda p: change(p, is_inside))
    array = cgutils.create_struct_proxy(kind)(context, builder, value)
    is_inside = cgutils.true_bit if isinstance(kind, types.NestedArray) else cgutils.false_bit
    if kind.layout == "C" and kind.ndim <= len(vector_shape(container.element)):
        nbytes = builder.mul(array.nitems, array.itemsize)
        is_inside = builder.icmp_signed("<=", nbytes, size_of(context, container.element))
    array.data = _repointed(builder, array.data, lambda p: change(p, is_inside))
    return array._getvalue()


def _in_a_copy(site: Site, p: Any, item: Any, is_needed: Any, held: Any) -> Any:
    """Emit the address that corresponds to `p` in a copy of the item, if that is needed."""
    context, builder, kind, _ = site
    result = cgutils.alloca_once_value(builder, p)
    with builder.if_then(is_needed, likely=False):
        cell = free_cell(builder, size_of(context, kind.element).constant, held)
        found = items.read(context, builder, item, kind.element)
        pieces = items.read_value(context, builder, found, kind.element, kind.element)
        items.write_through(builder, cell, pieces)
        builder.store(builder.add(builder.ptrtoint(cell, _I64), builder.sub(p, item)), result)
    return builder.load(result)


def _follow(site: Site, kind: Any, value: Any, extents: list[Any], at: Any, held: Any) -> Any:
    builder, itemsize = site.builder, size_of(site.context, site.kind.element)

    def change(p: Any, is_inside: Any) -> Any:
        index = builder.select(is_inside, at, _I64(AT_THE_END))
        both = call(site.context, builder, new_place, (p, *extents, itemsize, index))
        p, item = cgutils.unpack_tuple(builder, both)
        if held is None or not has_references(site.kind) or isinstance(kind, types.BaseTuple):
            return p
        has_left = builder.and_(is_inside, cgutils.is_not_null(builder, item))
        return (
            _in_a_copy(site, p, item, has_left, held) if is_inside is not cgutils.false_bit else p
        )

    return _with_pointer(site, kind, value, change)


def has_references(kind: Any) -> bool:
    return isinstance(kind.element, types.Record | types.NestedArray)


def _lower_extents(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    words = [w for site in _lists(context, builder, *sig.args, *args) for w in extent_of(site)]
    return context.make_tuple(builder, sig.return_type, words)


def _lower_follow(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    value, holder, before, at, held = (*args, None)[:5]
    words = cgutils.unpack_tuple(builder, before)
    for k, site in enumerate(_lists(context, builder, sig.args[1], holder)):
        both = [*words[2 * k : 2 * k + 2], *extent_of(site)]
        value = _follow(site, sig.args[0], value, both, at, held)
    return _borrowed(context, builder, sig.return_type, value)


def _lower_outlive(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    (site,) = _lists(context, builder, sig.args[1], args[1])
    data, length = extent_of(site)
    both = [data, length, data, _I64(0)]
    value = _follow(site, sig.args[0], args[0], both, _I64(AT_THE_END), args[2])
    return _borrowed(context, builder, sig.return_type, value)


def _lower_rescue(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    site, (value, _, item, held, *source) = Site(context, builder, sig.args[1], args[1]), args
    is_lost = cgutils.is_not_null(builder, item)
    if source:  # `a[k] = x` loses nothing if x is that very item
        data = source[0]
        if isinstance(sig.args[4], types.Array):
            data = cgutils.create_struct_proxy(sig.args[4])(context, builder, data).data
        is_lost = builder.and_(
            is_lost, builder.icmp_signed("!=", builder.ptrtoint(data, _I64), item)
        )

    def change(p: Any, is_inside: Any) -> Any:
        itemsize = size_of(context, site.kind.element)
        is_there = builder.icmp_unsigned("<", builder.sub(p, item), itemsize)
        return _in_a_copy(
            site, p, item, builder.and_(is_lost, builder.and_(is_there, is_inside)), held
        )

    return _borrowed(
        context, builder, sig.return_type, _with_pointer(site, sig.args[0], value, change)
    )


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if context.enable_nrt:
        context.nrt.incref(builder, kind, value)
    return value


def _type_extents(context: Any, holder: Any) -> Any:
    return signature(types.UniTuple(types.int64, 2 * len(list_types(holder))), holder)


def _type_change(context: Any, value: Any, *others: Any) -> Any:
    plain = [types.int64 if isinstance(each, types.Integer) else each for each in others]
    return signature(value, value, *plain)


define(extents, _type_extents, _lower_extents)
define(follow, _type_change, _lower_follow)
define(outlive, _type_change, _lower_outlive)
define(rescue, _type_change, _lower_rescue)
