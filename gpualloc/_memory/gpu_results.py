"""Device memory for exports and their scratch, which is used again once the user has dropped it."""

import contextlib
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

    def __init__(self, context: Any, address: int, size: int) -> None:
        self._context, self.address, self.size = context, address, size

    finaliser: Any

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceView:
        return DeviceView.over(self.address, shape, dtype, self, self._context)


class Results:
    """A pool of at most a few *spares*, which together take no more than `limit()` bytes, or
    than the last export took.

    A kernel on any stream may still use an array that has been dropped. So a spare is used only
    after a wait for the whole device that began after it came back. An event that follows all the
    device's work, and has passed, counts as such a wait.
    """

    def __init__(self, limit: Callable[[], int]) -> None:
        self._limit, self._waits_begun, self._waits_ended = limit, 0, 0
        self._context, self.last_export = cuda.current_context(), 0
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
        return None if memory is None else self._lend(memory)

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
            memory = self._context.memhostalloc(nbytes, mapped=True)
        if memory is None:
            free = format_size(free_and_total_bytes()[0])
            raise HeapExhaustedError(
                f"this needs {format_size(nbytes)} outside the heap, but the GPU has {free} free"
            )
        return self._lend(memory)

    def _lend(self, memory: Any) -> Loan:
        loan = Loan(self._context, int(memory.device_pointer), memory.size)
        loan.finaliser = weakref.finalize(loan, _keep, weakref.ref(self), loan.address, memory)
        loan.finaliser.atexit = False
        return loan

    def give_back_idle(self, loan: Loan) -> None:
        """For memory that only the package has used, and has waited for.

        No spare is given up here, since freeing one would wait for every stream.
        """
        _, _, (_, address, memory), _ = loan.finaliser.detach()
        if not _is_on_the_host(memory):
            self._spares[address] = memory, -1

    def _allocate(self, nbytes: int) -> Any:
        """New memory from Numba, or None."""
        try:
            return self._context.memalloc(nbytes)
        except CudaAPIError as error:
            if error.code != OUT_OF_MEMORY:
                raise
        return None

    def _take_spare(self, nbytes: int) -> Any:
        fitting = [
            (memory.size, address)
            for address, (memory, waits) in self._spares.copy().items()
            if nbytes <= memory.size <= 2 * nbytes and waits < self._waits_ended
        ]
        return self._spares.pop(min(fitting)[1], (None,))[0] if fitting else None

    def _empty_cache(self) -> None:
        self._spares.clear()

    def drop_spares(self) -> None:
        self._empty_cache()
        free_numbas_garbage()

    def keep(self, address: int, memory: Any) -> None:
        self._spares[address] = memory, self._waits_begun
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


def _keep(owner: "weakref.ref[Results]", address: int, memory: Any) -> None:
    """A finaliser, which can run in the middle of any other method, and on any thread."""
    if (results := owner()) is not None and not _is_on_the_host(memory):
        results.keep(address, memory)
