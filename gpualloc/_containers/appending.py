"""Appending to a row from many threads at once, without locks.

An item has a place only in a chunk that exists, so a row has no holes, however often
memory runs out. Of the threads that find a chunk full, the first brings the next one. The
others would each take a chunk only to lose the race, and could empty the heap between
them, so they give it time. Each waits in proportion to its rank and then does the job itself.
"""

from collections.abc import Callable

from .._compiler.registry import device, large
from .._core import report
from .._core.handle import Handle
from .._core.strategy import Strategy
from .._primitives.atomics import (
    cas_acq_rel,
    cas_relaxed,
    fetch_add_consume,
    fetch_add_relaxed,
    fetch_or_relaxed,
    load_acquire,
    load_relaxed,
)
from .._primitives.instruction import I32
from .._primitives.integers import count_bits, lowest_bit, narrow
from .._primitives.lanes import (
    active_lanes,
    ballot,
    lanes_below,
    match_any64,
    pause,
    shuffle,
    sync_lanes,
)
from . import chains, chunks
from .chunks import COUNT_MASK, OPEN, STARVED, capacity, code_in, count_in, link_in
from .supply import Supply, count_dropped, is_block

_POLLS_A_RANK = 32
_MOST_EXCESS = 1 << 14
"""How far failed appends may push a count past its chunk's capacity before it is set back."""

# In place of a tip. No row's count gets this far.
_DROPPED = STARVED | OPEN | COUNT_MASK
_NOT_YET = _DROPPED - 1


@device
def from_lane(warp: I32, value: int, lane: I32) -> int:
    """As `shuffle`, for 64 bits."""
    high = shuffle(warp, narrow(value >> 32), lane)
    return high << 32 | shuffle(warp, narrow(value), lane) & 0xFFFF_FFFF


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
    """Chunks double. After a failure they start small again, since then nobody waits."""
    size = chunks.size_to_hold(wanted * itemsize, link_in(full))
    if full & STARVED == 0:
        doubled = narrow((code_in(full) & chunks.SIZE_MASK) + 1)
        size = max(size, doubled, chunks.size_after(link_in(full), start, itemsize))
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
    tip, seen = old, cas_acq_rel(address, old, fresh)
    while (
        (seen != tip)
        & _same_chunk(seen, old)
        & (count_in(seen, itemsize) == count_in(old, itemsize))
    ):
        tip, seen = seen, cas_acq_rel(address, seen, fresh)
    if seen == tip:
        fetch_add_relaxed(base, growth)
        if is_block(fresh):
            fetch_or_relaxed(base, chunks.HAS_BLOCKS)
    return seen == tip


def place_taker(strategy: Strategy, supply: Supply) -> Callable[[Handle, int, int, int, int], int]:
    """A function (table, rows, itemsize, row) -> the new item's address, or 0."""
    take_chunk, give_back, operation = supply.take, supply.give_back, strategy.specialise

    @operation
    def try_again(
        h: Handle,
        table: int,
        rows: int,
        itemsize: int,
        row: int,
        full: int,
        wanted: I32,
        polls: I32,
    ) -> int:
        """One step for a party that found a chunk full. Returns its first lane's new tip."""
        address = chunks.tip_address(table, row)
        tip = load_acquire(address)  # acquire: the chunk's header is read below
        if not _same_chunk(tip, full) or _excess(tip, itemsize) < 0:
            return fetch_add_consume(address, wanted)
        if (polls > 0) & (tip & STARVED == 0):
            pause()
            return _NOT_YET
        count = count_in(tip, itemsize)
        start = chains.base_under(h.origin, table, rows, row, tip) + count
        size = _next_size(tip, start, wanted, itemsize)
        fresh = take_chunk(h, table, rows, itemsize, row, size, link_in(tip), start)
        if fresh == 0:
            return _DROPPED if _give_up(address, full, itemsize) else _NOT_YET
        chains.write_header(h.origin, fresh, link_in(tip), start)
        if push(table, rows, itemsize, row, tip, fresh + wanted, count):
            return fresh
        give_back(h, table, rows, row, fresh)
        return _NOT_YET

    large(try_again, max_copies=2)

    @operation
    def take_a_turn(
        h: Handle,
        table: int,
        rows: int,
        itemsize: int,
        row: int,
        warp: I32,
        party: I32,
        tip: int,
        polls: I32,
    ) -> tuple[int, I32]:
        """One step for each waiting party of a warp. Returns a lane's new tip and polls.

        A lane that waited in a loop of its own could hold up another of its warp, for whose
        chunk a second warp waits.
        """
        waiting = _is_waiting(tip, itemsize)
        party = narrow(party & ballot(warp, waiting))
        seat, offer = count_bits(party & lanes_below()), 0
        if waiting & (seat == 0):
            offer = try_again(h, table, rows, itemsize, row, tip, count_bits(party), polls)
        sync_lanes(warp)  # passes the leader's acquire on to its party
        offer = from_lane(warp, offer, lowest_bit(party if waiting else warp))
        if (not waiting) | (offer == _NOT_YET):
            return tip, narrow(polls - (polls > 0))
        tip = offer + seat if offer != _DROPPED else offer
        return tip, _polls_for(tip, itemsize)

    @operation
    def take_place(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
        address, warp = chunks.tip_address(table, row), active_lanes()
        # The lanes that want one row are a party, and take their places with one atomic.
        party, tip = match_any64(warp, address), 0
        seat = count_bits(party & lanes_below())
        if seat == 0:
            tip = fetch_add_consume(address, count_bits(party))
        tip = from_lane(warp, tip, lowest_bit(party)) + seat
        if ballot(warp, _is_waiting(tip, itemsize)) != 0:
            # The first turn nearly always does, and stands outside the loop: a loop with an
            # atomic lets the caller's other lanes run on, and they stay apart from then on.
            polls = _polls_for(tip, itemsize)
            tip, polls = take_a_turn(h, table, rows, itemsize, row, warp, party, tip, polls)
            while ballot(warp, _is_waiting(tip, itemsize)) != 0:
                tip, polls = take_a_turn(h, table, rows, itemsize, row, warp, party, tip, polls)
        if tip & OPEN == 0:
            return chains.first_item(h.origin, tip) + (tip & COUNT_MASK) * itemsize
        _refuse(h.origin, table, itemsize, row, tip)
        return 0

    return take_place


@large
@device
def _refuse(origin: int, table: int, itemsize: int, row: int, tip: int) -> None:
    if tip == _DROPPED:
        count_dropped(origin, table, 1, itemsize)
    else:
        _set_back(chunks.tip_address(table, row), tip, itemsize)
        report.note(origin, report.MISUSE, report.BUSY_ROW, row, 0)
