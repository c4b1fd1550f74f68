"""*Slabs*: large blocks from which a `Ragged` of many rows cuts its small chunks.

Their *books* lie on both sides of the table:

    | shard ... | shard | the table | group | group ... |

    shard      | cursor | 2 x the number of slabs + CLAIMED | the slabs' addresses ... | dropped |
    group      | a free list for each size |                    one for every 256 rows

    cursor     | the next chunk's offset (37) | units left (27, signed) |
    free list  | the first chunk's offset (37) | a count of changes (27) |

One add to a cursor cuts a chunk. A thread that finds none left claims the shard and brings the next
slab. The others try other shards for a while, and then the heap. Slabs go back to the heap only
all together, so a chunk that its row gives up goes to the free list of the row's group.
"""

from ..._compiler.link.registry import device
from ..._core.handle import GRANULE
from ..._primitives.atomics import (
    cas_acq_rel,
    fetch_add_consume,
    fetch_or_acquire,
    fetch_or_relaxed,
    load_acquire,
    load_cached,
    load_relaxed,
    store_relaxed,
    store_release,
)
from ..._primitives.instruction import I32
from ..._primitives.integers import (
    divide,
    highest_bit,
    narrow,
    shift_left,
    shift_right,
    smaller,
    wide_product,
)
from ..._primitives.lanes import pause
from ..._primitives.words import load, store
from . import chunks
from .chunks import LARGEST_SLAB_SIZE, OFFSET_SHIFT, address_in, make_link

FEWEST_ROWS = 2048
"""With fewer, chunks are too few to repay the memory that an open slab holds."""
FEWEST_ROOMY_ROWS = 32
"""As that, on a heap with plenty of memory."""
UNIT = 32
"""The GPU writes memory in sectors of this many bytes, and two chunks never share one."""
_MOST_SHARDS, _SLABS_IN_A_SHARD, _SLAB_BYTES_A_ROW = 128, 128, 8
_ENOUGH_SHARDS, _USUAL_SLAB_BYTES = 32, 1 << 17
"""Beyond that many shards, slabs grow to about a page first, since a page is quickest to get."""
_COUNT_SHIFT = 8
"""A *claim* is a shard's number, with its count of slabs above these bits."""
_SLAB_COUNT, _SLABS, _CLAIMED = 8, 16, 1
_SHARD_BYTES = _SLABS + 8 * _SLABS_IN_A_SHARD + 112
_DROPPED = _SHARD_BYTES - 64
_ROWS_IN_A_GROUP = 256
_LOW_MASK, _SIGN = (1 << OFFSET_SHIFT) - 1, 1 << OFFSET_SHIFT - 1
_ONE_UNIT = (UNIT // GRANULE << OFFSET_SHIFT) - 1
"""Added to a cursor, it moves the offset on and counts a unit off."""
_MOST_OWED = 1 << 24
"""How far below zero a cursor may go before it is set back."""
_ATTEMPTS = 67
"""It is a prime, so that the compiler does not unroll the loop in every user's kernel."""


@device
def _first_slabs_bytes(rows: int) -> I32:
    """Of all the shards together."""
    return min(rows * _SLAB_BYTES_A_ROW, _MOST_SHARDS * _USUAL_SLAB_BYTES)


@device
def _shards(rows: int) -> I32:
    nbytes = _first_slabs_bytes(rows)
    least = smaller(divide(nbytes, FEWEST_ROWS * _SLAB_BYTES_A_ROW), _ENOUGH_SHARDS)
    wanted = max(least, divide(nbytes, _USUAL_SLAB_BYTES))
    return shift_left(1, highest_bit(wanted | 1))


@device
def _shard(rows: int, number: I32) -> I32:
    """Shards are numbered from 1, so that 0 can stand for none."""
    return (number & _shards(rows) - 1) + 1


@device
def _cursor(table: int, shard: I32) -> int:
    return table - wide_product(shard, _SHARD_BYTES)


@device
def home_of(rows: int, row: int) -> I32:
    """The shard that a row tries first. The rows of a warp tend to share one."""
    return _shard(rows, row >> 5)


@device
def _after(rows: int, row: int, shard: I32) -> I32:
    """The shard that a row tries next. The steps differ between warps, and reach every shard."""
    return _shard(rows, shard + (narrow(row) >> 11 & 0x7E))


@device
def _groups(rows: int) -> I32:
    return min(rows // _ROWS_IN_A_GROUP + 1, 1 << 24)


def book_bytes(rows: int) -> tuple[int, int]:
    """Before the table, and after it."""
    if rows < FEWEST_ROOMY_ROWS:
        return 0, 0
    return _shards(rows) * _SHARD_BYTES, 8 * LARGEST_SLAB_SIZE * _groups(rows)


def most_slabs(rows: int) -> int:
    return _shards(rows) * _SLABS_IN_A_SHARD if rows >= FEWEST_ROOMY_ROWS else 0


@device
def slab_entry(table: int, rows: int, index: int) -> int:
    """Where the books hold the address of one of the `most_slabs`, or 0."""
    cursor = _cursor(table, _shard(rows, index // _SLABS_IN_A_SHARD))
    return cursor + _SLABS + 8 * (index % _SLABS_IN_A_SHARD)


@device
def dropped_address(table: int, rows: int, number: I32) -> int:
    """One of the words whose sum is the count of dropped items. They can come by the million."""
    if (rows < FEWEST_ROWS) | (load_cached(table + chunks.DROPPED) == 0):
        return table + chunks.DROPPED
    return _cursor(table, _shard(rows, number)) + _DROPPED


@device
def all_dropped(table: int, rows: int) -> int:
    dropped = load(table + chunks.DROPPED)
    for shard in range(_shards(rows) if (rows >= FEWEST_ROWS) & (dropped != 0) else 0):
        dropped += load(_cursor(table, shard + 1) + _DROPPED)
    return dropped


@device
def _units_left(word: int) -> I32:
    return (word & _LOW_MASK ^ _SIGN) - _SIGN


@device
def _link(word: int, size: I32) -> int:
    return word & ~_LOW_MASK | shift_left(size, chunks.CODE_SHIFT)


@device
def _advance(cursor: int, size: I32) -> int:
    """Ask for a chunk. Returns the cursor's old word, which says whether there was room."""
    return fetch_add_consume(cursor, wide_product(_units(size), _ONE_UNIT))


@device
def _units(size: I32) -> I32:
    return shift_left(1, size - 1)


@device
def _has_room(word: int, size: I32) -> bool:
    return _units_left(word) >= _units(size)


@device
def _keep_from_wrapping(cursor: int, word: int) -> None:
    if _units_left(word) <= -_MOST_OWED:
        # Set it back to -1. At worst that wastes a slab that has just come.
        fetch_or_relaxed(cursor, _LOW_MASK)


@device
def cut(table: int, shard: I32, size: I32) -> int:
    """The link to a new chunk, or 0."""
    word = _advance(_cursor(table, shard), size)
    if _has_room(word, size):
        return _link(word, size)
    _keep_from_wrapping(_cursor(table, shard), word)
    return 0


@device
def cut_nearby(table: int, rows: int, row: int, shard: I32, size: I32) -> tuple[I32, int]:
    """Cut from a shard, or from the next if another thread has used that one up.

    Returns 0 and the link to a new chunk, or else the shard from which to `seek`.
    """
    word = _advance(_cursor(table, shard), size)
    if _has_room(word, size):
        return narrow(0), _link(word, size)
    if _units_left(word) < 0:
        _keep_from_wrapping(_cursor(table, shard), word)
        shard = _after(rows, row, shard)
        link = cut(table, shard, size)
        if link != 0:
            return narrow(0), link
    return shard, 0


@device
def _is_spent(cursor: int) -> bool:
    return _units_left(load_relaxed(cursor)) <= 0


@device
def _back_off(attempt: I32) -> None:
    """Together the attempts outlast a slow `malloc`, or all who wait would call it too."""
    while attempt > 1:
        pause()
        attempt = narrow(attempt - 1)


@device
def seek(table: int, rows: int, row: int, shard: I32, size: I32) -> tuple[int, I32]:
    """Returns the link to a new chunk, or else a claim, which `open_slab` must end.

    Both are 0 if other threads have kept the shards claimed for too long.
    """
    attempt = narrow(0)
    while attempt < _ATTEMPTS:
        count = narrow(load_relaxed(_cursor(table, shard) + _SLAB_COUNT))
        if not _is_spent(_cursor(table, shard)):
            word = _advance(_cursor(table, shard), size)
            if _has_room(word, size):
                return _link(word, size), narrow(0)
        if count & _CLAIMED == 0:
            count = narrow(fetch_or_acquire(_cursor(table, shard) + _SLAB_COUNT, _CLAIMED))
        if count & _CLAIMED:
            shard = _after(rows, row, shard)
            _back_off(attempt)
        elif _is_spent(_cursor(table, shard)):
            return 0, narrow(count << _COUNT_SHIFT - 1 | shard)
        else:  # a slab has come meanwhile
            store_release(_cursor(table, shard) + _SLAB_COUNT, count)
        attempt = narrow(attempt + 1)
    return 0, narrow(0)


@device
def next_slab_bytes(rows: int, claim: I32, first_size: I32) -> I32:
    """It is 0 after a shard's last slab. `first_size` is that of a row's first chunk.

    Slabs grow with their number, so the open ones stay a small share. They grow faster while they
    are below the usual size. With large first chunks, one slab holds all of a shard's, and more.
    """
    count = shift_right(claim, _COUNT_SHIFT)
    first = highest_bit(_first_slabs_bytes(rows)) - highest_bit(_shards(rows))
    shift = smaller(first + shift_right(count, 2), highest_bit(_USUAL_SLAB_BYTES))
    growth = smaller(max(divide(count, 12), 1) - 1, 8)
    nbytes = shift_left(1, shift + growth)
    if first_size > chunks.FIRST_SIZE:
        firsts = shift_right(shift_left(rows, first_size) * 20, highest_bit(_shards(rows)))
        nbytes = max(nbytes, max(firsts, _USUAL_SLAB_BYTES))
    return nbytes if count < _SLABS_IN_A_SHARD else 0


@device
def open_slab(origin: int, table: int, claim: I32, slab: int, nbytes: I32, size: I32) -> int:
    """End a claim. Returns the link to the slab's first chunk, which is the caller's, or 0."""
    cursor = _cursor(table, claim & (1 << _COUNT_SHIFT) - 1)
    count, word = shift_right(claim, _COUNT_SHIFT), make_link(origin, slab, 0)
    if slab != 0:
        store(cursor + _SLABS + 8 * count, slab)
        store_release(cursor, word + divide(nbytes, UNIT) + wide_product(_units(size), _ONE_UNIT))
    store_release(cursor + _SLAB_COUNT, 2 * (count + (slab != 0)))
    return _link(word, size) if slab != 0 else 0


@device
def _list_address(table: int, rows: int, row: int, size: I32) -> int:
    """Rows are hashed to groups, so that any range or stride of rows reaches them all."""
    group = wide_product(narrow((row & 0x7FFF_FFFF) * 0x9E37_79B1), _groups(rows)) >> 32
    lists = table + chunks.table_bytes(rows)
    return lists + 8 * (LARGEST_SLAB_SIZE * group + size - 1)


@device
def may_have_scraps(table: int, rows: int, row: int, least: I32) -> bool:
    """A quick guess at whether the row's free lists or its shard have a chunk of this size."""
    if least > LARGEST_SLAB_SIZE:
        return False
    lists, heads = _list_address(table, rows, row, 0), 0
    for size in range(least, LARGEST_SLAB_SIZE + 1):
        heads |= load_cached(lists + 8 * size)
    cursor = load_cached(_cursor(table, home_of(rows, row)))
    return (heads & ~_LOW_MASK != 0) | _has_room(cursor, least)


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
