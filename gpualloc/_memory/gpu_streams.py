"""A GPU's streams, and the work in flight on them.

A stream is used only during a call that names it, since it may be destroyed at any other time.
Events and waits therefore cover the whole context.
"""

import contextlib
import os
import time
import weakref
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver
from numba import cuda

from .._base.errors import GpuAllocError, HeapClosedError
from .._compiler.runtime import free_numbas_garbage
from . import DEFAULT_STREAM
from .driver import checked, count_devices, stream_handle

_LEGACY, _PER_THREAD = 1, 2
_PATIENCE_SECONDS = 1e-4
"""An event takes a moment to pass even on an idle GPU, and growing takes longer than this."""
_NOT_READY = driver.CUresult.CUDA_ERROR_NOT_READY
_NOT_CAPTURING = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
_CAPTURE_REFUSED = (
    "a pool cannot do this while a CUDA graph is being captured, since the graph would go on "
    "using memory that the pool hands out again. Get the arrays first, and keep them for as "
    "long as the graph"
)


class Gpu:
    """The GPU that is current when this is made."""

    def __init__(self) -> None:
        count_devices()
        self.context = cuda.current_context()
        self.number = int(self.context.device.id)
        self._card, self._handle = self.context.device, checked(driver.cuCtxGetCurrent())
        self.has_one_default_stream = not cuda.config.CUDA_PER_THREAD_DEFAULT_STREAM and (
            os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "0") == "0"
        )

    @property
    def is_alive(self) -> bool:
        return self._card.primary_context is self.context

    def require_alive(self) -> None:
        if self._card.primary_context is not self.context:
            raise HeapClosedError("the pool's memory went with its CUDA context, at cuda.close()")

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        checked(driver.cuCtxPushCurrent(self._handle))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    @contextlib.contextmanager
    def outside_capture(self) -> Iterator[None]:
        """For calls that would spoil a capture. Only one on a blocking stream can be seen."""
        with self.current():
            checked_outside_capture(driver.cuStreamIsCapturing(_LEGACY))
            yield

    def handle_of(self, stream: Any) -> int:
        handle = 0 if stream is None else stream_handle(stream)
        return handle or (_LEGACY if self.has_one_default_stream else _PER_THREAD)

    def zero(self, address: int, nbytes: int, stream: Any) -> None:
        with self.current():
            checked(driver.cuMemsetD8Async(address, 0, nbytes, self.handle_of(stream)))

    def number_of(self, stream: Any) -> int:
        """Unlike its handle, a stream's number is never given to another."""
        handle = self.handle_of(stream)
        if handle == _PER_THREAD:
            with self.current():
                return _number_of(handle)
        return DEFAULT_STREAM if handle == _LEGACY else _number_of(handle)


def _number_of(handle: int) -> int:
    if checked(driver.cuStreamIsCapturing(handle)) != _NOT_CAPTURING:
        raise GpuAllocError(_CAPTURE_REFUSED)
    return int(checked(driver.cuStreamGetId(handle))) + 1


def checked_outside_capture(result: tuple[Any, ...]) -> Any:
    if "CAPTURE" in result[0].name:
        raise GpuAllocError(_CAPTURE_REFUSED)
    return checked(result)


class ContextEvent:
    """An event that follows all the work of the current context, on every stream."""

    def __init__(self) -> None:
        self._gpu, self.event = Gpu(), None
        """None if the driver is too old for that."""
        if checked(driver.cuDriverGetVersion()) >= 12050:  # the first with cuCtxRecordEvent
            self.event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            weakref.finalize(self, _destroy, self._gpu, self.event).atexit = False

    def record(self) -> Any:
        checked_outside_capture(driver.cuCtxRecordEvent(self._gpu._handle, self.event))
        return self.event


class GpuWork:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._patient_until = gpu, 0.0
        with gpu.current():
            self._mark = ContextEvent()

    def mark(self) -> None:
        if self._mark.event is not None:
            with self._gpu.outside_capture():
                self._mark.record()
            self._patient_until = time.perf_counter() + _PATIENCE_SECONDS

    def has_passed_mark(self) -> bool:
        if self._mark.event is None:
            return False
        with self._gpu.outside_capture():
            while (result := driver.cuEventQuery(self._mark.event))[0] == _NOT_READY:
                if time.perf_counter() > self._patient_until:
                    return False
        checked_outside_capture(result)
        return True

    def wait(self) -> None:
        with self._gpu.outside_capture():
            checked_outside_capture(driver.cuCtxSynchronize())
            free_numbas_garbage()

    def wait_if_alive(self) -> None:
        if self._gpu.is_alive:
            with contextlib.suppress(GpuAllocError), self._gpu.current():
                driver.cuCtxSynchronize()


def _destroy(gpu: Gpu, event: Any) -> None:
    if gpu.is_alive:
        driver.cuEventDestroy(event)
