"""*Slabs*: large blocks from which a `Ragged` of many rows cuts its small chunks.

Their *books* follow the table:

    shard    | cursor | the number of slabs | the slabs' addresses ... |       up to 32 of these
    group    | a free list for each size |                                     one for 256 rows

    cursor     | the open slab's place (37) | units left (27, signed) |
    free list  | the first chunk's place (37) | a count of changes (27) |

One add to a cursor cuts a chunk. The one thread that takes it below zero brings the next slab.
Nobody waits for that: the others try other shards, and then the heap. Slabs go back to the heap
only all together, so a chunk that its row gives up goes to the free list of the row's group.
"""

from .._compiler.registry import device
from .._primitives.atomics import (
    cas_acq_rel,
    cas_relaxed,
    fetch_add_consume,
    fetch_add_relaxed,
    load_acquire,
    load_relaxed,
    store_relaxed,
    store_release,
)
from .._primitives.instruction import I32
from .._primitives.integers import highest_bit, narrow, shift_left, smaller, wide_product
from .._primitives.words import load, store
from . import chunks
from .chunks import LARGEST_SLAB_SIZE, PLACE_SHIFT, address_in, make_link

FEWEST_ROWS = 2048
"""With fewer, chunks are too few to repay the memory that an open slab holds."""
UNIT = 32
"""The GPU writes memory in sectors of this many bytes, and two chunks never share one."""
_MOST_SHARDS, _SLABS_IN_A_SHARD, _SLAB_BYTES_A_ROW = 32, 128, 4
_SLAB_COUNT, _SLABS = 8, 16
_SHARD_BYTES = _SLABS + 8 * _SLABS_IN_A_SHARD + 112
_ROWS_IN_A_GROUP = 256
_LOW_MASK, _SIGN = (1 << PLACE_SHIFT) - 1, 1 << PLACE_SHIFT - 1
_MOST_OWED = 1 << 24
"""How far below zero a cursor may go before it is set back."""


@device
def _shards(rows: int) -> I32:
    return shift_left(1, highest_bit(min(rows // FEWEST_ROWS, _MOST_SHARDS) | 1))


@device
def _cursor_address(table: int, rows: int, shard: I32) -> int:
    return table + chunks.table_bytes(rows) + wide_product(shard & _shards(rows) - 1, _SHARD_BYTES)


@device
def _groups(rows: int) -> I32:
    return min(rows // _ROWS_IN_A_GROUP + 1, 1 << 24)


def book_bytes(rows: int) -> int:
    if rows < FEWEST_ROWS:
        return 0
    return _shards(rows) * _SHARD_BYTES + 8 * LARGEST_SLAB_SIZE * _groups(rows)


def most_slabs(rows: int) -> int:
    return _shards(rows) * _SLABS_IN_A_SHARD if rows >= FEWEST_ROWS else 0


@device
def slab_at(table: int, rows: int, index: int) -> int:
    """The address of one of the `most_slabs`, or 0."""
    cursor = _cursor_address(table, rows, index // _SLABS_IN_A_SHARD)
    return load(cursor + _SLABS + 8 * (index % _SLABS_IN_A_SHARD))


@device
def units_left(word: int) -> I32:
    return (word & _LOW_MASK ^ _SIGN) - _SIGN


@device
def _is_being_refilled(word: int) -> bool:
    return (units_left(word) < 0) & (units_left(word) > -_MOST_OWED)


@device
def cut(table: int, rows: int, row: int, units: I32) -> tuple[int, int]:
    """Take units from a cursor. Returns the cursor's address and the word that it held.

    It is no loop, since a loop with an atomic lets the caller's other lanes run on, and they stay
    apart from then on.
    """
    shard = narrow(row >> 5 & 0xFFFF)
    cursor = _cursor_address(table, rows, shard)
    word = fetch_add_consume(cursor, -units)
    if _is_being_refilled(word):
        step = narrow(shard >> 4 | 1)  # the rows of one shard move to different ones
        cursor = _cursor_address(table, rows, shard + step)
        word = fetch_add_consume(cursor, -units)
        if _is_being_refilled(word):
            cursor = _cursor_address(table, rows, shard + 2 * step)
            word = fetch_add_consume(cursor, -units)
    return cursor, word


@device
def link_from(word: int, units: I32, size: I32) -> int:
    """The chunk that was cut from a cursor that held this word, and had room."""
    place = (word >> PLACE_SHIFT) + (units_left(word) - units) * (UNIT // 16)
    return place << PLACE_SHIFT | size << chunks.CODE_SHIFT


@device
def set_back(cursor: int, word: int) -> None:
    """Whoever finds a cursor too low stays here, and so it cannot wrap while its slab is late."""
    while units_left(word) <= -_MOST_OWED:
        word = cas_relaxed(cursor, word, -1)


@device
def next_slab_bytes(rows: int, cursor: int) -> int:
    """Slabs grow with their number, so the open ones stay a small share. It is 0 after the last."""
    count = narrow(load_relaxed(cursor + _SLAB_COUNT))
    first = highest_bit(min(rows * _SLAB_BYTES_A_ROW, 1 << 25)) - highest_bit(_shards(rows))
    return 1 << first + smaller(max(count // 16 - 1, 0), 6) if count < _SLABS_IN_A_SHARD else 0


@device
def open_slab(origin: int, cursor: int, slab: int, nbytes: int, units: I32) -> int:
    """Returns the word from which the caller's own chunk is cut. With no slab, the next thread to
    come tries again."""
    if slab == 0:
        store_release(cursor, 0)
        return 0
    store(cursor + _SLABS + 8 * fetch_add_relaxed(cursor + _SLAB_COUNT, 1), slab)
    word = make_link(origin, slab, 0) + nbytes // UNIT
    store_release(cursor, word - units)
    return word


@device
def _list_address(table: int, rows: int, row: int, size: I32) -> int:
    """Rows are hashed to groups, so that any range or stride of rows reaches them all."""
    group = wide_product(narrow((row & 0x7FFF_FFFF) * 0x9E37_79B1), _groups(rows)) >> 32
    lists = table + chunks.table_bytes(rows) + _shards(rows) * _SHARD_BYTES
    return lists + 8 * (LARGEST_SLAB_SIZE * group + size - 1)


@device
def _changed(head: int, first: int) -> int:
    return first & ~_LOW_MASK | head + 1 & _LOW_MASK


@device
def put_back(origin: int, table: int, rows: int, row: int, link: int) -> None:
    address = _list_address(table, rows, row, chunks.code_in(link))
    seen = load_relaxed(address)
    head = ~seen
    while seen != head:
        head = seen
        store_relaxed(address_in(origin, link), head)
        seen = cas_acq_rel(address, head, _changed(head, link))


@device
def reuse(origin: int, table: int, rows: int, row: int, size: I32) -> int:
    """The link to a chunk from a free list, or 0."""
    address = _list_address(table, rows, row, size)
    head = load_acquire(address)
    while head & ~_LOW_MASK != 0:
        # A rival may have taken the chunk and written to it. The count of changes then differs.
        after = load_relaxed(address_in(origin, head))
        seen = cas_acq_rel(address, head, _changed(head, after))
        if seen == head:
            return head & ~_LOW_MASK | size << chunks.CODE_SHIFT
        head = seen
    return 0
