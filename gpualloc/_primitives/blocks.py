"""Ordinary accesses to a block's contents."""

import ctypes
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .registry import I32, define_typed

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_GRANULE = ir.VectorType(_I64, 2)


def fill(address: int, nbytes: int, byte: I32) -> None:
    """Set every byte. The address and the length are multiples of 16."""
    ctypes.memset(address, byte, nbytes)


def copy(target: int, source: int, nbytes: int) -> None:
    """Copy between separate blocks. The addresses and the length are multiples of 16."""
    ctypes.memmove(target, source, nbytes)


def _granule_at(builder: Any, address: Any, offset: Any) -> Any:
    return builder.inttoptr(builder.add(address, offset), _GRANULE.as_pointer())


def _lower_fill(context: Any, builder: Any, _: Any, args: Any) -> Any:
    address, nbytes, byte = args
    word = builder.mul(builder.zext(byte, _I64), _I64(0x0101_0101_0101_0101))
    pattern = _GRANULE(None)
    for half in range(2):
        pattern = builder.insert_element(pattern, word, _I32(half))
    with cgutils.for_range_slice(builder, _I64(0), nbytes, _I64(16)) as (offset, _):
        builder.store(pattern, _granule_at(builder, address, offset), align=16)
    return context.get_dummy_value()


def _lower_copy(context: Any, builder: Any, _: Any, args: Any) -> Any:
    target, source, nbytes = args
    with cgutils.for_range_slice(builder, _I64(0), nbytes, _I64(16)) as (offset, _):
        granule = builder.load(_granule_at(builder, source, offset), align=16)
        builder.store(granule, _granule_at(builder, target, offset), align=16)
    return context.get_dummy_value()


define_typed(fill, _lower_fill)
define_typed(copy, _lower_copy)
