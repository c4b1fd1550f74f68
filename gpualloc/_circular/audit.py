"""Checking a circular heap's marks, headers and arcs against each other."""

from collections.abc import Callable

import numpy as np

from .._base.errors import HeapCorruptionError, refuse
from .._core.handle import GRANULE
from .._memory import Access, Ints
from . import arcs
from .layout import ARC_BYTES, Ring
from .marks import LIVE, LOCKED
from .survey import Segments


def verify(h: Ring, memory: Access, read_words: Callable[[Ints], Ints]) -> None:
    segments = Segments(h, memory)
    positions, lengths, is_live = segments.positions, segments.lengths, segments.is_live
    if not positions.size or (positions[0], segments.marked[-1], segments.marks[-1]) != (
        0,
        h.positions,
        LIVE,
    ):
        raise HeapCorruptionError("the marks at the two ends of the ring are damaged")

    addresses = h.origin + GRANULE * positions
    headers, arc = read_words(addresses), positions >> h.arc_shift
    refuse(segments.marks[:-1] == LOCKED, lambda i: f"the segment at {addresses[i]:#x} is locked")
    refuse(
        headers != lengths,
        lambda i: (
            f"the segment at {addresses[i]:#x} has {headers[i]} granules by its header and "
            f"{lengths[i]} by the marks; was the block before overrun?"
        ),
    )
    refuse(
        (positions + lengths - 1 >> h.arc_shift != arc) & ~is_live,
        lambda i: f"the segment at {addresses[i]:#x} is free, but crosses the end of an arc",
    )

    count = (h.positions >> h.arc_shift) + 1
    notes, cursors = memory.read(h.arcs, ARC_BYTES * count).view(np.int64).reshape(count, 2).T
    stated = notes >> arcs.LIVE_SHIFT & arcs.LIVE_MASK
    marked = np.bincount(np.append(arc[is_live], count - 1))
    refuse(
        stated != marked, lambda i: f"arc {i} counts {stated[i]} live segments, but has {marked[i]}"
    )
    strays = (cursors != 0) & (cursors >> h.arc_shift != np.arange(count))
    refuse(strays, lambda i: f"the cursor of arc {i} lies outside it")

    starts, ends, its_arc = positions[~is_live], segments.rooms[1], arc[~is_live]
    room = ends[np.searchsorted(ends, starts, "right")] - starts
    barriers = (notes & arcs.BARRIER_MASK)[its_arc]
    hides = (barriers > 0) & (barriers <= room)
    refuse(hides, lambda i: f"arc {its_arc[i]} hides room from searches")
