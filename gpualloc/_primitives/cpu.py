"""The primitives as LLVM atomics. On the CPU a warp is one lane."""

import time
from typing import Any

from llvmlite import ir

from .instruction import call_external

_I32, _I64 = ir.IntType(32), ir.IntType(64)
ADDRESS_SPACE = 0
_LLVM_NAMES = {
    "relaxed": "monotonic",
    "cached": "monotonic",
    "consume": "acquire",
    "system": "seq_cst",
}
_LLVM_NAMES |= {"min": "umin", "max": "umax", "exch": "xchg", "reduce": "add"}
_LLVM_NAMES |= {"signed_min": "min", "signed_max": "max"}


def pointer(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer(ADDRESS_SPACE))


def access(builder: Any, operation: str, bits: int, order: str, address: Any, *values: Any) -> Any:
    pointer = builder.inttoptr(address, ir.IntType(bits).as_pointer())
    order = _LLVM_NAMES.get(order, order)
    if operation == "load":
        return builder.load_atomic(pointer, order, bits // 8)
    if operation == "store":
        return builder.store_atomic(*values, pointer, order, bits // 8)
    if operation == "cas":
        on_failure = "monotonic" if order in ("monotonic", "release") else "acquire"
        return builder.extract_value(builder.cmpxchg(pointer, *values, order, on_failure), 0)
    if operation == "float_add":
        kind = ir.FloatType() if bits == 32 else ir.DoubleType()
        there, value = builder.bitcast(pointer, kind.as_pointer()), builder.bitcast(*values, kind)
        return builder.bitcast(builder.atomic_rmw("fadd", there, value, order), ir.IntType(bits))
    return builder.atomic_rmw(_LLVM_NAMES.get(operation, operation), pointer, *values, order)


access_anywhere = access


def new_room(builder: Any, nbytes: int, threads: int) -> Any:
    with builder.goto_entry_block():
        memory = builder.alloca(ir.ArrayType(ir.VectorType(_I64, 2), nbytes // 16))
    return builder.ptrtoint(memory, _I64)


room_pointer = pointer


def read_pair(builder: Any, address: Any) -> list[Any]:
    places = (builder.add(address, _I64(8 * k)) for k in range(2))
    return [builder.load(pointer(builder, place, _I64)) for place in places]


def write_pair(builder: Any, address: Any, *words: Any) -> None:
    for k, word in enumerate(words):
        builder.store(word, pointer(builder, builder.add(address, _I64(8 * k)), _I64))


def fence_in_warp(builder: Any) -> None:
    pass


def prefetch(builder: Any, address: Any) -> None:
    pass


def load_four(builder: Any, address: Any) -> list[Any]:
    addresses = (builder.add(address, _I64(4 * k)) for k in range(4))
    return [access(builder, "load", 32, "relaxed", each) for each in addresses]


def load_pair(builder: Any, order: str, address: Any) -> list[Any]:
    """Not every CPU has atomics of 16 bytes, so it tries until the first word has stood still."""
    again, done = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(again)
    builder.position_at_end(again)
    places = address, builder.add(address, _I64(8)), address
    first, second, later = (access(builder, "load", 64, "acquire", each) for each in places)
    builder.cbranch(builder.icmp_signed("==", first, later), done, again)
    builder.position_at_end(done)
    return [first, second]


def store_pair(builder: Any, address: Any, first: Any, second: Any) -> None:
    access(builder, "store", 64, "release", builder.add(address, _I64(8)), second)
    access(builder, "store", 64, "release", address, first)


def fence_acq_rel(builder: Any) -> None:
    builder.fence("acq_rel")


def warp_size(builder: Any) -> Any:
    return _I32(1)


def lane_number(builder: Any) -> Any:
    return _I32(0)


def active_lanes(builder: Any) -> Any:
    return _I32(1)


def lanes_below(builder: Any) -> Any:
    return _I32(0)


def match_any(builder: Any, warp: Any, value: Any) -> Any:
    return _I32(1)


match_any64 = match_any


def shuffle(builder: Any, warp: Any, value: Any, lane: Any) -> Any:
    return value


def from_below(builder: Any, value: Any, distance: Any) -> Any:
    return _I32(0)


def ballot(builder: Any, warp: Any, vote: Any) -> Any:
    return builder.zext(vote, _I32)


def sync_lanes(builder: Any, warp: Any) -> None:
    pass


def sync_block(builder: Any) -> None:
    pass


def pause(builder: Any) -> None:
    call_external(builder, "sched_yield", _I32)


def sleep(builder: Any) -> None:
    call_external(builder, "usleep", _I32, _I64(100))


def milliseconds(builder: Any) -> Any:
    with builder.goto_entry_block():
        place = builder.alloca(ir.ArrayType(_I64, 2))
    call_external(builder, "clock_gettime", _I32, _I32(time.CLOCK_MONOTONIC), place)
    seconds, nanoseconds = (builder.extract_value(builder.load(place), k) for k in range(2))
    total = builder.add(builder.mul(seconds, _I64(10**9)), nanoseconds)
    return builder.trunc(builder.lshr(total, _I64(20)), _I32)


def entropy(builder: Any) -> Any:
    return builder.trunc(builder.lshr(thread_number(builder), _I64(12)), _I32)


def grid_threads(builder: Any) -> Any:
    return _I64(0)


def thread_number(builder: Any) -> Any:
    return call_external(builder, "PyThread_get_thread_ident", _I64)
