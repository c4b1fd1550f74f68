"""A pool in ordinary host memory, where no work is ever in flight."""

import ctypes
import mmap
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import psutil

from .._compiler.values.arrays import host_array
from .._memory import DEFAULT_STREAM
from .._memory.gauges import free_host_bytes
from .._memory.host import HostMemory
from .forms import Form
from .lease import Lease
from .reserves import Pieces, Reserve, Span

_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


class HostLocation:
    device: int | None = None
    default_stream: int | None = DEFAULT_STREAM

    def __init__(self, as_device_arrays: bool) -> None:
        """With `as_device_arrays`, arrays are wrapped as the simulator's device arrays."""
        self._as_device_arrays = as_device_arrays
        self.require_usable: Callable[[], None] = lambda: None

    def new_reserve(self, memory: str, joined: bool) -> Reserve:
        try:
            return Span(_Range()) if joined else Pieces(_Mappings())
        except OSError:  # a large range of addresses can be refused, as under ulimit -v
            return Pieces(_Mappings())

    def share_of_free(self, share: Fraction) -> int:
        return int(share * free_host_bytes())

    def number_of(self, stream: Any) -> int:
        return DEFAULT_STREAM

    def wrap(self, form: Form, lease: Lease, stream: Any) -> Any:
        array = host_array(lease.address, form.shape, form.dtype, form.pitch, lease)
        if not self._as_device_arrays:
            return array
        from .simulated import SimulatedArray

        return SimulatedArray(array)

    def zero(self, address: int, nbytes: int, stream: Any) -> None:
        ctypes.memset(address, 0, nbytes)

    def expect_any_stream(self) -> None:
        pass

    empty_idle_caches = expect_any_stream

    def new_work(self) -> "_NoWork":
        return _NoWork()


class _NoWork:
    def mark(self) -> None:
        pass

    def has_passed_mark(self) -> bool:
        return True

    def wait(self, everything: bool = False) -> None:
        pass

    require_no_capture = wait_if_alive = mark


class _OnHost:
    name, granule = "the host", 256 << 10

    def available(self) -> int:
        return free_host_bytes()


class _Mappings(_OnHost):
    def __init__(self) -> None:
        self._held: dict[int, HostMemory] = {}

    def reserve(self, nbytes: int) -> int:
        if nbytes > self.available():
            return 0
        try:
            memory = HostMemory(nbytes, compiled=True)
        except OSError:
            return 0
        self._held[memory.address] = memory
        return memory.address

    def release(self, address: int, nbytes: int) -> None:
        del self._held[address]


class _Range(_OnHost):
    """A range of addresses to grow into. The system supplies memory as it is first written."""

    def __init__(self) -> None:
        size = 2 * psutil.virtual_memory().total
        self._mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        self.addresses = range(start, start + size)

    def map(self, address: int, nbytes: int) -> bool:
        return True

    def release(self, address: int, nbytes: int) -> None:
        self._mapping.madvise(mmap.MADV_DONTNEED, address - self.addresses.start, nbytes)
