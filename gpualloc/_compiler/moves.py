"""Moving items within one list, whose first item is aligned to 16 bytes.

An item moves in *columns*: the widest words, of up to 8 bytes, into which its size divides. Where
the size is a constant, as it is once a kernel's code is inlined, only one width's code is left.
"""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .registry import define_typed, pointer

_I64 = ir.IntType(64)


def move_up(first: int, count: int, itemsize: int) -> None:
    """Move `count` items one place towards the end."""
    ctypes.memmove(first + itemsize, first, count * itemsize)


def move_down(first: int, count: int, itemsize: int) -> None:
    """Move the `count` items after the first one place back, and put the first behind them."""
    saved = ctypes.string_at(first, itemsize)
    ctypes.memmove(first, first + itemsize, count * itemsize)
    ctypes.memmove(first + count * itemsize, saved, itemsize)


def swap_bytes(one: int, other: int, itemsize: int) -> None:
    saved = ctypes.string_at(one, itemsize)
    ctypes.memmove(one, other, itemsize)
    ctypes.memmove(other, saved, itemsize)


class _Column:
    """One word of every item."""

    def __init__(self, context: Any, builder: Any, offset: Any, width: int) -> None:
        self._context, self._builder, self._offset, self._width = context, builder, offset, width

    def load(self, item: Any) -> Any:
        return self._builder.load(self._pointer(item), align=self._width)

    def store(self, item: Any, word: Any) -> None:
        self._builder.store(word, self._pointer(item), align=self._width)

    def _pointer(self, item: Any) -> Any:
        address = self._builder.add(item, self._offset)
        return pointer(self._context, self._builder, address, ir.IntType(8 * self._width))


def _each_column(context: Any, builder: Any, itemsize: Any) -> Iterator[_Column]:
    """Emits a loop over an item's columns for each width, and yields in the loop's body."""
    marked = builder.or_(itemsize, _I64(8))
    widest = builder.and_(marked, builder.neg(marked))
    for width in (8, 4, 2, 1):
        with (
            builder.if_then(builder.icmp_signed("==", widest, _I64(width))),
            cgutils.for_range_slice(builder, _I64(0), itemsize, _I64(width)) as (offset, _),
        ):
            yield _Column(context, builder, offset, width)


def _emit_move_up(builder: Any, column: _Column, first: Any, count: Any, itemsize: Any) -> None:
    with cgutils.for_range(builder, count) as loop:
        target = builder.add(first, builder.mul(builder.sub(count, loop.index), itemsize))
        column.store(target, column.load(builder.sub(target, itemsize)))


def _emit_move_down(builder: Any, column: _Column, first: Any, count: Any, itemsize: Any) -> None:
    saved = column.load(first)
    with cgutils.for_range(builder, count) as loop:
        target = builder.add(first, builder.mul(loop.index, itemsize))
        column.store(target, column.load(builder.add(target, itemsize)))
    column.store(builder.add(first, builder.mul(count, itemsize)), saved)


def _emit_swap(builder: Any, column: _Column, one: Any, other: Any, itemsize: Any) -> None:
    first, second = column.load(one), column.load(other)
    column.store(one, second)
    column.store(other, first)


def _define_by_columns(function: Callable[..., None], emit: Callable[..., None]) -> None:
    def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
        for column in _each_column(context, builder, args[-1]):
            emit(builder, column, *args)
        return context.get_dummy_value()

    define_typed(function, lower)


_define_by_columns(move_up, _emit_move_up)
_define_by_columns(move_down, _emit_move_down)
_define_by_columns(swap_bytes, _emit_swap)
