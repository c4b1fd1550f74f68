"""The demo's two functions, which `collect` runs for each line. Several short lines count as one.

Each line has a block that holds a table of its words. Row 0 has the number of words, and each
later row has one word's address and length.
"""

from typing import Any

import numpy as np

from ..._compiler.link.registry import device
from ..._device.blocks import heap_free, heap_malloc, heap_view
from ..._heap.collecting import collect
from ..._heap.heap import Heap

SPACE = ord(" ")


@device
def _is_space(byte: int) -> bool:
    return byte == SPACE or 9 <= byte <= 13


@collect(np.int64)
def store_words(line: int, out: Any, h: Heap, text: Any, offsets: Any) -> None:
    """Gives the address of the line's table, or 0."""
    start, end = offsets[line], offsets[line + 1]
    count = 0
    for k in range(start, end):
        count += not _is_space(text[k]) and (k == start or _is_space(text[k - 1]))
    address = heap_malloc(h, 16 * (count + 1)) if count else 0
    out.append(address)
    if address == 0:
        return
    table = heap_view(address, (count + 1, 2), np.int64)
    table[0, 0] = 0
    for row in range(1, count + 1):
        while _is_space(text[start]):
            start += 1
        length = 1
        while start + length < end and not _is_space(text[start + length]):
            length += 1
        p = heap_malloc(h, length)
        if p == 0:
            return
        word = heap_view(p, length, np.uint8)
        for k in range(length):
            word[k] = text[start + k]
        table[row, 0], table[row, 1], table[0, 0] = p, length, row
        start += length


@collect(np.int32)
def join_and_free_words(
    thread: int, out: Any, h: Heap, offsets: Any, tables: Any, joined: Any
) -> None:
    """Write a line's words, a space apart, at its own offset in `joined`. Gives their number."""
    line = (thread + (tables.size + 1) // 2) % tables.size  # one that another thread stored
    if tables[line] == 0:
        return
    count = heap_view(tables[line], 1, np.int64)[0]
    table = heap_view(tables[line], (count + 1, 2), np.int64)
    place = offsets[line]
    for row in range(1, count + 1):
        for byte in heap_view(table[row, 0], table[row, 1], np.uint8):
            joined[place] = byte
            place += 1
        place += 1
        heap_free(h, table[row, 0])
    heap_free(h, tables[line])
    out.append(count)
