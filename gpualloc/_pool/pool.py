"""The pool as its user sees it."""

import contextlib
import threading
import traceback
from collections.abc import Callable, Sequence
from sys import _getframe
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from .._base.errors import GpuAllocError, HeapClosedError, HeapExhaustedError, InvalidFreeError
from .._base.interrupts import (
    collect_garbage,
    finish,
    locked,
    run_finalisers,
    stands_in,
    uninterrupted,
)
from .._base.sizes import format_size, parse_size
from .._heap.heap import Heap
from .._memory import caches
from .arena import Arena
from .forms import block_bytes, form_of
from .in_heap import HeapBacking
from .lease import Lease, lease_of
from .locations import location_for, settle_memory
from .reserves import Pieces
from .stats import PoolStats

Shape = int | Sequence[int]
_SEQUENCES = tuple, list
_REENTERED = (
    "a finaliser or a signal handler called a pool from inside another of its calls, "
    "where only free() and dropping an array are possible"
)


class Pool:
    """Memory from which host code gets arrays quickly, without a call of the driver for each.

    An array returns to the pool when its last view is dropped. It belongs to the stream that it
    was asked for on, so call `record_stream` if another stream works on it too. Any Python thread
    may use a pool. After `close()`, or once its heap is reset or closed, asking a pool for an
    array, `stats()` or `trim()` raises `HeapClosedError`.

    Args:
        size: The memory to reserve at once, which is then the limit. Give bytes, text such as
            "2GiB", or a share of the free memory such as "50%". With None the pool grows on demand.
        memory: "device" for Numba device arrays; "pinned" or "managed" for NumPy arrays that
            kernels take without a copy; or "host" for plain NumPy arrays, which need no GPU.
        overflow: "pinned" to use page-locked host memory when device or managed memory runs out.
        heap: A heap to take the memory from, so that kernels and the host share one budget.

    Raises:
        NoDeviceError: The memory needs a GPU, and there is none.
        HeapExhaustedError: Less than `size` is free.
        ValueError: An argument is out of range, or the arguments do not go together.
        TypeError: An argument has the wrong type.

    Example:
        with Pool("2GiB") as pool:
            for n in sizes:
                scratch = pool.zeros(n, np.float32)  # the previous one goes back to the pool
                kernel[blocks, 256](scratch)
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
        # Read the size first, so that a typo in it is raised even where there is no GPU.
        if size is not None and parse_size(size, "size", lambda share: 1) == 0:
            raise ValueError("size cannot be 0. Give None for a pool that grows")
        self._in_heap = backing = None if heap is None else HeapBacking(heap)
        self._location = location = location_for(memory, heap)
        if backing:
            location.require_usable = backing.and_its_own(location.require_usable)
        joined = self._joins_pieces and size is None
        reserve = Pieces(backing) if backing else location.new_reserve(memory, joined)
        self._arena: Arena | None = Arena(reserve, location.new_work())
        self._spill: Arena | None = None
        if overflow:
            self._spill = Arena(location.new_reserve(overflow, joined=False), location.new_work())
        self._lock = threading.RLock()
        self._caller: FrameType | None = None
        """The call that is changing the arenas. One that is interrupted stays here."""
        self._size = None
        if size is not None:
            self._size = block_bytes(parse_size(size, "size", (backing or location).share_of_free))
            if not self._arena.fix_size(self._size):
                collect_garbage()
                location.empty_idle_caches()
                if not self._arena.fix_size(self._size):
                    wanted, left = format_size(self._size), _left_in(self._arena)
                    raise HeapExhaustedError(f"cannot reserve a pool of {wanted}: {left}")
        elif memory == "device" and not backing:
            caches.register(self)

    @property
    def size(self) -> int | None:
        """The bytes that the pool reserved when it was made, or None if it grows."""
        return self._size

    @property
    def memory(self) -> str:
        """The memory that the pool hands out: "device", "pinned", "managed" or "host"."""
        return self._memory

    @property
    def device(self) -> int | None:
        """The number of the pool's GPU, or None if it has none."""
        return self._location.device

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._arena is None

    def empty(self, shape: Shape, dtype: DTypeLike = np.float64, stream: Any = None) -> Any:
        """Get an array from the pool, without initialising it.

        Args:
            shape: An integer or a tuple of integers.
            dtype: The items' dtype.
            stream: The stream that will work on the array, from Numba, CuPy, PyTorch or cuda.core.
                None means the default stream.

        Returns:
            A C-contiguous array, which goes back to the pool when its last view is dropped. It is
            a Numba device array in device memory, and a NumPy array otherwise.

        Raises:
            HeapExhaustedError: The pool has no room and cannot grow. It remains usable.
            GpuAllocError: `stream` is capturing a CUDA graph.
            ValueError: An extent is negative.
            TypeError: `dtype` has no size, holds Python objects or has misaligned fields.

        Example:
            stream = cuda.stream()
            image = pool.empty((480, 640), np.float32, stream)
            shade[grid, block, stream](image)
            del image  # the next request on this stream can have the memory at once
        """
        return self._new(shape, dtype, stream, False)

    def zeros(self, shape: Shape, dtype: DTypeLike = np.float64, stream: Any = None) -> Any:
        """Get an array of zeros from the pool.

        Args:
            shape: An integer or a tuple of integers.
            dtype: The items' dtype.
            stream: The stream that will work on the array, or None for the default stream. Device
                memory is zeroed on this stream, and other memory before the call returns.

        Returns:
            A C-contiguous array, as from `empty`.

        Raises:
            HeapExhaustedError: The pool has no room and cannot grow. The other errors of `empty`
                apply too.
        """
        array = self.empty(shape, dtype, stream)
        nbytes, _, address = self._own_lease(array).claim.block
        self._location.zero(address, nbytes, stream)
        return array

    def empty_pitched(self, shape: Shape, dtype: DTypeLike = np.float64, stream: Any = None) -> Any:
        """Get an uninitialised array whose rows each start at a multiple of 512 bytes.

        Args:
            shape: A tuple of two or more integers.
            dtype: The items' dtype.
            stream: The stream that will work on the array, or None for the default stream.

        Returns:
            An array as from `empty`, but with `strides[0]` padded to a multiple of 512.

        Raises:
            ValueError: `shape` has fewer than two dimensions.
            HeapExhaustedError: The pool has no room and cannot grow. The other errors of `empty`
                apply too.
        """
        return self._new(shape, dtype, stream, True)

    def free(self, a: Any) -> None:
        """Give an array back now, without waiting for its last view to be dropped.

        Args:
            a: An array of this pool. Neither it nor any view of it may be used again.

        Raises:
            InvalidFreeError: `a` is not from this pool, is only part of an array, or has already
                been freed.
        """
        lease = self._own_lease(a)
        if a.nbytes != lease.nbytes:
            raise InvalidFreeError("cannot free a part of an array: pass the whole of it")
        lease.end()

    def record_stream(self, a: Any, stream: Any) -> None:
        """Say that another stream works on an array, so that its memory is not reused too soon.

        Args:
            a: An array of this pool, or a view of one.
            stream: The other stream.

        Raises:
            InvalidFreeError: `a` is not from this pool, or has been freed.
            GpuAllocError: `stream` is capturing a CUDA graph.
        """
        self._own_lease(a).share_with(self._location.number_of(stream))

    @locked
    def stats(self) -> PoolStats:
        """Count what the pool holds now, without waiting for any stream.

        Returns:
            A `PoolStats`, which prints as a table.
        """
        own, *spills = self._on_each_arena(Arena.collect)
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

    @locked
    def trim(self) -> int:
        """Give back the memory that the pool has grown by and no longer uses.

        A pool that grows first waits for all streams. A pool with a `size` keeps that much.

        Returns:
            The number of bytes given back.
        """
        before = sum(arena.reserve.nbytes for arena in self._arenas())
        arenas = self._on_each_arena(Arena.trim)
        if self._in_heap:
            self._in_heap.settle()
        return before - sum(arena.reserve.nbytes for arena in arenas)

    @locked
    def close(self) -> None:
        """Give the pool's memory back. Arrays that are still held stay usable, and keep theirs.

        Leaving a `with` block calls this, and a second call does nothing.

        Raises:
            GpuAllocError: A CUDA graph is being captured.
        """
        finish(self._close)

    def _close(self) -> None:
        if self._arena is not None:
            self._arena.work.require_no_capture()
            with contextlib.suppress(GpuAllocError):  # its memory is lost
                self._on_each_arena(Arena.trim)
            uninterrupted(self._hand_over)
        run_finalisers()
        if self._in_heap:
            with contextlib.suppress(GpuAllocError):
                self._in_heap.settle()
            self._in_heap = None

    def _hand_over(self) -> None:
        for arena in self._arenas():
            arena.hand_over()
        self._arena = self._spill = self._caller = None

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
        extents = shape if isinstance(shape, _SEQUENCES) else (shape,)
        try:
            form = form_of(dtype, pitched, *extents)
        except TypeError:  # the cache cannot hash a list of fields, so work the form out without it
            form = None
        form = form or form_of.__wrapped__(dtype, pitched, *extents)
        location = self._location
        location.require_usable()
        number = location.default_stream
        if stream is not None or number is None:
            number = location.number_of(stream)
        lease = self._lease(form.block_bytes, number, form.nbytes)
        return location.wrap(form, lease, stream)

    def _lease(self, size: int, stream: int, nbytes: int) -> Lease:
        """Take a block of `size` bytes, for an array whose items take `nbytes`."""
        lease = Lease()
        lease.nbytes, lease.location = nbytes, self._location
        if self._caller and stands_in():
            raise GpuAllocError(_REENTERED)
        # On one line, as in `locked`, which would be slower.
        with self._lock: has_block = self._lend(lease, size, stream)  # noqa: E701  # fmt: skip
        if not has_block:
            collect_garbage()
            self._lend_or_raise(lease, size, stream)
        return lease

    def _lend(self, lease: Lease, size: int, stream: int) -> bool:
        own = self._arena or self._open_arena()
        if self._caller is None:
            self._caller = _getframe()
        else:
            self._recover()
        has_block = own.lend(lease, size, stream)
        if not has_block and self._spill:
            has_block = self._spill.lend(lease, size, stream)
        self._caller = None
        return has_block

    @locked
    def _lend_or_raise(self, lease: Lease, size: int, stream: int) -> None:
        if self._lend(lease, size, stream):
            return
        own, growing = self._open_arena(), [arena for arena in self._arenas() if arena.grows]
        if growing and not own.deferrals:
            self._location.empty_idle_caches()
            if self._lend(lease, size, stream):
                return
        raise HeapExhaustedError(
            f"cannot allocate {lease.nbytes} bytes: "
            f"{format_size(own.reserve.nbytes - own.used_bytes)} "
            "of the pool is free, and the largest free block is "
            + "; ".join([format_size(own.largest_free_block()), *map(_left_in, growing)])
        )

    def _empty_cache(self) -> None:
        # Its lock's holder may be waiting for a lock of the caller's.
        if self._arena and not self._arena.deferrals and self._lock.acquire(blocking=False):
            try:
                with contextlib.suppress(GpuAllocError):  # it is in the middle of a call, or lost
                    self._on_each_arena(Arena.trim)
            finally:
                self._lock.release()

    def _open_arena(self) -> Arena:
        arena = self._arena
        if arena is None:
            raise HeapClosedError("the pool has been closed")
        return arena

    def _arenas(self) -> list[Arena]:
        return [self._open_arena(), self._spill] if self._spill else [self._open_arena()]

    def _on_each_arena(self, change: Callable[[Arena], None]) -> list[Arena]:
        arenas = self._arenas()
        self._location.require_usable()
        if self._caller is None:
            self._caller = _getframe()
        else:
            self._recover()
        for arena in arenas:
            change(arena)
        self._caller = None
        return arenas

    def _recover(self) -> None:
        """Take the place of a call that was interrupted, unless that call is still running."""
        if any(frame is self._caller for frame, _ in traceback.walk_stack(_getframe())):
            raise GpuAllocError(_REENTERED)
        self._caller = _getframe(1)
        for arena in self._arenas():
            arena.rebuild()

    def _own_lease(self, a: Any) -> Lease:
        lease = lease_of(a)
        if lease is None or lease.location is not self._location:
            raise InvalidFreeError(f"this {type(a).__name__} is no array of this pool")
        return lease


def _left_in(arena: Arena) -> str:
    backing = arena.reserve.backing
    return f"{backing.name} has {format_size(backing.available())} free"
