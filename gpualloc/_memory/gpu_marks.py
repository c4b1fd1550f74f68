"""Learning when the work that is in flight on a pool's memory has finished.

An event or a wait for a whole context spoils any graph that another thread is capturing there. So
the pool's streams are asked one by one, wherever it has been able to keep them all.
"""

import contextlib
import time
from typing import Any

from cuda.bindings import driver

from .._base.errors import GpuAllocError
from .._base.interrupts import when_collected
from .._compiler.runtime import free_numbas_garbage
from . import capture
from .driver import checked
from .gpu_streams import Gpu, refusal

_PATIENCE_SECONDS = 1e-4
"""An event takes a moment to pass even on an idle GPU, and growing takes longer than this."""
_NOT_READY = driver.CUresult.CUDA_ERROR_NOT_READY
_WHOLE_CONTEXT = 0
"""In place of a stream's handle."""


def _new_event(gpu: Gpu, owner: object) -> Any:
    event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    when_collected(owner, lambda: gpu.is_alive and driver.cuEventDestroy(event))
    return event


def has_context_events() -> bool:
    return bool(checked(driver.cuDriverGetVersion()) >= 12050)


def context_event(owner: object) -> Any:
    """An event for `cuCtxRecordEvent` in the current context, or None if the driver is too old."""
    return _new_event(Gpu(), owner) if has_context_events() else None


class GpuWork:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._patient_until = gpu, 0.0
        self._events: dict[tuple[int, int], Any] = {}
        """By context and stream."""
        self._marked: list[tuple[int, int]] = []
        self._unmarked: list[tuple[int, int]] = []

    def _places(self, everything: bool = False) -> list[tuple[int, int]]:
        gpu = self._gpu
        own = [_WHOLE_CONTEXT] if everything or not gpu.keeps_every_stream else [*gpu.kept_streams]
        others = [(context, _WHOLE_CONTEXT) for context in [*gpu.other_contexts]]
        return [(gpu.handle, stream) for stream in own] + others

    def _is_capturing(self, stream: int) -> bool:
        return capture.is_capturing(stream) if stream else self._gpu.sees_a_capture()

    def mark(self) -> None:
        self._marked = self._unmarked = self._places()
        self._record()

    def _record(self) -> None:
        """A stream that is capturing is marked later, which covers its earlier work too."""
        self._unmarked = [place for place in self._unmarked if not self._try_to_record(*place)]
        self._patient_until = time.perf_counter() + _PATIENCE_SECONDS

    def _try_to_record(self, context: int, stream: int) -> bool:
        with self._gpu.current(context):
            if self._is_capturing(stream) or not (stream or has_context_events()):
                return False
            if (context, stream) not in self._events:
                self._events[context, stream] = _new_event(self._gpu, self)
            event = self._events[context, stream]
            if stream:
                checked(driver.cuEventRecord(event, stream))
            else:
                checked(driver.cuCtxRecordEvent(context, event))
        return True

    def has_passed_mark(self) -> bool:
        if self._unmarked:
            self._record()
        if self._unmarked:
            return False
        with self._gpu.current():
            for place in self._marked:
                while (result := driver.cuEventQuery(self._events[place]))[0] == _NOT_READY:
                    if time.perf_counter() > self._patient_until:
                        return False
                checked(result)
        return True

    def wait(self, everything: bool = False) -> None:
        for context, stream in self._places(everything):
            with self._gpu.current(context):
                if self._is_capturing(stream):
                    raise refusal()
                checked(driver.cuStreamSynchronize(stream) if stream else driver.cuCtxSynchronize())
        if everything or not self._gpu.keeps_every_stream:
            with self._gpu.current():
                free_numbas_garbage()

    def require_no_capture(self) -> None:
        is_seen = False
        if self._gpu.is_alive:
            with contextlib.suppress(GpuAllocError), self._gpu.current():  # a lost context has none
                is_seen = self._gpu.sees_a_capture()
        if is_seen:
            raise refusal()

    def wait_if_alive(self) -> None:
        for context, _ in self._places(everything=True) if self._gpu.is_alive else ():
            with contextlib.suppress(GpuAllocError), self._gpu.current(context):
                driver.cuCtxSynchronize()
