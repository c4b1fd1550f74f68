"""A pool's GPU, and the streams that the pool has been told of.

A bare handle is used only during a call that names it, since its stream may be destroyed at any
other time. A stream that lives as long as its Python object is kept, and can be asked later.
"""

import functools
import os
from typing import Any

from cuda.bindings import driver
from numba import cuda

from .._base.errors import GpuAllocError, HeapClosedError
from . import DEFAULT_STREAM, capture
from .capture import LEGACY, PER_THREAD
from .driver import attribute, checked, count_devices, stream_handle

_MOST_KEPT_STREAMS = 256


class Gpu:
    """The GPU that is current when this is made."""

    def __init__(self) -> None:
        count_devices()
        self.context = cuda.current_context()
        self.number = int(self.context.device.id)
        self._card, self.handle = self.context.device, int(checked(driver.cuCtxGetCurrent()))
        self.has_one_default_stream = not cuda.config.CUDA_PER_THREAD_DEFAULT_STREAM and (
            os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "0") == "0"
        )
        self.kept_streams: dict[int, Any] = {LEGACY: None}
        """By handle."""
        self.keeps_every_stream = self.has_one_default_stream
        """Whether no other stream of this GPU can be working on the pool's memory."""
        self.other_contexts: set[int] = set()
        """Those of other GPUs, whose streams have been named."""

    @property
    def is_alive(self) -> bool:
        return self._card.primary_context is self.context

    def require_alive(self) -> None:
        if self._card.primary_context is not self.context:
            raise HeapClosedError("the pool's memory went with its CUDA context, at cuda.close()")

    def current(self, context: int = 0) -> "InContext":
        """Work on this GPU, or in another context, without disturbing any thread's capture."""
        return InContext(context or self.handle)

    def sees_a_capture(self) -> bool:
        return capture.sees_a_capture() or any(map(capture.is_capturing, list(self.kept_streams)))

    def handle_of(self, stream: Any) -> int:
        handle = 0 if stream is None else stream_handle(stream)
        return handle or (LEGACY if self.has_one_default_stream else PER_THREAD)

    @functools.cached_property
    def shares_managed_memory(self) -> bool:
        """If not, as on WSL2, the host crashes when it touches any while a kernel is running."""
        with self.current():
            return bool(attribute("CONCURRENT_MANAGED_ACCESS"))

    def zero(self, address: int, nbytes: int, stream: Any, wait: bool = False) -> None:
        with self.current():
            if capture.is_capturing(handle := self.handle_of(stream)):
                raise refusal()
            checked(driver.cuMemsetD8Async(address, 0, nbytes, handle))
            if wait:
                checked(driver.cuStreamSynchronize(handle))

    def number_of(self, stream: Any) -> int:
        """Unlike its handle, a stream's number is never given to another."""
        handle = self.handle_of(stream)
        if handle == PER_THREAD:
            self.keeps_every_stream = False
            with self.current():
                return _number_of(handle)
        if handle == LEGACY:
            return DEFAULT_STREAM
        number = _number_of(handle)
        if handle not in self.kept_streams:
            if (context := int(checked(driver.cuStreamGetCtx(handle)))) != self.handle:
                self.other_contexts.add(context)
            elif _owns_its_stream(stream) and len(self.kept_streams) < _MOST_KEPT_STREAMS:
                self.kept_streams[handle] = stream
            else:
                self.keeps_every_stream = False
        return number


class InContext:
    """After Ctrl-C, a generator in its place could end on another thread, and pop its context."""

    def __init__(self, context: int) -> None:
        self._context = context

    def __enter__(self) -> None:
        checked(driver.cuCtxPushCurrent(self._context))
        self._restore = capture.relax()

    def __exit__(self, *error: object) -> None:
        self._restore()
        driver.cuCtxPopCurrent()


def _owns_its_stream(stream: Any) -> bool:
    library = type(stream).__module__.partition(".")[0]
    if library == "torch":  # it never destroys its own streams, which have odd numbers
        return bool(getattr(stream, "stream_id", 0) & 1)
    if library == "cupy":
        is_foreign = getattr(stream, "_foreign_stream_ref", None) is not None
        return type(stream).__name__ == "Stream" and not is_foreign
    return library == "numba" and not stream.external


def _number_of(handle: int) -> int:
    if capture.is_capturing(handle):
        raise refusal()
    return int(checked(driver.cuStreamGetId(handle))) + 1


def refusal() -> GpuAllocError:
    advice = "Get the arrays first, and keep them and the pool for as long as the graph"
    return capture.refusal("a pool cannot do this", advice)
