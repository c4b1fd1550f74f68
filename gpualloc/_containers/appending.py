"""Appending to a row from many threads at once, without locks.

An item has a place only in a chunk that exists, so a row has no holes, however often
memory runs out. Of the threads that find a chunk full, the first brings the next one. The
others would each take a chunk only to lose the race, and could empty the heap between
them, so they give it time. Each waits in proportion to its rank and then does the job itself.
"""

from collections.abc import Callable

from .._compiler.registry import device, large
from .._core.handle import GRANULE, Handle
from .._core.strategy import Strategy
from .._primitives.atomics import (
    cas_acq_rel,
    cas_relaxed,
    fetch_add_acquire,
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
from .._primitives.words import store
from . import chunks
from .chunks import COUNT_MASK, MAX_ITEMS, STARVED, capacity, code_in, link_in

_POLLS_A_RANK = 32
_MOST_EXCESS = 1 << 16
"""How far failed appends may push a count past its chunk's capacity before it is set back."""
_FIRST_CODE = 1

# What a leader brings back to its party, beside a tip.
_RESERVED, _NOT_YET, _TOO_LARGE, _NO_MEMORY = range(4)
_DROPPED = STARVED | COUNT_MASK
"""A lane's tip once it has given up. No row's count gets that far."""


@device
def _share(warp: I32, party: I32, value: int) -> int:
    """What the party's first lane passes."""
    low, high = narrow(value), narrow(value >> 32)
    leader = lowest_bit(party)
    return shuffle(warp, high, leader) << 32 | shuffle(warp, low, leader) & 0xFFFF_FFFF


@device
def _excess(tip: int, itemsize: int) -> I32:
    """How far a count lies past the chunk's last place. It is negative for a place inside."""
    return (tip & COUNT_MASK) - capacity(code_in(tip), itemsize)


@device
def _is_waiting(tip: int, itemsize: int) -> bool:
    return (_excess(tip, itemsize) >= 0) & (tip != _DROPPED)


@device
def _polls_for(tip: int, itemsize: int) -> I32:
    return _excess(tip, itemsize) * _POLLS_A_RANK


@device
def _code_for(items: int, itemsize: int) -> int:
    """The smallest chunk that holds them."""
    code = _FIRST_CODE
    while capacity(code, itemsize) < items:
        code += 1
    return code


@device
def _next_code(full: int, wanted: I32, itemsize: int) -> int:
    """Chunks double. After a failure they start small again, since then nobody waits."""
    code = code_in(full) if full & STARVED == 0 else 0
    if code == _FIRST_CODE:
        code += 1  # a row that is not tiny is spared one allocation
    if capacity(code + 1, itemsize) <= MAX_ITEMS:
        code += 1
    return max(code, _code_for(wanted, itemsize))


@device
def _give_up(address: int, full: int, itemsize: int) -> bool:
    """Tell the others not to wait. Returns False if a new chunk has come after all."""
    tip = load_relaxed(address)
    if (link_in(tip) == link_in(full)) & (tip & STARVED == 0):
        tip = fetch_or_relaxed(address, STARVED) | STARVED
    # Whoever finds the count too high stays here, and so it cannot run on into the flags.
    while (link_in(tip) == link_in(full)) & (_excess(tip, itemsize) > _MOST_EXCESS):
        settled = link_in(tip) | STARVED | capacity(code_in(tip), itemsize)
        seen = cas_relaxed(address, tip, settled)
        tip = settled if seen == tip else seen
    return link_in(tip) == link_in(full)


def place_taker(strategy: Strategy) -> Callable[[Handle, int, int, int, int], int]:
    """A function (table, rows, itemsize, row) -> the new item's address, or 0."""
    try_malloc, try_free, operation = strategy.malloc, strategy.free, strategy.specialise

    @operation
    def push_chunk(h: Handle, address: int, full: int, fresh: int, start: int) -> bool:
        """Make `fresh` the tip, unless another chunk has followed `full` first."""
        chunk = chunks.address_in(h.origin, fresh)
        store(chunk + chunks.PREVIOUS, link_in(full))
        store(chunk + chunks.START, start)
        # Release: whoever sees the chunk sees its header, and its last owner as finished.
        tip, seen = full, cas_acq_rel(address, full, fresh)
        while (seen != tip) & (link_in(seen) == link_in(full)):
            tip, seen = seen, cas_acq_rel(address, seen, fresh)
        if seen != tip:
            try_free(h, chunk)
        return seen == tip

    @large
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
    ) -> tuple[I32, int]:
        """One step for a party that found a chunk full. Each poll below 0 halves the request."""
        address = chunks.tip_address(table, row)
        tip = load_acquire(address)  # acquire: the chunk's `start` is read below
        if link_in(tip) != link_in(full):
            return narrow(_RESERVED), fetch_add_acquire(address, wanted)
        if (polls > 0) & (tip & STARVED == 0):
            pause()
            return narrow(_NOT_YET), 0
        code = _next_code(tip, wanted, itemsize) + min(polls, 0)
        if code <= 0 or capacity(code, itemsize) == 0:
            return narrow(_NO_MEMORY if _give_up(address, full, itemsize) else _NOT_YET), 0
        chunk = try_malloc(h, chunks.chunk_bytes(code), GRANULE)
        if chunk == 0:
            return narrow(_TOO_LARGE), 0
        fresh = chunks.make_tip(h.origin, chunk, code)
        start = chunks.length(h.origin, table, rows, itemsize, row, tip)
        pushed = push_chunk(h, address, tip, fresh + wanted, start)
        return narrow(_RESERVED if pushed else _NOT_YET), fresh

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
        seat, outcome, offer = count_bits(party & lanes_below()), narrow(_NOT_YET), 0
        if waiting & (seat == 0):
            outcome, offer = try_again(h, table, rows, itemsize, row, tip, count_bits(party), polls)
        sync_lanes(warp)  # passes the leader's acquire on to its party
        party = party if waiting else warp
        outcome, offer = shuffle(warp, outcome, lowest_bit(party)), _share(warp, party, offer)
        if not waiting:
            return tip, polls
        if outcome == _RESERVED:
            return offer + seat, _polls_for(offer + seat, itemsize)
        if outcome == _TOO_LARGE:
            return tip, narrow(min(polls, 0) - 1)
        return tip if outcome == _NOT_YET else _DROPPED, narrow(polls - (polls > 0))

    @operation
    def take_place(h: Handle, table: int, rows: int, itemsize: int, row: int) -> int:
        address, warp = chunks.tip_address(table, row), active_lanes()
        # The lanes that want one row are a party, and take their places with one atomic.
        party, tip = match_any64(warp, address), 0
        seat = count_bits(party & lanes_below())
        if seat == 0:
            # Acquire: the chunk's last owner has finished with its bytes.
            tip = fetch_add_acquire(address, count_bits(party))
        sync_lanes(warp)  # passes the leader's acquire on to its party
        tip = _share(warp, party, tip) + seat
        if ballot(warp, _is_waiting(tip, itemsize)) != 0:
            # The first turn nearly always does, and stands outside the loop: a loop with an
            # atomic lets the caller's other lanes run on, and they stay apart from then on.
            polls = _polls_for(tip, itemsize)
            tip, polls = take_a_turn(h, table, rows, itemsize, row, warp, party, tip, polls)
            while ballot(warp, _is_waiting(tip, itemsize)) != 0:
                tip, polls = take_a_turn(h, table, rows, itemsize, row, warp, party, tip, polls)
        first = chunks.address_in(h.origin, tip) + chunks.HEADER_BYTES
        return first + (tip & COUNT_MASK) * itemsize if tip != _DROPPED else 0

    return take_place
