"""Ordinary loads and stores, for memory that no other thread uses at the same time."""

import ctypes
from collections.abc import Callable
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


def _narrow_load(bits: int) -> Callable[[int], int]:
    kind, word_at = ir.IntType(bits), getattr(ctypes, f"c_uint{bits}").from_address

    def emit(target: Any, builder: Any, address: Any) -> Any:
        return builder.zext(
            builder.load(target.pointer(builder, address, kind), align=bits // 8), _I64
        )

    @instruction(emit)
    def load_narrow(address: int) -> int:
        """The unsigned integer at an address."""
        return int(word_at(address).value)

    return load_narrow


load8, load16, load32 = map(_narrow_load, (8, 16, 32))
