"""Choosing the block for a request, so that no two streams ever work on one block at once.

An array can be dropped while kernels that use it are still queued. So a free block is in one of
three sorts of list, and merges only within its list:

    a stream's   it was dropped on that stream, which may have it again at once
    unordered    any stream may still be working on it, so none may have it
    idle         no work is in flight on it, so any stream may have it

The *mark* is a CUDA event, recorded over all streams. Once the GPU has passed it, the blocks that
were dropped before it become idle.
"""

import weakref
from collections import deque
from typing import Protocol

from .free_list import FreeList
from .reserves import Pieces, Reserve

ANY_STREAM = -1
"""Stands for a stream's number when any stream may work on the block."""
Block = tuple[int, int, int]
"""Its size, its stream's number and its address."""

_SPARE_BYTES, _SPARE_REQUESTS = 256 << 20, 4


class Work(Protocol):
    """The work in flight on all streams, which an arena can mark, ask about and wait for."""

    def mark(self) -> None: ...
    def has_passed_mark(self) -> bool: ...
    def wait(self) -> None: ...
    def wait_if_alive(self) -> None: ...


class Arena:
    """The free lists of one reserve of memory.

    The caller of a method holds the pool's lock, except for `reuse_dropped`. Appending to
    `dropped` needs no lock, so that the garbage collector can do it at any time.
    """

    def __init__(self, reserve: Reserve, work: Work) -> None:
        self.reserve, self.grows = reserve, True
        self.dropped: deque[Block] = deque()
        self.live_blocks = self.used_bytes = self.peak_used_bytes = 0
        self._work = work
        self._idle = FreeList(reserve.seams)
        self._lists: dict[int, FreeList] = {}
        self._marked = FreeList(reserve.seams)
        """The unordered blocks that were dropped before the mark."""
        self._quiet: set[int] | None = None
        """The streams that have dropped nothing since the mark, or None without a mark."""
        # At exit the driver reclaims everything, and may already have shut down.
        weakref.finalize(self, _release, reserve, work).atexit = False

    def fix_size(self, nbytes: int) -> bool:
        """Reserve this much, and never more."""
        assert isinstance(self.reserve, Pieces)
        self.grows = False
        return self.reserve.add_piece(self._idle, nbytes)

    def reuse_dropped(self, nbytes: int, stream: int) -> Block | None:
        """The fast path: return the only dropped block if it has this size and stream, or None."""
        dropped = self.dropped
        if len(dropped) == 1 and stream != ANY_STREAM:
            try:
                if dropped[0][0] == nbytes:
                    block = dropped.pop()
                    if block[0] == nbytes and block[1] == stream:
                        return block
                    dropped.append(block)
            except IndexError:  # another thread was first
                pass
        return None

    def take(self, nbytes: int, stream: int) -> int:
        """Allocate a block for use on `stream`, and return its address, or 0."""
        self.collect()
        address = self._fit(nbytes, stream) or self._make_room(nbytes, stream)
        if address:
            self.live_blocks += 1
            self.used_bytes += nbytes
            if self.used_bytes > self.peak_used_bytes:
                self.peak_used_bytes = self.used_bytes
        return address

    def collect(self) -> None:
        """Move the dropped blocks into their streams' free lists."""
        while self.dropped:
            try:
                nbytes, stream, address = self.dropped.popleft()
            except IndexError:  # another thread has reused it, which needs no lock
                return
            if self._quiet:
                self._quiet.discard(stream)
            self._list_of(stream).add(address, nbytes)
            self.live_blocks -= 1
            self.used_bytes -= nbytes

    def trim(self) -> None:
        self.collect()
        if self.grows:
            self._wait_for_all()
            self.reserve.trim(self._idle)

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
            self.reserve.grow(self._open_to(stream), nbytes)
        return self._fit(nbytes, stream)

    def _is_any_withheld(self, stream: int) -> bool:
        """Whether there is free memory that `stream` may not have until other work finishes."""
        own = self._open_to(stream)
        return any(each.nbytes for each in (self._marked, *self._lists.values()) if each is not own)

    def _reclaim_finished(self) -> None:
        if self._quiet is not None and not self._reclaim_marked():
            return
        self._work.mark()
        self._marked.absorb(self._list_of(ANY_STREAM))
        self._quiet = set(self._lists)
        self._reclaim_marked()

    def _reclaim_marked(self) -> bool:
        if not self._work.has_passed_mark():
            return False
        self._make_idle(self._quiet or set())
        return True

    def _wait_for_all(self) -> None:
        self._work.wait()
        self._make_idle(set(self._lists))

    def _make_idle(self, streams: set[int]) -> None:
        self._quiet = None
        self._idle.absorb(self._marked)
        for stream in streams:
            self._idle.absorb(self._lists.pop(stream))


def _release(reserve: Reserve, work: Work) -> None:
    if reserve.nbytes:
        work.wait_if_alive()
        reserve.release_all()
