"""Reading a row from its start, though its pieces are chained from its end.

A reader walks back over a window of the row once, and notes the pieces that it passes in a ring
on its stack. It then takes them from there in order.
"""

from typing import NamedTuple

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device
from ..._core.handle import Handle
from ..._primitives.instruction import I32
from ..._primitives.integers import narrow, smaller
from ..._primitives.words import load, load_local, store_local
from . import chains, chunks
from .chunks import COUNT_MASK, link_in
from .rows import row_length

RING_WORDS = 16
_WINDOW_BYTES = 2048


class Progress(NamedTuple):
    passed: int
    length: int
    """The row's, when the reader began."""
    noted: I32
    """The ring's next index, plus RING_WORDS for each piece in the ring."""


@generic
def row_run(
    h: Handle, table: int, rows: int, itemsize: int, row: int, at: Progress, ring: int
) -> tuple[Progress, int, int]:
    length = row_length(h, table, rows, itemsize, row) if at.passed == 0 else at.length
    if at.passed >= length:
        return at, 0, 0
    address, count, noted = _next_run(
        h.origin, table, rows, row, itemsize, at.passed, ring, at.noted
    )
    return Progress(at.passed + count, length, noted), address, count


@device
def _next_run(
    origin: int, table: int, rows: int, row: int, itemsize: int, k: int, ring: int, noted: I32
) -> tuple[int, int, I32]:
    """The address of item k, how many items lie together from there, and the new `noted`."""
    if noted >= RING_WORDS:
        index = narrow(noted - 1 & RING_WORDS - 1)
        word = load_local(ring + 8 * index)
        return (
            chains.first_item(origin, word),
            word & COUNT_MASK,
            narrow((noted & -RING_WORDS) - RING_WORDS + index),
        )
    length = chunks.length_at_rest(table, rows, itemsize, row)
    if k >= length:
        return 0, 0, narrow(0)
    last = min(k + _WINDOW_BYTES // itemsize, length - 1)
    link, start, end, previous = chains.find(
        origin, load(chunks.tip_address(table, row)), length, last
    )
    end, passed = min(end, length), narrow(0)  # an open writer's items may follow
    while start > k:
        if end > start:  # only the window's last piece can have more items than the word holds
            store_local(
                ring + 8 * (passed & RING_WORDS - 1), link_in(link) | min(end - start, COUNT_MASK)
            )
            passed = narrow(passed + 1)
        link, end = previous, start
        start, previous = chains.read_header(origin, link)
    noted = narrow(smaller(passed, RING_WORDS) * RING_WORDS + (passed & RING_WORDS - 1))
    return chains.first_item(origin, link) + (k - start) * itemsize, end - k, noted
