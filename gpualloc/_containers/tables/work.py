"""The calls that kernels make on a table. All are one function, `_operate`.

The lanes that arrive together take *turns*. In each they pass a gate, search, act, and leave, and
none of that waits for another thread of the table. A lane that met a busy slot, a shut gate or no
room has another turn, after the warp has waited or has helped to move the table.
"""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, pinned
from ..._compiler.values.keys import NARROW, TEXT, KeyWords, ValueBits
from ..._core import report
from ..._core.handle import Handle
from ..._core.together import from_lane
from ..._primitives.atomics import (
    add_relaxed,
    add_release,
    cas_relaxed,
    fetch_add_consume,
    fetch_add_relaxed,
    load_relaxed,
    store_pair_relaxed,
    store_relaxed,
    store_release,
)
from ..._primitives.instruction import I32
from ..._primitives.integers import count_bits, lowest_bit, narrow
from ..._primitives.lanes import (
    active_lanes,
    ballot,
    fence_acq_rel,
    lanes_below,
    match_any64,
    sync_lanes,
)
from . import gates, moving, text, values
from .moving import NO_NEED, Crew
from .slots import (
    ABSENT,
    AGAIN,
    CLAIMED,
    FOUND,
    HASH_BITS,
    KEY,
    LIVE,
    NO_ROOM,
    PROBES,
    REMOVED,
    REVIVED,
    VALUE,
    Slots,
    hash_of,
    search,
    slot_address,
    slot_bytes,
    write_key,
)

_READ, _REMOVE, _ENTER, _NUMBER, _ADD, _MIN, _MAX, _SET, _SET_DEFAULT = range(9)
"""From _ENTER on, they add a key that is new."""
_HASTY_PROBES, _SMALL_SHIFT = 128, 20
"""A GPU's threads can fill a small table before any has counted its key, so they stop early."""


@generic
def _write_key(h: Handle, slot: int, key: KeyWords) -> bool:
    """Returns whether there was memory for it."""
    if key.width == TEXT and text.is_long(key.words[1]):
        copy = text.copy_of(h, key.words[2], key.words[3], key.words[4])
        store_pair_relaxed(slot + KEY, copy, key.words[1] if copy != 0 else text.NO_KEY)
        return copy != 0
    write_key(slot, key)
    return True


@device
def _next_numbers(crew: Crew, is_new: bool) -> int:
    takers, first = ballot(crew.warp, is_new), 0
    if (takers != 0) & (crew.warp & lanes_below() == 0):
        first = fetch_add_relaxed(crew.table + gates.NUMBERS, count_bits(takers))
    return from_lane(crew.warp, first, lowest_bit(crew.warp)) + count_bits(takers & lanes_below())


@device
def _change(slot: int, own: int, value: int, operation: I32, x: ValueBits) -> bool:
    """For a key that was found. Returns whether it was removed.

    If another thread has removed it since, the change counts as made just before that, or else
    lands on the key that has come back.
    """
    if operation == _SET:
        store_release(slot + VALUE, x.bits)  # it may be the address of what the thread has written
    elif (operation == _MIN) | (operation == _MAX):
        values.keep_extreme(slot + VALUE, value, x, operation == _MAX)
    return operation == _REMOVE and cas_relaxed(slot, own | LIVE, own | REMOVED) == own | LIVE


@generic
def _visit(
    h: Handle, crew: Crew, slots: Slots, hashed: int, key: KeyWords, probes: I32, operation: I32,
    x: ValueBits,
) -> tuple[I32, int, I32, I32]:  # fmt: skip
    """A turn's work. A lane with no probes has none, but takes part in the collectives.

    Returns the lane's outcome and value, and the warp's changes to the counts TAKEN and GONE.
    """
    reads = (operation == _READ) | (operation == _SET_DEFAULT)
    outcome, index, value = search(slots, hashed, key, probes, operation >= _ENTER, reads)
    if operation == _READ:
        return outcome, value, narrow(0), narrow(0)
    slot, own, warp = slot_address(slots, index), hashed & HASH_BITS, crew.warp
    taken = count_bits(ballot(warp, outcome == CLAIMED))
    is_gone = outcome == CLAIMED and not _write_key(h, slot, key)
    is_new = (outcome >= CLAIMED) & (not is_gone)
    bits = _next_numbers(crew, is_new) if operation == _NUMBER else x.bits
    if outcome >= CLAIMED:
        if key.width != NARROW or operation >= _SET:
            fence_acq_rel()  # the key's words, and what the value leads to, come before the state
        store_pair_relaxed(slot, own | (LIVE if is_new else REMOVED), bits)
        outcome, value = outcome if is_new else narrow(ABSENT), bits
    elif outcome == FOUND:
        is_gone = _change(slot, own, value, operation, x)
        outcome = narrow(ABSENT if (operation == _REMOVE) & (not is_gone) else FOUND)
    if operation == _ADD:
        values.add_together(warp, outcome == FOUND, index, slot + VALUE, x)
    gone = count_bits(ballot(warp, is_gone)) - count_bits(ballot(warp, outcome == REVIVED))
    return outcome, value, taken, narrow(gone)


@generic
def _operate(
    h: Handle, table: int, seed: int, key: KeyWords, operation: I32, x: ValueBits
) -> tuple[I32, int]:
    """The outcome, which is ABSENT for a key that could not be added, and the key's value."""
    if key.width == TEXT:
        key = KeyWords(text.prepared(key.words), TEXT, key.is_exact)
    crew = Crew(table, key.width, match_any64(active_lanes(), table + operation))
    warp, hashed, is_first = crew.warp, hash_of(seed, key), crew.warp & lanes_below() == 0
    outcome, value = narrow(AGAIN if key.is_exact else ABSENT), 0
    turn, was_refused = narrow(0), False
    while True:
        number, word, seen, is_thorough = gates.any_number(), 0, NO_NEED, False
        if is_first:
            word = fetch_add_consume(
                gates.gate_address(table, number), 1
            )  # the last round has filled the slots that it names
        word = from_lane(warp, word, lowest_bit(warp))
        slots = gates.slots_at(table, word >> gates.PLACE_SHIFT, key.width)
        is_shut = word & gates.SHUT != 0
        if not is_shut:
            is_thorough = was_refused | (slots.shift > _SMALL_SHIFT) | (operation < _ENTER)
            probes = (PROBES if is_thorough else _HASTY_PROBES) if outcome <= NO_ROOM else 0
            new, found, taken, gone = _visit(h, crew, slots, hashed, key, probes, operation, x)
            if outcome <= NO_ROOM:
                outcome, value = new, found
            is_full = operation >= _ENTER and ballot(warp, outcome == NO_ROOM) != 0
            if (
                is_first
                and gates.count(
                    table, gates.gate_address(table, pinned(number)), slots.shift, taken, gone
                )
                | is_full
            ):
                fence_acq_rel()  # the last round was counted before it opened the gate
                seen = load_relaxed(table + gates.ROUNDS) & ~moving.CLAIM
        sync_lanes(warp)
        gate = gates.gate_address(table, pinned(number))
        if is_first and operation == _READ:
            add_relaxed(gate, -1)  # its loads were acquires
        elif is_first:
            add_release(gate, -1)  # a round copies all that the warp has written
        if ballot(warp, (outcome <= NO_ROOM) | (seen != NO_NEED)) == 0:
            break
        turn, answer = narrow(turn + 1), narrow(moving.OPENED)
        if ballot(warp, is_shut | (seen != NO_NEED)) != 0:
            answer = moving.make_room(h, crew, gate, seen, 0)
        elif ballot(warp, is_first and not gates.wait(table, turn, gates.PATIENCE)) != 0:
            answer = narrow(moving.GAVE_UP)
        was_refused |= answer == moving.REFUSED
        if (answer == moving.REFUSED) & is_thorough & (outcome == NO_ROOM):
            outcome = narrow(ABSENT)
        if (answer == moving.GAVE_UP) & (outcome <= NO_ROOM):
            store_relaxed(table + gates.STALLED, 1)
            report.note(h.origin, report.MISUSE, report.STALLED, 0, 0)
            outcome = narrow(ABSENT)
        if ballot(warp, outcome <= NO_ROOM) == 0:
            break
    if (outcome == ABSENT) & (operation >= _ENTER):
        _note_loss(h.origin, pinned(table), key.is_exact, key.width)
    return outcome, value


@device
def _note_loss(origin: int, table: int, is_exact: int, width: int) -> None:
    if is_exact:
        add_relaxed(gates.any_gate(table) + gates.DROPPED, 1)
        shift = gates.slots_at(table, gates.place_of(table), width).shift
        report.note_failure(origin, slot_bytes(width) << shift + 1)
    else:
        add_relaxed(table + gates.REFUSED_KEYS, 1)
        report.note(origin, report.MISUSE, report.BAD_KEY, 0, 0)


@generic
def _with_no_value(
    h: Handle, table: int, seed: int, key: KeyWords, operation: I32
) -> tuple[I32, int]:
    return _operate(h, table, seed, key, operation, ValueBits(0, 8, 0))


@generic
def contains(h: Handle, table: int, seed: int, _: int, key: KeyWords) -> bool:
    return _with_no_value(h, table, seed, key, _READ)[0] == FOUND


@generic
def remove(h: Handle, table: int, seed: int, _: int, key: KeyWords) -> bool:
    return _with_no_value(h, table, seed, key, _REMOVE)[0] == FOUND


@generic
def enter(h: Handle, table: int, seed: int, _: int, key: KeyWords) -> bool:
    return _with_no_value(h, table, seed, key, _ENTER)[0] >= CLAIMED


@generic
def number(h: Handle, table: int, seed: int, _: int, key: KeyWords) -> int:
    outcome, value = _with_no_value(h, table, seed, key, _NUMBER)
    return value if outcome != ABSENT else -1


@generic
def get_number(h: Handle, table: int, seed: int, _: int, key: KeyWords) -> int:
    return get(h, table, seed, 0, key, ValueBits(-1, 8, 0))


@generic
def get(h: Handle, table: int, seed: int, _: int, key: KeyWords, default: ValueBits) -> int:
    outcome, value = _with_no_value(h, table, seed, key, _READ)
    return value if outcome == FOUND else default.bits


@generic
def set_default(h: Handle, table: int, seed: int, _: int, key: KeyWords, x: ValueBits) -> int:
    outcome, value = _operate(h, table, seed, key, _SET_DEFAULT, x)
    return value if outcome == FOUND else x.bits


@generic
def set_value(h: Handle, table: int, seed: int, _: int, key: KeyWords, x: ValueBits) -> None:
    _operate(h, table, seed, key, _SET, x)


@generic
def add(h: Handle, table: int, seed: int, _: int, key: KeyWords, x: ValueBits) -> None:
    _operate(h, table, seed, key, _ADD, x)


@generic
def lower(h: Handle, table: int, seed: int, _: int, key: KeyWords, x: ValueBits) -> None:
    _operate(h, table, seed, key, _MIN, x)


@generic
def raise_(h: Handle, table: int, seed: int, _: int, key: KeyWords, x: ValueBits) -> None:
    _operate(h, table, seed, key, _MAX, x)
