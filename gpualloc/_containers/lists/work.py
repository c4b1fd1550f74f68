"""A growable list that one thread uses at a time.

A list is an address in a header, which never moves, and so any copy of it stays true. It is not
the header's start, so that `heap_free` refuses it, and does not leak the items.

    header  | seal | data | length | capacity |  lost   | item type |
                      |
                      v
    block   | items ... |

A list gets its first block when it is made, since the lanes of a warp tend to make their lists
together and can share that call of `malloc`. They fill their lists at different moments.

Address 0 is the list that could not be made. It is empty, and refuses every item. Where a function
returns an item's address, 0 means that there is none.
"""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, large
from ..._compiler.values.bulk import shared_copy
from ..._core import report
from ..._core.handle import GRANULE, Handle
from ..._core.operations import free, times
from ..._core.strategy import block_size, is_young, may_serve, try_malloc
from ..._primitives.lanes import grid_threads
from ..._primitives.words import load, store
from .moves import rotate, swap_bytes

HEADER_BYTES, BEFORE = 48, GRANULE
"""The header's size, and how much of it lies before the list's address."""
SEAL, DATA, LENGTH, _CAPACITY, LOST, ITEM_TYPE = range(-BEFORE, HEADER_BYTES - BEFORE, 8)
_SEAL_PATTERN = 0x5EA1_7C39_A6D4_1B87
_FIRST_BYTES, _SECOND_BYTES = 64, 256
"""The smallest sizes of a list's first two blocks. Growing is slow, so 128 is skipped."""
_FEW_THREADS, _ROOMY_BYTES = 1 << 17, 512
_copy_granules = shared_copy(GRANULE)


@device
def seal_for(epoch: int, address: int) -> int:
    """The first word of a live list. It differs for each place, and after a reset of the heap."""
    return epoch << 32 ^ address ^ _SEAL_PATTERN


@device
def item_type(itemsize: int, fingerprint: int) -> int:
    """The word that tells a list's dtype."""
    return itemsize << 32 | fingerprint


@generic
def is_list(h: Handle, address: int) -> bool:
    if block_size(h, address - BEFORE) < HEADER_BYTES:
        return False
    return load(address + SEAL) == seal_for(load(h.origin + report.EPOCH), address)


@device
def _length_of(address: int) -> int:
    return load(address + LENGTH) if address != 0 else 0


@device
def _write_header(origin: int, address: int, kind: int, capacity: int) -> None:
    address &= -GRANULE  # it is aligned already; knowing so, the compiler joins the accesses
    seal = seal_for(load(origin + report.EPOCH), address)
    store(address + SEAL, seal)
    store(address + DATA, 0)
    store(address + LENGTH, 0)
    store(address + _CAPACITY, capacity)
    store(address + LOST, 0)
    store(address + ITEM_TYPE, kind)


@device
def position(origin: int, index: int, length: int) -> int:
    """An index, counted from the end if negative. Out of range it is -1, and is recorded."""
    if -length <= index < length:
        return index + length if index < 0 else index
    report.note(origin, report.MISUSE, report.BAD_INDEX, index, length)
    return -1


@generic
def _first_capacity(h: Handle, itemsize: int) -> int:
    """A warp stops whenever one of its lists grows, and a few warps cannot hide those stops.

    So their lists start larger, but only while that memory is nothing to the heap.
    """
    is_roomy = 0 < grid_threads() <= _FEW_THREADS and is_young(h)
    return _ROOMY_BYTES // itemsize if is_roomy else _FIRST_BYTES // itemsize


@generic
def make_list(h: Handle, itemsize: int, fingerprint: int, capacity: int) -> int:
    """A capacity of 0 means the usual one. If only the header fits, the list has no block."""
    address, nbytes = 0, HEADER_BYTES
    while nbytes != 0:  # the loop leaves one call of `malloc` to be inlined, instead of two
        block = try_malloc(h, nbytes, GRANULE)
        if address != 0:
            store(address + (DATA if block != 0 else _CAPACITY), block)
            break
        if block == 0:
            report.note_failure(h.origin, HEADER_BYTES)
            return 0
        address, room = block + BEFORE, capacity if capacity != 0 else _first_capacity(h, itemsize)
        _write_header(h.origin, address, item_type(itemsize, fingerprint), room)
        nbytes = times(itemsize, room)
    return address


@generic
def new_list(h: Handle, itemsize: int, fingerprint: int) -> int:
    return make_list(h, itemsize, fingerprint, 0)


@generic
def new_list_with_room(h: Handle, itemsize: int, fingerprint: int, capacity: int) -> int:
    address = make_list(h, itemsize, fingerprint, capacity)
    if address == 0 or capacity == 0 or load(address + DATA) != 0:
        return address
    report.note_failure(h.origin, times(itemsize, capacity))
    end_list(h, address, 0)
    return 0


@generic
def list_at(h: Handle, itemsize: int, fingerprint: int, address: int) -> int:
    kind = item_type(itemsize, fingerprint)
    if is_list(h, address) and load(address + ITEM_TYPE) == kind:
        return address
    if address != 0:
        report.note(h.origin, report.MISUSE, report.BAD_LIST, address, 0)
    return 0


@generic
def list_length(h: Handle, address: int, itemsize: int) -> int:
    return _length_of(address)


@generic
def list_lost(h: Handle, address: int, itemsize: int) -> int:
    """A list that could not be made counts as one item, since its length is unknown."""
    return load(address + LOST) if address != 0 else 1


@generic
def list_lose(h: Handle, address: int, itemsize: int, lost: int) -> None:
    if address != 0:
        total = load(address + LOST) + (lost & ~report.MISSHAPEN)
        store(address + LOST, total | lost & report.MISSHAPEN)


@device
def _larger(length: int, count: int, itemsize: int) -> int:
    smallest = _FIRST_BYTES if length == 0 else _SECOND_BYTES
    return max(2 * length, smallest // itemsize, length + count)


@generic
def grow_list(h: Handle, address: int, itemsize: int, count: int) -> int:
    """As `list_extend`, for a list that lacks the room, or that could not be made."""
    length = _length_of(address)
    nbytes = times(itemsize, _larger(length, count, itemsize))
    is_worth_it = address != 0 and (load(address + LOST) == 0 or may_serve(h, nbytes))
    data = try_malloc(h, nbytes, GRANULE) if is_worth_it else 0
    if data == 0:
        list_lose(h, address, itemsize, count)
        report.note_failure(h.origin, nbytes)
        return 0
    # Reading words again, here and below, spares the registers that would hold them meanwhile.
    old, length = load(address + DATA), load(address + LENGTH)
    _copy_granules(data, old, length * itemsize, 0, 1)
    store(address + DATA, data)
    store(address + LENGTH, length + count)
    store(address + _CAPACITY, _larger(length, count, itemsize))
    free(h, old)
    return load(address + DATA) + (load(address + LENGTH) - count) * itemsize


large(grow_list, max_copies=3)


@generic
def list_extend(h: Handle, address: int, itemsize: int, count: int, lost: int) -> int:
    if lost != 0:
        list_lose(h, address, itemsize, lost)
    if count <= 0:
        return 0
    if address != 0:
        header = address & -GRANULE  # as in `_write_header`
        data, length = load(header + DATA), load(header + LENGTH)
        if count <= load(header + _CAPACITY) - length:
            store(header + LENGTH, length + count)
            return data + length * itemsize
    return grow_list(h, address, itemsize, count)


@generic
def list_append(h: Handle, address: int, itemsize: int) -> int:
    return list_extend(h, address, itemsize, 1, 0)


@generic
def list_insert(h: Handle, address: int, itemsize: int, index: int) -> int:
    length = _length_of(address)
    k = max(index + length, 0) if index < 0 else min(index, length)
    if list_append(h, address, itemsize) == 0:
        return 0
    rotate(load(address + DATA) + length * itemsize, length - k, -itemsize)
    return load(address + DATA) + k * itemsize


@generic
def list_pop(h: Handle, address: int, itemsize: int, index: int) -> int:
    """The item ends up just past the list's new end."""
    last = _length_of(address) - 1
    if last < 0:
        report.note(h.origin, report.MISUSE, report.EMPTY_POP, address, 0)
        return 0
    data = load(address + DATA)
    if index != -1:
        k = position(h.origin, index, last + 1)
        if k < 0:
            return 0
        rotate(data + k * itemsize, last - k, itemsize)
    store(address + LENGTH, last)
    return data + last * itemsize


@generic
def list_item(h: Handle, address: int, itemsize: int, index: int) -> int:
    k = position(h.origin, index, _length_of(address))
    return load(address + DATA) + k * itemsize if k >= 0 else 0


@generic
def list_find(h: Handle, address: int, itemsize: int, index: int) -> int:
    """As `list_item`, but it records no misuse."""
    length = _length_of(address)
    return list_item(h, address, itemsize, index) if -length <= index < length else 0


@generic
def list_swap(h: Handle, address: int, itemsize: int, i: int, j: int) -> None:
    one = list_item(h, address, itemsize, i)
    other = list_item(h, address, itemsize, j) if one != 0 else 0
    if other != 0:
        swap_bytes(one, other, itemsize)


@generic
def list_contents(h: Handle, address: int, itemsize: int) -> tuple[int, int]:
    return load(address + DATA) if address != 0 else 0, _length_of(address)


@generic
def list_run(h: Handle, address: int, itemsize: int, k: int, scratch: int) -> tuple[int, int, int]:
    """A run is one item, and the length is read anew, so the list may change during a loop."""
    if k >= _length_of(address):
        return k, 0, 0
    return k + 1, load(address + DATA) + k * itemsize, 1


@generic
def list_clear(h: Handle, address: int, itemsize: int) -> None:
    if address != 0:
        store(address + LENGTH, 0)
        store(address + LOST, 0)


@generic
def end_list(h: Handle, address: int, block: int) -> None:
    """Free a header, and a block unless that is 0."""
    store(address + SEAL, 0)
    address -= BEFORE
    while address != 0:  # one call of `free`, as in `make_list`
        free(h, address)
        address, block = block, 0


@generic
def dissolve_list(h: Handle, address: int) -> tuple[int, int, int]:
    """Free a live list's header.

    Returns the block that starts with its items, or 0 if it is empty, then its length and the
    number of items that it refused.
    """
    data, length = load(address + DATA), load(address + LENGTH)
    dropped = load(address + LOST)
    end_list(h, address, data if length == 0 else 0)
    return data if length != 0 else 0, length, dropped


@generic
def list_free(h: Handle, address: int, itemsize: int) -> None:
    if is_list(h, address):
        end_list(h, address, load(address + DATA))
    elif address != 0:
        report.note(h.origin, report.MISUSE, report.BAD_FREE, address, 0)
