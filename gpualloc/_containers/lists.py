"""A growable list that one thread uses at a time.

A list is the address of a header, which never moves, and so any copy of it stays true:

    | length | capacity | data | dropped | seal |

Address 0 is the list that could not be made. It is empty, and refuses every item.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._compiler.bulk import shared_copy
from .._compiler.registry import device
from .._core import report
from .._core.handle import GRANULE, Handle
from .._core.operations import Operations
from .._core.strategy import Strategy
from .._primitives.words import load, store

_LENGTH, _CAPACITY, _DATA, _DROPPED, _SEAL, _HEADER_BYTES = range(0, 48, 8)
_FIRST_BYTES = 64
_copy_granules = shared_copy(GRANULE, lanes=1)


@device
def _seal_for(origin: int, address: int, fingerprint: int) -> int:
    """It differs for another place, another dtype and another reset of the heap."""
    return (load(origin + report.EPOCH) << 32 | fingerprint) ^ address


@device
def _length_of(address: int) -> int:
    return load(address + _LENGTH) if address != 0 else 0


@device
def position(origin: int, index: int, length: int) -> int:
    """An index, counted from the end if negative. Out of range it is -1, and is recorded."""
    if -length <= index < length:
        return index + length if index < 0 else index
    report.note(origin, report.MISUSE, report.BAD_INDEX, index, length)
    return -1


class Lists(NamedTuple):
    """The work behind a list's functions, for one strategy. An item's place is 0 if it has none."""

    new: Callable[[Handle, int], int]
    at: Callable[[Handle, int, int], int]
    length: Callable[[Handle, int, int], int]
    has_items: Callable[[Handle, int, int], bool]
    append: Callable[[Handle, int, int], int]
    extend: Callable[[Handle, int, int, int], int]
    pop: Callable[[Handle, int, int], int]
    item: Callable[[Handle, int, int, int], int]
    contents: Callable[[Handle, int, int], tuple[int, int]]
    clear: Callable[[Handle, int, int], None]
    free: Callable[[Handle, int, int], None]
    dissolve: Callable[[Handle, int], tuple[int, int, int]]
    """Frees a live header, and returns the data, its length and the appends that failed."""


def lists_for(strategy: Strategy, operations: Operations) -> Lists:
    try_malloc, block_size, operation = strategy.malloc, strategy.block_size, strategy.specialise
    malloc, free = operations.malloc, operations.free

    @operation
    def new_list(h: Handle, fingerprint: int) -> int:
        address = malloc(h, _HEADER_BYTES)
        if address != 0:
            for field in range(0, _SEAL, 8):
                store(address + field, 0)
            store(address + _SEAL, _seal_for(h.origin, address, fingerprint))
        return address

    @operation
    def list_at(h: Handle, address: int, fingerprint: int) -> int:
        seal = _seal_for(h.origin, address, fingerprint)
        if block_size(h, address) >= _HEADER_BYTES and load(address + _SEAL) == seal:
            return address
        if address != 0:
            report.note(h.origin, report.MISUSE, report.BAD_LIST, address, 0)
        return 0

    @operation
    def list_length(h: Handle, address: int, itemsize: int) -> int:
        return _length_of(address)

    @operation
    def list_has_items(h: Handle, address: int, itemsize: int) -> bool:
        return _length_of(address) != 0

    @operation
    def grow_list(h: Handle, address: int, itemsize: int, length: int, count: int) -> bool:
        capacity = max(2 * length, _FIRST_BYTES // itemsize, length + count)
        data = try_malloc(h, capacity * itemsize, GRANULE)
        if data == 0:
            store(address + _DROPPED, load(address + _DROPPED) + count)
            return False
        old = load(address + _DATA)
        _copy_granules(data, old, length * itemsize, 0)
        store(address + _DATA, data)
        store(address + _CAPACITY, capacity)
        free(h, old)
        return True

    @operation
    def list_extend(h: Handle, address: int, itemsize: int, count: int) -> int:
        length = _length_of(address)
        if count == 0:
            return 0
        if address != 0 and (
            length + count <= load(address + _CAPACITY)
            or grow_list(h, address, itemsize, length, count)
        ):
            store(address + _LENGTH, length + count)
            return load(address + _DATA) + length * itemsize
        report.note_failure(h.origin, max(2 * length, length + count) * itemsize)
        return 0

    @operation
    def list_append(h: Handle, address: int, itemsize: int) -> int:
        return list_extend(h, address, itemsize, 1)

    @operation
    def list_pop(h: Handle, address: int, itemsize: int) -> int:
        last = _length_of(address) - 1
        if last < 0:
            report.note(h.origin, report.MISUSE, report.EMPTY_POP, address, 0)
            return 0
        store(address + _LENGTH, last)
        return load(address + _DATA) + last * itemsize

    @operation
    def list_item(h: Handle, address: int, itemsize: int, index: int) -> int:
        k = position(h.origin, index, _length_of(address))
        return load(address + _DATA) + k * itemsize if k >= 0 else 0

    @operation
    def list_contents(h: Handle, address: int, itemsize: int) -> tuple[int, int]:
        return load(address + _DATA) if address != 0 else 0, _length_of(address)

    @operation
    def list_clear(h: Handle, address: int, itemsize: int) -> None:
        if address != 0:
            store(address + _LENGTH, 0)
            store(address + _DROPPED, 0)

    @operation
    def dissolve_list(h: Handle, address: int) -> tuple[int, int, int]:
        found = load(address + _DATA), load(address + _LENGTH), load(address + _DROPPED)
        store(address + _SEAL, 0)
        free(h, address)
        return found

    @operation
    def list_free(h: Handle, address: int, itemsize: int) -> None:
        # A header that is no longer live is not read. Freeing it records the misuse.
        free(h, dissolve_list(h, address)[0] if block_size(h, address) != 0 else address)

    return Lists(
        new_list, list_at, list_length, list_has_items, list_append, list_extend, list_pop,
        list_item, list_contents, list_clear, list_free, dissolve_list,
    )  # fmt: skip
