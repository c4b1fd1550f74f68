"""A table's *slots*, and finding a key among them by linear probing.

    slot  | state and hash | value | a wide key's words ... |

There are 2^shift slots. A key's *home* is given by the top bits of its hash, so a move to a larger
table runs through both in order. No key lies as far as a quarter of the table from its home, so a
slot's place tells the top two bits of its hash. Those two bits hold its state instead, and thus no
key has to be reserved as a marker.

A key of one word is not stored at all, because its hash can be undone. A slot keeps its key for as
long as the table stays where it is, even if the key is removed. So no key can have two slots.
"""

from typing import NamedTuple

from ..._compiler.link.registry import device
from ..._compiler.values.keys import NARROW, TEXT, KeyWords
from ..._primitives.atomics import (
    cas_relaxed,
    load_pair_acquire,
    load_pair_relaxed,
    store_pair_relaxed,
)
from ..._primitives.instruction import I32
from ..._primitives.integers import narrow, shift_left, shift_right, wide_product, wrap
from . import text

FIRST_SHIFT, MOST_SHIFT = 11, 31
PROBES = 1 << FIRST_SHIFT - 2
"""How many slots from its home on a key can have."""
VALUE, KEY = 8, 16
HASH_BITS = (1 << 62) - 1
LIVE, BUSY, REMOVED = 1 << 62, -1 << 62, -2 << 62
"""An empty slot is 0. A busy one is about to be filled by the thread that has claimed it."""
AGAIN, NO_ROOM, ABSENT, FOUND, CLAIMED, REVIVED = range(6)
"""The outcomes of a search. The last two leave a busy slot, which was empty or removed."""

# The multipliers are those of MurmurHash3's finaliser, by Austin Appleby.
_FIRST, _SECOND = wrap(0xFF51_AFD7_ED55_8CCD), wrap(0xC4CE_B9FE_1A85_EC53)
_UNDO_FIRST, _UNDO_SECOND = wrap(pow(_FIRST, -1, 1 << 64)), wrap(pow(_SECOND, -1, 1 << 64))


class Slots(NamedTuple):
    address: int
    shift: int
    width: int
    """That of its keys, as in `KeyWords`."""


@device
def slot_bytes(width: I32) -> I32:
    return KEY + (8 * abs(width) + 8 & -16)


@device
def slot_address(slots: Slots, index: I32) -> int:
    return slots.address + wide_product(index, slot_bytes(slots.width))


@device
def _fold(x: int) -> int:
    return x ^ x >> 32 & 0xFFFF_FFFF


@device
def mix(x: int) -> int:
    return _fold(wrap(_fold(wrap(_fold(x) * _FIRST)) * _SECOND))


@device
def unmix(x: int) -> int:
    return _fold(wrap(_fold(wrap(_fold(x) * _UNDO_SECOND)) * _UNDO_FIRST))


@device
def hash_of(seed: int, key: KeyWords) -> int:
    """The seed is mixed in with every word, so no keys collide under all seeds."""
    hashed = mix(seed ^ key.words[0])
    for k in range(1, abs(key.width)):
        hashed = mix(hashed ^ key.words[k])
    if key.width == TEXT and text.is_long(key.words[1]):
        for start in range(0, text.length_in(key.words[1]), 8):
            hashed = mix(hashed ^ text.word_at(key.words, start))
    return hashed


@device
def home_of(hashed: int, shift: I32) -> I32:
    """It is even, so that a GPU's first load brings two slots."""
    return shift_right(hashed >> 32, 32 - shift) & ~1


@device
def next_index(index: I32, shift: I32) -> I32:
    return index + 1 & shift_left(1, shift) - 1


@device
def hash_at(shift: I32, index: I32, word: int) -> int:
    """The whole hash of the key that has this word in the slot of this index."""
    home = narrow(index - (index - home_of(word, shift) & shift_left(1, shift - 2) - 1))
    return wrap(shift_right(home, shift - 2) << 62) | word & HASH_BITS


@device
def _holds(slot: int, key: KeyWords) -> bool:
    """For a slot that is not busy, and has the key's hash."""
    if key.width == TEXT:
        return text.is_the_same(load_pair_acquire(slot + KEY), key.words)
    differences = 0
    for k in range(0, key.width, 2):
        first, second = load_pair_acquire(slot + KEY + 8 * k)
        differences |= first ^ key.words[k] | second ^ key.words[k + 1]
    return differences == 0


@device
def write_key(slot: int, key: KeyWords) -> None:
    for k in range(0, abs(key.width), 2):
        store_pair_relaxed(slot + KEY + 8 * k, key.words[k], key.words[k + 1])


@device
def search(
    slots: Slots, hashed: int, key: KeyWords, probes: I32, claims: bool, acquires: bool
) -> tuple[I32, I32, int]:
    """The outcome, the slot's index, and its value. It never waits for another thread."""
    index, own = home_of(hashed, slots.shift), hashed & HASH_BITS
    while probes != 0:
        slot = slot_address(slots, index)
        if acquires or key.width != NARROW:  # the key's words were written before the state
            word, value = load_pair_acquire(slot)
        else:
            word, value = load_pair_relaxed(slot)
        if word == 0:
            if not claims:
                return narrow(ABSENT), index, 0
            word = cas_relaxed(slot, 0, own | BUSY)
            if word == 0:
                return narrow(CLAIMED), index, 0
            word = word & HASH_BITS | BUSY  # its value has not been read
        if word == own | BUSY:
            return narrow(AGAIN), index, 0
        if word & HASH_BITS == own and _holds(slot, key):
            if word == own | LIVE:
                return narrow(FOUND), index, value
            if not claims:
                return narrow(ABSENT), index, 0
            is_won = cas_relaxed(slot, word, own | BUSY) == word
            return narrow(REVIVED if is_won else AGAIN), index, 0
        index, probes = next_index(index, slots.shift), narrow(probes - 1)
    return narrow(NO_ROOM if claims else ABSENT), index, 0
