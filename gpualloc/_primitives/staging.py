"""Accesses to a warp's *room*: memory that only its own lanes use.

On a GPU that is shared memory, and only the low 32 bits of an address in it count. On the CPU it is
the thread's stack. A lane sees another's stores after `sync_lanes`.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from . import words
from .instruction import I32, instruction

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_PAIR = ir.VectorType(_I64, 2)
LARGEST_STAGED = 32
"""A container keeps no larger item in a room."""


def _load(kind: Any) -> Callable[..., Any]:
    def emit(target: Any, builder: Any, address: Any) -> Any:
        return builder.load(target.room_pointer(builder, address, kind), align=kind.width // 8)

    return emit


def _emit_store(target: Any, builder: Any, address: Any, value: Any) -> None:
    there = target.room_pointer(builder, address, value.type)
    builder.store(value, there, align=value.type.width // 8)


@instruction(_load(_I64))
def read(address: int) -> int:
    return words.load(address)


@instruction(_load(_I32))
def read32(address: int) -> I32:
    return ctypes.c_int32.from_address(address).value


@instruction(_emit_store)
def write(address: int, value: int) -> None:
    words.store(address, value)


@instruction(_emit_store)
def write32(address: int, value: I32) -> None:
    ctypes.c_int32.from_address(address).value = value


@instruction(lambda target, *args: target.read_pair(*args))
def read_pair(address: int) -> tuple[int, int]:
    """Two words in one step, at a multiple of 16. Another lane may be writing them."""
    return words.load(address), words.load(address + 8)


@instruction(lambda target, *args: target.write_pair(*args))
def write_pair(address: int, low: int, high: int) -> None:
    """As `read_pair`."""
    words.store_pair(address, low, high)


def _emit_count(target: Any, builder: Any, address: Any) -> Any:
    return builder.atomic_rmw(
        "add", target.room_pointer(builder, address, _I32), _I32(1), "monotonic"
    )


@instruction(_emit_count)
def take_number(address: int) -> I32:
    """Add 1 to a 32-bit word atomically, and return what it was."""
    write32(address, (old := read32(address)) + 1)
    return old


def _emit_move_out(target: Any, builder: Any, to: Any, source: Any, width: Any) -> None:
    for nbytes in (16, 8, 4, 2, 1):
        kind = _PAIR if nbytes == 16 else ir.IntType(8 * nbytes)
        with builder.if_then(builder.icmp_signed("==", width, _I32(nbytes))):
            value = builder.load(target.room_pointer(builder, source, kind), align=nbytes)
            builder.store(value, target.pointer(builder, to, kind), align=nbytes)


@instruction(_emit_move_out)
def move_out(target: int, source: int, width: I32) -> None:
    """Copy 1, 2, 4, 8 or 16 aligned bytes from the room to a heap."""
    ctypes.memmove(target, source, width)


@instruction(lambda target, builder: target.fence_in_warp(builder))
def fence_in_warp() -> None:
    """As `fence_acq_rel`, but only for the lanes of the caller's warp, and much cheaper."""
