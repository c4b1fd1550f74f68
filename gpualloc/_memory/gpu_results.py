"""Device memory for exports and their scratch, which is used again once the user has dropped it."""

import contextlib
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda

from .._base.errors import GpuAllocError, HeapExhaustedError
from .._base.sizes import format_size, round_up
from .._compiler.runtime import CudaAPIError, free_numbas_garbage
from . import SMALLEST_ROOM, caches, capture
from .driver import OUT_OF_MEMORY, checked, free_and_total_bytes
from .gauges import free_host_bytes
from .gpu_marks import context_event
from .gpu_view import DeviceView

_MOST_SPARES = 24


class Loan:
    """Memory from the pool. It goes back when this, and every array over it, has been dropped."""

    memory: Any = None

    def __init__(self, pool: "Results", memory: Any) -> None:
        self._pool, self._context = pool.reference, pool.context
        self.address, self.size, self.memory = int(memory.device_pointer), memory.size, memory

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceView:
        return DeviceView.over(self.address, shape, dtype, self, self._context)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        """It can run in the middle of any of the pool's methods, and on any thread."""
        if self.memory is not None and not is_exiting() and (pool := self._pool()) is not None:
            with contextlib.suppress(ReferenceError):  # Numba has freed it, as it does at exit
                pool.keep(self.address, self.memory)


class Results:
    """A pool of at most a few *spares*, which together take no more than `limit()` bytes, or
    than the last export took.

    A kernel on any stream may still use an array that has been dropped. So a spare is used only
    after a wait for the whole device that began after it came back. An event that follows all the
    device's work, and has passed, counts as such a wait.
    """

    def __init__(self, limit: Callable[[], int]) -> None:
        self._limit, self._waits_begun, self._waits_ended = limit, 0, 0
        self.context, self.last_export, self.reference = (
            cuda.current_context(),
            0,
            weakref.ref(self),
        )
        self._mark, self._waits_marked = context_event(owner=self), 0
        self._spares: dict[int, tuple[Any, int]] = {}
        """By address: the memory, and the number of waits begun when it came back."""
        caches.register(self)

    def wait_for_the_device(self, wait: Callable[[], Any]) -> None:
        if len(self._spares) > _MOST_SPARES:
            self._give_up_extra_spares()
        self._waits_begun += 1
        wait()
        self._waits_ended = self._waits_begun

    def catch_up(self, context: Any) -> None:
        """For a call that may not wait for other streams: learn what it can without waiting."""
        if self._mark is None or not self._spares or capture.sees_a_capture():
            return
        if self._waits_marked > self._waits_ended:
            if driver.cuEventQuery(self._mark)[0] != driver.CUresult.CUDA_SUCCESS:
                return
            self._waits_ended = self._waits_marked
        if any(waits >= self._waits_ended for _, waits in self._spares.copy().values()):
            self._waits_begun += 1
            checked(driver.cuCtxRecordEvent(context, self._mark))
            self._waits_marked = self._waits_begun

    def take_idle(self, nbytes: int) -> Loan | None:
        """A spare, with all of its size."""
        if nbytes <= SMALLEST_ROOM:
            return self.take(nbytes)
        memory = self._take_spare(nbytes)
        return None if memory is None else Loan(self, memory)

    def take(self, nbytes: int, anywhere: bool = False) -> Loan:
        """With `anywhere`, the host's memory will do if the GPU has no room."""
        nbytes = max(nbytes, SMALLEST_ROOM)
        # A little more lets the memory serve a slightly larger result too.
        roomy = round_up(nbytes, 1 << nbytes.bit_length() - 5)
        memory = self._take_spare(nbytes) or self._allocate(roomy)
        if memory is None:
            caches.empty_idle_caches()
            memory = self._allocate(roomy) or self._allocate(nbytes)
        if memory is None and anywhere and nbytes <= free_host_bytes() // 2:
            memory = self.context.memhostalloc(nbytes, mapped=True)
        if memory is None:
            free = format_size(free_and_total_bytes()[0])
            raise HeapExhaustedError(
                f"this needs {format_size(nbytes)} outside the heap, but the GPU has {free} free"
            )
        return Loan(self, memory)

    def give_back_idle(self, loan: Loan) -> None:
        """For memory that only the package has used, and has waited for.

        No spare is given up here, since freeing one would wait for every stream.
        """
        memory, loan.memory = loan.memory, None
        if not _is_on_the_host(memory):
            self._spares[loan.address] = memory, -1

    def _allocate(self, nbytes: int) -> Any:
        """New memory from Numba, or None."""
        try:
            return self.context.memalloc(nbytes)
        except CudaAPIError as error:
            if error.code != OUT_OF_MEMORY:
                raise
        return None

    def _take_spare(self, nbytes: int) -> Any:
        """The smallest that is idle and has from `nbytes` to twice that, or None."""
        best, limit = 0, 2 * nbytes + 1
        for address, (memory, waits) in self._spares.copy().items():
            if nbytes <= memory.size < limit and waits < self._waits_ended:
                best, limit = address, memory.size
        return self._spares.pop(best, (None,))[0]

    def _empty_cache(self) -> None:
        self._spares.clear()

    def drop_spares(self) -> None:
        self._empty_cache()
        free_numbas_garbage()

    def keep(self, address: int, memory: Any) -> None:
        if not _is_on_the_host(memory):
            self._spares[address] = memory, self._waits_begun
            if memory.size > SMALLEST_ROOM or len(self._spares) > _MOST_SPARES:
                self._give_up_extra_spares()

    def _give_up_extra_spares(self) -> None:
        total, limit = 0, max(self._limit(), self.last_export)
        for count, (each, (spare, _)) in enumerate(reversed(self._spares.copy().items())):
            total += spare.size
            if count >= _MOST_SPARES or total > limit:
                with contextlib.suppress(GpuAllocError):  # this thread has no context
                    if capture.sees_a_capture():  # freeing would spoil it
                        return
                self._spares.pop(each, None)


def _is_on_the_host(memory: Any) -> bool:
    return hasattr(memory, "host_pointer")
