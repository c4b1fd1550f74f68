"""The *report*: where kernels record failures and misuse, for `Heap.check()` to raise later.

It takes the `BYTES` just below a heap's origin, and has a *tally* for each group of incidents: a
count, and the details of the first. Counts only ever grow, so the host remembers how many it has
raised. It then clears the details, so that the next incident is noted as the first.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._compiler.link.registry import device, pinned
from .._primitives.atomics import (
    add_relaxed,
    cas_relaxed,
    fetch_add_relaxed,
    load_cached,
    load_relaxed,
    store_relaxed,
)
from .._primitives.instruction import I32
from .._primitives.integers import count_bits, scramble
from .._primitives.lanes import active_lanes, entropy, lanes_below, match_any64

# The codes of incidents, which `_engine.incidents` turns into errors.
NO_MEMORY, BAD_FREE, BAD_REALLOC, BAD_ALIGNMENT = 1, 2, 3, 4
UNDERRUN, OVERRUN, WRITE_AFTER_FREE, HEADER = 5, 6, 7, 8
BAD_INDEX, EMPTY_POP, BAD_LIST, BAD_ROW, BAD_STORE = 9, 10, 11, 12, 13
WRONG_KIND, BUSY_ROW, CLOSED_WRITER, EMPTY_ROW, WRONG_SHAPE = 14, 15, 16, 17, 18
SHORT_OUT, BAD_ROW_COUNT, RAISED, LONG_ROW, LOST_ITEMS, LOST_SHAPE, OPEN_WRITER = range(19, 26)
BAD_KEY, STALLED = 26, 27
MISSHAPEN = 1 << 62
"""In a count of lost items: others were refused for their shape."""

# A tally is one cache line: a count, and a note of the first incident's code, value and size.
_COUNT, _KIND, _VALUE, _SIZE = 0, 8, 16, 24
_TALLY_BYTES = 128

# The tallies, by index. Failures can come by the million, so their count is spread over several
# more tallies (shards), to keep threads from queueing at one word. A shard's value is the sum of
# the bytes that it has counted, but for sizes that no heap could ever grant.
MISUSE, CORRUPTION, FAILURES, _FIRST_SHARD = range(4)
_SHARDS, _LARGEST_COUNTED = 16, 1 << 41
_TALLIES = _FIRST_SHARD + _SHARDS
BYTES = _TALLIES * _TALLY_BYTES

QUARANTINE = -BYTES + _TALLY_BYTES - 8
"""The offset from the origin of the word that holds the address of a debug heap's quarantine."""
EPOCH = QUARANTINE - 8
"""The offset from the origin of a number that differs for each heap and after each reset. With it,
a list from before a reset is not mistaken for a live one."""


@device
def note(origin: int, tally: int, kind: int, value: int, size: int) -> None:
    """Count one incident, and keep its details if it is the first."""
    address = origin - BYTES + tally * _TALLY_BYTES
    fetch_add_relaxed(address + _COUNT, 1)
    if cas_relaxed(address + _KIND, 0, kind) == 0:
        store_relaxed(address + _VALUE, value)
        store_relaxed(address + _SIZE, size)


@device
def misuses(origin: int) -> int:
    return load_relaxed(origin - BYTES + MISUSE * _TALLY_BYTES + _COUNT)


@device
def note_wrong_shape(origin: int, extent: int, wanted: int) -> int:
    note(origin, MISUSE, WRONG_SHAPE, extent, wanted)
    return MISSHAPEN


@device
def count_failures(origin: int, count: int, nbytes: int, spread: I32) -> None:
    """Add requests of one size to a failure that has been noted. `spread` chooses the shard."""
    shard = origin - BYTES + (_FIRST_SHARD + (spread & _SHARDS - 1)) * _TALLY_BYTES
    add_relaxed(shard + _COUNT, count)
    if 0 <= nbytes <= _LARGEST_COUNTED:
        add_relaxed(shard + _VALUE, nbytes * count)


@device
def note_failure(origin: int, nbytes: int) -> None:
    """Count a request that got no memory. Lanes that fail alike on one heap share their adds."""
    origin, nbytes = pinned((origin, nbytes))
    warp = match_any64(match_any64(active_lanes(), origin), nbytes)
    if warp & lanes_below() == 0:
        count_failures(origin, count_bits(warp), nbytes, scramble(entropy() + warp))
        first = origin - BYTES + FAILURES * _TALLY_BYTES
        if load_cached(first + _KIND) == 0 and cas_relaxed(first + _KIND, 0, NO_MEMORY) == 0:
            store_relaxed(first + _VALUE, nbytes)


@device
def note_lost_items(origin: int, needed: int) -> None:
    """For an export that did not wait, and lost some of this many items for want of memory.

    That says more than the first request that failed, and so it takes that one's place.
    """
    count_failures(origin, 1, 0, 0)
    first = origin - BYTES + FAILURES * _TALLY_BYTES
    store_relaxed(first + _KIND, LOST_ITEMS)
    store_relaxed(first + _VALUE, needed)


class Tally(NamedTuple):
    total: int
    """Incidents since the heap was made or reset."""
    kind: int
    value: int
    size: int
    """For failures, all the bytes that have been refused."""


def parse(record: NDArray[np.uint8], tally: int) -> Tally:
    """Read one tally from a copy of the report on the host."""
    words = record.view(np.int64).reshape(_TALLIES, -1)
    counted = words[_FIRST_SHARD:] if tally == FAILURES else words[tally : tally + 1]
    total = counted[:, _COUNT // 8].sum()
    kind, value, size = (int(words[tally, place // 8]) for place in (_KIND, _VALUE, _SIZE))
    if tally == FAILURES:
        size = sum(counted[:, _VALUE // 8].view(np.uint64).tolist())
    return Tally(int(total), kind, value, size)


def flag_address(origin: int, tally: int) -> int:
    """The word to zero so that the tally's next incident is noted as the first."""
    return origin - BYTES + tally * _TALLY_BYTES + _KIND
