"""Where a call's working memory comes from: *slabs* of the heap, which are cut with one add.

    cursor   | the next cut's offset (37) | granules left (27, signed) |

`malloc` in a user's loop would halve its speed, even if it never ran. So on a GPU each shard has a
*supplier*, a warp that runs no rows. It keeps a slab ready, and brings it when a cut has left the
cursor below zero. On the CPU a shard has one thread, which supplies itself.
"""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, rare
from ..._core.handle import GRANULE, Handle
from ..._core.strategy import block_size, try_malloc
from ..._primitives.atomics import (
    add_relaxed,
    fetch_add_consume,
    load_cached,
    load_relaxed,
    store_relaxed,
    store_release,
)
from ..._primitives.instruction import I32
from ..._primitives.integers import divide, narrow, shift_right, wide_product
from ..._primitives.lanes import pause, warp_size
from ..._primitives.words import load, store
from . import books
from .books import CURSOR, DIRECTORY, IS_FULL, OFFSET_SHIFT, SLABS, TAKEN, UNFINISHED, Job

LEAST_SLAB = 40 << 10
"""It holds the largest cut."""
_LARGEST_SLAB = 1 << 29
_FIRST_BYTES_A_GROUP, _GROWTH_SHIFT = 4096, 5
_ONE_GRANULE, _SIGN = (1 << OFFSET_SHIFT) - 1, 1 << OFFSET_SHIFT - 1
_PATIENCE = 1 << 28
"""In pauses, which is minutes. A supplier always answers, but a heap may take seconds to grow."""


@device
def _left(word: int) -> I32:
    return (word & _ONE_GRANULE ^ _SIGN) - _SIGN


@device
def open_shard(job: Job, number: I32, groups: int) -> None:
    """By the shard's supplier, before it serves."""
    shard = books.shard_address(job.books, number)
    store(shard + books.SLAB_TABLE, books.slab_table(job.books, number))
    store(shard + books.GROUPS, groups)
    store(shard + books.USUAL_SLAB, job.slab_bytes)
    add_relaxed(shard + UNFINISHED, groups)


@generic
def _take_slab(h: Handle, shard: int) -> tuple[int, int]:
    """Its address and its bytes, or zeros. The first slab also has the directory.

    Slabs grow quickly to the usual size, and then with the memory that is taken.
    """
    count, taken, groups = load(shard + SLABS), load(shard + TAKEN), load(shard + books.GROUPS)
    nbytes = min(max(2 * taken, groups * _FIRST_BYTES_A_GROUP), load(shard + books.USUAL_SLAB))
    nbytes = min(max(nbytes, taken >> _GROWTH_SHIFT), _LARGEST_SLAB)
    least = LEAST_SLAB + (books.ENTRY_BYTES * groups if count == 0 else 0)
    while count < books.MOST_SLABS:
        slab = try_malloc(h, max(nbytes, least), GRANULE)
        if slab != 0:
            nbytes = block_size(h, slab)
            store(load(shard + books.SLAB_TABLE) + 8 * count, slab)
            store(shard + SLABS, count + 1)
            store(shard + TAKEN, taken + nbytes)
            if count > 0:
                return slab, nbytes
            # Release: the warps that write entries come after the block's last owner.
            store_release(shard + DIRECTORY, slab)
            return slab + (least - LEAST_SLAB), nbytes - (least - LEAST_SLAB)
        if nbytes <= least:
            break
        nbytes >>= 2
    return 0, 0


@generic
def serve(h: Handle, shard: int) -> None:
    """Bring slabs until the shard's groups have all ended, or on the CPU bring one."""
    spare = nbytes = 0
    low_mark, is_refused = narrow(0), False
    while load_relaxed(shard + UNFINISHED) != 0:
        left = _left(load_relaxed(shard + CURSOR))
        is_spent = (left < 0) | (load(shard + SLABS) == 0)
        if (spare == 0) & (is_spent | (left < low_mark) & (not is_refused)):
            spare, nbytes = _take_slab(h, shard)
            is_refused = spare == 0
        if not is_spent:
            pause()
        elif spare == 0:
            store_relaxed(shard + IS_FULL, 1)
            return
        else:
            granules = narrow(nbytes // GRANULE)
            # Release: as for the directory. An add that this overwrites has found no room.
            store_release(shard + CURSOR, books.as_offset(h.origin, spare) | granules)
            spare, low_mark = 0, narrow(granules - shift_right(granules, 2))
            if warp_size() == 1:
                return


rare(serve, max_copies=0)


@generic
def prepare(h: Handle, shard: int, nbytes: I32) -> None:
    """Before a cut. On the CPU, it brings a slab if that is needed."""
    is_alone = warp_size() == 1 and load(shard + IS_FULL) == 0
    if is_alone and _left(load(shard + CURSOR)) * GRANULE < nbytes:
        store(shard + CURSOR, -1)
        serve(h, shard)


@device
def cut(origin: int, shard: int, nbytes: I32) -> int:
    """The address of new memory, or 0. After a 0 a warp must not ask again, or the cursor wraps."""
    granules, patience = divide(nbytes + GRANULE - 1, GRANULE), narrow(_PATIENCE)
    while True:
        word = fetch_add_consume(shard + CURSOR, wide_product(granules, _ONE_GRANULE))
        if _left(word) >= granules:
            return books.address_in(origin, word)
        while _left(load_relaxed(shard + CURSOR)) < 0:
            if (load_relaxed(shard + IS_FULL) != 0) | (patience == 0):
                return 0
            patience = narrow(patience - 1)
            pause()


@device
def directory_of(shard: int) -> int:
    """Its address, or 0 if the heap had no room for it."""
    directory, patience = load_cached(shard + DIRECTORY), narrow(_PATIENCE)
    while (directory == 0) & (patience != 0):
        directory, patience = load_relaxed(shard + DIRECTORY), narrow(patience - 1)
        if directory == 0:
            if load_relaxed(shard + IS_FULL) != 0:
                break
            pause()
    return directory
