"""Appending to a row from many threads at once, without locks.

An item has a place only in a chunk that exists, so a row has no holes, however often
memory runs out. Of the threads that find a chunk full, the first brings the next one. The
others would each take a chunk only to lose the race, and could empty the heap between
them, so they give it time. Each waits in proportion to its rank and then does the job itself.
"""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, pinned, rare
from ..._core import report
from ..._core.handle import Handle
from ..._core.together import from_lane
from ..._primitives.atomics import (
    add_relaxed,
    cas_relaxed,
    cas_release,
    fetch_add_consume,
    fetch_or_relaxed,
    load_acquire,
    load_cached,
    load_relaxed,
)
from ..._primitives.instruction import I32
from ..._primitives.integers import count_bits, lowest_bit, narrow
from ..._primitives.lanes import active_lanes, ballot, lanes_below, match_any64, pause, sync_lanes
from ..._primitives.words import store
from . import chains, chunks, slabs
from .chunks import COUNT_MASK, OPEN, STARVED, capacity, code_in, count_in, link_in
from .refusals import refuse
from .supply import (
    LONGEST_SLAB_ROW,
    count_dropped,
    cut_chunk,
    give_back,
    home_of,
    is_block,
    is_hopeless,
    least_size,
    take_chunk,
)

_POLLS_A_RANK, _MOST_AWAITED_BYTES = 32, 1 << 19
_MOST_EXCESS = 1 << 14
"""How far failed appends may push a count past its chunk's capacity before it is set back."""

# In place of a tip. No row's count gets this far.
_DROPPED = STARVED | OPEN | COUNT_MASK
_NOT_YET = _DROPPED - 1


@device
def _excess(tip: int, itemsize: int) -> I32:
    """How far a count lies past the chunk's last place. It is negative for a place inside."""
    return (tip & COUNT_MASK) - capacity(code_in(tip), itemsize)


@device
def _is_waiting(tip: int, itemsize: int) -> bool:
    return (_excess(tip, itemsize) >= 0) & (tip & OPEN == 0)


@device
def _polls_for(tip: int, itemsize: int) -> I32:
    return _excess(tip, itemsize) * _POLLS_A_RANK


@device
def _same_chunk(tip: int, other: int) -> bool:
    """Whether no chunk has followed, and no writer has come or gone."""
    return (tip ^ other) & ~(STARVED | COUNT_MASK) == 0


@device
def _next_size(full: int, start: int, wanted: I32, itemsize: int) -> I32:
    """Chunks double, or hold all who wait. After a failure they start small, since nobody waits."""
    size = chunks.size_to_hold(wanted * itemsize, link_in(full))
    if full & STARVED == 0:
        doubled = narrow((code_in(full) & chunks.SIZE_MASK) + 1)
        awaited = min(_excess(full, itemsize) * itemsize, _MOST_AWAITED_BYTES)
        size = max(size, doubled, chunks.size_after(link_in(full), start, itemsize))
        size = max(size, chunks.size_to_hold(awaited, link_in(full)))
    return min(size, chunks.largest_size(itemsize))


@device
def _set_back(address: int, tip: int, itemsize: int) -> int:
    """Whoever finds the count too high stays here, and so it cannot run on into the flags."""
    first = tip
    while _same_chunk(tip, first) & (_excess(tip, itemsize) > _MOST_EXCESS):
        settled = tip & ~COUNT_MASK | STARVED | capacity(code_in(tip), itemsize)
        seen = cas_relaxed(address, tip, settled)
        tip = settled if seen == tip else seen
    return tip


@device
def _give_up(address: int, full: int, itemsize: int) -> bool:
    """Tell the others not to wait. Returns False if a new chunk has come after all."""
    tip = load_relaxed(address)
    if _same_chunk(tip, full) & (tip & STARVED == 0):
        tip = fetch_or_relaxed(address, STARVED) | STARVED
    return _same_chunk(tip, full) and _same_chunk(_set_back(address, tip, itemsize), full)


@device
def push(table: int, rows: int, itemsize: int, row: int, old: int, fresh: int, growth: int) -> bool:
    """Replace the tip `old`, unless the row has changed. The base grows by `growth`."""
    address, base = chunks.tip_address(table, row), chunks.base_address(table, rows, row)
    # Release: whoever sees the piece sees its header, and its last owner as finished.
    tip, seen = old, cas_release(address, old, fresh)
    while (
        (seen != tip)
        & _same_chunk(seen, old)
        & (count_in(seen, itemsize) == count_in(old, itemsize))
    ):
        tip, seen = seen, cas_release(address, seen, fresh)
    if seen == tip:
        if is_block(fresh):
            fetch_or_relaxed(base, chunks.HAS_BLOCKS)
        add_relaxed(base, growth)
    return seen == tip


@device
def _pass_on(warp: I32, party: I32, waiting: bool, offer: int) -> int:
    """From what a party's first lane was offered, each of its lanes' new tip."""
    sync_lanes(warp)  # passes the first lane's acquire on
    offer = from_lane(warp, offer, lowest_bit(party if waiting else warp))
    if not waiting:
        return _NOT_YET
    return (
        offer
        if (offer == _NOT_YET) | (offer == _DROPPED)
        else offer + count_bits(party & lanes_below())
    )


@generic
def cut_next_chunk(
    h: Handle, table: int, rows: int, itemsize: int, row: int, full: int, wanted: I32
) -> int:
    """The common case of `try_again`, for the thread that found a chunk of a slab just full."""
    h, table, rows, row = pinned((h, table, rows, row))
    home, previous = home_of(h, table, rows, row), link_in(full)
    if (home == 0) | (previous != 0) & is_block(previous) | (full & STARVED != 0):
        return _NOT_YET
    count = narrow(full & COUNT_MASK)
    start = narrow(chains.start_in_slab(h.origin, previous) + count)
    size = max(_next_size(full, start, wanted, itemsize), least_size(h, rows))
    if (size > chunks.LARGEST_SLAB_SIZE) | (start * itemsize >= LONGEST_SLAB_ROW):
        return _NOT_YET
    fresh = cut_chunk(h, table, rows, row, home, size)
    if fresh == 0:
        return _NOT_YET
    if size > chunks.FIRST_SIZE:
        store(chunks.address_in(h.origin, fresh), chains.first_word(previous, start))
    if push(table, rows, itemsize, row, full + wanted, fresh + wanted, count):
        return fresh
    slabs.put_back(h.origin, table, rows, row, fresh)
    return _NOT_YET


@generic
def bring_chunk(
    h: Handle, table: int, rows: int, itemsize: int, row: int, tip: int, wanted: I32
) -> int:
    """Put a chunk after the full one of `tip`. Returns the party's first lane's new tip."""
    count = count_in(tip, itemsize)
    start = chains.base_under(h.origin, table, rows, row, tip) + count
    size = _next_size(tip, start, wanted, itemsize)
    fresh = take_chunk(h, table, rows, itemsize, row, size, link_in(tip), start)
    if fresh == 0:
        return _DROPPED if _give_up(chunks.tip_address(table, row), tip, itemsize) else _NOT_YET
    chains.write_header(h.origin, fresh, link_in(tip), start)
    if push(table, rows, itemsize, row, tip, fresh + wanted, count):
        return fresh
    give_back(h, table, rows, row, fresh)
    return _NOT_YET


rare(bring_chunk, max_copies=0)


@generic
def stays_starved(h: Handle, table: int, rows: int, itemsize: int, row: int, tip: int) -> bool:
    """It needs no acquire, which would empty the cache that keeps it quick."""
    if _excess(tip, itemsize) > _MOST_EXCESS:  # the count must be set back
        return False
    start = load_cached(chunks.base_address(table, rows, row)) & chunks.LENGTH_MASK
    start += count_in(tip, itemsize)
    return is_hopeless(h, table, rows, itemsize, row, link_in(tip), start)


rare(stays_starved, max_copies=0)


@generic
def try_again(
    h: Handle, table: int, rows: int, itemsize: int, row: int, full: int, wanted: I32, polls: I32
) -> int:
    """One step for a party that found a chunk full. Returns its first lane's new tip."""
    if full & STARVED and stays_starved(pinned(h), table, rows, itemsize, row, full):
        return _DROPPED
    address = chunks.tip_address(table, row)
    tip = load_acquire(address)  # acquire: `bring_chunk` reads the chunk's header
    if not _same_chunk(tip, full) or _excess(tip, itemsize) < 0:
        return fetch_add_consume(address, wanted)
    if (polls > 0) & (tip & STARVED == 0):
        pause()
        return _NOT_YET
    return bring_chunk(pinned(h), table, rows, itemsize, row, tip, wanted)


@generic
def wait_for_places(
    h: Handle, table: int, rows: int, itemsize: int, row: int, warp: I32, party: I32, tip: int
) -> int:
    """Each waiting party of a warp takes one step at a time. Returns a lane's new tip.

    A lane that waited in a loop of its own could hold up another of its warp, for whose
    chunk a second warp waits.
    """
    polls = _polls_for(tip, itemsize)
    while True:
        waiting = _is_waiting(tip, itemsize)
        everyone = ballot(warp, waiting)
        if everyone == 0:
            return tip
        party, offer = narrow(party & everyone), 0
        if waiting & (party & lanes_below() == 0):
            offer = try_again(h, table, rows, itemsize, row, tip, count_bits(party), polls)
        offer = _pass_on(warp, party, waiting, offer)
        if offer == _NOT_YET:
            polls = narrow(polls - (polls > 0))
        else:
            tip, polls = offer, _polls_for(offer, itemsize)


rare(wait_for_places, max_copies=2)


@generic
def take_place(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
    """A new item's address, or 0."""
    address, warp = chunks.tip_address(table, row), active_lanes()
    # The lanes that want one row are a party, and take their places with one atomic.
    party, tip = match_any64(warp, address), 0
    seat = count_bits(party & lanes_below())
    if seat == 0:
        tip = fetch_add_consume(address, count_bits(party))
    tip = from_lane(warp, tip, lowest_bit(party)) + seat
    waiting = _is_waiting(tip, itemsize)
    everyone = ballot(warp, waiting)
    if everyone != 0:
        party, offer = narrow(party & everyone), _NOT_YET
        if waiting & (_excess(tip, itemsize) == 0):
            offer = cut_next_chunk(h, table, rows, itemsize, row, tip, count_bits(party))
        offer = _pass_on(warp, party, waiting, offer)
        tip = tip if offer == _NOT_YET else offer
        if ballot(warp, _is_waiting(tip, itemsize)) != 0:
            tip = wait_for_places(h, table, rows, itemsize, row, warp, party, tip)
    if tip & OPEN == 0:
        return chains.first_item(h.origin, tip) + (tip & COUNT_MASK) * itemsize
    _refuse(h.origin, table, rows, itemsize, row, tip)
    return 0


# It is not rare, and one shared copy is slower. But beyond this many copies, the linker's time
# grows much faster than their number.
rare(take_place, max_copies=16)


@rare
@device
def _refuse(origin: int, table: int, rows: int, itemsize: int, row: int, tip: int) -> None:
    if tip == _DROPPED:
        count_dropped(origin, table, rows, 1, itemsize)
    else:
        _set_back(chunks.tip_address(table, row), tip, itemsize)
        refuse(origin, table, report.BUSY_ROW, row, 0)
