"""Two bits a position, apart from the data, that say where a segment starts and who may touch it.

    open  held
     0     0    no segment starts here
     1     0    free
     1     1    locked, by a thread that is about to take it or to free it
     0     1    live

A search reads only marks. A header is read or written only by whoever has locked its segment or
owns its block, so no search can follow a header that has become a user's data.
"""

from .._compiler.link.registry import device
from .._primitives.atomics import cas_acquire, fetch_and_release, fetch_or_relaxed, load_acquire
from .._primitives.instruction import I32
from .._primitives.integers import lowest_bit, shift_left
from . import arcs
from .layout import WORD_SHIFT, Ring, arc_of, is_arc_start, next_arc_start, word_address

_OPEN, _HELD = 1, 1 << 32
FREE, LOCKED, LIVE = _OPEN, _OPEN | _HELD, _HELD
_IN_WORD = (1 << WORD_SHIFT) - 1
_IN_GLANCE = (8 << WORD_SHIFT) - 1
"""Every eight words, `next_live` reads the arc's live count, and skips the arc if that is 0."""


@device
def read(h: Ring, position: int) -> int:
    return load_acquire(word_address(h, position)) >> (position & _IN_WORD) & LOCKED


@device
def is_open(h: Ring, position: int) -> bool:
    return read(h, position) & _OPEN != 0


@device
def try_lock(h: Ring, position: int, expected: int) -> int:
    """Lock the segment if its mark is FREE or LIVE, as expected. Returns the mark it found."""
    address, shift = word_address(h, position), position & _IN_WORD
    word = load_acquire(address)
    while word >> shift & LOCKED == expected:
        # It acquires the header and the data that the last holder released in `unlock`.
        seen = cas_acquire(address, word, word | LOCKED << shift)
        if seen == word:
            break
        word = seen
    return word >> shift & LOCKED


@device
def cut(h: Ring, position: int) -> None:
    """Start a new, locked segment at `position`, inside segments that the caller holds."""
    fetch_or_relaxed(word_address(h, position), LOCKED << (position & _IN_WORD))


@device
def unlock(h: Ring, position: int, mark: int) -> None:
    """Mark a locked segment FREE or LIVE. A `mark` of 0 merges it into the segment before."""
    fetch_and_release(word_address(h, position), ~((LOCKED ^ mark) << (position & _IN_WORD)))


@device
def _from(bits: int, position: int) -> I32:
    """Keep only those of a word's low 32 bits that stand for `position` and later positions."""
    return bits & 0xFFFF_FFFF & shift_left(-1, position & _IN_WORD)


@device
def next_open(h: Ring, position: int, arc: I32) -> int:
    """The arc's first free or locked segment from `position` on, or else one beyond the arc."""
    while arc_of(h, position) == arc:
        found = _from(load_acquire(word_address(h, position)), position)
        if found != 0:
            return position & ~_IN_WORD | lowest_bit(found)
        position = (position | _IN_WORD) + 1
    return position


@device
def next_live(h: Ring, position: int, stop: int) -> int:
    """The first live segment from `position` on, or `stop` or more if none starts before."""
    while position < stop:
        if is_arc_start(h, position & _IN_GLANCE) and not arcs.has_live_segments(
            h, arc_of(h, position)
        ):
            position = next_arc_start(h, position)
            continue
        word = load_acquire(word_address(h, position))
        found = _from(word >> 32 & ~word, position)
        if found != 0:
            return position & ~_IN_WORD | lowest_bit(found)
        position = (position | _IN_WORD) + 1
    return position
