"""Free stretches of addresses, taken by best fit and merged when they return."""

from bisect import bisect_left, insort
from collections.abc import Container, Iterator


class FreeList:
    """A set of free stretches. A step's time depends only on how many different sizes they have."""

    def __init__(self, seams: Container[int] = ()) -> None:
        """Stretches never merge across an address in `seams`."""
        self.nbytes = 0
        self._seams = seams
        self._size_from: dict[int, int] = {}
        self._size_until: dict[int, int] = {}
        self._starts: dict[int, dict[int, None]] = {}
        self._sizes: list[int] = []

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """(start, size) for each stretch. The list may change meanwhile."""
        return iter(list(self._size_from.items()))

    @property
    def largest(self) -> int:
        return self._sizes[-1] if self._sizes else 0

    def size_until(self, end: int) -> int:
        """The size of the stretch that ends there, or 0."""
        return self._size_until.get(end, 0)

    def add(self, start: int, size: int) -> None:
        if start + size in self._size_from and start + size not in self._seams:
            size += self.remove(start + size)
        if start in self._size_until and start not in self._seams:
            start -= self._size_until[start]
            size += self.remove(start)
        self._insert(start, size)

    def absorb(self, other: "FreeList") -> None:
        for start, _ in other:
            self.add(start, other.remove(start))

    def take(self, nbytes: int, top: int = 0) -> int:
        """Take `nbytes` from the start of the smallest stretch that fits. Returns it, or 0.

        The stretch that ends at `top` is used only if no other fits. Where a block goes then does
        not depend on how far the pool has grown, so work that is repeated fits where it did before.
        """
        index = bisect_left(self._sizes, nbytes)
        if index == len(self._sizes):
            return 0
        start, _ = self._starts[self._sizes[index]].popitem()
        size = self.remove(start)
        if start + size == top and self.largest >= nbytes:
            other = self.take(nbytes)
            self._insert(start, size)
            return other
        if size > nbytes:
            self._insert(start + nbytes, size - nbytes)
        return start

    def remove(self, start: int) -> int:
        """Take out a whole stretch, and return its size."""
        size = self._size_from.pop(start)
        del self._size_until[start + size]
        starts = self._starts[size]
        starts.pop(start, None)
        if not starts:
            del self._starts[size], self._sizes[bisect_left(self._sizes, size)]
        self.nbytes -= size
        return size

    def _insert(self, start: int, size: int) -> None:
        self._size_from[start] = self._size_until[start + size] = size
        if size in self._starts:
            self._starts[size][start] = None
        else:
            self._starts[size] = {start: None}
            insort(self._sizes, size)
        self.nbytes += size
