"""malloc and free on the circular heap. Each lane works alone."""

from .._compiler.link.registry import device
from .._core.handle import GRANULE
from .._core.operations import INT64_MAX
from .._primitives.atomics import load_relaxed, store_relaxed
from .._primitives.instruction import I32
from .._primitives.integers import narrow, shift_left, shift_right, smaller, wide_product
from .._primitives.lanes import entropy, lanes_below
from . import arcs, marks, search, segments
from .layout import (
    GRANULE_SHIFT,
    Ring,
    arc_of,
    arc_start,
    header_address,
    length_for,
    stretch_count,
    stretch_shift,
    turn_address,
)
from .marks import LIVE
from .search import NOWHERE

_TRIES_A_WINDOW = 16


@device
def malloc(h: Ring, nbytes: int, alignment: I32) -> int:
    """Return the address of a new block, or 0.

    It first tries stretches at random, within a *window* at the bottom of the heap that widens
    as tries fail. That keeps the top of the heap free for large blocks for as long as it can.
    Then it tries every stretch in turn, for two laps of the ring. Only the second lap lets a
    segment cross the end of a stretch, so that `capacity` can count each stretch by itself.
    """
    if (nbytes < 0) | (nbytes >= h.positions << GRANULE_SHIFT):
        return 0
    length = length_for(nbytes)
    shift = stretch_shift(h, length)
    count = stretch_count(h, shift)
    window = narrow(max(shift_right(count, h.first_window_shift), 1))
    tries, is_lap = smaller(window, _TRIES_A_WINDOW), False
    # On the CPU a thread's entropy is constant, so it stays in one stretch until that fails.
    seed = _stir(_stir(entropy() ^ load_relaxed(turn_address(h))) ^ lanes_below())
    while True:
        stretch = seed if is_lap else narrow(wide_product(seed, window) >> 32)
        end_arc = shift_left(stretch + 1, shift) if stretch + 1 < count else h.arc_count
        may_cross = is_lap & (tries <= count)
        position = _take_in(h, shift_left(stretch, shift), end_arc, may_cross, length, alignment)
        if position != NOWHERE:
            return header_address(h, position + 1)

        tries = narrow(tries - 1)
        if is_lap:
            if tries == 0:
                arcs.close_laps(h, window, length if alignment == GRANULE else INT64_MAX)
                return 0
        elif tries == 0 and window == count:
            # The window is no longer needed, so its register keeps the ring's version.
            tries, is_lap, window = narrow(2 * count), True, arcs.begin_laps(h)
        else:
            if tries == 0:
                window = _widened(window, count)
                tries = smaller(window, _TRIES_A_WINDOW)
            seed = _stir(seed)
            store_relaxed(turn_address(h), seed)
            continue
        seed = narrow(stretch + 1 if stretch + 1 < count else 0)


@device
def _widened(window: I32, count: I32) -> I32:
    """The next window: twice as wide, or past the middle wider by half of the stretches left.

    That half is never taken as less than a sixteenth of all the stretches.
    """
    step = max(shift_right(count - window, 1), shift_right(count, 4))
    return smaller(window + smaller(window, step | 1), count)


@device
def _stir(x: I32) -> I32:
    """The next pseudo-random number after `x`."""
    mixed = wide_product(x ^ shift_right(x, 15), 0x2C1B_3C6D) + 0x297A_2D39
    return (mixed ^ mixed >> 29) & 0xFFFF_FFFF


@device
def _take_in(h: Ring, arc: I32, end_arc: I32, may_cross: bool, length: int, alignment: I32) -> int:
    """Make a live segment in the arcs up to `end_arc`, and return its position, or NOWHERE.

    It searches again only when another thread has taken the room that it found.
    """
    while True:
        start = search.find(h, arc, end_arc, length, alignment)
        position, arc = search.aligned(start, alignment), arc_of(h, start)
        if (start == NOWHERE) | (not may_cross and position + length > arc_start(h, end_arc)):
            return NOWHERE
        while True:
            if segments.try_take(h, start, position, length):
                return position
            # Another thread won this room. It often wanted the same length, so try the position
            # just after a segment of that length before searching again.
            if marks.read(h, position) != LIVE:
                break
            start = position + length
            position = search.aligned(start, alignment)
            if position + length > arc_start(h, end_arc) or not marks.is_open(h, start):
                break


@device
def attempt(h: Ring, nbytes: int, alignment: I32, may_grow: bool) -> int:
    """A circular heap never grows."""
    return malloc(h, nbytes, alignment)


@device
def may_serve(h: Ring, nbytes: int) -> bool:
    return not arcs.ring_bars(h, length_for(nbytes))


@device
def free(h: Ring, address: int) -> bool:
    """Free the block at `address`, and return whether it was live. If not, nothing changes."""
    position = _position_of(h, address)
    if position == NOWHERE or marks.try_lock(h, position, LIVE) != LIVE:
        return False
    segments.give_back(h, position, position + segments.length_of(h, position), 1)
    return True


@device
def block_size(h: Ring, address: int) -> int:
    position = _position_of(h, address)
    if position == NOWHERE or marks.read(h, position) != LIVE:
        return 0
    return segments.length_of(h, position) - 1 << GRANULE_SHIFT


@device
def resize(h: Ring, address: int, nbytes: int) -> bool:
    """Shrink a live block, or grow it into the free room after it. Returns whether it could."""
    if (nbytes < 0) | (nbytes >= h.positions << GRANULE_SHIFT):
        return False
    position = _position_of(h, address)
    end, goal = position + segments.length_of(h, position), position + length_for(nbytes)
    if goal > end:
        if marks.next_live(h, end, goal) < goal:
            return False
        reached = segments.gather(h, end, goal)
        if reached < goal:
            segments.let_go(h, end, reached)
            return False
        segments.keep(h, end, goal, reached)
        marks.unlock(h, end, 0)
    elif goal < end:
        marks.cut(h, goal)
        segments.give_back(h, goal, end, 0)
    segments.set_length(h, position, goal - position)
    return True


@device
def _position_of(h: Ring, address: int) -> int:
    """The position of the header before `address`, or NOWHERE where no block could start."""
    inside = (address > h.origin) & (address < header_address(h, h.positions))
    if inside & (address & (GRANULE - 1) == 0):
        return (address - h.origin >> GRANULE_SHIFT) - 1
    return NOWHERE
