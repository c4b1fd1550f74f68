"""Writers: one thread's way to fill a row, with no atomic for each item.

A writer marks its row's tip OPEN, and keeps the row's state in registers until it closes. Items
of 1, 2, 4 or 8 bytes collect in a 16-byte *buffer*, since the GPU's time goes by the number of
scattered stores and not by their width. An item has its room before it enters the buffer, so one
that was accepted is never lost.

An append that began before the writer opened may still be writing its item, so a writer stores no
byte of an earlier one. If that append has yet to add to the row's base, the writer is refused.
"""

from typing import NamedTuple

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, pinned, rare
from ..._core import report
from ..._core.handle import GRANULE, Handle
from ..._core.together import from_lane
from ..._primitives.atomics import (
    add_relaxed,
    fetch_or_relaxed,
    load_cached,
    store_relaxed,
    store_release,
)
from ..._primitives.instruction import I32
from ..._primitives.integers import (
    count_bits,
    divide,
    lowest_bit,
    narrow,
    shift_in,
    shift_left,
    wide_product,
)
from ..._primitives.lanes import active_lanes, ballot, lanes_below, sync_lanes
from ..._primitives.words import load, store, store_bytes, store_pair
from . import chains, chunks, slabs
from .chunks import (
    FIRST_SIZE,
    HAS_BLOCKS,
    LARGEST_SLAB_SIZE,
    LENGTH_MASK,
    OPEN,
    capacity,
    code_in,
    link_in,
)
from .refusals import inherit, is_settled, mark, refuse
from .supply import (
    LONGEST_SLAB_ROW,
    count_dropped,
    cut_chunk,
    home_of,
    is_block,
    is_hopeless,
    least_size,
    seek_for_warp,
    take_chunk,
)

_WARP_LANES, _FEWEST_LANES = 32, 2
_WARP_SHIFT = _WARP_LANES.bit_length() - 1
_MOST_EMPTY_LANES = _WARP_LANES * 3 // 4
"""If more of a warp's rows stay empty, the `Ragged` counts as sparse."""
_WARPS_TO_ANOTHER_SHARD = 37
"""It is odd, so that rows this many warps apart have different shards, however many there are."""
_FAR_ROWS = _WARPS_TO_ANOTHER_SHARD * _WARP_LANES
_FIRST_TRIES, _TRIES_APART = 3, 256
"""After that many refusals in a row, a writer seeks memory only at every so many items."""


class State(NamedTuple):
    row: int
    """For a writer that could not be opened, it is minus the code of that misuse."""
    link: int
    """To the newest piece. It has OPEN until the writer closes."""
    end: int
    """The row's length once that piece is full, with the base's HAS_BLOCKS."""
    first: int
    """The row's length when the writer was opened."""
    limit: int
    """The address at which that piece's room ends. For buffered items it is a granule's edge.
    But in a granule with earlier items it is the next item's address, and there is no room.
    While items are being refused, it is minus a granule for each."""
    low: int
    high: int
    """The buffer: the last 16 bytes, of which those in a part-filled granule are not stored."""
    left: I32
    """The items that the piece still has room for."""
    home: I32
    """The shard to cut chunks from, as `home_of` gives it, or 0 if `find_chunk` must choose."""


@device
def _cursor(limit: int, left: I32, itemsize: int) -> int:
    """The next item's address."""
    return limit - left * itemsize


@device
def _unstored(left: I32, itemsize: int) -> I32:
    """The bytes that are only in the buffer."""
    return (-left & GRANULE // itemsize - 1) * itemsize


@device
def is_buffered(itemsize: int) -> bool:
    return (itemsize <= 8) & (itemsize & itemsize - 1 == 0)


@device
def _is_long(end: int, itemsize: int) -> bool:
    return (end & LENGTH_MASK) * itemsize >= LONGEST_SLAB_ROW


@device
def _resume(
    origin: int, table: int, rows: int, itemsize: int, row: int, tip: int, home: I32
) -> State:
    count, room = chunks.count_in(tip, itemsize), capacity(code_in(tip), itemsize)
    end = load(chunks.base_address(table, rows, row)) + count
    store_relaxed(chunks.base_address(table, rows, row), end)
    cursor, left = chains.first_item(origin, tip) + count * itemsize, narrow(room - count)
    if (room == 0) | _is_long(end + left, itemsize):  # `small_size_after` does not apply
        home = narrow(0)
    if _is_shared(cursor, itemsize):
        left = narrow(0)
    limit = cursor + left * itemsize
    return State(row, link_in(tip) | OPEN, end + left, end & LENGTH_MASK, limit, 0, 0, left, home)


@device
def _is_shared(limit: int, itemsize: int) -> bool:
    """Whether the next item goes into a granule that has earlier ones."""
    return is_buffered(itemsize) & (limit & GRANULE - 1 != 0)


@device
def _room_after(origin: int, link: int, address: int, itemsize: int) -> I32:
    end = chunks.address_in(pinned(origin), link)
    end += chunks.chunk_bytes(code_in(link) & chunks.SIZE_MASK)
    return divide(narrow(end - address), itemsize)


@device
def _store_alone(origin: int, itemsize: int, w: State, bits: int) -> State:
    store_bytes(w.limit, itemsize, bits)
    cursor, left = w.limit + itemsize, narrow(0)
    if not _is_shared(cursor, itemsize):
        left = _room_after(origin, w.link, cursor, itemsize)
    limit = cursor + left * itemsize
    return State(w.row, w.link, w.end + 1 + left, w.first, limit, 0, 0, left, w.home)


@generic
def _first_chunks(h: Handle, table: int, rows: int, row: int, size: I32, is_wanted: bool) -> int:
    """If a whole warp opens empty rows, cut their first chunks at once. Returns the link, or 0.

    Its lanes would else stop it for one atomic each. But a row that stays empty wastes its chunk,
    so this ends once the `Ragged` has proved *sparse*. With large chunks, part of a warp will do,
    and it waits for a slab here, where no lane can be left behind.
    """
    warp, link, is_roomy = active_lanes(), 0, size > FIRST_SIZE
    wanting = ballot(warp, is_wanted)
    if (wanting != warp) | (count_bits(wanting) < (_FEWEST_LANES if is_roomy else _WARP_LANES)):
        return 0
    if warp & lanes_below() == 0 and load_cached(table + chunks.SPARSE) == 0:
        link = slabs.cut(table, slabs.home_of(rows, row), size + _WARP_SHIFT)
        if (link == 0) & is_roomy:
            link = seek_for_warp(pinned(h), table, rows, row, size + _WARP_SHIFT)
        elif link == 0:  # that shard is waiting for a slab
            link = slabs.cut(table, slabs.home_of(rows, row + _FAR_ROWS), size + _WARP_SHIFT)
    sync_lanes(warp)
    link = from_lane(warp, link, lowest_bit(warp))
    if link == 0:
        return 0
    offset = (link >> chunks.OFFSET_SHIFT) + shift_left(count_bits(warp & lanes_below()), size)
    return offset << chunks.OFFSET_SHIFT | shift_left(size, chunks.CODE_SHIFT)


@device
def _refusals(limit: int) -> int:
    return max(-limit, 0) // GRANULE


@device
def _count_refusals(origin: int, table: int, rows: int, itemsize: int, row: int, n: int) -> None:
    """At the end of a series of `n` refusals, of which only the first has been counted."""
    if n > 1:
        add_relaxed(slabs.dropped_address(table, rows, row), n - 1)
        report.count_failures(origin, n - 1, itemsize, row)


@generic
def writer_open(h: Handle, table: int, rows: int, itemsize: int, row: int) -> State:
    tip, home = OPEN, home_of(h, table, rows, row)
    if chunks.is_row(h.origin, rows, row):
        tip = fetch_or_relaxed(chunks.tip_address(table, row), OPEN)
        if tip & OPEN:
            report.note(h.origin, report.MISUSE, report.BUSY_ROW, row, 0)
    size = least_size(pinned(h), pinned(rows))
    fits = chunks.slab_capacity(size, itemsize) != 0
    link = _first_chunks(h, table, rows, row, size, (tip == 0) & (home > 0) & fits)
    if tip == 0:
        link, home = pinned((link, home))
        room = chunks.slab_capacity(code_in(link), itemsize) if link != 0 else narrow(0)
        if not is_buffered(itemsize):
            chains.write_header(h.origin, link, 0, 0)
        end, limit = wide_product(room, 1), chains.first_item(h.origin, link) + room * itemsize
        return State(row, link | OPEN, end, 0, limit, 0, 0, room, home)
    if tip & OPEN == 0 and is_settled(h.origin, table, rows, row, tip):
        return _resume(h.origin, table, rows, itemsize, row, tip, home)
    code = report.BUSY_ROW if 0 <= row < rows else report.BAD_ROW
    return State(-code, 0, 0, 0, 0, 0, 0, narrow(0), narrow(0))


@generic
def add_chunk(
    h: Handle, table: int, rows: int, itemsize: int, row: int, previous: int, end: int
) -> int:
    start = end & LENGTH_MASK
    size = chunks.size_after(previous, start, itemsize)
    link = take_chunk(h, table, rows, itemsize, row, size, previous, start)
    if link != 0:
        chains.write_header(h.origin, link, previous, start)
        if is_block(link):  # it must be found and freed even if the writer is never closed
            fetch_or_relaxed(chunks.base_address(table, rows, row), HAS_BLOCKS)
            store_relaxed(chunks.tip_address(table, row), link | OPEN)
    return link


@generic
def find_chunk(
    h: Handle, table: int, rows: int, itemsize: int, row: int, full: int, end: int, refused: int
) -> int:
    """The link to the chunk that follows, with its header written, or 0."""
    if full & OPEN == 0:
        if row < 0:
            mark(h.origin, table, -row)
        else:
            refuse(h.origin, table, report.CLOSED_WRITER, row, 0)
        return 0
    link = 0
    if not is_hopeless(h, table, rows, itemsize, row, link_in(full), end & LENGTH_MASK):
        link = add_chunk(h, table, rows, itemsize, row, link_in(full), end)
    if link != 0:
        _count_refusals(h.origin, table, rows, itemsize, row, refused)
    elif refused == 0:
        count_dropped(h.origin, table, rows, 1, itemsize)
    return link


rare(find_chunk, max_copies=0)


@generic
def next_chunk(h: Handle, table: int, rows: int, itemsize: int, w: State) -> tuple[State, bool]:
    """A header of one word shares its granule with the first items, and is stored with them."""
    h, table, rows, row = pinned((h, table, rows, w.row))
    header = chains.first_word(link_in(w.link), w.end)
    size = chunks.small_size_after(narrow(w.end) * itemsize, itemsize)
    if (w.home != 0) & (size <= LARGEST_SLAB_SIZE):
        link = cut_chunk(h, table, rows, row, w.home, size)
        if link != 0:
            room = chunks.slab_capacity(size, itemsize)
            if is_buffered(itemsize):  # the same as below, with less work
                nbytes = wide_product(shift_left(1, size - 1), slabs.UNIT)
                limit = chunks.address_in(h.origin, link) + nbytes
            else:
                limit = chains.first_item(h.origin, link) + room * itemsize
                chains.write_header(h.origin, link, link_in(w.link), w.end)
            end = w.end + wide_product(room, 1)
            return State(w.row, link | OPEN, end, w.first, limit, 0, header, room, w.home), True
    link, refusals = 0, _refusals(w.limit)
    if (refusals < _FIRST_TRIES) | (refusals & _TRIES_APART - 1 == 0):
        link = find_chunk(h, table, rows, itemsize, row, w.link, w.end, refusals)
    if link == 0:
        limit = (-1 - refusals) * GRANULE if w.link & OPEN else 0
        return State(w.row, w.link, w.end, w.first, limit, 0, 0, narrow(0), narrow(0)), False
    room, end = capacity(code_in(link), itemsize), w.end
    end |= HAS_BLOCKS if is_block(link) else 0
    home = narrow(0) if _is_long(end + room, itemsize) else home_of(h, table, rows, row)
    limit = chains.first_item(h.origin, link) + room * itemsize
    return State(w.row, link | OPEN, end + room, w.first, limit, 0, header, room, home), True


@generic
def writer_append(
    h: Handle, table: int, rows: int, itemsize: int, w: State, bits: int
) -> tuple[State, int]:
    """Returns 0 if the item is refused. Else it is buffered, or belongs at that address."""
    if w.left == 0:
        if _is_shared(w.limit, itemsize):
            return _store_alone(h.origin, itemsize, w, bits), 1
        w, has_room = next_chunk(h, table, rows, itemsize, w)
        if not has_room:
            return w, 0
    left = narrow(w.left - 1)
    if not is_buffered(itemsize):
        after = State(w.row, w.link, w.end, w.first, w.limit, 0, 0, left, w.home)
        return after, _cursor(w.limit, w.left, itemsize)
    low, high = shift_in(w.low, w.high, bits, itemsize)
    if left & GRANULE // itemsize - 1 == 0:  # the granule is full
        store_pair(_cursor(w.limit, left, itemsize) - GRANULE, low, high)
    return State(w.row, w.link, w.end, w.first, w.limit, low, high, left, w.home), 1


@generic
def writer_lose(
    h: Handle, table: int, rows: int, itemsize: int, w: State, lost: int
) -> tuple[State, int]:
    inherit(h.origin, table, lost)
    return w, 0


@generic
def writer_close(h: Handle, table: int, rows: int, itemsize: int, w: State) -> tuple[State, bool]:
    is_unused = (w.left != 0) & (w.end == w.left)
    if count_bits(ballot(active_lanes(), is_unused)) > _MOST_EMPTY_LANES and is_unused:
        store_relaxed(table + chunks.SPARSE, 1)
    if w.link & OPEN:
        _count_refusals(h.origin, table, rows, itemsize, w.row, _refusals(w.limit))
        low, high, unstored = w.low, w.high, _unstored(w.left, itemsize)
        if is_buffered(itemsize) & (unstored != 0):
            if unstored <= 8:
                low, high = high, 0
            if unstored != 8:
                low, high = shift_in(low, high, 0, -unstored & 7)
            store_pair(_cursor(w.limit, w.left, itemsize) - unstored, low, high)
        count = narrow(capacity(code_in(w.link), itemsize) - w.left)
        if _is_shared(w.limit, itemsize):
            count = narrow(count - _room_after(h.origin, w.link, w.limit, itemsize))
        store(chunks.base_address(table, rows, w.row), w.end - w.left - count)
        store_release(chunks.tip_address(table, w.row), link_in(w.link) | count)
    closed = State(w.row, 0, w.end - w.left, w.first, 0, 0, 0, narrow(0), narrow(0))
    return closed, w.link & OPEN != 0


@generic
def writer_length(h: Handle, table: int, rows: int, itemsize: int, w: State) -> tuple[State, int]:
    return w, (w.end & LENGTH_MASK) - w.left - w.first
