"""Ordinary loads and stores, for memory that no other thread uses at the same time."""

import ctypes
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from .instruction import instruction

_I64 = ir.IntType(64)


@instruction(lambda target, builder, p: builder.load(target.pointer(builder, p, _I64), align=8))
def load(address: int) -> int:
    """The 64-bit word at an address."""
    return ctypes.c_int64.from_address(address).value


def _emit_store(target: Any, builder: Any, address: Any, value: Any) -> None:
    builder.store(value, target.pointer(builder, address, value.type), align=value.type.width // 8)


@instruction(_emit_store)
def store(address: int, value: int) -> None:
    ctypes.c_int64.from_address(address).value = value


def _emit_store_pair(target: Any, builder: Any, address: Any, *words: Any) -> None:
    pair = ir.VectorType(_I64, 2)(None)
    for k, word in enumerate(words):
        pair = builder.insert_element(pair, word, ir.IntType(32)(k))
    builder.store(pair, target.pointer(builder, address, pair.type), align=16)


@instruction(_emit_store_pair)
def store_pair(address: int, low: int, high: int) -> None:
    """Store two words at once, at a multiple of 16."""
    store(address, low)
    store(address + 8, high)


def _by_width(target: Any, builder: Any, address: Any, width: Any) -> Iterator[tuple[Any, int]]:
    """Emits a branch for each width, and yields in it. With a constant width, one is left."""
    for nbytes in (8, 4, 2, 1):
        with builder.if_then(builder.icmp_signed("==", width, _I64(nbytes))):
            yield target.pointer(builder, address, ir.IntType(8 * nbytes)), nbytes


def _emit_load_bytes(target: Any, builder: Any, address: Any, width: Any) -> Any:
    with builder.goto_entry_block():
        found = builder.alloca(_I64)
    for there, nbytes in _by_width(target, builder, address, width):
        builder.store(builder.zext(builder.load(there, align=nbytes), _I64), found)
    return builder.load(found)


@instruction(_emit_load_bytes)
def load_bytes(address: int, width: int) -> int:
    """The integer of 1, 2, 4 or 8 bytes at an address. A narrow one is unsigned."""
    return int.from_bytes(ctypes.string_at(address, width), "little", signed=width == 8)


def _emit_store_bytes(target: Any, builder: Any, address: Any, width: Any, value: Any) -> None:
    for there, nbytes in _by_width(target, builder, address, width):
        builder.store(builder.trunc(value, ir.IntType(8 * nbytes)), there, align=nbytes)


@instruction(_emit_store_bytes)
def store_bytes(address: int, width: int, value: int) -> None:
    ctypes.memmove(address, value.to_bytes(width, "little", signed=width == 8), width)


@instruction(lambda target, builder, address: target.prefetch(builder, address))
def prefetch(address: int) -> None:
    """Start bringing the bytes at an address into the cache that all of a GPU shares."""


def _on_stack(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _I64.as_pointer())


@instruction(lambda _, builder, address: builder.load(_on_stack(builder, address)))
def load_local(address: int) -> int:
    """As `load`, on the thread's stack."""
    return load(address)


def _emit_load_any_byte(_: Any, builder: Any, address: Any) -> Any:
    return builder.zext(builder.load(builder.inttoptr(address, ir.IntType(8).as_pointer())), _I64)


@instruction(_emit_load_any_byte)
def load_any_byte(address: int) -> int:
    """A byte of a user's array, which may lie in any of a GPU's kinds of memory."""
    return ctypes.c_uint8.from_address(address).value


def _emit_store_local(_: Any, builder: Any, address: Any, value: Any) -> None:
    builder.store(value, _on_stack(builder, address))


@instruction(_emit_store_local)
def store_local(address: int, value: int) -> None:
    store(address, value)
