"""Moving a table's keys to new slots, in a *round* that all the waiting warps share.

One warp claims the round, shuts the gates, and waits until nobody is inside. The counts are then
exact, and it chooses the new size and allocates it. The rest is cut into *pieces*, which any warp
can take. The last to finish a piece of one phase begins the next, or ends the round.

1. CLEARING zeroes the new slots.
2. COPYING enters the live keys there. Until it has ended the old slots are whole, so a round can
   still be refused.
3. PURGING frees the copies of long keys that were removed.

    ROUNDS  | moves | refusals | CLAIM |        WORK  | phase | pieces | the next piece |

A function here takes a `Crew`, whose lanes all call it together.
"""

from typing import NamedTuple

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, large, pinned, rare
from ..._compiler.link.tasks import task
from ..._compiler.values.keys import TEXT
from ..._core.handle import Handle
from ..._core.operations import free
from ..._core.strategy import malloc_together, try_malloc
from ..._core.together import from_lane
from ..._primitives.atomics import (
    add_relaxed,
    add_release,
    cas_acquire,
    cas_relaxed,
    fetch_add_acq_rel,
    fetch_add_acquire,
    load_acquire,
    load_pair_relaxed,
    load_relaxed,
    store_pair_relaxed,
    store_relaxed,
    store_release,
)
from ..._primitives.instruction import I32
from ..._primitives.integers import count_bits, log2, lowest_bit, narrow
from ..._primitives.lanes import (
    active_lanes,
    ballot,
    fence_acq_rel,
    lanes_below,
    sync_lanes,
)
from ..._primitives.words import store_pair
from . import gates, text
from .gates import GATES, GONE, PATIENCE, PLACE_SHIFT, ROUNDS, SHUT, TAKEN, TOTALS, WORK
from .slots import (
    HASH_BITS,
    KEY,
    LIVE,
    MOST_SHIFT,
    PROBES,
    REMOVED,
    VALUE,
    Slots,
    hash_at,
    home_of,
    next_index,
    slot_address,
    slot_bytes,
)

CLAIM, _REFUSAL, _MOVE = 1, 2, 1 << 32
NO_NEED = -2
"""As `seen`, for a warp that only waits for its gate to open."""
OPENED, REFUSED, GAVE_UP = range(3)
_CLEARING, _COPYING, _PURGING = range(3)
_PIECE_BITS = 30
_PIECE_MASK = (1 << _PIECE_BITS) - 1
_CLEARED_SHIFT, _LEAST_COPIED_SHIFT, _MOST_COPIED_SHIFT, _PIECES_SHIFT = 11, 6, 10, 14
"""The slots in a piece. A small table has small pieces, so that many warps share its keys."""
_LEAP, _LARGE_BYTES_SHIFT = 4, 26
"""A table grows sixteenfold until it is large, and then doubles."""
_ALIGNMENT = 32


class Crew(NamedTuple):
    table: int
    width: int
    warp: I32


@device
def _rank(crew: Crew) -> I32:
    return count_bits(crew.warp & lanes_below())


@device
def _from_the_first(crew: Crew, value: int) -> int:
    sync_lanes(crew.warp)  # what the first lane has acquired now holds for all
    return from_lane(crew.warp, value, lowest_bit(crew.warp))


@generic
def make_room(h: Handle, crew: Crew, gate: int, seen: int, least_shift: I32) -> I32:
    """Help until the gate is open, and a round has ended since ROUNDS held `seen`.

    It begins that round if nobody else does. `gate` and `seen` are the first lane's.
    """
    table, turn, progress, now = crew.table, narrow(0), 0, 0
    while True:
        is_done = is_won = is_late = False
        work = 0
        if _rank(crew) == 0:
            now = load_relaxed(table + ROUNDS) if seen != NO_NEED else 0
            is_done = now & ~CLAIM != seen and load_relaxed(gate) & SHUT == 0
            # Acquire: the last round has opened every gate.
            is_won = now == seen and cas_acquire(table + ROUNDS, now, now + CLAIM) == now
            work = load_relaxed(table + WORK) if not is_done else 0
            turn, progress = turn if work == progress else narrow(0), work
            if _has_a_piece(work) and not is_won:
                work = fetch_add_acquire(table + WORK, 1)  # the earlier phases have ended
            elif not (is_done or is_won):
                turn = narrow(turn + 1)
                is_late = not gates.wait(table, turn, PATIENCE)
        if ballot(crew.warp, is_done | is_late) != 0:
            is_refused = (seen != NO_NEED) & (now >> 32 == seen >> 32)
            return narrow(
                _from_the_first(crew, GAVE_UP if is_late else REFUSED if is_refused else OPENED)
            )
        work, is_last = _from_the_first(crew, work), False
        if ballot(crew.warp, is_won) != 0:
            is_last = not _begin(pinned(h), pinned(crew), least_shift)
        elif _has_a_piece(work):
            is_last = _do_piece(pinned(h), pinned(crew), work)
        if is_last:
            _end(pinned(h), pinned(crew))


rare(make_room, max_copies=0)


@task
@generic
def grow(thread: int, h: Handle, table: int, width: int, seen: int, least_shift: int) -> None:
    make_room(h, Crew(table, width, active_lanes()), gates.any_gate(table), seen, least_shift)


@device
def _has_a_piece(work: int) -> bool:
    return work & _PIECE_MASK < work >> _PIECE_BITS & _PIECE_MASK


@device
def _drain(crew: Crew) -> bool:
    """Shut the gates, wait for them to empty, and add up their counts. Returns whether they did."""
    table, turn, is_patient = crew.table, narrow(0), True
    for number in range(_rank(crew), GATES, count_bits(crew.warp)):
        add_relaxed(gates.gate_address(table, number), SHUT)
    taken = gone = 0
    for number in range(_rank(crew), GATES, count_bits(crew.warp)):
        gate = gates.gate_address(table, number)
        # Acquire: those who were inside have finished with the slots and the counts.
        while is_patient and load_acquire(gate) & gates.INSIDE != 0:
            turn = narrow(turn + 1)
            is_patient = gates.wait(table, turn, PATIENCE // 2)
        if is_patient:
            taken, gone = taken + load_relaxed(gate + TAKEN), gone + load_relaxed(gate + GONE)
            store_relaxed(gate + TAKEN, 0)
            store_relaxed(gate + GONE, 0)
    if not is_patient:
        store_relaxed(table + gates.STALLED, 1)
    add_relaxed(table + TOTALS + TAKEN, taken)
    add_relaxed(table + TOTALS + GONE, gone)
    sync_lanes(crew.warp)
    return ballot(crew.warp, not is_patient) == 0


@device
def large_shift(width: int) -> int:
    return _LARGE_BYTES_SHIFT - 1 - log2(slot_bytes(width) - 1)


@device
def _shifts_to_try(table: int, old: Slots, least_shift: I32) -> tuple[int, int]:
    """The best shift for the new slots, and the least that is worth a move.

    The keys alone decide, so that keys which collide cannot make a table large.
    """
    shift, gone = old.shift, load_relaxed(table + TOTALS + GONE)
    live, is_littered = load_relaxed(table + TOTALS + TAKEN) - gone, 16 * gone >= 1 << shift
    if least_shift > shift:
        return least_shift, least_shift
    grows = 32 * live >= (15 if is_littered else 8) << shift
    larger = min(shift + _LEAP, max(shift + 1, large_shift(old.width)), MOST_SHIFT)
    return larger if grows else shift, shift if is_littered else shift + 1


@generic
def _begin(h: Handle, crew: Crew, least_shift: I32) -> bool:
    """Returns whether there is work to share. If not, the round is refused."""
    table, address = crew.table, 0
    has_drained = _drain(crew)
    old = gates.slots_at(table, gates.place_of(table), crew.width)
    shift, least = _shifts_to_try(table, old, least_shift)
    while has_drained and shift >= least:
        nbytes = slot_bytes(crew.width) << shift
        address = malloc_together(pinned(h), crew.warp, nbytes)
        if address == 0 and _rank(crew) == 0:
            address = try_malloc(pinned(h), nbytes, _ALIGNMENT)
        address = _from_the_first(crew, address)
        if address != 0:
            break
        shift -= 1
    if _rank(crew) == 0:
        store_relaxed(
            table + gates.NEW_PLACE, gates.make_place(table, address, shift) if address != 0 else 0
        )
        store_relaxed(table + gates.HAS_FAILED, address == 0)
        if address != 0:
            _offer(table, _CLEARING, 1 << shift - _CLEARED_SHIFT)
    return address != 0


@device
def _offer(table: int, phase: int, pieces: int) -> None:
    store_relaxed(table + gates.LEFT, pieces)
    store_release(table + WORK, (phase << _PIECE_BITS | pieces) << _PIECE_BITS)


@generic
def _do_piece(h: Handle, crew: Crew, work: int) -> bool:
    """Returns whether that was the last of the round."""
    table, phase = crew.table, work >> 2 * _PIECE_BITS
    old = gates.slots_at(table, gates.place_of(table), crew.width)
    new = gates.slots_at(table, load_relaxed(table + gates.NEW_PLACE), crew.width)
    shift = min(max(old.shift - _PIECES_SHIFT, _LEAST_COPIED_SHIFT), _MOST_COPIED_SHIFT)
    first, lanes = ((work & _PIECE_MASK) << shift) + _rank(crew), count_bits(crew.warp)
    end = (work & _PIECE_MASK) + 1 << shift
    if phase == _CLEARING:
        _clear(crew, slot_address(new, (work & _PIECE_MASK) << _CLEARED_SHIFT))
    elif phase == _PURGING:
        while first < end:
            if load_relaxed(slot_address(old, first)) & ~HASH_BITS == REMOVED:
                text.free_copy(pinned(h), load_pair_relaxed(slot_address(old, first) + KEY))
            first += lanes
    elif not copy_piece(old, new, first, end, lanes):
        store_relaxed(table + gates.HAS_FAILED, 1)
    sync_lanes(crew.warp)
    is_last = False
    # The last to finish sees all the pieces, and passes them on.
    if _rank(crew) == 0 and fetch_add_acq_rel(table + gates.LEFT, -1) == 1:
        has_copies = crew.width == TEXT and load_relaxed(table + TOTALS + GONE) != 0
        is_last = phase == _PURGING or (phase == _COPYING and not has_copies)
        is_last |= load_relaxed(table + gates.HAS_FAILED) != 0
        if not is_last:
            _offer(table, phase + 1, 1 << old.shift - shift)
    return ballot(crew.warp, is_last) != 0


@device
def _clear(crew: Crew, start: int) -> None:
    at, nbytes = narrow(16 * _rank(crew)), narrow(slot_bytes(crew.width) << _CLEARED_SHIFT)
    while at < nbytes:
        store_pair(start + at, 0, 0)
        at = narrow(at + 16 * count_bits(crew.warp))


@device
def copy_piece(old: Slots, new: Slots, index: I32, end: I32, step: I32) -> bool:
    """Returns whether every key found a slot."""
    new = Slots(new.address, new.shift, old.width)
    while narrow(index - end) < 0:
        word, value = load_pair_relaxed(slot_address(old, index))
        if word & ~HASH_BITS == LIVE and not _copy(old, index, word, value, new):
            return False
        index = narrow(index + step)
    return True


large(copy_piece, max_copies=0)  # its loop then has all the registers


@device
def _copy(old: Slots, index: I32, word: int, value: int, new: Slots) -> bool:
    """Returns whether the key found a slot."""
    source, probes = slot_address(old, index), narrow(PROBES)
    index = home_of(hash_at(old.shift, index, word), new.shift)
    while cas_relaxed(slot_address(new, index), 0, word) != 0:
        index, probes = next_index(index, new.shift), narrow(probes - 1)
        if probes == 0:
            return False
    store_relaxed(slot_address(new, index) + VALUE, value)
    at = narrow(KEY)
    while at < slot_bytes(old.width):
        first, second = load_pair_relaxed(source + at)
        store_pair_relaxed(slot_address(new, index) + at, first, second)
        at = pinned(narrow(at + 16))
    return True


@generic
def _end(h: Handle, crew: Crew) -> None:
    sync_lanes(crew.warp)
    table, has_moved = crew.table, load_relaxed(crew.table + gates.HAS_FAILED) == 0
    old, new = gates.place_of(table), load_relaxed(table + gates.NEW_PLACE)
    if _rank(crew) == 0:
        if has_moved:
            live = load_relaxed(table + TOTALS + TAKEN) - load_relaxed(table + TOTALS + GONE)
            store_relaxed(table + TOTALS + TAKEN, live)
            store_relaxed(table + TOTALS + GONE, 0)
            store_relaxed(table + gates.FILLED, live)
            store_relaxed(table + gates.STALLED, 0)
        add_relaxed(table + ROUNDS, _MOVE if has_moved else _REFUSAL)
    sync_lanes(crew.warp)  # no lane is still to read the old place
    fence_acq_rel()  # whoever enters next sees the new slots
    for number in range(_rank(crew), GATES, count_bits(crew.warp)):
        add_relaxed(
            gates.gate_address(table, number), (new - old << PLACE_SHIFT) * has_moved - SHUT
        )
    sync_lanes(crew.warp)
    if _rank(crew) == 0:
        unused = old if has_moved else new
        free(h, gates.slots_at(table, unused, crew.width).address if unused != 0 else 0)
        add_release(table + ROUNDS, -CLAIM)
