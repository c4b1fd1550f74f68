"""Filling, checking and copying many bytes, 16 at a time where they are aligned."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..._primitives.instruction import I32
from ..link.registry import define_typed, pointer

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_GRANULE = ir.VectorType(_I64, 2)
_LOADS_IN_FLIGHT = 4


def fill(address: int, nbytes: int, byte: I32) -> None:
    ctypes.memset(address, byte, nbytes)


def holds_only(address: int, nbytes: int, byte: I32) -> bool:
    return ctypes.string_at(address, nbytes).count(byte) == nbytes


def copy(target: int, source: int, nbytes: int) -> None:
    """Copy between separate blocks, which are both aligned to 16."""
    ctypes.memmove(target, source, nbytes)


@functools.cache
def shared_copy(unit: int, index: Any = int) -> Callable[[int, int, int, int, int], None]:
    """A copy that some `lanes` threads share, between addresses that are multiples of `unit`.

    Compiled, it copies whole units, even where `nbytes` ends inside one. With I32 as `index` it
    takes fewer instructions, and `nbytes` must be well below 2 GiB.
    """

    def copy_share(target: int, source: int, nbytes: int, lane: int, lanes: int) -> None:
        if lane == 0:
            ctypes.memmove(target, source, nbytes)

    def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
        target, source, nbytes, lane, lanes = args
        kind, number = _GRANULE if unit == 16 else ir.IntType(8 * unit), nbytes.type
        first = builder.mul(lane, number(unit))
        *steps, stride = (builder.mul(lanes, number(k * unit)) for k in range(_LOADS_IN_FLIGHT + 1))
        with builder.goto_entry_block():
            pieces = [builder.alloca(kind) for _ in steps]

        def each_place(start: Any, at: Any) -> Iterator[tuple[Any, Any]]:
            start = builder.add(start, builder.zext(at, _I64))
            for step, piece in zip(steps, pieces, strict=True):
                with builder.if_then(builder.icmp_signed("<", step, builder.sub(nbytes, at))):
                    there = builder.add(start, builder.zext(step, _I64))
                    yield pointer(context, builder, there, kind), piece

        with cgutils.for_range_slice(builder, first, nbytes, stride) as (at, _):
            for there, piece in each_place(source, at):
                builder.store(builder.load(there, align=unit), piece)
            for there, piece in each_place(target, at):
                builder.store(builder.load(piece), there, align=unit)
        return context.get_dummy_value()

    copy_share.__annotations__ |= dict.fromkeys(("nbytes", "lane", "lanes"), index)
    define_typed(copy_share, lower)
    return copy_share


def _each_piece(builder: Any, address: Any, nbytes: Any) -> Iterator[tuple[Any, Any, int]]:
    """Emits loops over the leading bytes, the granules and the trailing bytes.

    In each loop's body it yields the piece's address, type and size.
    """
    end = builder.add(address, nbytes)
    first = builder.and_(builder.add(address, _I64(15)), _I64(-16))
    first = builder.select(builder.icmp_signed("<", first, end), first, end)
    last = builder.add(first, builder.and_(builder.sub(end, first), _I64(-16)))
    for start, stop, kind, size in (
        (address, first, _I8, 1),
        (first, last, _GRANULE, 16),
        (last, end, _I8, 1),
    ):
        with cgutils.for_range_slice(builder, start, stop, _I64(size)) as (place, _):
            yield place, kind, size


def _repeated(builder: Any, byte: Any, kind: Any) -> Any:
    if kind == _I8:
        return builder.trunc(byte, _I8)
    word = builder.mul(builder.zext(byte, _I64), _I64(0x0101_0101_0101_0101))
    half = builder.insert_element(_GRANULE(None), word, _I32(0))
    return builder.insert_element(half, word, _I32(1))


def lower_fill(context: Any, builder: Any, _: Any, args: Any) -> Any:
    address, nbytes, byte = args
    for place, kind, size in _each_piece(builder, address, nbytes):
        pointer = builder.inttoptr(place, kind.as_pointer())
        builder.store(_repeated(builder, byte, kind), pointer, align=size)
    return context.get_dummy_value()


def _lower_holds_only(context: Any, builder: Any, _: Any, args: Any) -> Any:
    address, nbytes, byte = args
    # With no early exit, the loads do not wait for each other.
    differences = cgutils.alloca_once_value(builder, _I64(0))
    for place, kind, size in _each_piece(builder, address, nbytes):
        piece = builder.load(builder.inttoptr(place, kind.as_pointer()), align=size)
        wrong = builder.xor(piece, _repeated(builder, byte, kind))
        if kind == _GRANULE:
            wrong = builder.or_(*(builder.extract_element(wrong, _I32(k)) for k in range(2)))
        builder.store(
            builder.or_(builder.load(differences), builder.zext(wrong, _I64)), differences
        )
    return builder.icmp_unsigned("==", builder.load(differences), _I64(0))


def _lower_copy(context: Any, builder: Any, _: Any, args: Any) -> Any:
    target, source, nbytes = args
    for place, kind, size in _each_piece(builder, source, nbytes):
        piece = builder.load(builder.inttoptr(place, kind.as_pointer()), align=size)
        there = builder.add(target, builder.sub(place, source))
        builder.store(piece, builder.inttoptr(there, kind.as_pointer()), align=size)
    return context.get_dummy_value()


define_typed(fill, lower_fill)
define_typed(holds_only, _lower_holds_only)
define_typed(copy, _lower_copy)
