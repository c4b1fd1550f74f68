"""Taking room for consecutive items at the end of a row, from many threads at once.

An add could leave a gap at a chunk's end that no other thread can measure, so this compares and
swaps. Nobody waits for a chunk either: each thread brings its own, which is small or just what it
needs, and which comes from the heap so that a loser can give it back.
"""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, large
from ..._core import report
from ..._core.handle import GRANULE, Handle
from ..._core.operations import times
from ..._core.strategy import may_serve, try_free, try_malloc
from ..._core.together import from_lane
from ..._primitives.atomics import cas_acquire, load_acquire
from ..._primitives.instruction import I32
from ..._primitives.integers import count_bits, lowest_bit, narrow, shift_right
from ..._primitives.lanes import active_lanes, ballot, lanes_below, match_any64, pause, sync_lanes
from ..._primitives.words import store
from . import chains, chunks
from .appending import push
from .chunks import COUNT_MASK, EXACT_HEADER_BYTES, OWN, code_in, link_in
from .refusals import refuse
from .supply import count_dropped, has_dropped

_MOST_CHUNK_BYTES, _MOST_PAUSES = 1008, 256
_NO_MEMORY, _BUSY, _LOST_A_RACE = 0, -1, -2
_TOO_MANY = 1 << 48


@device
def _sums(warp: I32, party: I32, count: int) -> tuple[int, int]:
    """The counts of the party's lanes below the caller, and of them all."""
    if ballot(warp, count_bits(party) > 1) == 0:
        return 0, count
    before, total = 0, 0
    for lane in range(32):
        if shift_right(warp, lane) & 1:
            theirs = from_lane(warp, count, lane)
            before += theirs * (shift_right(party & lanes_below(), lane) & 1)
            total += theirs * (shift_right(party, lane) & 1)
    return before, total


@generic
def try_for_room(h: Handle, table: int, rows: int, itemsize: int, row: int, count: int) -> int:
    address = chunks.tip_address(table, row)
    tip = load_acquire(address)
    if tip & chunks.OPEN:
        return _BUSY
    if (tip & COUNT_MASK) + count <= chunks.capacity(code_in(tip), itemsize):
        if cas_acquire(address, tip, tip + count) != tip:
            return _LOST_A_RACE
        return chains.first_item(h.origin, tip) + (tip & COUNT_MASK) * itemsize

    growth, previous = chunks.count_in(tip, itemsize), link_in(tip)
    start = chains.base_under(h.origin, table, rows, row, tip) + growth
    size, nbytes = narrow(0), min(times(count, itemsize), _TOO_MANY)
    if nbytes <= _MOST_CHUNK_BYTES:
        usual = min(chunks.size_after(previous, start, itemsize), chunks.LARGEST_SLAB_SIZE)
        size = narrow(max(chunks.size_to_hold(nbytes, previous), usual))
    nbytes = chunks.chunk_bytes(size) if size != 0 else EXACT_HEADER_BYTES + nbytes
    is_worth_it = not has_dropped(table) or may_serve(h, nbytes)
    block = try_malloc(h, nbytes, GRANULE) if is_worth_it else 0
    if block == 0:
        return _NO_MEMORY if link_in(load_acquire(address)) == previous else _LOST_A_RACE
    fresh = chunks.make_link(h.origin, block, OWN | size)
    chains.write_header(h.origin, fresh, previous, start)
    counted = count if size != 0 else 0
    if size == 0:
        store(block + chains.END, start + count)
    if push(table, rows, itemsize, row, tip, fresh + counted, growth + count - counted):
        return chains.first_item(h.origin, fresh)
    try_free(h, block)
    return _LOST_A_RACE


@large
@generic
def take_room(h: Handle, table: int, rows: int, itemsize: int, row: int, count: int) -> int:
    # The lanes that want one row are a party, and take their room together.
    warp = active_lanes()
    party = match_any64(warp, chunks.tip_address(table, row))
    before, total = _sums(warp, party, min(count, _TOO_MANY))
    room, pauses = _LOST_A_RACE if party & lanes_below() == 0 else 0, 0
    while ballot(warp, room == _LOST_A_RACE) != 0:
        for _ in range(pauses):
            pause()
        if room == _LOST_A_RACE:
            room = try_for_room(h, table, rows, itemsize, row, total)
        pauses = min(2 * pauses + 1, _MOST_PAUSES)
    sync_lanes(warp)  # passes the leader's acquire on to its party
    room = from_lane(warp, room, lowest_bit(party))
    if room == _BUSY:
        refuse(h.origin, table, report.BUSY_ROW, row, 0)
    elif room == _NO_MEMORY:
        count_dropped(h.origin, table, rows, count, itemsize)
    return room + before * itemsize if room > 0 else 0
