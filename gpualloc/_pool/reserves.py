"""The pieces of memory that a pool has reserved, and how it gets and returns them."""

from bisect import bisect_left
from collections.abc import Container
from typing import Protocol

from .._base.sizes import round_up
from .free_list import FreeList

_LARGEST_MAPPING = 128 << 20
"""The limit on a piece. Only whole pieces can be given back, and one small array should not keep a
huge piece reserved."""


class Backing(Protocol):
    """Where pieces come from."""

    name: str
    granule: int

    def available(self) -> int: ...
    def release(self, address: int, nbytes: int) -> None: ...
    def reserve(self, nbytes: int) -> int:
        """The address of a new piece, or 0."""


class Mappable(Protocol):
    """A range of addresses, in which memory is mapped as it is needed."""

    name: str
    granule: int
    addresses: range

    def available(self) -> int: ...
    def release(self, address: int, nbytes: int) -> None: ...
    def map(self, address: int, nbytes: int) -> bool: ...


class Reserve:
    backing: Backing | Mappable
    seams: Container[int]
    top = 0
    """The address above which the reserve would grow, if it is known."""

    def __init__(self) -> None:
        self.nbytes = self.peak_bytes = self.calls = 0
        self.pieces: dict[int, int] = {}
        """The size of each, by its address."""

    def grow(self, free: FreeList, nbytes: int) -> None:
        """Try to reserve more memory and add it to `free`, so that a block of `nbytes` fits."""
        raise NotImplementedError

    def trim(self, free: FreeList) -> None:
        """Give back the pieces that lie wholly in `free`, on which no work may be in flight."""
        addresses = sorted(self.pieces)
        for start, size in free:
            end = start + size
            begun = addresses[bisect_left(addresses, start) : bisect_left(addresses, end)]
            if inside := [address for address in begun if address + self.pieces[address] <= end]:
                low, high = inside[0], inside[-1] + self.pieces[inside[-1]]
                free.remove(start)
                for rest in (range(start, low), range(high, end)):
                    if rest:
                        free.add(rest.start, len(rest))
                for address in inside:
                    self._release(address)

    def _keep(self, free: FreeList, address: int, nbytes: int) -> None:
        self.pieces[address] = nbytes
        self.nbytes += nbytes
        self.peak_bytes, self.calls = max(self.peak_bytes, self.nbytes), self.calls + 1
        free.add(address, nbytes)

    def _release(self, address: int) -> None:
        nbytes = self.pieces.pop(address)
        self.nbytes -= nbytes
        self.backing.release(address, nbytes)


class Pieces(Reserve):
    """Separate allocations. No block spans two, even where they happen to touch."""

    backing: Backing

    def __init__(self, backing: Backing) -> None:
        super().__init__()
        self.backing, self.seams = backing, self.pieces

    def grow(self, free: FreeList, nbytes: int) -> None:
        rounded = round_up(nbytes, self.backing.granule)
        if not self.add_piece(free, rounded) and rounded > nbytes:
            self.add_piece(free, nbytes)

    def add_piece(self, free: FreeList, nbytes: int) -> bool:
        if address := self.backing.reserve(nbytes):
            self._keep(free, address, nbytes)
        return address != 0


class Span(Reserve):
    """Pieces mapped side by side, so that free memory merges across them."""

    backing: Mappable

    def __init__(self, backing: Mappable) -> None:
        super().__init__()
        self.backing, self.seams, self.top = backing, (), backing.addresses.start
        self._gaps = FreeList()
        self._gaps.add(self.top, len(backing.addresses))

    def grow(self, free: FreeList, nbytes: int) -> None:
        room = round_up(nbytes, self.backing.granule)
        address = self._gaps.take(room)
        if not address:
            return
        end = address + room
        missing = round_up(nbytes - free.size_until(address), self.backing.granule)
        if missing <= self.backing.available():
            while missing and self.backing.map(address, size := min(missing, _LARGEST_MAPPING)):
                self._keep(free, address, size)
                address, missing = address + size, missing - size
        self._add_gap(address, end - address)

    def _release(self, address: int) -> None:
        nbytes = self.pieces[address]
        super()._release(address)
        self._add_gap(address, nbytes)

    def _add_gap(self, address: int, nbytes: int) -> None:
        if nbytes:
            self._gaps.add(address, nbytes)
        end = self.backing.addresses.stop
        self.top = end - self._gaps.size_until(end)
