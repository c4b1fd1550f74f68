"""Where a `Ragged` keeps its rows.

    table   | dropped | reusing | sparse | refusal | a tip for each row | a base for each row |

    tip     | offset (37) | OWN (1) | size (4) | STARVED (1) | OPEN (1) | count (20) |
                |
                v
    chunk   | header | items ... |       the newest piece of the row
                |
                v
    chunk   | header | items ... |
                |
                v
    piece   | items ... |                the first, which needs no header

A row is a chain of *pieces*. A *link* names one by its offset and its *code*, which is OWN and the
size together. A *chunk* is a piece with room to append to. It is cut from a slab, or with OWN it
is a block of its own. Size 0 marks a piece with no room: the block that `store` was given, or with
OWN the block of a long `extend`. So a table of zeros is a table of empty rows.

One add to a tip returns both the newest chunk and a place in it. The count passes the chunk's
capacity while the next chunk is awaited. A row's *base* is its length without the tip's count.
While the tip is OPEN, the base is the length at which the writer began.
"""

from ..._compiler.link.registry import device
from ..._core import report
from ..._core.handle import GRANULE
from ..._primitives.instruction import I32
from ..._primitives.integers import divide, highest_bit, narrow, shift_left, shift_right
from ..._primitives.words import load

CODE_SHIFT, OFFSET_SHIFT = 22, 27
COUNT_MASK, OPEN, STARVED = (1 << 20) - 1, 1 << 20, 1 << 21
SIZE_MASK, OWN = 15, 16
_OFFSET_MASK = (1 << 64 - OFFSET_SHIFT) - 1

HAS_BLOCKS = 1 << 62
"""In a base: the row may have a piece that is a block, so it must be walked to be freed."""
LENGTH_MASK = HAS_BLOCKS - 1

MAX_ITEMSIZE = 1 << 15
FIRST_SIZE, _FIRST_BYTES = 1, 32
"""The smallest chunk has no header, so only a row's first piece can be one."""
LARGEST_SLAB_SIZE = 6
_SMALL_SIZES = 0x7654_3321
"""A table with a digit for each doubling of 100 + a row's bytes, from 64: its next chunk's size."""
EXACT_HEADER_BYTES = 32

DROPPED, REUSING, SPARSE, REFUSAL, TIPS = range(0, 40, 8)


@device
def table_bytes(rows: int) -> int:
    """Without the slabs' books."""
    return TIPS + 16 * rows


@device
def is_row(origin: int, rows: int, row: int) -> bool:
    """Whether the row exists. If not, that is recorded."""
    if 0 <= row < rows:
        return True
    report.note(origin, report.MISUSE, report.BAD_ROW, row, rows)
    return False


@device
def tip_address(table: int, row: int) -> int:
    return table + TIPS + 8 * row


@device
def base_address(table: int, rows: int, row: int) -> int:
    return table + TIPS + 8 * (rows + row)


@device
def make_link(origin: int, address: int, code: I32) -> int:
    if address == 0:
        return 0
    return (address - origin) // GRANULE + 1 << OFFSET_SHIFT | code << CODE_SHIFT


@device
def address_in(origin: int, link: int) -> int:
    """Where the piece starts. Link 0, which is no piece, gives an address that is never used."""
    return origin + ((link >> OFFSET_SHIFT & _OFFSET_MASK) - 1) * GRANULE


@device
def code_in(link: int) -> I32:
    return link >> CODE_SHIFT & (OWN | SIZE_MASK)


@device
def link_in(word: int) -> int:
    return word >> CODE_SHIFT << CODE_SHIFT


@device
def chunk_bytes(size: I32) -> I32:
    """Sizes double from 32 bytes to 64 KiB. The last three are 256 KiB, 1 MiB and 2 MiB."""
    return shift_left(16, size + (size > 12) + (size > 13))


@device
def header_bytes(code: I32) -> I32:
    if code & SIZE_MASK > FIRST_SIZE:
        return 16 if code & OWN else 8
    return EXACT_HEADER_BYTES if code == OWN else 0


@device
def capacity(code: I32, itemsize: int) -> I32:
    size = code & SIZE_MASK
    return divide(chunk_bytes(size) - header_bytes(code), itemsize) if size != 0 else 0


@device
def count_in(tip: int, itemsize: int) -> I32:
    """The items in the tip's chunk."""
    return min(narrow(tip & COUNT_MASK), capacity(code_in(tip), itemsize))


@device
def length_at_rest(table: int, rows: int, itemsize: int, row: int) -> int:
    """The items in a row that nobody is appending to, without those of an open writer."""
    base = load(base_address(table, rows, row)) & LENGTH_MASK
    tip = load(tip_address(table, row))
    return base + (0 if tip & OPEN else count_in(tip, itemsize))


@device
def _size_of(shift: I32) -> I32:
    """The smallest size of at least 2^shift bytes."""
    return max(shift - 4 - (shift > 17) - (shift > 19), FIRST_SIZE + 1)


@device
def largest_size(itemsize: int) -> I32:
    """A chunk holds at most 2^19 items. The rest of the count's range is for every resident thread
    to pass that at once."""
    return 13 + (itemsize >= 2) + (itemsize >= 4)


@device
def size_to_hold(nbytes: I32, previous: int) -> I32:
    """The smallest size of a chunk that holds these bytes and can follow the link `previous`."""
    if (previous == 0) & (nbytes <= _FIRST_BYTES):
        return FIRST_SIZE
    return _size_of(highest_bit(nbytes + 15) + 1)


@device
def small_size_after(nbytes: I32, itemsize: int) -> I32:
    """As `size_after`, on a heap that has room, for a row of up to 15 KiB whose last chunk is full.

    With no bytes, it is the size of a row's first chunk.
    """
    size = narrow(shift_right(_SMALL_SIZES, 4 * highest_bit(nbytes + 100) - 24) & SIZE_MASK)
    if itemsize <= 8:
        return size
    if nbytes == 0:
        return size_to_hold(itemsize, 0)
    return max(size, size_to_hold(4 * itemsize if itemsize <= 1024 else itemsize, 1))


@device
def size_after(previous: int, length: int, itemsize: int) -> I32:
    """The size of the next chunk for a row of this length, which one thread is filling.

    Small rows trade the room that is left empty against the headers. Long ones grow by an eighth
    to a quarter. A size passes the last by one at most, since that may be all the heap has left.
    """
    if previous == 0:
        return size_to_hold(itemsize, 0)
    nbytes, last = narrow(min(length * itemsize, 1 << 23)), code_in(previous) & SIZE_MASK
    if nbytes < 8192:
        size = min(small_size_after(nbytes, itemsize), LARGEST_SLAB_SIZE)
    else:
        size = min(_size_of(highest_bit(nbytes) - 2), largest_size(itemsize))
    if last != 0:
        size = min(size, narrow(last + 1))
    return max(size, small_size_after(_FIRST_BYTES, itemsize))


@device
def slab_capacity(size: I32, itemsize: int) -> I32:
    """As `capacity`, with less work, for a chunk of a slab."""
    return divide(shift_left(16, size) - (8 if size > FIRST_SIZE else 0), itemsize)
