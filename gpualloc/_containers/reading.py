"""Reading a row from its start, though its pieces are chained from its end.

A reader walks back over a window of the row once, and notes the pieces that it passes in a ring
on its stack. It then takes them from there in order.
"""

from .._compiler.registry import device
from .._primitives.instruction import I32
from .._primitives.integers import narrow, smaller
from .._primitives.words import load, load_local, store_local
from . import chains, chunks
from .chunks import COUNT_MASK, link_in

RING_WORDS = 16
_WINDOW_BYTES = 2048


@device
def next_run(
    origin: int, table: int, rows: int, row: int, itemsize: int, k: int, ring: int, noted: I32
) -> tuple[int, int, I32]:
    """The address of item k, how many items lie together from there, and the new `noted`.

    `noted` starts as 0. It is the ring's next index, plus RING_WORDS for each piece in the ring.
    """
    if noted >= RING_WORDS:
        index = narrow(noted - 1 & RING_WORDS - 1)
        word = load_local(ring + 8 * index)
        return (
            chains.first_item(origin, word),
            word & COUNT_MASK,
            narrow((noted & -RING_WORDS) - RING_WORDS + index),
        )
    end = chunks.length_at_rest(table, rows, itemsize, row)
    if k >= end:
        return 0, 0, narrow(0)
    last = min(k + _WINDOW_BYTES // itemsize, end - 1)
    link, start, end, previous = chains.find(
        origin, load(chunks.tip_address(table, row)), end, last
    )
    passed = narrow(0)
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
