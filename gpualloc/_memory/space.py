"""A growing heap's addresses, with the memory that is mapped there and its kernels' mailbox."""

import ctypes
import mmap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import pieces
from .backing import Backing
from .serving import Server
from .words import Words

_MOST_PIECES, _SMALLEST_PAGE = 1 << 17, 4096


class Piece(NamedTuple):
    start: int
    stop: int
    marks: int


class Space:
    def __init__(self, backing: Backing, is_for_a_gpu: bool) -> None:
        self.backing, self.is_for_a_gpu = backing, is_for_a_gpu
        self.address, self.granule = backing.addresses.start, backing.granule
        self.mailbox = Words(mmap.PAGESIZE, is_shared=is_for_a_gpu)
        """Words that the host exchanges with a running kernel."""
        self.mailbox_address = self.mailbox.address
        """Where kernels find them."""
        capacity = min(2 * len(backing.addresses) // _SMALLEST_PAGE + 2, _MOST_PIECES)
        self.table = Words(pieces.TABLE + capacity * pieces.ENTRY_BYTES)
        self.table.point(pieces.BACKING, backing.words)
        self.table[pieces.GRANULE], self.table[pieces.CAPACITY] = backing.granule, capacity
        self.server = Server(survives_fork=not is_for_a_gpu)

    def close(self) -> None:
        """No kernel may be using the space."""
        self.server.close()
        for piece in read_pieces(self.table.address + pieces.TABLE, self.table[pieces.COUNT]):
            self.backing.release(piece.start, piece.stop - piece.start)
        del self.backing  # which gives its addresses back


def read_pieces(address: int, count: int) -> list[Piece]:
    """From entries that nothing is changing."""
    words = (ctypes.c_int64 * (3 * count)).from_address(address)[:]
    return [Piece(*words[k : k + 3]) for k in range(0, len(words), 3)]


def gaps_between(stretches: Iterable[range], whole: range) -> Iterator[range]:
    """The parts of `whole` that none of these separate stretches covers, lowest first."""
    start = whole.start
    for each in sorted(stretches, key=lambda each: each.start):
        if gap := range(start, min(each.start, whole.stop)):
            yield gap
        start = max(start, each.stop)
    if start < whole.stop:
        yield range(start, whole.stop)
