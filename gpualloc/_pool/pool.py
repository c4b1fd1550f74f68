"""The pool as its user sees it."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from .._base.errors import GpuAllocError, HeapClosedError, HeapExhaustedError, InvalidFreeError
from .._base.sizes import format_size, parse_size
from .._host.heap import Heap
from .arena import Arena, Block
from .forms import block_bytes, form_of
from .in_heap import HeapBacking
from .lease import Lease, lease_of
from .places import place_for, settle_memory
from .reserves import Pieces
from .stats import PoolStats

Shape = int | Sequence[int]


class Pool:
    """Arrays for the host to get and drop, without a call of the driver for each.

    `size` is reserved at once, and is bytes, text such as "2GiB", or a share of the free
    memory such as "50%". With None the pool grows on demand. `memory` is "device", "pinned",
    "managed" or "host", which needs no GPU. `overflow="pinned"` spills to page-locked host
    memory instead of failing. With `heap` the memory comes from that heap.

    An array belongs to the stream that it was asked for on, by default the default stream.
    Call `record_stream` if another works on it too. Any Python thread may use a pool.
    """

    _joins_pieces = True

    def __init__(
        self,
        size: int | str | None = None,
        *,
        memory: str = "device",
        overflow: str | None = None,
        heap: Heap | None = None,
    ) -> None:
        self._memory = memory = settle_memory(memory, overflow, heap)
        # A typo is named before a missing GPU is.
        if size is not None and parse_size(size, "size", lambda share: 1) == 0:
            raise ValueError("size cannot be 0. Give None for a pool that grows")
        self._in_heap = backing = None if heap is None else HeapBacking(heap)
        self._place = place = place_for(memory, heap)
        if backing:
            place.require_usable = backing.and_its_own(place.require_usable)
        joined = self._joins_pieces and size is None
        reserve = Pieces(backing) if backing else place.new_reserve(memory, joined)
        self._arena: Arena | None = Arena(reserve, place.new_work())
        self._spill: Arena | None = None
        if overflow:
            self._spill = Arena(place.new_reserve(overflow, joined=False), place.new_work())
        self._lock, self._is_busy = threading.RLock(), False
        self._size = None
        if size is not None:
            share_of = (lambda s: int(s * backing.available())) if backing else place.share_of_free
            self._size = block_bytes(parse_size(size, "size", share_of))
            if not self._arena.fix_size(self._size):
                raise HeapExhaustedError(
                    f"cannot reserve a pool of {format_size(self._size)}: {_left_in(self._arena)}"
                )

    @property
    def size(self) -> int | None:
        """The bytes that the pool reserved when it was made, or None if it grows."""
        return self._size

    @property
    def memory(self) -> str:
        """The kind of memory: "device", "pinned", "managed" or "host"."""
        return self._memory

    @property
    def device(self) -> int | None:
        """The number of the pool's GPU, or None if it has none."""
        return self._place.device

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._arena is None

    def empty(self, shape: Shape, dtype: DTypeLike = np.float64, stream: Any = None) -> Any:
        """A C-contiguous array, which returns to the pool when its last view is dropped."""
        return self._new(shape, dtype, stream, False)

    def zeros(self, shape: Shape, dtype: DTypeLike = np.float64, stream: Any = None) -> Any:
        """As `empty`, and zeroed in the order of `stream`."""
        array = self.empty(shape, dtype, stream)
        nbytes, _, address = self._own_lease(array).block
        self._place.zero(address, nbytes, stream)
        return array

    def empty_pitched(self, shape: Shape, dtype: DTypeLike = np.float64, stream: Any = None) -> Any:
        """As `empty`, with `strides[0]` padded to a multiple of 512 bytes."""
        return self._new(shape, dtype, stream, True)

    def free(self, a: Any) -> None:
        """Return an array now. Neither it nor any view of it may be used again."""
        lease = self._own_lease(a)
        if a.nbytes != lease.nbytes:
            raise InvalidFreeError("cannot free a part of an array: pass the whole of it")
        lease.end()

    def record_stream(self, a: Any, stream: Any) -> None:
        """Say that `stream` works on `a` too, so that its block is not reused too soon."""
        self._own_lease(a).share_with(self._place.number_of(stream))

    def stats(self) -> PoolStats:
        """What the pool holds now. It waits for no stream."""
        with self._arenas() as (own, *spills):
            for arena in (own, *spills):
                arena.collect()
            return PoolStats(
                live_arrays=sum(arena.live_blocks for arena in (own, *spills)),
                used_bytes=own.used_bytes,
                free_bytes=own.reserve.nbytes - own.used_bytes,
                reserved_bytes=own.reserve.nbytes,
                largest_free_block=own.largest_free_block(),
                peak_used_bytes=own.peak_used_bytes,
                peak_reserved_bytes=own.reserve.peak_bytes,
                overflow_used_bytes=sum(arena.used_bytes for arena in spills),
                overflow_reserved_bytes=sum(arena.reserve.nbytes for arena in spills),
                reservations=sum(arena.reserve.calls for arena in (own, *spills)),
            )

    def trim(self) -> int:
        """Wait for all streams, give back what the pool grew by and does not use, and count it."""
        with self._arenas() as arenas:
            before = sum(arena.reserve.nbytes for arena in arenas)
            for arena in arenas:
                arena.trim()
            if self._in_heap:
                self._in_heap.settle()
            return before - sum(arena.reserve.nbytes for arena in arenas)

    def close(self) -> None:
        """Give the memory back. Arrays that are still held stay usable, and keep theirs."""
        with self._lock:
            with contextlib.suppress(GpuAllocError):  # already closed, or its memory is lost
                self.trim()
            in_heap, self._arena, self._spill, self._in_heap = self._in_heap, None, None, None
            if in_heap:
                with contextlib.suppress(GpuAllocError):
                    in_heap.settle()

    def __enter__(self) -> "Pool":
        self._open_arena()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        size = "that grows" if self._size is None else f"of {format_size(self._size)}"
        return f"<gpualloc.Pool {size}, memory={self._memory!r}{', closed' * self.closed}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pool cannot be pickled or copied: its addresses belong to this process")

    def _new(self, shape: Any, dtype: Any, stream: Any, pitched: bool) -> Any:
        try:
            form = form_of(shape, dtype, pitched)
        except TypeError:  # a list is no key
            form = None
        form = form or form_of.__wrapped__(shape, dtype, pitched)
        place = self._place
        place.require_usable()
        number = place.default_stream
        if stream is not None or number is None:
            number = place.number_of(stream)
        lease = self._lease(form.block_bytes, number, form.nbytes)
        return place.wrap(form, lease, stream)

    def _lease(self, size: int, stream: int, nbytes: int) -> Lease:
        """A block of `size`, for items that take `nbytes`."""
        arena = self._arena or self._open_arena()
        block = arena.reuse_dropped(size, stream)
        if block is None:
            arena, block = self._take(size, stream, nbytes)
        lease = Lease()
        lease.arena, lease.block, lease.nbytes, lease.place = arena, block, nbytes, self._place
        return lease

    def _take(self, size: int, stream: int, nbytes: int) -> tuple[Arena, Block]:
        with self._lock:  # `_arenas`, written out for speed
            own = self._enter()
            try:
                if address := own.take(size, stream):
                    return own, (size, stream, address)
                if self._spill and (address := self._spill.take(size, stream)):
                    return self._spill, (size, stream, address)
                raise self._exhausted(own, nbytes)
            finally:
                self._is_busy = False

    def _exhausted(self, own: Arena, nbytes: int) -> HeapExhaustedError:
        growing = [arena for arena in (own, self._spill) if arena and arena.grows]
        return HeapExhaustedError(
            f"cannot allocate {nbytes} bytes: {format_size(own.reserve.nbytes - own.used_bytes)} "
            "of the pool is free, and the largest free block is "
            + "; ".join([format_size(own.largest_free_block()), *map(_left_in, growing)])
        )

    def _open_arena(self) -> Arena:
        arena = self._arena
        if arena is None:
            raise HeapClosedError("the pool has been closed")
        return arena

    def _enter(self) -> Arena:
        arena = self._open_arena()
        if self._is_busy:
            raise GpuAllocError(
                "a finaliser or a signal handler called a pool from inside another of its calls, "
                "where only free() and dropping an array are possible"
            )
        self._is_busy = True
        return arena

    @contextlib.contextmanager
    def _arenas(self) -> Iterator[list[Arena]]:
        with self._lock:
            own = self._enter()
            try:
                self._place.require_usable()
                yield [own, self._spill] if self._spill else [own]
            finally:
                self._is_busy = False

    def _own_lease(self, a: Any) -> Lease:
        lease = lease_of(a)
        if lease is None or lease.place is not self._place:
            raise InvalidFreeError(f"this {type(a).__name__} is no array of this pool")
        return lease


def _left_in(arena: Arena) -> str:
    backing = arena.reserve.backing
    return f"{backing.name} has {format_size(backing.available())} free"
