"""The *roles* of a method's arguments and of its result, which its annotations name.

An argument's role checks its type, and says what the work gets for it. It passes those words to
`proceed`, which runs the work, and may then do more with the result. `emit` does that in compiled
code, and `simulate` beside it in the simulator.
"""

import ctypes
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba.core import cgutils, types

from ..._primitives.staging import LARGEST_STAGED
from ..link.registry import call, lasting_copy, target_of
from ..link.units import KERNELS_CALL
from ..values import items
from ..values import simulated_items as simulated
from ..values.arrays import address_of, array_over, host_address, shape_of, simulated_array, size_of
from ..values.dtypes import array_of, vector_shape
from ..values.handles import as_int64, describe, require_integer_type
from . import sequences
from .types import ContainerType, Site, container_type

Proceed = Callable[..., Any]
BUFFERED_ITEMSIZES = 1, 2, 4, 8
_I64 = ir.IntType(64)
note_wrong_shape: Callable[[int, int, int], int]


def note_wrong_shapes_by(function: Callable[[int, int, int], int]) -> None:
    """The device function takes the heap's origin, an array's extent and the right one.

    Its result goes to the container's method `_lose`.
    """
    global note_wrong_shape
    KERNELS_CALL.add(note_wrong_shape := function)


def _if_shapes_fit(site: Site, pairs: list[tuple[Any, int]], emit: Callable[[], Any]) -> Any:
    """An array's shape shows at run time. With a wrong one, a method does nothing and gives 0."""
    if not pairs:
        return emit()
    builder, found, wanted = site.builder, _I64(0), _I64(0)
    for extent, right in reversed(pairs):
        is_wrong = builder.icmp_signed("!=", extent, _I64(right))
        found = builder.select(is_wrong, extent, found)
        wanted = builder.select(is_wrong, _I64(right), wanted)
    with builder.if_else(builder.icmp_signed("==", found, wanted), likely=True) as (fits, differs):
        with fits:
            result = emit()
            builder.store(result, kept := cgutils.alloca_once(builder, result.type))
        with differs:
            origin = builder.ptrtoint(builder.extract_value(site.value, 0), _I64)
            lost = call(site.context, builder, note_wrong_shape, (origin, found, wanted))
            if "_lose" in site.kind.methods:
                site.call("_lose", lost)
            builder.store(result.type(None), kept)
    return builder.load(kept)


def _on_the_stack(builder: Any, pieces: items.Pieces, nbytes: int) -> Any:
    """Emit an item's bytes, and zeros up to a whole word. Returns a pointer to the words."""
    words = cgutils.alloca_once_value(builder, ir.ArrayType(_I64, -(-nbytes // 8))(None))
    items.write_through(builder, words, pieces)
    return builder.bitcast(words, _I64.as_pointer())


class Role:
    """An integer, which the work gets as it is."""

    is_one_item = False

    def check(self, given: Any, kind: ContainerType, what: str) -> Any:
        """Returns the type to which the argument is cast."""
        require_integer_type(given, what)
        return types.int64

    def emit(self, site: Site, given: Any, value: Any, proceed: Proceed) -> Any:
        return proceed(value)

    def simulate(self, container: Any, value: Any, what: str, proceed: Proceed) -> Any:
        return proceed(as_int64(value, what))


class _Item(Role):
    is_one_item = True

    def check(self, given: Any, kind: ContainerType, what: str) -> Any:
        items.require_item(given, self._element(kind), what)
        return given

    def _element(self, kind: ContainerType) -> Any:
        return kind.element

    def emit(self, site: Site, given: Any, value: Any, proceed: Proceed) -> Any:
        it = site.context, site.builder, value, given, self._element(site.kind)
        pairs = items.extents_to_check(*it)

        def put() -> Any:
            pieces = items.within(items.read_value(*it), size_of(site.context, it[-1]).constant)
            return self.put(site, pieces, proceed)

        return _if_shapes_fit(site, pairs, put)

    def put(self, site: Site, pieces: items.Pieces, proceed: Proceed) -> Any:
        return items.put(site.context, site.builder, proceed(), pieces)

    def simulate(self, container: Any, value: Any, what: str, proceed: Proceed) -> Any:
        element = self._element(container._kernel_type)
        return self.simulate_put(
            container, simulated.simulated_value(value, element, what), proceed
        )

    def simulate_put(self, container: Any, value: Any, proceed: Proceed) -> Any:
        return simulated.simulated_put(proceed(), value)


class _BufferedItem(_Item):
    def put(self, site: Site, pieces: items.Pieces, proceed: Proceed) -> Any:
        builder, nbytes = site.builder, size_of(site.context, site.kind.element).constant
        if nbytes not in BUFFERED_ITEMSIZES:
            return super().put(site, pieces, lambda: proceed(_I64(0)))
        return cgutils.is_not_null(
            builder, proceed(builder.load(_on_the_stack(builder, pieces, 8)))
        )

    def simulate_put(self, container: Any, value: Any, proceed: Proceed) -> Any:
        if value.nbytes not in BUFFERED_ITEMSIZES:
            return super().simulate_put(container, value, lambda: proceed(0))
        return proceed(int.from_bytes(value.tobytes(), "little", signed=value.nbytes == 8)) != 0


class _StagedItem(_Item):
    def put(self, site: Site, pieces: items.Pieces, proceed: Proceed) -> Any:
        context, builder = site.context, site.builder
        nbytes = size_of(context, site.kind.element).constant
        pieces = items.within(items.with_zeros(context, pieces, nbytes), nbytes, widest=16)
        if nbytes > LARGEST_STAGED:
            return super().put(site, pieces, proceed)
        address = proceed()
        for offset, piece, alignment in pieces:
            there = builder.add(address, _I64(offset))
            builder.store(
                piece, target_of(context).room_pointer(builder, there, piece.type), alignment
            )
        site.call("_staged")
        return cgutils.true_bit

    def simulate_put(self, container: Any, value: Any, proceed: Proceed) -> Any:
        if address := proceed():
            ctypes.memmove(address, value.tobytes(), value.nbytes)
        if value.nbytes <= LARGEST_STAGED:
            container._staged()
        return address != 0


class _Items(Role):
    def check(self, given: Any, kind: ContainerType, what: str) -> Any:
        sequences.require_sequence(given, kind.element, what)
        return given

    def emit(self, site: Site, given: Any, value: Any, proceed: Proceed) -> Any:
        it = site.context, site.builder, given, value, site.kind.element
        pairs = sequences.extents_to_check(*it)
        return _if_shapes_fit(site, pairs, lambda: self.put(site, sequences.Sequence(*it), proceed))

    def put(self, site: Site, source: sequences.Sequence, proceed: Proceed) -> Any:
        builder = site.builder
        with source.following(site):
            address = proceed(source.length, source.lost)
        has_room = cgutils.is_not_null(builder, address)
        with builder.if_then(has_room, likely=True), source.each() as (k, pieces):
            offset = builder.mul(k, size_of(site.context, site.kind.element))
            items.write(site.context, builder, builder.add(address, offset), pieces)
        return builder.or_(has_room, cgutils.is_null(builder, source.length))

    def simulate(self, container: Any, value: Any, what: str, proceed: Proceed) -> Any:
        values, lost = sequences.simulated_sequence(value, container._kernel_type.element, what)
        return self.simulate_put(container, values, lost, proceed)

    def simulate_put(self, container: Any, values: Any, lost: int, proceed: Proceed) -> Any:
        return simulated.simulated_put(proceed(len(values), lost), values)


class _EachItem(_Items):
    def __init__(self, item: _Item) -> None:
        self._item = item

    def check(self, given: Any, kind: ContainerType, what: str) -> Any:
        if len(kind.columns) > 1:
            raise TypeError(f"{what} can fill only one column; append the values of each item")
        return super().check(given, kind, what)

    def simulate(self, container: Any, value: Any, what: str, proceed: Proceed) -> Any:
        self.check(simulated.simulated_type(value, what), container._kernel_type, what)
        return super().simulate(container, value, what, proceed)

    def put(self, site: Site, source: sequences.Sequence, proceed: Proceed) -> Any:
        builder = site.builder
        all_taken = cgutils.alloca_once_value(builder, cgutils.true_bit)
        with source.each() as (_, pieces):
            taken = self._item.put(site, pieces, proceed)
            builder.store(builder.and_(builder.load(all_taken), taken), all_taken)
        with builder.if_then(cgutils.is_not_null(builder, source.lost), likely=False):
            site.call("_lose", source.lost)
            builder.store(cgutils.false_bit, all_taken)
        return builder.load(all_taken)

    def simulate_put(self, container: Any, values: Any, lost: int, proceed: Proceed) -> Any:
        taken = [
            self._item.simulate_put(container, values[k, ...], proceed) for k in range(len(values))
        ]
        if lost:
            container._lose(lost)
        return all(taken) and not lost


class _Block(Role):
    def check(self, given: Any, kind: ContainerType, what: str) -> Any:
        wanted = array_of(kind.element)
        array = array_of(given.element) if sequences.is_list(given) else given
        is_row = isinstance(array, types.Array) and array.ndim == wanted.ndim
        is_whole = is_row and array.layout in ("CF" if array.ndim == 1 else "C")
        if not (is_whole and items.same_layout(array.dtype, wanted.dtype)):
            raise TypeError(
                f"{what} must be a heap list or a contiguous {wanted.ndim}-d array of "
                f"{describe(wanted.dtype)}, not {describe(given)}"
            )
        return given

    def emit(self, site: Site, given: Any, value: Any, proceed: Proceed) -> Any:
        def give() -> Any:
            if sequences.is_list(given):
                return proceed(cgutils.true_bit, *Site(*it).own, _I64(0))
            return proceed(cgutils.false_bit, address_of(*it), shape_of(*it)[0])

        it = site.context, site.builder, given, value
        return _if_shapes_fit(site, sequences.extents_to_check(*it, site.kind.element), give)

    def simulate(self, container: Any, value: Any, what: str, proceed: Proceed) -> Any:
        given = self.check(simulated.simulated_type(value, what), container._kernel_type, what)
        array = value.view() if sequences.is_list(given) else value
        if len(array):
            simulated.require_shape(array.shape[1:], container._dtype.shape)
        if sequences.is_list(given):
            return proceed(True, *value._own, 0)
        return proceed(False, host_address(array), len(array))


Item = Annotated[Any, _Item()]
"""It is written at the address that the work returns. The method says whether that was not 0.

As `*values`, it is one value for each of the container's columns.
"""
BufferedItem = Annotated[Any, _BufferedItem()]
"""As `Item`, but the work gets the bits of one of BUFFERED_ITEMSIZES, and stores those itself."""
Items = Annotated[Any, _Items()]
"""A sequence. The work gets its length and how many items it has lost, and returns the address to
which they are copied."""
EachItem = Annotated[Any, _EachItem(_BufferedItem())]
"""A sequence, for each of whose items the work runs, as for a `BufferedItem`. The container's
method `_lose` is told of the items that the sequence has lost."""
StagedItem = Annotated[Any, _StagedItem()]
"""As `Item`, but with zeros for padding. Up to LARGEST_STAGED bytes, the address is in a room,
and the container's method `_staged` is called afterwards."""
EachStagedItem = Annotated[Any, _EachItem(_StagedItem())]
Block = Annotated[Any, _Block()]
"""A list or a heap array to take over. The work gets whether it is a list, its address, and an
array's length."""


class Result:
    """The work's own result, or what an argument's role has made of it."""

    is_on_the_stack = False
    """Whether it lasts only until its function returns, or the same call runs again."""

    def __init__(self, annotation: Any = None) -> None:
        self._annotation = annotation

    def type_for(self, kind: ContainerType) -> Any:
        return {None: types.none, bool: types.boolean, int: types.int64}[self._annotation]

    def emit(self, site: Site, result: Any) -> Any:
        return site.context.get_dummy_value() if self._annotation is None else result

    def simulate(self, container: Any, result: Any) -> Any:
        return self._annotation and self._annotation(result)


class _ItemAt(Result):
    def type_for(self, kind: ContainerType) -> Any:
        return kind.element

    def emit(self, site: Site, result: Any) -> Any:
        return items.get(site.context, site.builder, result, site.kind.element)

    def simulate(self, container: Any, result: Any) -> Any:
        return simulated.simulated_get(result, container._dtype)


class _ItemCopy(Result):
    is_on_the_stack = True

    def type_for(self, kind: ContainerType) -> Any:
        return items.copy_type(kind.element)

    def emit(self, site: Site, result: Any) -> Any:
        return items.get_copy(site.context, site.builder, result, site.kind.element)

    def simulate(self, container: Any, result: Any) -> Any:
        return simulated.simulated_copy(result, container._dtype)


class _View(Result):
    def type_for(self, kind: ContainerType) -> Any:
        return array_of(kind.element)

    def emit(self, site: Site, result: Any) -> Any:
        address, length = cgutils.unpack_tuple(site.builder, result)
        shape = [length, *map(_I64, vector_shape(site.kind.element))]
        return array_over(site.context, site.builder, self.type_for(site.kind), address, shape)

    def simulate(self, container: Any, result: Any) -> Any:
        return simulated_array(result[0], result[1:], container._dtype)


class Part(Result):
    """Another reference to the same container, which holds the work's result."""

    def __init__(self, reference: Any) -> None:
        self._reference, self.is_on_the_stack = reference, reference._holds is not int

    def type_for(self, kind: ContainerType) -> Any:
        return container_type(self._reference, kind.heap, *kind.columns)

    def emit(self, site: Site, result: Any) -> Any:
        context, builder, kind, value = site
        if self.is_on_the_stack:  # once all is inlined, it lives in registers
            held = builder.bitcast(lasting_copy(builder, result), cgutils.voidptr_t)
        else:
            held = builder.inttoptr(result, cgutils.voidptr_t)
        words = *cgutils.unpack_tuple(builder, value), held
        return context.make_tuple(builder, self.type_for(kind), words)

    def simulate(self, container: Any, result: Any) -> Any:
        return self._reference(container._argument, container._own, container._columns, result)


ItemAt = Annotated[Any, _ItemAt()]
"""The item at the address that the work returns, or zero. A record or a vector is a reference."""
ItemCopy = Annotated[Any, _ItemCopy()]
"""As `ItemAt`, but a record or a vector is copied."""
View = Annotated[Any, _View()]
"""An array over the address and the length that the work returns."""
