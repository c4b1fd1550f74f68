"""Where a row's chunks come from, and where they go.

Small chunks are cut from slabs until a row gives one up, or the heap has no room for a slab. From
then on the `Ragged` is *reusing*: it takes no more slabs, and a chunk comes from a free list or
else from the heap. Rows that change for ever therefore hold a steady amount of memory.
"""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, rare
from ..._core import report
from ..._core.handle import GRANULE, Handle
from ..._core.operations import free
from ..._core.strategy import grab, is_debug, may_serve, plenty, try_malloc
from ..._primitives.atomics import add_relaxed, load_cached, store_relaxed
from ..._primitives.instruction import I32
from ..._primitives.integers import count_bits, highest_bit, narrow, scramble, smaller
from ..._primitives.lanes import active_lanes, entropy, lanes_below, match_any64
from . import chunks, slabs
from .chunks import LARGEST_SLAB_SIZE, OWN, chunk_bytes, code_in, make_link

LONGEST_SLAB_ROW = 8192
"""In bytes. Chunks from slabs have no jumps, so a row may have only a few."""
_LEAST_PLENTY_SHIFT, _LARGEST_LEAST_SIZE = 21, 5
FREE_LISTS = -1
"""Every row's home while the `Ragged` is reusing."""


@device
def count_dropped(origin: int, table: int, rows: int, count: int, itemsize: int) -> None:
    party = match_any64(match_any64(active_lanes(), table), count)
    if party & lanes_below() == 0:
        address = slabs.dropped_address(table, rows, scramble(entropy()))
        add_relaxed(address, count * count_bits(party))
    report.note_failure(origin, count * itemsize)


@device
def has_dropped(table: int) -> bool:
    return load_cached(table + chunks.DROPPED) != 0


@device
def _is_reusing(table: int) -> bool:
    return load_cached(table + chunks.REUSING) != 0


@device
def _scrape(origin: int, table: int, rows: int, row: int, least: I32) -> int:
    """With the heap full: any chunk that the row's free lists or its shard still have, or 0."""
    for size in range(least, LARGEST_SLAB_SIZE + 1):
        link = slabs.reuse(origin, table, rows, row, size)
        if link != 0:
            return link
    return slabs.cut(table, slabs.home_of(rows, row), least) if least <= LARGEST_SLAB_SIZE else 0


@generic
def home_of(h: Handle, table: int, rows: int, row: int) -> I32:
    """The row's shard, FREE_LISTS, or 0 if there are no slabs."""
    if _has_slabs(h, rows):
        return FREE_LISTS if _is_reusing(table) else slabs.home_of(rows, row)
    return 0


@generic
def _has_slabs(h: Handle, rows: int) -> bool:
    """On a debug heap every chunk is a block, so that it has guards and an owner of its own."""
    fewest = slabs.FEWEST_ROOMY_ROWS if plenty(h) > _LEAST_PLENTY_SHIFT else slabs.FEWEST_ROWS
    return rows >= fewest and not is_debug(h)


@generic
def least_size(h: Handle, rows: int) -> I32:
    """Of a chunk from a slab. With few rows and plenty of memory it is large.

    A warp stops for each chunk that one of its lanes takes, and few warps cannot hide those stops.
    """
    size = narrow(plenty(h) - highest_bit(min(rows, 1 << 30) | 1) - 5)
    return smaller(size, _LARGEST_LEAST_SIZE) if size > chunks.FIRST_SIZE else chunks.FIRST_SIZE


@generic
def _slab_bytes(h: Handle, rows: int, claim: I32) -> I32:
    return slabs.next_slab_bytes(rows, claim, least_size(h, rows))


@generic
def _seek(h: Handle, table: int, rows: int, row: int, shard: I32, size: I32) -> int:
    link, claim = slabs.seek(table, rows, row, shard, size)
    if claim != 0:
        slab, nbytes = grab(h, _slab_bytes(h, rows, claim))
        link = slabs.open_slab(h.origin, table, claim, slab, nbytes, size)
    return link


@generic
def seek_chunk(h: Handle, table: int, rows: int, row: int, shard: I32, size: I32) -> int:
    return _seek(h, table, rows, row, shard, size)


@generic
def seek_for_warp(h: Handle, table: int, rows: int, row: int, size: I32) -> int:
    """It has its own copy, so that a kernel's others are still few enough to inline."""
    return _seek(h, table, rows, row, slabs.home_of(rows, row), size)


rare(seek_chunk, max_copies=2)
rare(seek_for_warp, max_copies=0)


@generic
def cut_chunk(h: Handle, table: int, rows: int, row: int, home: I32, size: I32) -> int:
    """The link to a slab's chunk, or 0 if `take_chunk` must be asked.

    It can bring a slab, but calls no `malloc`. So it is small enough to inline in a user's loop.
    """
    if home == FREE_LISTS:
        return slabs.reuse(h.origin, table, rows, row, size)
    shard, link = slabs.cut_nearby(table, rows, row, home, size)
    return link if shard == 0 else seek_chunk(h, table, rows, row, shard, size)


@generic
def is_hopeless(
    h: Handle, table: int, rows: int, itemsize: int, row: int, previous: int, start: int
) -> bool:
    """Once items have been dropped, this spares each further one a failed search of the heap."""
    if not has_dropped(table):
        return False
    least = chunks.size_to_hold(itemsize, previous)
    from_slab = _has_slabs(h, rows) & (start * itemsize < LONGEST_SLAB_ROW)
    if from_slab and slabs.may_have_scraps(table, rows, row, least):
        return False
    return not may_serve(h, chunk_bytes(least))


@generic
def take_chunk(
    h: Handle, table: int, rows: int, itemsize: int, row: int, size: I32, previous: int, start: int
) -> int:
    """The link to a new chunk, or 0. It can be smaller than asked, but holds an item."""
    from_slab = _has_slabs(h, rows) & (start * itemsize < LONGEST_SLAB_ROW)
    link, claim, least = 0, narrow(0), chunks.size_to_hold(itemsize, previous)
    if from_slab & (size <= LARGEST_SLAB_SIZE):
        if _is_reusing(table):
            link = slabs.reuse(h.origin, table, rows, row, size)
        else:
            link, claim = slabs.seek(table, rows, row, slabs.home_of(rows, row), size)
    while (link == 0) & (size >= least):  # one loop, so that there is one copy of malloc
        if claim:
            nbytes, alignment = _slab_bytes(h, rows, claim), slabs.UNIT
        else:
            nbytes, alignment = chunk_bytes(size), GRANULE
        is_worth_it = nbytes != 0 and (not has_dropped(table) or may_serve(h, nbytes))
        block = try_malloc(h, nbytes, alignment) if is_worth_it else 0
        if claim:
            link = slabs.open_slab(h.origin, table, claim, block, nbytes, size)
            claim = narrow(0)
            if link == 0:
                store_relaxed(table + chunks.REUSING, 1)
        else:
            link, size = make_link(h.origin, block, OWN | size), narrow(size - 1)
    if (link == 0) & from_slab:
        return _scrape(h.origin, table, rows, row, least)
    return link


@generic
def give_back(h: Handle, table: int, rows: int, row: int, link: int) -> None:
    if is_block(link):
        free(h, chunks.address_in(h.origin, link))
    else:
        slabs.put_back(h.origin, table, rows, row, link)


@generic
def give_up(h: Handle, table: int, rows: int, row: int, link: int) -> None:
    """As `give_back`, for a piece that was part of the row."""
    if not is_block(link) and not _is_reusing(table):
        store_relaxed(table + chunks.REUSING, 1)
    give_back(h, table, rows, row, link)


@device
def is_block(link: int) -> bool:
    return (code_in(link) == 0) | (code_in(link) >= OWN)
