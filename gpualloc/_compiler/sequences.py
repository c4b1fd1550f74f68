"""Reading a *sequence*, which is what `extend` takes: a 1-d array or a heap list."""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numpy.typing import NDArray

from . import items
from .arrays import is_simulated_array, size_of
from .dtypes import numba_item
from .handle_type import describe


class Viewable:
    """The Numba type of a container whose items are consecutive, and move when it grows."""

    element: Any

    def view(self, context: Any, builder: Any, container: Any) -> Any:
        """Emit a contiguous array of the items, where they are now."""
        raise NotImplementedError


class SimulatedList:
    """What stands for a heap list in the simulator."""

    _argument: Any
    _dtype: np.dtype[Any]

    def view(self) -> NDArray[Any]:
        raise NotImplementedError


def require_sequence(given: Any, element: Any, what: str) -> None:
    """Refuse a type that is no sequence, or whose items `append` would refuse."""
    if not isinstance(given, Viewable) and not (isinstance(given, types.Array) and given.ndim == 1):
        raise TypeError(f"{what} must be a heap list or a 1-d array, not {describe(given)}")
    theirs = given.element if isinstance(given, Viewable) else given.dtype
    if not items.fits(theirs, element):
        raise TypeError(f"{what} must fit {describe(element)}, but holds {describe(theirs)}")


class Sequence:
    """A sequence in the code being emitted. It stays true until a list behind it grows."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        if isinstance(kind, Viewable):
            kind, value = types.Array(kind.element, 1, "C"), kind.view(context, builder, value)
        array = cgutils.create_struct_proxy(kind)(context, builder, value)
        self._context, self._builder, self._kind, self._data = context, builder, kind, array.data
        self.length = builder.extract_value(array.shape, 0)
        self._stride = size_of(context, kind.dtype)
        if kind.layout == "A":
            self._stride = builder.extract_value(array.strides, 0)

    def read(self, k: Any, element: Any) -> items.Pieces:
        """Emit a read of item `k`, cast to `element`, for `items.put`."""
        context, builder, kind = self._context, self._builder, self._kind
        there = _moved(builder, self._data, builder.mul(k, self._stride))
        value = context.unpack_value(builder, kind.dtype, there, None if kind.aligned else 1)
        return items.read_value(context, builder, value, kind.dtype, element)

    def follow(self, before: "Sequence", after: "Sequence") -> None:
        """If this is a part of a list that was at `before`, read it at `after` instead."""
        builder = self._builder
        mine, old, new = (builder.ptrtoint(s._data, s.length.type) for s in (self, before, after))
        nbytes = builder.mul(before.length, before._stride)
        is_part = builder.icmp_unsigned("<", builder.sub(mine, old), nbytes)
        there = builder.inttoptr(builder.add(new, builder.sub(mine, old)), self._data.type)
        self._data = builder.select(is_part, there, self._data)

    def copy_to(self, address: Any, element: Any) -> Any:
        """Emit a copy to consecutive items at an address. Returns whether none was left out."""
        context, builder = self._context, self._builder
        has_room = cgutils.is_not_null(builder, address)
        with builder.if_then(has_room, likely=True), cgutils.for_range(builder, self.length) as k:
            there = builder.add(address, builder.mul(k.index, size_of(context, element)))
            items.write(context, builder, there, self.read(k.index, element))
        return builder.or_(has_room, cgutils.is_null(builder, self.length))


def _moved(builder: Any, pointer: Any, nbytes: Any) -> Any:
    moved = builder.gep(builder.bitcast(pointer, cgutils.voidptr_t), [nbytes])
    return builder.bitcast(moved, pointer.type)


def simulated_sequence(given: Any, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """As `require_sequence` and `Sequence.read`: a copy of the items, cast to `dtype`."""
    kind: Any = type(given).__name__
    if isinstance(given, SimulatedList):
        given = given.view()
    if is_simulated_array(given):
        kind = types.Array(numba_item(given.dtype, what), given.ndim, "A")
    require_sequence(kind, numba_item(dtype, what), what)
    return np.asarray(given).astype(dtype)
