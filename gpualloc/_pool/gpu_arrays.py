"""The arrays that a pool hands out on a GPU."""

import functools
from typing import Any

import numpy as np
from numba import cuda

from .._compiler.runtime import Stream, is_cuda_ndarray
from .._memory.driver import numba_pointer, stream_handle
from .._memory.gpu_pitched import copy_rows, has_gaps, pitch_of
from .._memory.gpu_view import DeviceView
from .forms import require_alike
from .lease import Lease, lease_of


class PoolArray(DeviceView):
    """Numba's device array, extended to copy padded rows and to refuse use after `pool.free()`.

    A pool fills in the attributes itself, since Numba's constructor takes several times as
    long as a whole allocation. Numba still uses the constructor to make views.
    """

    _lease: Lease | None = None
    _pointer: Any = None
    _given_stream: Any = None

    @property
    def gpu_data(self) -> Any:
        if lease := self._lease:
            address = lease.live_address()
            lease.location.require_usable()
            if self._pointer is None:
                context = lease.location.gpu.context
                self._pointer = numba_pointer(context, address, self.alloc_size, owner=lease)
        return self._pointer

    @gpu_data.setter
    def gpu_data(self, pointer: Any) -> None:
        owner = pointer.owner
        self._pointer, self._lease = pointer, owner if isinstance(owner, Lease) else None

    @property
    def _strided_memory_view_shim(self) -> Any:
        """Numba reads this at each launch. Reading `gpu_data` raises if the array was freed."""
        _ = self.gpu_data
        return self._launch_view

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Numba names no stream for the default one, which tells a consumer not to wait."""
        interface: dict[str, Any] = super().__cuda_array_interface__
        if self._lease and not interface["stream"]:
            interface["stream"] = self._lease.location.gpu.handle_of(None)
        return interface

    @functools.cached_property
    def _launch_view(self) -> Any:
        return DeviceView._strided_memory_view_shim.func(self)

    @functools.cached_property
    def stream(self) -> Any:
        given = self._given_stream
        if isinstance(given, Stream):
            return given
        handle = 0 if given is None else stream_handle(given)
        return handle and cuda.external_stream(handle)

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        """Copy to the host as Numba does. A pitched array arrives without its padding."""
        if not has_gaps(self) and not (isinstance(ary, np.ndarray) and has_gaps(ary)):
            return super().copy_to_host(ary, stream)
        if ary is None:
            ary = np.empty(self.shape, self.dtype)
        elif not isinstance(ary, np.ndarray) or not ary.flags.writeable:
            raise TypeError("ary must be a NumPy array that can be written")
        require_alike(self, ary)
        if pitch_of(ary) and pitch_of(self):
            self._copy_rows(ary, self, stream)
        else:
            staged = np.empty(self.shape, self.dtype)
            self._copy_rows(staged, self, stream, wait=True)
            ary[...] = staged
        return ary

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """Copy from `ary` as Numba does. Either array may be pitched."""
        if not has_gaps(self) and not (has_gaps(ary) and ary.ndim > 1):
            super().copy_to_device(ary, stream)
            return
        if not isinstance(ary, np.ndarray):
            ary = cuda.as_cuda_array(ary) if _is_foreign(ary) else ary
        elif not pitch_of(ary):
            ary = np.array(ary, order="C")
        require_alike(self, ary)
        self._copy_rows(self, ary, stream)

    def _copy_rows(self, target: Any, source: Any, stream: Any, wait: bool = False) -> None:
        """Copy between pitched arrays. As in Numba, it waits for the copy unless given a stream."""
        stream = stream or self.stream
        with cuda.gpus[self.gpu_data.context.device.id]:
            copy_rows(target, source, stream, wait or not stream)


def _is_foreign(array: Any) -> bool:
    return not is_cuda_ndarray(array)


class MappedArray(np.ndarray[Any, Any]):
    """A NumPy array in pinned or managed memory, which kernels use in place."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        lease = lease_of(self)
        if lease is None:  # NumPy also gives this class to copies and to results of arithmetic
            raise AttributeError("this array is not in a pool's memory")
        lease.live_address()
        lease.location.require_usable()
        return self.__array_interface__ | {"version": 3}
