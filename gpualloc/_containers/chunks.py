"""Where a `Ragged` keeps its rows.

    table   | dropped | a tip for each row | a stored length for each row |

    tip    | place (37) | size code (5) | STARVED (1) | count (21) |
                |
                v
    chunk   | previous | start | items ... |       32 << code bytes, the newest first
                |
                v
    chunk   | previous | start | items ... |       full
                |
                v
    block   | items ... |                          what `store` was given, if anything

One add to a tip returns both the newest chunk and a place in it. The count passes the
chunk's capacity while the next chunk is awaited. `previous` is a tip with no count, and
`start` is the number of items before the chunk. Code 0 marks a stored block, which has no
room, so a table of zeros is a table of empty rows.
"""

from .._compiler.registry import device
from .._core.handle import GRANULE
from .._primitives.words import load

_COUNT_BITS, _CODE_SHIFT, _PLACE_SHIFT = 21, 22, 27
COUNT_MASK, STARVED = (1 << _COUNT_BITS) - 1, 1 << _COUNT_BITS
_CODE_MASK, _PLACE_MASK = (1 << _PLACE_SHIFT - _CODE_SHIFT) - 1, (1 << 64 - _PLACE_SHIFT) - 1
MAX_ITEMS = 1 << 20
"""In a chunk. The rest of the count's range is for every resident thread to pass it at once."""
MAX_ITEMSIZE = 1 << 15
"""With this, a size code cannot overflow before a chunk has reached MAX_ITEMS."""

PREVIOUS, START, HEADER_BYTES = 0, 8, 16
DROPPED, TIPS = 0, 32


def table_bytes(rows: int) -> int:
    return TIPS + 16 * rows


@device
def tip_address(table: int, row: int) -> int:
    return table + TIPS + 8 * row


@device
def stored_length_address(table: int, rows: int, row: int) -> int:
    return tip_address(table, rows + row)


@device
def make_tip(origin: int, address: int, code: int) -> int:
    place = (address - origin) // GRANULE + 1 if address != 0 else 0
    return place << _PLACE_SHIFT | code << _CODE_SHIFT


@device
def address_in(origin: int, tip: int) -> int:
    place = tip >> _PLACE_SHIFT & _PLACE_MASK
    return origin + (place - 1) * GRANULE if place != 0 else 0


@device
def code_in(tip: int) -> int:
    return tip >> _CODE_SHIFT & _CODE_MASK


@device
def link_in(tip: int) -> int:
    """The bits that name a chunk, and stay as they are while it is the newest."""
    return tip & ~(STARVED | COUNT_MASK)


@device
def chunk_bytes(code: int) -> int:
    return 32 << code


@device
def capacity(code: int, itemsize: int) -> int:
    return (chunk_bytes(code) - HEADER_BYTES) // itemsize if code != 0 else 0


@device
def length(origin: int, table: int, rows: int, itemsize: int, row: int, tip: int) -> int:
    """The items in a row that has this tip."""
    if code_in(tip) == 0:
        return load(stored_length_address(table, rows, row))
    count = min(tip & COUNT_MASK, capacity(code_in(tip), itemsize))
    return load(address_in(origin, tip) + START) + count


@device
def length_at_rest(row: int, origin: int, table: int, rows: int, itemsize: int) -> int:
    """The items in a row that nobody is appending to."""
    return length(origin, table, rows, itemsize, row, load(tip_address(table, row)))


@device
def piece(origin: int, link: int) -> tuple[int, int, int]:
    """A chunk or a stored block: where its items are, the first one's index, the link before."""
    address = address_in(origin, link)
    if code_in(link) == 0:
        return address, 0, 0
    return address + HEADER_BYTES, load(address + START), load(address + PREVIOUS)
