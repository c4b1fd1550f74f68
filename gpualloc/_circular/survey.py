"""Reading a circular heap from the host. The marks alone say where every segment is."""

from functools import cached_property

import numpy as np

from .._core.handle import GRANULE
from .._core.occupancy import SizeClassUse
from .._memory import Access, Ints
from .layout import WORD_SHIFT, Ring, length_for, stretch_count, stretch_shift, word_address
from .marks import LIVE, LOCKED

_WORDS_AT_ONCE = 1 << 22


def read_marks(h: Ring, memory: Access, first: int, end: int) -> tuple[Ints, Ints]:
    """The positions and the marks of the segments that start in these words."""
    positions, found = [], []
    for start in range(first, end, _WORDS_AT_ONCE):
        nbytes = 8 * min(_WORDS_AT_ONCE, end - start)
        words = memory.read(word_address(h, start << WORD_SHIFT), nbytes).view(np.int64)
        used = np.flatnonzero(words)
        either = (words[used] | words[used] >> 32).astype("<u4")
        bits = np.flatnonzero(np.unpackbits(either.view(np.uint8), bitorder="little").view(bool))
        word, bit = used[bits >> WORD_SHIFT], bits & (1 << WORD_SHIFT) - 1
        positions.append((start + word << WORD_SHIFT) + bit)
        found.append(words[word] >> bit & LOCKED)
    return np.concatenate(positions), np.concatenate(found)


def rows_of(counts: Ints, totals: Ints) -> tuple[SizeClassUse, ...]:
    """Make occupancy rows, from the number of blocks and their bytes for each power of two."""
    pairs = zip(counts.tolist(), totals.tolist(), strict=True)
    return tuple(
        SizeClassUse(1 << power, count, used, used + GRANULE * count)
        for power, (count, used) in enumerate(pairs)
        if count
    )


class Segments:
    """A copy on the host of every segment's position and length. A locked one counts as free."""

    def __init__(self, h: Ring, memory: Access) -> None:
        self.h = h
        self.marked, self.marks = read_marks(h, memory, 0, (h.positions >> WORD_SHIFT) + 1)
        self.positions, self.lengths = self.marked[:-1], np.diff(self.marked)
        self.is_live = self.marks[:-1] == LIVE

    def forget(self, addresses: Ints) -> None:
        """Count these blocks as free in the copy. Call it before `rooms` is read."""
        positions = (addresses - self.h.origin) // GRANULE - 1
        self.is_live[np.searchsorted(self.positions, positions)] = False

    def blocks(self) -> tuple[Ints, Ints]:
        positions, lengths = self.positions[self.is_live], self.lengths[self.is_live]
        return self.h.origin + GRANULE * (positions + 1), GRANULE * (lengths - 1)

    @cached_property
    def rooms(self) -> tuple[Ints, Ints]:
        """The starts and the ends of what lies between live segments."""
        positions, lengths = self.positions[self.is_live], self.lengths[self.is_live]
        starts, ends = np.append(0, positions + lengths), np.append(positions, self.h.positions)
        return starts[ends > starts], ends[ends > starts]

    def rows(self) -> tuple[SizeClassUse, ...]:
        sizes = self.blocks()[1]
        powers = np.frexp(sizes - 1)[1]
        return rows_of(np.bincount(powers), np.bincount(powers, sizes).astype(np.int64))

    def free_bytes(self) -> int:
        starts, ends = self.rooms
        return GRANULE * int((ends - starts - 1).sum())

    def free_slot_bytes(self) -> int:
        return 0

    def largest_free_block(self) -> int:
        starts, ends = self.rooms
        return GRANULE * int((ends - starts - 1).max(initial=0))

    def capacity(self, nbytes: int) -> int:
        if max(nbytes, 1) > self.largest_free_block():
            return 0
        h, length = self.h, length_for(nbytes)
        shift = stretch_shift(h, length)
        (starts, ends), borders = self.rooms, np.arange(1, stretch_count(h, shift)) << shift
        borders <<= h.arc_shift
        inside = borders[np.searchsorted(starts, borders) > np.searchsorted(ends, borders, "right")]
        lengths = np.sort(np.append(ends, inside)) - np.sort(np.append(starts, inside))
        return max(int((lengths // length).sum()), 1)


def block_around(h: Ring, memory: Access, address: int) -> range:
    """The addresses of the live block that holds `address`; empty if there is none."""
    position = (address - h.origin) // GRANULE
    end, words = (position >> WORD_SHIFT) + 1, 16
    while 0 <= position < h.positions and end > 0:
        positions, marks = read_marks(h, memory, max(end - words, 0), end)
        if before := int(np.searchsorted(positions, position, "right")):
            if marks[before - 1] != LIVE:
                break
            header = h.origin + GRANULE * int(positions[before - 1])
            length = int(memory.read(header, 8).view(np.int64)[0])
            return range(header + GRANULE, header + GRANULE * length)
        end, words = end - words, 8 * words
    return range(0)
