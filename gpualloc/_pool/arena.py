"""Choosing the block for a request, so that no two streams ever work on one block at once.

An array can be dropped while kernels that use it are still queued. So a free block is in one of
three sorts of list, and merges only within its list:

    a stream's   it was dropped on that stream, which may have it again at once
    unordered    any stream may still be working on it, so none may have it
    idle         no work is in flight on it, so any stream may have it

The *mark* is a moment in the work of all streams. Once the GPU has passed it, the blocks that were
dropped before it become idle.

The reserve's pieces change without interruption, and a claim is entered in one step. Everything
else follows from those two, and is worked out afresh after Ctrl-C.
"""

import functools
from bisect import bisect_right
from collections import deque
from typing import Protocol

from .._base.interrupts import uninterrupted, when_collected
from .free_list import FreeList
from .lease import ANY_STREAM, Claim, Lease
from .reserves import Pieces, Reserve

_SPARE_BYTES, _SPARE_REQUESTS = 256 << 20, 4


class Work(Protocol):
    """The work in flight on all streams, which an arena can mark, ask about and wait for."""

    def mark(self) -> None: ...
    def has_passed_mark(self) -> bool: ...
    def wait(self, everything: bool = False) -> None:
        """With `everything`, also for work of which the pool has not been told."""

    def require_no_capture(self) -> None: ...
    def wait_if_alive(self) -> None: ...


class Arena:
    """The free lists of one reserve of memory.

    The caller of a method holds the pool's lock. Appending to `_dropped` needs no lock, so that
    the garbage collector can do it at any time.
    """

    def __init__(self, reserve: Reserve, work: Work) -> None:
        self.reserve, self.work, self.grows = reserve, work, True
        self.deferrals: set[object] = set()
        """While there are any, the arena grows, but neither waits nor gives memory back."""
        self.peak_used_bytes = 0
        self._dropped: deque[Claim] = deque()
        self._report = self._dropped.append
        self._claims: dict[int, Claim] = {}
        """By address. One that has been dropped stays until it is collected."""
        self.rebuild()
        when_collected(self, functools.partial(_release, reserve, work))

    def rebuild(self) -> None:
        """Take all that no live lease holds as free, but as open to any stream's work."""
        self._dropped.clear()
        self._claims = {at: it for at, it in self._claims.items() if hasattr(it(), "address")}
        self._idle = FreeList(self.reserve.seams)
        self._lists: dict[int, FreeList] = {}
        self._marked = FreeList(self.reserve.seams)
        """The unordered blocks that were dropped before the mark."""
        self._quiet: set[int] | None = None
        """The streams that have dropped nothing since the mark, or None without a mark."""
        pieces, sizes = self.reserve.pieces, {at: it.block[0] for at, it in self._claims.items()}
        self.used_bytes = sum(sizes.values())
        starts = sorted([*pieces, *map(sum, sizes.items())])
        ends = sorted([*sizes, *map(sum, pieces.items())])
        for start, end in zip(starts, ends, strict=True):
            if start < end:
                self._list_of(ANY_STREAM).add(start, end - start)

    @property
    def live_blocks(self) -> int:
        return len(self._claims)

    def fix_size(self, nbytes: int) -> bool:
        """Reserve this much, and never more."""
        reserve, self.grows = self.reserve, False
        assert isinstance(reserve, Pieces)
        return uninterrupted(lambda: reserve.add_piece(self._idle, nbytes))

    def lend(self, lease: Lease, nbytes: int, stream: int) -> bool:
        """Give a lease a block for use on `stream`, if there is room."""
        dropped = self._dropped
        if (  # the fast path: the only dropped block has this size and stream
            len(dropped) == 1
            and (block := dropped[0].block)[0] == nbytes
            and block[1] == stream != ANY_STREAM
            and self._claims.get(block[2]) is dropped[0]
        ):
            dropped.popleft()
        else:
            self.collect()
            block = nbytes, stream, self._fit(nbytes, stream) or self._make_room(nbytes, stream)
            if not block[2]:
                return False
            self.used_bytes += nbytes
            if self.used_bytes > self.peak_used_bytes:
                self.peak_used_bytes = self.used_bytes
        (claim := Claim(lease, self._report)).block = block
        lease.claim, lease.address, lease.memory = claim, block[2], self
        self._claims[block[2]] = claim
        return True

    def collect(self) -> None:
        """Move the dropped blocks into their streams' free lists."""
        while self._dropped:
            claim = self._dropped.popleft()
            nbytes, stream, address = claim.block
            if self._claims.get(address) is claim:  # one can be reported twice
                del self._claims[address]
                if self._quiet:
                    self._quiet.discard(stream)
                self._list_of(stream).add(address, nbytes)
                self.used_bytes -= nbytes

    def trim(self) -> None:
        self.collect()
        if self.grows:
            self._wait_for_all(everything=True)
            uninterrupted(lambda: self.reserve.trim(self._idle))

    def hand_over(self) -> None:
        """As the pool closes: let each piece go as soon as the last array in it has."""
        starts, holders = sorted(self.reserve.pieces), {}
        for address, claim in self._claims.items():
            if (lease := claim()) is not None and hasattr(lease, "address"):
                first = bisect_right(starts, address) - 1
                own = starts[first : bisect_right(starts, address + claim.block[0] - 1)]
                for start in own:
                    if start not in holders:
                        holders[start] = _Holder(self, start)
                lease.memory = [holders[start] for start in own]

    def largest_free_block(self) -> int:
        """The largest block that could be had without growing, after waiting for all streams."""
        lists = [each for each in (self._idle, self._marked, *self._lists.values()) if each.nbytes]
        if len(lists) == 1:
            return lists[0].largest
        merged = FreeList(self.reserve.seams)
        for each in lists:
            for start, size in each:
                merged.add(start, size)
        return merged.largest

    def _list_of(self, stream: int) -> FreeList:
        if stream not in self._lists:
            self._lists[stream] = FreeList(self.reserve.seams)
        return self._lists[stream]

    def _open_to(self, stream: int) -> FreeList:
        return self._idle if stream == ANY_STREAM else self._list_of(stream)

    def _fit(self, nbytes: int, stream: int) -> int:
        own, idle, top = self._open_to(stream), self._idle, self.reserve.top
        address = own.take(nbytes, top)
        if address or own is idle or not idle.nbytes:
            return address
        if address := idle.take(nbytes, top):
            own.add(address, nbytes)  # it may merge with a free block below, and so leave no gap
        else:
            own.absorb(idle)
        return own.take(nbytes, top)

    def _make_room(self, nbytes: int, stream: int) -> int:
        """Find a block when none fits at once. Steps that wait for streams come last."""
        if self.deferrals:
            return self._grow(nbytes, stream)
        if self._is_any_withheld(stream):
            self._reclaim_finished()
            if address := self._fit(nbytes, stream):
                return address
        limit = 2 * self.peak_used_bytes + _SPARE_BYTES + _SPARE_REQUESTS * nbytes
        if self.reserve.nbytes < limit and (address := self._grow(nbytes, stream)):
            return address
        self.collect()
        if self._is_any_withheld(stream):
            self._wait_for_all()
        if address := self._fit(nbytes, stream):
            return address
        self.trim()
        return self._fit(nbytes, stream) or self._grow(nbytes, stream)

    def _grow(self, nbytes: int, stream: int) -> int:
        if self.grows:
            uninterrupted(lambda: self.reserve.grow(self._open_to(stream), nbytes))
        return self._fit(nbytes, stream)

    def _is_any_withheld(self, stream: int) -> bool:
        """Whether there is free memory that `stream` may not have until other work finishes."""
        own = self._open_to(stream)
        return any(each.nbytes for each in (self._marked, *self._lists.values()) if each is not own)

    def _reclaim_finished(self) -> None:
        if self._quiet is not None and not self._reclaim_marked():
            return
        self.work.mark()
        self._marked.absorb(self._list_of(ANY_STREAM))
        self._quiet = set(self._lists)
        self._reclaim_marked()

    def _reclaim_marked(self) -> bool:
        if not self.work.has_passed_mark():
            return False
        self._make_idle(self._quiet or set())
        return True

    def _wait_for_all(self, everything: bool = False) -> None:
        self.work.wait(everything)
        self._make_idle(set(self._lists))

    def _make_idle(self, streams: set[int]) -> None:
        self._quiet = None
        self._idle.absorb(self._marked)
        for stream in streams:
            self._idle.absorb(self._lists.pop(stream))


class _Holder:
    """The arrays in one piece of a closed pool refer to this."""

    def __init__(self, arena: Arena, start: int) -> None:
        self._arena = arena
        when_collected(self, functools.partial(_release, arena.reserve, arena.work, start))


def _release(reserve: Reserve, work: Work, *starts: int) -> None:
    """Give these pieces back for good, or else all that are left."""
    if reserve.pieces:
        work.wait_if_alive()
    for start in starts or list(reserve.pieces):
        if nbytes := reserve.pieces.pop(start, 0):
            reserve.backing.release(start, nbytes)
