"""The headers that chain a row's pieces, from the newest back to the first.

    word 0   | the link to the previous piece (42) | start, low bits (22) |
    word 1   | jump (37) | rank (5)                | start, high bits (22) |     only with OWN
    word 2   | end |                                                             only with size 0

`start` is the number of items before the piece, so a piece ends where the next one starts. Only
a row's first few chunks come from slabs. Every later one also has a *jump* to a piece 2^(rank + 1)
- 1 steps back, as in Myers's random-access stack (1983). Finding an item then takes logarithmic
time, even where a fragmented heap has made every chunk tiny.
"""

from ..._compiler.link.registry import device
from ..._primitives.atomics import load_relaxed
from ..._primitives.instruction import I32
from ..._primitives.words import load, store
from . import chunks
from .chunks import CODE_SHIFT, OFFSET_SHIFT, OWN, address_in, code_in, header_bytes, link_in

_START_MASK = (1 << CODE_SHIFT) - 1
_JUMP, END = 8, 16


@device
def _jump_word(origin: int, link: int) -> int:
    return load(address_in(origin, link) + _JUMP) if header_bytes(code_in(link)) > _JUMP else 0


@device
def _as_jump(word: int) -> int:
    """A link that is good for reading the header at the word's offset, or 0."""
    offset = word >> OFFSET_SHIFT
    return offset << OFFSET_SHIFT | OWN << CODE_SHIFT if offset != 0 else 0


@device
def _jump_after(origin: int, previous: int) -> int:
    """The jump and the rank of a piece that follows `previous`. Two equal jumps merge."""
    if header_bytes(code_in(previous)) <= _JUMP:
        return 0
    near = _jump_word(origin, previous)
    far = _jump_word(origin, _as_jump(near))
    if (_as_jump(far) != 0) & (code_in(far) == code_in(near)):
        return link_in(far) + (1 << CODE_SHIFT)
    return previous >> OFFSET_SHIFT << OFFSET_SHIFT


@device
def first_word(previous: int, start: int) -> int:
    return previous | start & _START_MASK


@device
def write_header(origin: int, link: int, previous: int, start: int) -> None:
    address, nbytes = address_in(origin, link), header_bytes(code_in(link))
    if nbytes != 0:
        store(address, first_word(previous, start))
    if nbytes > _JUMP:
        store(address + _JUMP, _jump_after(origin, previous) | start >> CODE_SHIFT)


@device
def first_item(origin: int, link: int) -> int:
    return address_in(origin, link) + header_bytes(code_in(link))


@device
def read_header(origin: int, link: int) -> tuple[int, int]:
    """A piece's start, and the link to the one before it."""
    word = load(address_in(origin, link)) if header_bytes(code_in(link)) != 0 else 0
    high = _jump_word(origin, link) & _START_MASK
    return word & _START_MASK | high << CODE_SHIFT, link_in(word)


@device
def open_piece(origin: int, link: int) -> tuple[int, int]:
    """A piece's first item, and its header's first word, which is 0 if it has no header."""
    address, nbytes = address_in(origin, link), header_bytes(code_in(link))
    return address + nbytes, load(address) if nbytes != 0 else 0


@device
def low_start(word: int) -> I32:
    """From a header's first word: the start, if that is below 2^22."""
    return word & _START_MASK


@device
def start_in_slab(origin: int, link: int) -> I32:
    """The start of a slab's chunk, read past the L1 cache, so that a consume is order enough."""
    if code_in(link) <= chunks.FIRST_SIZE:
        return 0
    return low_start(load_relaxed(address_in(origin, link)))


@device
def base_under(origin: int, table: int, rows: int, row: int, tip: int) -> int:
    """The base of a row with this tip. The table's own may lag while threads append."""
    if code_in(tip) == 0:
        return load_relaxed(chunks.base_address(table, rows, row)) & chunks.LENGTH_MASK
    if code_in(tip) == OWN:
        return load(address_in(origin, tip) + END)
    return read_header(origin, tip)[0]


@device
def find(origin: int, link: int, end: int, k: int) -> tuple[int, int, int, int]:
    """The piece that holds item k: its link, start, end and previous link.

    The search begins at `link`, a piece that ends at `end`.
    """
    start, previous = read_header(origin, link)
    while k < start:
        jump = _as_jump(_jump_word(origin, link))
        link, end = jump if read_header(origin, jump)[0] > k else previous, start
        start, previous = read_header(origin, link)
    return link, start, end, previous
