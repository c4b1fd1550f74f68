"""What `out.append` does: a store to the lane's *stage*, which is in its warp's room.

    room      | the warp's words | a lane | a lane ... |
    lane      | the stage (64 bytes) | tag | its distance from the room | count | first |

    segment   | ... tag 1 | tag 0 | the previous segment's descriptor | chunk 0 | chunk 1 ... |
                                  ^ its base

A full stage *spills*: its items move to the heap as a *chunk*. The warp numbers its chunks as they
come, and keeps them in a chain of *segments*. A chunk's *tag* has its lane, and its place among the
row's chunks. A segment's *descriptor* has its base, its first chunk's number and its capacity.
A large item is not staged, and is a chunk by itself.
"""

from typing import NamedTuple

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, solitary
from ..._core import report
from ..._core.handle import Handle
from ..._primitives.instruction import I32
from ..._primitives.integers import divide, narrow, shift_right, smaller, wide_product
from ..._primitives.lanes import pause
from ..._primitives.staging import (
    LARGEST_STAGED,
    fence_in_warp,
    move_out,
    read,
    read32,
    read_pair,
    take_number,
    write32,
    write_pair,
)
from ..._primitives.words import load, store_bytes, store_pair
from . import books, supply
from .books import GROUP_ROWS

STAGE_BYTES = 64
TAG, DISTANCE, COUNT, FIRST, _LANE_BYTES = range(STAGE_BYTES, STAGE_BYTES + 20, 4)
SEGMENT, CHUNKS, FIRST_CHUNK, SHARD, BOOKS, INDEX, ROWS, DONE = 0, 16, 20, 24, 32, 40, 48, 56
GROUP_SHIFT, SHARDS_SHIFT, SHARD_NUMBER, HAS_FAILED, _LANES = range(64, 84, 4)
ROOM_BYTES = _LANES + GROUP_ROWS * _LANE_BYTES

DESCRIPTOR_BYTES = 32
"""With padding, since the GPU writes memory in sectors of this many bytes."""
_USUAL_SEGMENT, _LARGEST_SEGMENT = 4096, 16384
_PATIENCE = 1 << 30


class State(NamedTuple):
    row: int
    cursor: int
    """Where the next item is staged."""
    end: int
    """Where the cursor is once the stage is full."""
    length: int


@device
def chunk_items(itemsize: I32) -> I32:
    return divide(STAGE_BYTES, itemsize) if itemsize <= LARGEST_STAGED else narrow(1)


@device
def chunk_bytes(itemsize: I32) -> I32:
    """It is rounded up for wider moves, where that wastes little."""
    nbytes = chunk_items(itemsize) * itemsize
    if itemsize > LARGEST_STAGED:
        return nbytes
    return nbytes + (-nbytes & 15 if -nbytes & 15 <= 4 else -nbytes & 3)


@device
def widest_unit(nbytes: I32) -> I32:
    return (nbytes | 16) & -(nbytes | 16)


@device
def staged_bytes(itemsize: I32) -> I32:
    return chunk_items(itemsize) * itemsize if itemsize <= LARGEST_STAGED else 0


@device
def lane_address(room: int, lane: I32) -> int:
    return room + narrow(_LANES + lane * _LANE_BYTES)


@device
def tag_address(base: int, index: I32) -> int:
    return base - 4 - wide_product(index, 4)


@device
def chunk_address(base: int, index: I32, nbytes: I32) -> int:
    return base + DESCRIPTOR_BYTES + wide_product(index, nbytes)


@device
def _since(number: I32, first: I32) -> I32:
    """Chunks' numbers wrap round."""
    return (number - first + (1 << 31) & 0xFFFF_FFFF) - (1 << 31)


@device
def _capacity(number: I32, nbytes: I32) -> I32:
    """Segments grow quickly to the usual size, and then with the warp's number of chunks."""
    usual = max(smaller(number, divide(_USUAL_SEGMENT, nbytes)), GROUP_ROWS)
    return max(smaller(max(usual, shift_right(number, 4)), divide(_LARGEST_SEGMENT, nbytes)), 1)


@device
def _segment_bytes(number: I32, nbytes: I32) -> I32:
    """With room to align the base."""
    return _capacity(number, nbytes) * (4 + nbytes) + 2 * DESCRIPTOR_BYTES


@device
def _add_segment(origin: int, room: int, number: I32, nbytes: I32) -> None:
    start = supply.cut(origin, read(room + SHARD), _segment_bytes(number, nbytes))
    if start == 0:
        write32(room + HAS_FAILED, 1)
        return
    capacity, previous = _capacity(number, nbytes), read_pair(room + SEGMENT)
    base = start + 4 * capacity + DESCRIPTOR_BYTES & -DESCRIPTOR_BYTES
    store_pair(base, previous[0], previous[1])
    fence_in_warp()  # a lane that sees this segment may need the one before
    write_pair(room + SEGMENT, base, capacity << 32 | number & 0xFFFF_FFFF)


@solitary
@device
def _find_place(origin: int, room: int, number: I32, nbytes: I32) -> tuple[int, I32]:
    """The base of a chunk's segment, or 0, and its index there.

    The lane with the first number that has no place adds a segment, and later ones wait for it.
    """
    base, word = read_pair(room + SEGMENT)
    # The first try stands apart. A lane that enters a loop which waits is left behind by its warp.
    if (_since(number, word) == narrow(word >> 32)) & (read32(room + HAS_FAILED) == 0):
        _add_segment(origin, room, number, nbytes)
    base, word = read_pair(room + SEGMENT)
    index, patience = _since(number, word), narrow(_PATIENCE)
    while index >= narrow(word >> 32):
        if (read32(room + HAS_FAILED) != 0) | (patience == 0):
            write32(room + HAS_FAILED, 1)
            return 0, narrow(0)
        if index == narrow(word >> 32):
            _add_segment(origin, room, number, nbytes)
        else:
            pause()
        base, word = read_pair(room + SEGMENT)
        index, patience = _since(number, word), narrow(patience - 1)
    while index < 0:  # the others have filled a segment since this lane took its number
        fence_in_warp()
        base, index = load(base), _since(number, load(base + 8))
    return base, index


@generic
def _new_chunk(h: Handle, lane: int, nbytes: I32) -> int:
    """The address for the lane's next chunk, or 0."""
    words = read(lane + TAG)
    tag, room = narrow(words & 0xFFFF_FFFF), lane - (words >> 32)
    number = take_number(room + CHUNKS)
    write32(lane + TAG, tag + GROUP_ROWS)
    base, word = read_pair(room + SEGMENT)
    index = _since(number, word)
    if not 0 <= index < narrow(word >> 32):
        supply.prepare(h, read(room + SHARD), _segment_bytes(number, nbytes))
        base, index = _find_place(h.origin, room, number, nbytes)
        if base == 0:
            return 0
    store_bytes(tag_address(base, index), 4, tag & 0xFFFF_FFFF)
    return chunk_address(base, index, nbytes)


@generic
def append(h: Handle, itemsize: int, out: State) -> tuple[State, int]:
    """Returns where the item belongs: in the stage, or for a large one in the heap or at 0."""
    if itemsize > LARGEST_STAGED:
        chunk = _new_chunk(h, out.cursor, itemsize)
        return State(out.row, out.cursor, out.end, out.length + 1), chunk
    return State(out.row, out.cursor + itemsize, out.end, out.length + 1), out.cursor


@generic
def spill_if_full(h: Handle, itemsize: int, out: State) -> tuple[State, int]:
    """After an item has been staged."""
    if narrow(out.cursor) != narrow(out.end):
        return out, 0
    start, nbytes = out.end - staged_bytes(itemsize), chunk_bytes(itemsize)
    chunk, unit, at = _new_chunk(h, start, nbytes), widest_unit(nbytes), narrow(0)
    if chunk != 0:
        while at < nbytes:
            move_out(chunk + at, start + at, unit)
            at = narrow(at + unit)
    return State(out.row, start, out.end, out.length), 0


@generic
def length(h: Handle, itemsize: int, out: State) -> tuple[State, int]:
    return out, out.length


@generic
def lose(h: Handle, itemsize: int, out: State, lost: int) -> tuple[State, int]:
    """For the items that a list has lost, or that had the wrong shape."""
    lane = out.end - staged_bytes(itemsize)
    code = report.LOST_SHAPE if lost & report.MISSHAPEN else report.NO_MEMORY
    books.spoil(read(lane - read32(lane + DISTANCE) + BOOKS), code, 0)
    return out, 0
