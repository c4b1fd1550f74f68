"""Atomic accesses to a signed word at an address, named for their width and memory order.

Words are 64 bits unless the name says 32. A read-modify-write returns the value it found.
Beside the usual orders there are two weaker ones. *Consume* orders only later stores and atomics
at an address that is worked out from the value found. No processor can make those early, so the GPU
needs no acquire, which would empty its L1 cache. A *cached* load may return an old value, and is
for hints. A *system* load acquires, and a *system* store releases, in memory that the host uses
while a kernel runs.

Called from Python, as in the simulator, they share one lock.
"""

import ctypes
import operator
import struct
import threading
from collections.abc import Callable
from typing import Any

from .floats import add_floats
from .instruction import I32, instruction

LOCK = threading.Lock()
_WITHOUT_RESULT = "store", "reduce"
_UPDATES: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "reduce": operator.add,
    "or": operator.or_,
    "and": operator.and_,
    "min": lambda old, new: min(old & 0xFFFF_FFFF, new & 0xFFFF_FFFF),  # unsigned, 32 bits
    "exch": lambda old, new: new,
    "store": lambda old, new: new,
    "cas": lambda old, expected, new: new if old == expected else old,
}


def _interpret(operation: str, bits: int, address: int, *values: int) -> int:
    word = (ctypes.c_int64 if bits == 64 else ctypes.c_int32).from_address(address)
    with LOCK:
        old = word.value
        if operation != "load":
            word.value = _UPDATES[operation](old, *values)
    return old


def _atomic(operation: str, bits: int, order: str) -> Callable[..., int]:
    def load(address: int) -> int:
        return _interpret(operation, bits, address)

    def update(address: int, value: int) -> int:
        return _interpret(operation, bits, address, value)

    def compare_and_swap(address: int, expected: int, value: int) -> int:
        return _interpret(operation, bits, address, expected, value)

    def emit(target: Any, builder: Any, *args: Any) -> Any:
        found = target.access(builder, operation, bits, order, *args)
        return None if operation in _WITHOUT_RESULT else found

    forms: dict[str, Callable[..., int]] = {"load": load, "cas": compare_and_swap}
    function = forms.get(operation, update)
    for name in function.__annotations__.keys() - {"address"}:
        function.__annotations__[name] = int if bits == 64 else I32
    if operation in _WITHOUT_RESULT:
        function.__annotations__["return"] = None
    return instruction(emit)(function)


load_relaxed = _atomic("load", 64, "relaxed")
load_acquire = _atomic("load", 64, "acquire")
load_cached = _atomic("load", 64, "cached")
load_system = _atomic("load", 64, "system")
store_system = _atomic("store", 64, "system")
store_relaxed = _atomic("store", 64, "relaxed")
store_release = _atomic("store", 64, "release")
fetch_add_relaxed = _atomic("add", 64, "relaxed")
add_relaxed = _atomic("reduce", 64, "relaxed")
"""It returns nothing, and so a GPU's thread does not wait for it."""
add_release = _atomic("reduce", 64, "release")
fetch_add_consume = _atomic("add", 64, "consume")
fetch_add_acquire = _atomic("add", 64, "acquire")
fetch_add_release = _atomic("add", 64, "release")
fetch_add_acq_rel = _atomic("add", 64, "acq_rel")
fetch_or_relaxed = _atomic("or", 64, "relaxed")
fetch_or_acquire = _atomic("or", 64, "acquire")
fetch_and_relaxed = _atomic("and", 64, "relaxed")
fetch_and_release = _atomic("and", 64, "release")
exchange_acq_rel = _atomic("exch", 64, "acq_rel")
cas_relaxed = _atomic("cas", 64, "relaxed")
cas_acquire = _atomic("cas", 64, "acquire")
cas_release = _atomic("cas", 64, "release")
cas_acq_rel = _atomic("cas", 64, "acq_rel")

load32_relaxed = _atomic("load", 32, "relaxed")
store32_relaxed = _atomic("store", 32, "relaxed")
fetch_add32_relaxed = _atomic("add", 32, "relaxed")
fetch_min32_relaxed = _atomic("min", 32, "relaxed")
fetch_or32_acquire = _atomic("or", 32, "acquire")
fetch_and32_relaxed = _atomic("and", 32, "relaxed")


@instruction(lambda target, builder, address: target.load_four(builder, address))
def load_four32_relaxed(address: int) -> tuple[I32, I32, I32, I32]:
    """Load four 32-bit words from 16 aligned bytes at once. Each is atomic only by itself."""
    first, second, third, fourth = (load32_relaxed(address + 4 * k) for k in range(4))
    return first, second, third, fourth


def _pair_load(order: str) -> Callable[[int], tuple[int, int]]:
    @instruction(lambda target, builder, address: target.load_pair(builder, order, address))
    def load_pair(address: int) -> tuple[int, int]:
        with LOCK:
            return struct.unpack("qq", ctypes.string_at(address, 16))

    return load_pair


load_pair_relaxed = _pair_load("relaxed")
"""Two words from 16 aligned bytes. The second is one that went with the first."""
load_pair_acquire = _pair_load("acquire")


@instruction(lambda target, builder, *given: target.store_pair(builder, *given))
def store_pair_relaxed(address: int, first: int, second: int) -> None:
    """Store two words, such that no load of the pair finds the new first with the old second."""
    with LOCK:
        ctypes.memmove(address, struct.pack("qq", first, second), 16)


def _emit_add_float(target: Any, builder: Any, address: Any, bits: Any, width: Any) -> None:
    with builder.if_else(builder.icmp_signed("==", width, width.type(4))) as (single, double):
        with single:
            target.access(
                builder, "float_add", 32, "relaxed", address, builder.trunc(bits, width.type)
            )
        with double:
            target.access(builder, "float_add", 64, "relaxed", address, bits)


@instruction(_emit_add_float)
def add_float_relaxed(address: int, bits: int, width: I32) -> None:
    """For a float of 4 or 8 bytes, at the start of a word."""
    with LOCK:
        word = ctypes.c_int64.from_address(address)
        word.value = add_floats(word.value, bits, width)
