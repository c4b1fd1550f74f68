"""Device memory, reserved straight from the driver so that closing a heap gives it back at once."""

import contextlib
import functools
import mmap
import time
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
from cuda.bindings import driver
from numba import cuda

from .._base.errors import GpuAllocError, HeapClosedError, HeapExhaustedError, no_device
from .._base.interrupts import uninterrupted, when_collected
from .._base.sizes import format_size
from .._compiler.runtime import linker_clash
from . import PATIENCE_SECONDS, Entry, capture, pieces
from .caches import empty_idle_caches
from .driver import (
    OUT_OF_MEMORY,
    attribute,
    checked,
    count_devices,
    free_and_total_bytes,
    require_compiler,
    stream_handle,
)
from .gpu_access import StreamAccess, Workspace
from .gpu_backings import DeviceRange
from .gpu_marks import context_event
from .gpu_streams import Gpu, InContext
from .gpu_view import HeapView
from .limits import OLDEST_CAPABILITY, left_free, share_of_free
from .space import Space

T = TypeVar("T")
_FOR_KERNELS = driver.CU_MEMHOSTREGISTER_DEVICEMAP
_PATIENCE_UNDER_A_WATCHDOG = 0.5
"""A display's watchdog ends a kernel after as little as 2 s, and a request can wait twice."""
_NOT_READY = driver.CUresult.CUDA_ERROR_NOT_READY
_NOT_CAPTURABLE = "this call waits for the GPU, and so cannot be made"
_ONLY_THESE = (
    "Only kernels, exports with count=, and a Ragged's clear(stream=...) and lengths(out=...) can "
    "be captured"
)


class Card:
    def __init__(self, device: int | None) -> None:
        count = count_devices()
        require_compiler()
        if clash := linker_clash():
            raise no_device(clash)
        if device is not None and not 0 <= device < count:
            raise ValueError(f"device={device} does not exist: GPUs are numbered 0 to {count - 1}")
        self.device: int | None = int(
            cuda.current_context().device.id if device is None else device
        )
        capability = tuple(cuda.gpus[self.device].compute_capability)
        if capability < OLDEST_CAPABILITY:
            found = ".".join(map(str, capability))
            raise no_device(f"GPU {self.device} has compute capability {found}, and 7.5 is needed")

    @property
    def patience(self) -> float:
        has_watchdog = self._on_the_card(lambda: attribute("KERNEL_EXEC_TIMEOUT"))
        return _PATIENCE_UNDER_A_WATCHDOG if has_watchdog else PATIENCE_SECONDS

    def why_it_cannot_grow(self) -> str:
        needs = "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED", "HOST_REGISTER_SUPPORTED"
        if self._on_the_card(lambda: all(map(attribute, needs))):
            return ""
        return f"GPU {self.device} cannot map memory, as with some vGPU profiles"

    def empty_idle_caches(self) -> None:
        with cuda.gpus[self.device]:
            empty_idle_caches()

    def share_of_free(self, share: Fraction) -> int:
        return self._on_the_card(lambda: share_of_free(share))

    def largest_size(self) -> int:
        return self._on_the_card(free_and_total_bytes)[1] - left_free()

    def reserve_space(self, nbytes: int) -> tuple["DeviceMemory", Space]:
        return self._on_the_card(lambda: self._reserve_space(nbytes))

    def _reserve_space(self, nbytes: int) -> tuple["DeviceMemory", Space]:
        try:
            space = Space(DeviceRange(Gpu(), nbytes), is_for_a_gpu=True)
            mailbox = space.mailbox.address
            checked(driver.cuMemHostRegister(mailbox, mmap.PAGESIZE, _FOR_KERNELS))
        except GpuAllocError as error:
            raise GpuAllocError(
                f"GPU {self.device} cannot hold a heap that grows to {format_size(nbytes)}, since "
                f"{error}. Give a smaller max_size, or a size and no max_size"
            ) from None
        space.mailbox_address = int(checked(driver.cuMemHostGetDevicePointer(mailbox, 0)))
        # Mapped memory outlives its context, but the mailbox's registration does not.
        anchor = _Anchor(space.mailbox_address, lambda: driver.cuMemHostUnregister(mailbox))
        size = functools.partial(space.table.__getitem__, pieces.NBYTES)
        return DeviceMemory(space.address, size, self.device, anchor, space.close), space

    def reserve(self, nbytes: int) -> "DeviceMemory":
        memory = self._on_the_card(lambda: self._try_to_reserve(nbytes))
        if memory is None:
            self.empty_idle_caches()
            memory = self._on_the_card(lambda: self._try_to_reserve(nbytes))
        if memory is None:
            free, total = self._on_the_card(free_and_total_bytes)
            raise HeapExhaustedError(
                f"cannot reserve a heap of {format_size(nbytes)}: GPU {self.device} "
                f"has {format_size(free)} free, of {format_size(total)}"
            )
        return memory

    def _try_to_reserve(self, nbytes: int) -> "DeviceMemory | None":
        result = driver.cuMemAlloc(min(nbytes, 1 << 62))
        has_failed = result[0] != driver.CUresult.CUDA_SUCCESS
        if result[0] == OUT_OF_MEMORY or (has_failed and nbytes > free_and_total_bytes()[0]):
            return None
        address = int(checked(result))
        anchor = _Anchor(address, lambda: driver.cuMemFree(address))
        return DeviceMemory(address, lambda: nbytes, self.device, anchor)

    def _on_the_card(self, work: Callable[[], T]) -> T:
        def with_its_context() -> T:
            with cuda.gpus[self.device]:
                return work()

        with cuda.gpus[self.device]:
            if capture.sees_a_capture():
                raise capture.refusal("a heap cannot be made", "Make it before the capture begins")
        return uninterrupted(with_its_context)


class _Anchor:
    """An allocation in the current context. While it lasts, so does the context."""

    def __init__(self, address: int, free: Callable[[], object]) -> None:
        self._address, self._buffer, self._free = address, _buffer_id(address), free
        self.context = checked(driver.cuCtxGetCurrent())

    def is_there(self) -> bool:
        return _buffer_id(self._address) == self._buffer

    def release(self, afterwards: Callable[[], None]) -> None:
        if self.is_there():
            driver.cuCtxPushCurrent(self.context)
            driver.cuCtxSynchronize()
            self._free()
            driver.cuCtxPopCurrent()
        afterwards()


class DeviceMemory:
    def __init__(
        self,
        address: int,
        size: Callable[[], int],
        device: int | None,
        anchor: _Anchor,
        on_release: Callable[[], None] = lambda: None,
    ) -> None:
        self.address, self._device = address, device
        self._anchor, self._context = anchor, anchor.context
        when_collected(self, functools.partial(anchor.release, on_release))
        self._workspace = Workspace(size, device)
        self._all_work = context_event(owner=self)

    def _require_mapped(self) -> None:
        if not self._anchor.is_there():
            raise HeapClosedError("the heap's memory went with its CUDA context, at cuda.close()")

    def require_usable_by_kernels(self) -> None:
        self._require_mapped()
        current = int(checked(driver.cuCtxGetCurrent()))
        if not current:
            cuda.current_context()  # a new thread has none yet, and gets the first GPU's
            current = int(checked(driver.cuCtxGetCurrent()))
        if current != int(self._context):
            raise ValueError(
                f"this heap is on GPU {self._device}, but the kernel was launched on another; "
                f"call cuda.select_device({self._device}) first"
            )

    def require_closable(self) -> None:
        is_seen = False
        with contextlib.suppress(GpuAllocError):  # a lost context has no captures
            self._require_mapped()
            with cuda.gpus[self._device]:
                is_seen = capture.sees_a_capture()
        if is_seen:
            raise capture.refusal("a heap cannot be closed", "Keep it for as long as the graph")

    def can_wait(self, seconds: float | None = None) -> bool:
        with contextlib.suppress(GpuAllocError):  # the context is lost
            self._require_mapped()
            with InContext(int(self._context)):
                if capture.sees_a_capture():
                    return False
                if seconds is None or self._all_work is None:
                    return True
                checked(driver.cuCtxRecordEvent(self._context, self._all_work))
                deadline = time.monotonic() + seconds
                while driver.cuEventQuery(self._all_work)[0] == _NOT_READY:
                    if time.monotonic() > deadline:
                        return False
                    time.sleep(0.001)
                return True
        return False

    def access(
        self,
        stream: Any,
        entry: Entry = Entry.PLAIN,
        all_streams: bool = False,
        afterwards: Callable[[], None] = lambda: None,
    ) -> StreamAccess:
        handle = None if stream is None else stream_handle(stream)
        self._require_mapped()
        access = StreamAccess(self._workspace, afterwards)
        try:
            if int(current := checked(driver.cuCtxGetCurrent())) != int(self._context):
                access.undo.append(lambda: driver.cuCtxSetCurrent(current))
                checked(driver.cuCtxSetCurrent(self._context))
            if handle is not None:
                access.undo.append(capture.relax())
                if capture.is_capturing(handle):
                    if entry in (Entry.PLAIN, Entry.AHEAD) or handle in (0, capture.LEGACY):
                        raise capture.refusal(_NOT_CAPTURABLE, _ONLY_THESE)
                    access.stream, access.is_queued, access.is_captured = handle, True, True
                    return access
                if entry in (Entry.QUEUED, Entry.QUEUED_LAST):
                    return self._queue(access, handle, entry == Entry.QUEUED_LAST)
            if handle is None or all_streams or self._workspace.is_busy:
                self._wait_for_all_streams(access, entry == Entry.AHEAD)
            if handle is not None and not all_streams:
                access.stream, access.waits_for_one_stream = handle, True
                self._workspace.results.catch_up(self._context)
                if entry == Entry.AHEAD:
                    self._workspace.is_busy = True
                else:
                    checked(driver.cuStreamSynchronize(handle))
            return access
        except BaseException:
            access.leave()
            raise

    def _queue(self, access: StreamAccess, stream: int, is_last: bool) -> StreamAccess:
        if is_last and capture.sees_a_capture():
            advice = "Pass the stream that is capturing as stream="
            raise capture.refusal("this call would run at once, and so cannot be made", advice)
        if self._workspace.is_busy or (is_last and self._all_work is None):
            self._wait_for_all_streams(access, False)
        access.stream, access.is_queued = stream, True
        if is_last and self._all_work is not None:
            checked(driver.cuCtxRecordEvent(self._context, self._all_work))
            access.follow(self._all_work)
        return access

    def _wait_for_all_streams(self, access: StreamAccess, ahead: bool) -> None:
        if capture.sees_a_capture():
            raise capture.refusal(_NOT_CAPTURABLE, _ONLY_THESE)

        def wait() -> None:
            if ahead and self._all_work is not None and not self._workspace.is_busy:
                checked(driver.cuCtxRecordEvent(self._context, self._all_work))
                access.follow(self._all_work)
            else:
                checked(driver.cuCtxSynchronize())
                self._workspace.is_busy = False

        self._workspace.results.wait_for_the_device(wait)

    def view(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> HeapView:
        return HeapView.over(address, shape, dtype, self, cuda.current_context())


def _buffer_id(address: int) -> int | None:
    """A number that the driver never gives to another allocation, even at the same address."""
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
    status, number = driver.cuPointerGetAttribute(attribute, address)
    return int(number) if status == driver.CUresult.CUDA_SUCCESS else None
