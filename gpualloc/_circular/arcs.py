"""The *note* that each arc keeps, so that a search can skip the arc with one load.

    | version | live | barrier |     and a second word, the cursor

`live` counts the live segments that start in the arc.

A `barrier` other than 0 says that no room of that length or more starts in the arc. A search that
has scanned the whole arc in vain sets it by a compare-and-swap, and a block that takes the arc's
end sets it too. A free clears the barrier. It also raises the version, so that the
compare-and-swap of a search that missed the free fails.

The cursor is the position of the segment that was taken last. It is only a guess.
"""

from .._compiler.link.registry import device
from .._primitives.atomics import (
    cas_acquire,
    fetch_add_relaxed,
    fetch_add_release,
    fetch_and_relaxed,
    fetch_or_acquire,
    fetch_or_relaxed,
    load_acquire,
    load_cached,
    load_relaxed,
    store_relaxed,
)
from .._primitives.instruction import I32
from .layout import CURSOR_OFFSET, Ring, arc_address, arc_of, full_note_address, into_arc

LIVE_SHIFT, _VERSION_SHIFT = 19, 37
BARRIER_MASK, LIVE_MASK = (1 << LIVE_SHIFT) - 1, (1 << _VERSION_SHIFT - LIVE_SHIFT) - 1
ONE_LIVE, _ONE_VERSION = 1 << LIVE_SHIFT, 1 << _VERSION_SHIFT
_WATCHED = ONE_LIVE
"""In the ring's own note, which counts no segments."""


@device
def read(h: Ring, arc: I32) -> int:
    return load_acquire(arc_address(h, arc))


@device
def bars(note: int, length: int) -> bool:
    """Whether an arc's note says that it has no room of this length."""
    return 0 < note & BARRIER_MASK <= length


@device
def has_live_segments(h: Ring, arc: I32) -> bool:
    return read(h, arc) >> LIVE_SHIFT & LIVE_MASK != 0


@device
def close_scan(h: Ring, arc: I32, note: int, longest: int) -> bool:
    """Set the barrier just above the `longest` room that a scan of the whole arc found.

    `note` is what the arc's note was before the scan. Returns False if a free came meanwhile.
    """
    # A free clears barriers only as far back as the arc before its own. Room as long as an arc
    # can be lengthened by a free further on than that, so it gets no barrier.
    barrier = longest + 1 if longest < 1 << h.arc_shift else 0
    seen = cas_acquire(arc_address(h, arc), note, note & ~BARRIER_MASK | barrier)
    return (seen ^ note) >> _VERSION_SHIFT == 0


@device
def enter(h: Ring, position: int) -> None:
    """Count a segment that is about to go live."""
    address = arc_address(h, arc_of(h, position))
    fetch_add_relaxed(address, ONE_LIVE)
    store_relaxed(address + CURSOR_OFFSET, position)


@device
def announce(h: Ring, arc: I32, segments_gone: int) -> None:
    """Clear the arc's barrier after a free, and take `segments_gone` off its live count.

    Release: a search that sees the new version also sees the marks that the caller has changed.
    """
    address = arc_address(h, arc)
    if fetch_add_release(address, _ONE_VERSION - segments_gone * ONE_LIVE) & BARRIER_MASK != 0:
        fetch_and_relaxed(address, ~BARRIER_MASK)


@device
def cover(h: Ring, position: int) -> None:
    """Set a barrier for a block that takes the arc from `position` to its end.

    Any room that starts in the arc must now end by `position`.
    """
    # The OR of two barriers is at least as large as each, so it is still true.
    fetch_or_relaxed(arc_address(h, arc_of(h, position)), into_arc(h, position) + 1)


@device
def cursor(h: Ring, arc: I32) -> int:
    return load_relaxed(arc_address(h, arc) + CURSOR_OFFSET)


@device
def begin_laps(h: Ring) -> I32:
    """Before a search of the whole ring: have frees raise the ring's version, and return that."""
    return fetch_or_acquire(full_note_address(h), _WATCHED) >> _VERSION_SHIFT


@device
def close_laps(h: Ring, version: I32, length: int) -> None:
    """After that search has failed: set the ring's barrier, unless a free came meanwhile."""
    note = load_relaxed(full_note_address(h))
    if (note >> _VERSION_SHIFT == version) & (length < BARRIER_MASK) and not bars(note, length):
        cas_acquire(full_note_address(h), note, note & ~BARRIER_MASK | length)


@device
def open_the_ring(h: Ring) -> None:
    """After a free. Until a search has gone that far, this is only a load."""
    note = load_relaxed(full_note_address(h))
    while note & _WATCHED:
        opened = (note >> _VERSION_SHIFT) + 1 << _VERSION_SHIFT
        seen = cas_acquire(full_note_address(h), note, opened)
        note = opened if seen == note else seen


@device
def ring_bars(h: Ring, length: int) -> bool:
    """A guess: in a race with a free, the barrier can stay until the next one."""
    return bars(load_cached(full_note_address(h)), length)
