"""*Slabs*: large blocks from which a `Ragged` of many rows cuts its small chunks.

Their *books* lie on both sides of the table:

    | shard ... | shard | the table | group | group ... |

    shard      | cursor | 2 x the number of slabs + CLAIMED | the slabs' addresses ... |
    group      | a free list for each size |                    one for every 256 rows

    cursor     | the next chunk's place (37) | units left (27, signed) |
    free list  | the first chunk's place (37) | a count of changes (27) |

One add to a cursor cuts a chunk. A thread that finds none left claims the shard and brings the next
slab. The others try other shards for a while, and then the heap. Slabs go back to the heap only
all together, so a chunk that its row gives up goes to the free list of the row's group.
"""

from .._compiler.registry import device, large
from .._core.handle import GRANULE
from .._primitives.atomics import (
    cas_acq_rel,
    fetch_add_consume,
    fetch_or_acquire,
    fetch_or_relaxed,
    load_acquire,
    load_relaxed,
    store_relaxed,
    store_release,
)
from .._primitives.instruction import I32
from .._primitives.integers import highest_bit, narrow, shift_left, smaller, wide_product
from .._primitives.lanes import pause
from .._primitives.words import load, store
from . import chunks
from .chunks import LARGEST_SLAB_SIZE, PLACE_SHIFT, address_in, make_link

FEWEST_ROWS = 2048
"""With fewer, chunks are too few to repay the memory that an open slab holds."""
UNIT = 32
"""The GPU writes memory in sectors of this many bytes, and two chunks never share one."""
_MOST_SHARDS, _SLABS_IN_A_SHARD, _SLAB_BYTES_A_ROW = 128, 128, 8
_SLAB_COUNT, _SLABS, _CLAIMED = 8, 16, 1
_SHARD_BYTES = _SLABS + 8 * _SLABS_IN_A_SHARD + 112
_ROWS_IN_A_GROUP = 256
_LOW_MASK, _SIGN = (1 << PLACE_SHIFT) - 1, 1 << PLACE_SHIFT - 1
_ONE_UNIT = (UNIT // GRANULE << PLACE_SHIFT) - 1
"""Added to a cursor, it moves the place on and counts a unit off."""
_MOST_OWED = 1 << 24
"""How far below zero a cursor may go before it is set back."""
_ATTEMPTS, _HASTY_ATTEMPTS = 64, 2


@device
def _shards(rows: int) -> I32:
    return shift_left(1, highest_bit(min(rows >> highest_bit(FEWEST_ROWS), _MOST_SHARDS) | 1))


@device
def _distance(rows: int, shard: I32) -> I32:
    """How far a shard lies before the table."""
    return ((shard & _shards(rows) - 1) + 1) * _SHARD_BYTES


@device
def home_of(rows: int, row: int) -> I32:
    """The distance of the shard that a row tries first. The rows of a warp tend to share one."""
    return _distance(rows, row >> 5)


@device
def _groups(rows: int) -> I32:
    return min(rows // _ROWS_IN_A_GROUP + 1, 1 << 24)


def book_bytes(rows: int) -> tuple[int, int]:
    """Before the table, and after it."""
    if rows < FEWEST_ROWS:
        return 0, 0
    return _shards(rows) * _SHARD_BYTES, 8 * LARGEST_SLAB_SIZE * _groups(rows)


def most_slabs(rows: int) -> int:
    return _shards(rows) * _SLABS_IN_A_SHARD if rows >= FEWEST_ROWS else 0


@device
def slab_at(table: int, rows: int, index: int) -> int:
    """The address of one of the `most_slabs`, or 0."""
    cursor = table - _distance(rows, index // _SLABS_IN_A_SHARD)
    return load(cursor + _SLABS + 8 * (index % _SLABS_IN_A_SHARD))


@device
def _units_left(word: int) -> I32:
    return (word & _LOW_MASK ^ _SIGN) - _SIGN


@device
def _link(word: int, size: I32) -> int:
    return word & ~_LOW_MASK | shift_left(size, chunks.CODE_SHIFT)


@device
def try_cut(cursor: int, size: I32) -> tuple[bool, int]:
    """Whether there was room, and if so the link to a new chunk."""
    units = shift_left(1, size - 1)
    word = fetch_add_consume(cursor, wide_product(units, _ONE_UNIT))
    if _units_left(word) >= units:
        return True, _link(word, size)
    if _units_left(word) <= -_MOST_OWED:
        # Set it back to -1 before it wraps. At worst that wastes a slab that has just come.
        fetch_or_relaxed(cursor, _LOW_MASK)
    return False, 0


@device
def cut(cursor: int, size: I32) -> int:
    """The link to a new chunk, or 0."""
    return try_cut(cursor, size)[1]


@device
def _is_spent(cursor: int) -> bool:
    return _units_left(load_relaxed(cursor)) <= 0


@device
def seek(table: int, rows: int, row: int, size: I32) -> tuple[int, I32]:
    """Returns the link to a new chunk, or else the distance of a shard that the caller has claimed.

    Both are 0 if other threads have kept the shards claimed for too long.
    """
    shard, step = narrow(row >> 5 & 0xFFFF), narrow(row >> 9 & 0xFF | 1)
    for attempt in range(_ATTEMPTS):
        cursor = table - _distance(rows, shard)
        if not _is_spent(cursor):
            link = cut(cursor, size)
            if link != 0:
                return link, narrow(0)
        count = fetch_or_acquire(cursor + _SLAB_COUNT, _CLAIMED)
        if count & _CLAIMED:
            shard = narrow(shard + step)
            if attempt >= _HASTY_ATTEMPTS:
                pause()
        elif _is_spent(cursor):
            return 0, _distance(rows, shard)
        else:  # a slab has come meanwhile
            store_release(cursor + _SLAB_COUNT, count)
    return 0, narrow(0)


# A warp's other lanes wait for a call to return. They would run on past an inlined loop with an
# atomic, and stay apart from then on.
large(seek, max_copies=0)


@device
def next_slab_bytes(table: int, rows: int, distance: I32) -> int:
    """For a claimed shard. It is 0 after the last slab.

    Slabs grow with their number, so the open ones stay a small share. The first ones differ in
    size, so that the shards do not all run out at once.
    """
    count = narrow(load_relaxed(table - distance + _SLAB_COUNT) >> 1)
    usual = highest_bit(min(rows * _SLAB_BYTES_A_ROW, 1 << 25)) - highest_bit(_shards(rows))
    growth = (
        smaller(max(count // 12 - 1, 0), 8) if count > 0 else -((distance // _SHARD_BYTES - 1) & 3)
    )
    return 1 << usual + growth if count < _SLABS_IN_A_SHARD else 0


@device
def open_slab(origin: int, cursor: int, slab: int, nbytes: int, size: I32) -> int:
    """End a claim. Returns the link to the slab's first chunk, which is the caller's, or 0."""
    count, word = load_relaxed(cursor + _SLAB_COUNT) >> 1, make_link(origin, slab, 0)
    if slab != 0:
        store(cursor + _SLABS + 8 * count, slab)
        store_release(
            cursor, word + nbytes // UNIT + wide_product(shift_left(1, size - 1), _ONE_UNIT)
        )
    store_release(cursor + _SLAB_COUNT, 2 * (count + (slab != 0)))
    return _link(word, size) if slab != 0 else 0


@device
def _list_address(table: int, rows: int, row: int, size: I32) -> int:
    """Rows are hashed to groups, so that any range or stride of rows reaches them all."""
    group = wide_product(narrow((row & 0x7FFF_FFFF) * 0x9E37_79B1), _groups(rows)) >> 32
    lists = table + chunks.table_bytes(rows)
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
