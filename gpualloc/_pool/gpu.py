"""A pool in device, pinned or managed memory."""

import contextlib
import ctypes
from fractions import Fraction
from typing import Any

from .._base.errors import GpuAllocError
from .._base.interrupts import uninterrupted
from .._compiler.values.arrays import host_array
from .._memory import DEFAULT_STREAM
from .._memory.caches import empty_idle_caches
from .._memory.gauges import free_host_bytes
from .._memory.gpu_backings import Device, DeviceRange, Managed, Pinned
from .._memory.gpu_marks import GpuWork
from .._memory.gpu_streams import Gpu
from .._memory.limits import share_of_free
from .forms import Form
from .gpu_arrays import MappedArray, PoolArray
from .lease import ANY_STREAM, Lease
from .reserves import Pieces, Reserve, Span

_BACKINGS = {"device": Device, "pinned": Pinned, "managed": Managed}


class GpuLocation:
    def __init__(self) -> None:
        self.gpu = Gpu()
        self.device: int | None = self.gpu.number
        self.default_stream = DEFAULT_STREAM if self.gpu.has_one_default_stream else None
        self.require_usable = self.gpu.require_alive

    def new_reserve(self, memory: str, joined: bool) -> Reserve:
        if joined and memory == "device":
            with contextlib.suppress(GpuAllocError):
                return Span(DeviceRange(self.gpu))
        return Pieces(_BACKINGS[memory](self.gpu))

    def expect_any_stream(self) -> None:
        self.gpu.keeps_every_stream = False

    def empty_idle_caches(self) -> None:
        with self.gpu.current():
            if not self.gpu.sees_a_capture():
                empty_idle_caches()

    def new_work(self) -> GpuWork:
        return GpuWork(self.gpu)

    def share_of_free(self, share: Fraction) -> int:
        def measure() -> int:
            with self.gpu.current():
                return share_of_free(share)

        self.new_work().require_no_capture()  # a trial allocation is freed, which waits for the GPU
        return uninterrupted(measure)

    def number_of(self, stream: Any) -> int:
        return self.gpu.number_of(stream)

    def wrap(self, form: Form, lease: Lease, stream: Any) -> Any:
        array = object.__new__(PoolArray)
        array.__dict__ = attributes = form.attributes.copy()
        attributes["_lease"], attributes["_given_stream"] = lease, stream
        return array

    def zero(self, address: int, nbytes: int, stream: Any) -> None:
        self.gpu.zero(address, nbytes, stream)


class MappedLocation(GpuLocation):
    """Pinned or managed memory.

    The host can write to it at any time, whatever is queued on a stream. So a block is reused only
    once it is idle.
    """

    def __init__(self, memory: str) -> None:
        super().__init__()
        self._memory, self.default_stream = memory, ANY_STREAM
        self.expect_any_stream()

    def share_of_free(self, share: Fraction) -> int:
        return (
            int(share * free_host_bytes())
            if self._memory == "pinned"
            else super().share_of_free(share)
        )

    def number_of(self, stream: Any) -> int:
        super().number_of(stream)
        return ANY_STREAM

    def wrap(self, form: Form, lease: Lease, stream: Any) -> Any:
        array = host_array(lease.address, form.shape, form.dtype, form.pitch, lease)
        return array.view(MappedArray)

    def zero(self, address: int, nbytes: int, stream: Any) -> None:
        if self._memory == "managed" and not self.gpu.shares_managed_memory:
            self.gpu.zero(address, nbytes, stream, wait=True)
        else:
            ctypes.memset(address, 0, nbytes)
