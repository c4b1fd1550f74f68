"""Locking, merging and splitting segments.

A thread waits only for a segment above all those that it has locked, so no two threads wait for
each other.

A *hold* is a range of positions that one thread has locked. It is marked as one locked segment in
each arc that it touches, so that it can be freed again without a free segment crossing an arc.
"""

from .._compiler.link.registry import device
from .._primitives.atomics import load_relaxed, store_relaxed
from .._primitives.integers import narrow
from .._primitives.lanes import pause
from . import arcs, marks
from .layout import Ring, arc_of, header_address, is_arc_start, next_arc_start, rest_of_arc
from .marks import FREE, LIVE, LOCKED


@device
def length_of(h: Ring, position: int) -> int:
    return load_relaxed(header_address(h, position))


@device
def set_length(h: Ring, position: int, length: int) -> None:
    store_relaxed(header_address(h, position), length)


@device
def gather(h: Ring, start: int, goal: int) -> int:
    """Lock free segments from `start` until `goal` or a live segment. Returns the hold's end."""
    end = start
    while end < goal:
        found = marks.try_lock(h, end, FREE)
        if found == FREE:
            length = length_of(h, end)
            if end != start and not is_arc_start(h, end):
                marks.unlock(h, end, 0)
            end += length
        elif found == LOCKED:
            pause()
        else:
            break
    return end


@device
def let_go(h: Ring, start: int, end: int) -> None:
    """Turn a hold into free segments, one in each arc."""
    while start < end:
        length = narrow(min(rest_of_arc(h, start), end - start))
        set_length(h, start, length)
        marks.unlock(h, start, FREE)
        start += length


@device
def keep(h: Ring, start: int, stop: int, end: int) -> None:
    """Free a hold from `stop` on, and join the rest into one segment, which is still locked."""
    # Mark the leftover as free before any other mark is removed, so that a search always finds
    # either the old segments or the leftover.
    if stop < end:
        marks.cut(h, stop)
        let_go(h, stop, end)
    while next_arc_start(h, start) <= stop:
        arcs.cover(h, start)
        start = next_arc_start(h, start)
        if start < stop:
            marks.unlock(h, start, 0)


@device
def try_take(h: Ring, start: int, position: int, length: int) -> bool:
    """Make a live segment at `position`, out of the free segments from `start` on.

    Returns False if another thread has taken some of that room first.
    """
    end = gather(h, start, position + length)
    if end < position + length:
        let_go(h, start, end)
        return False
    if position != start:
        marks.cut(h, position)
        let_go(h, start, position)
    keep(h, position, position + length, end)
    set_length(h, position, length)
    arcs.enter(h, position)
    marks.unlock(h, position, LIVE)
    return True


@device
def give_back(h: Ring, start: int, end: int, segments_gone: int) -> None:
    """Free a locked segment, and merge the free segments after it into it.

    `segments_gone` is 1 for a whole block, and 0 for the end of a block that is shrinking.
    """
    # Room that starts in the arc before may now reach further.
    if arc_of(h, start) > 0:
        arcs.announce(h, arc_of(h, start) - 1, 0)
    arcs.announce(h, arc_of(h, start), segments_gone)
    position = next_arc_start(h, start)
    while position < end:
        marks.cut(h, position)
        arcs.announce(h, arc_of(h, position), 0)
        position = next_arc_start(h, position)
    # A search that has passed `start` misses what is merged here, but sees the new version.
    while end < position and marks.try_lock(h, end, FREE) == FREE:
        length = length_of(h, end)
        marks.unlock(h, end, 0)
        end += length
    let_go(h, start, end)
    arcs.open_the_ring(h)
