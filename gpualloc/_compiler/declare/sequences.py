"""Reading a *sequence*, which is what `extend` takes: an array, a tuple or a container of items."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.np import numpy_support
from numpy.typing import NDArray

from ..values import items
from ..values.arrays import array_over, size_of, unwrapped
from ..values.dtypes import array_of, vector_shape
from ..values.handles import describe
from ..values.simulated_items import require_shape, simulated_type, simulated_value
from .iteration import each_item
from .types import ContainerType, IterableType, Site

_I64 = ir.IntType(64)


def is_list(kind: Any) -> bool:
    """Whether it is a container whose items are consecutive, and move when it grows."""
    return isinstance(kind, ContainerType) and "view" in kind.methods


def require_sequence(given: Any, element: Any, what: str) -> None:
    """Refuse a type that is no sequence, or whose items `append` would refuse."""
    if isinstance(given, types.BaseTuple):
        for k, member in enumerate(given):
            items.require_item(member, element, f"{what}[{k}]")
        return
    axes = 1 + len(vector_shape(element))
    array = array_of(given.element) if isinstance(given, IterableType) else given
    if not (isinstance(array, types.Array) and array.ndim == axes):
        raise TypeError(
            f"{what} must be a tuple, a row, a heap list or a {axes}-d array, not {describe(given)}"
        )
    if not items.fits(array.dtype, array_of(element).dtype):
        raise TypeError(f"{what} must fit {describe(element)}, but holds {describe(array.dtype)}")


def extents_to_check(context: Any, builder: Any, kind: Any, value: Any, element: Any) -> Any:
    """As for an item. A sequence with no items may have any shape."""
    if isinstance(kind, types.BaseTuple):
        members = zip(cgutils.unpack_tuple(builder, value), kind, strict=True)
        return [p for m in members for p in items.extents_to_check(context, builder, *m, element)]
    if not vector_shape(element):
        return []
    if isinstance(kind, ContainerType):
        length = Site(context, builder, kind, value).call("__len__")
        pairs = [*zip(map(_I64, vector_shape(kind.element)), vector_shape(element), strict=True)]
    else:
        length = Sequence(context, builder, kind, value, element).length
        pairs = items.extents_to_check(context, builder, value, kind, element)
    return [(builder.select(cgutils.is_null(builder, length), _I64(n), e), n) for e, n in pairs]


class Sequence:
    """A sequence in the code being emitted, whose items are to become `element`s."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any, element: Any) -> None:
        self._context, self._builder, self._element = context, builder, element
        self._rows: Site | None = None
        self.lost = _I64(0)
        """`lost` counts the items that were meant for it, and got no memory."""
        if isinstance(kind, types.BaseTuple):
            kind, value = array_of(element), self._from_tuple(kind, value)
        elif is_list(kind):
            site = Site(context, builder, kind, value)
            kind, value, self.lost = array_of(kind.element), site.call("view"), site.call("_lost")
        elif isinstance(kind, ContainerType):
            self._rows = Site(context, builder, kind, value)
            self.length = self._rows.call("__len__")
            return
        self._kind, self._array = kind, cgutils.create_struct_proxy(kind)(context, builder, value)
        self.length = builder.extract_value(self._array.shape, 0)

    def _from_tuple(self, kind: Any, value: Any) -> Any:
        """A copy on the stack, so that one loop serves all its members."""
        context, builder, element = self._context, self._builder, self._element
        itemsize, members = size_of(context, element).constant, cgutils.unpack_tuple(builder, value)
        words = ir.ArrayType(ir.VectorType(_I64, 2), len(kind) * itemsize // 16 + 1)
        copy = cgutils.alloca_once(builder, words)
        for k, member in enumerate(zip(members, kind, strict=True)):
            pieces = items.read_value(context, builder, *member, element)
            items.write_through(builder, copy, pieces, k * itemsize)
        shape = list(map(_I64, (len(kind), *vector_shape(element))))
        return array_over(context, builder, array_of(element), builder.ptrtoint(copy, _I64), shape)

    @contextlib.contextmanager
    def each(self) -> Iterator[tuple[Any, items.Pieces]]:
        """Emit a loop, whose body gets each item's index and its bytes."""
        first, element = (self._context, self._builder), self._element
        if self._rows is not None:
            with each_item(self._rows, self.length) as (k, item):
                yield k, items.read_value(*first, item, self._rows.kind.element, element)
            return
        with cgutils.for_range(self._builder, self.length) as loop:
            array = self._array._getvalue(), self._kind
            yield loop.index, items.read_from_array(*first, *array, element, loop.index)

    @contextlib.contextmanager
    def following(self, target: Site) -> Iterator[None]:
        """For a body that can move a list's items, of which this may be a part."""
        if self._rows is not None or not is_list(target.kind):
            yield
            return
        builder, pointer, (old, length) = self._builder, self._array.data, extent_of(target)
        yield
        offset = builder.sub(builder.ptrtoint(pointer, _I64), old)
        nbytes = builder.mul(length, size_of(self._context, target.kind.element))
        there = builder.inttoptr(builder.add(extent_of(target)[0], offset), pointer.type)
        is_part = builder.icmp_unsigned("<", offset, nbytes)
        self._array.data = builder.select(is_part, there, pointer)


def extent_of(site: Site) -> list[Any]:
    """Emit the address of a list's items, and their number."""
    return list(cgutils.unpack_tuple(site.builder, site.run(site.kind.methods["view"].work)))


def simulated_sequence(given: Any, element: Any, what: str) -> tuple[NDArray[Any], int]:
    """As `require_sequence` and `Sequence`: a copy of the items as `element`s, and `lost`."""
    require_sequence(kind := simulated_type(given, what), element, what)
    dtype, lost = numpy_support.as_dtype(element), given._lost() if is_list(kind) else 0
    if is_list(kind) or isinstance(kind, types.Array):
        array = given.view() if is_list(kind) else unwrapped(given)
        if len(array):
            require_shape(array.shape[1:], dtype.shape)
        return np.asarray(array).astype(dtype.base), lost
    values = np.zeros(len(given), dtype)
    for k, item in enumerate(given):
        values[k] = simulated_value(item, element, what)
    return values, lost
