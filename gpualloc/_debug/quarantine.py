"""A ring of freed frames, which wait there so that a late write hits poison and not a new block.

    | mask | added | swept | discharged | entries ... |

`mask` is the number of entries less one. The next three words count the frames put in, the entries
that `sweep` has emptied, and the frames that have left and been dealt with.

A frame leaves when a later one takes its entry, or when a request needs the memory.
"""

from .._compiler.link.registry import device
from .._core import report
from .._primitives.atomics import exchange_acq_rel, fetch_add_relaxed, load_relaxed

MASK, _ADDED, _SWEPT, _DISCHARGED, ENTRIES = 0, 8, 16, 24, 128
_HEAP_BYTES_PER_ENTRY = 512
_MAX_ENTRIES = 1 << 22


def entries_for(heap_bytes: int) -> int:
    return min(1 << (heap_bytes // _HEAP_BYTES_PER_ENTRY).bit_length() - 1, _MAX_ENTRIES)


@device
def find(origin: int) -> int:
    """The address of the quarantine of the heap with this origin."""
    return load_relaxed(origin + report.QUARANTINE)


@device
def entries(ring: int) -> int:
    return load_relaxed(ring + MASK) + 1


@device
def added(ring: int) -> int:
    return load_relaxed(ring + _ADDED)


@device
def discharged(ring: int) -> int:
    return load_relaxed(ring + _DISCHARGED)


@device
def add(ring: int, frame: int) -> int:
    """Put a frame in the next entry. Returns the frame that was there, or 0."""
    return _swap(ring, fetch_add_relaxed(ring + _ADDED, 1), frame)


@device
def sweep(ring: int) -> int:
    """Empty the next entry. Returns its frame, or 0."""
    return _swap(ring, fetch_add_relaxed(ring + _SWEPT, 1), 0)


@device
def discharge(ring: int) -> None:
    """Count a frame that has left the ring as dealt with, for the requests that wait for it."""
    fetch_add_relaxed(ring + _DISCHARGED, 1)


@device
def _swap(ring: int, turn: int, frame: int) -> int:
    # Release and acquire: whoever takes a frame out sees its poison.
    return exchange_acq_rel(ring + ENTRIES + 8 * (turn & load_relaxed(ring + MASK)), frame)
