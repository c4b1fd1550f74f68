"""The host's reads, writes and launches on one stream."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numpy.typing import NDArray

from .._base.errors import HeapExhaustedError
from .._base.sizes import format_size, round_up
from .._compiler.handle_type import KernelArgument
from .._compiler.runtime import CudaAPIError
from .._compiler.tasks import as_words
from . import Csr, Ints, Located, Work, gpu_tasks
from .driver import OUT_OF_MEMORY, checked, free_and_total_bytes
from .gpu_view import DeviceView

_VALUES_AT_ONCE, _ALIGNMENT = 1 << 20, 512


class StreamAccess:
    lanes = 32

    def __init__(self, stream: int, capability: tuple[int, int], kept: dict[str, Any]) -> None:
        """`kept` holds scratch memory from one access to the next."""
        self._stream, self._capability, self._kept = stream, capability, kept

    def _finish(self, result: tuple[Any, ...]) -> None:
        checked(result)
        self.wait()

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        data = np.empty(nbytes, np.uint8)
        self._finish(driver.cuMemcpyDtoHAsync(data.ctypes.data, address, nbytes, self._stream))
        return data

    def write(self, address: int, data: NDArray[Any]) -> None:
        self._finish(driver.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, self._stream))

    def zero(self, address: int, nbytes: int) -> None:
        self._finish(driver.cuMemsetD8Async(address, 0, nbytes, self._stream))

    def repeat(self, address: int, stride: int, count: int, word: int) -> None:
        for start, half in ((address, word & 0xFFFF_FFFF), (address + 4, word >> 32)):
            self._finish(driver.cuMemsetD2D32Async(start, stride, half, 1, count, self._stream))

    def call(self, function: Work, heap: KernelArgument, value: int, spare: int) -> int:
        return int(self._map_at(spare, function, heap, np.array([value]))[0])

    def map(self, function: Work, heap: KernelArgument, values: Ints) -> Ints:
        results = np.empty_like(values)
        scratch = int(checked(driver.cuMemAlloc(8 * _VALUES_AT_ONCE)))
        try:
            for start in range(0, values.size, _VALUES_AT_ONCE):
                part = slice(start, start + _VALUES_AT_ONCE)
                results[part] = self._map_at(scratch, function, heap, values[part])
        finally:
            driver.cuMemFree(scratch)
        return results

    def _map_at(self, scratch: int, function: Work, heap: KernelArgument, values: Ints) -> Ints:
        self.write(scratch, np.ascontiguousarray(values))
        self.each(function, values.size, heap, scratch)
        return self.read(scratch, values.nbytes).view(np.int64)

    def each(self, task: Callable[..., Any], n: int, *args: int | KernelArgument) -> None:
        gpu_tasks.launch(task, self._capability, self._stream, n, as_words(args))

    def wait(self) -> None:
        checked(driver.cuStreamSynchronize(self._stream))

    def new_bytes(self, nbytes: int) -> tuple[Any, int]:
        try:
            memory = cuda.current_context().memalloc(nbytes)
        except CudaAPIError as error:
            if error.code != OUT_OF_MEMORY:
                raise
            free = format_size(free_and_total_bytes()[0])
            raise HeapExhaustedError(
                f"this needs {format_size(nbytes)} outside the heap, but the GPU has {free} free"
            ) from None
        return memory, int(memory.device_pointer_value)

    def scratch(self, nbytes: int) -> int:
        if "scratch" not in self._kept or self._kept["scratch"][0].size < nbytes:
            self._kept["scratch"] = self.new_bytes(nbytes)
        return int(self._kept["scratch"][1])

    def new_csr(self, rows: int, items: int, dtype: np.dtype[Any]) -> Csr:
        # An allocation takes as long as copying a gigabyte, so the two arrays share one.
        split = round_up(8 * (rows + 1), _ALIGNMENT)
        memory, address = self.new_bytes(split + items * dtype.itemsize)
        offsets = DeviceView((rows + 1,), (8,), np.dtype(np.int64), gpu_data=memory.view(0, split))
        values = DeviceView((items,), (dtype.itemsize,), dtype, gpu_data=memory.view(split))
        return Csr(offsets, values, address, address + split)

    def locate(self, given: Any) -> Located:
        if hasattr(given, "__cuda_array_interface__"):
            array = cuda.as_cuda_array(given)
            return Located(array, int(array.__cuda_array_interface__["data"][0]))
        array = np.ascontiguousarray(given)
        memory, address = self.new_bytes(max(array.nbytes, 1))
        self.write(address, array)
        return Located(
            DeviceView(array.shape, array.strides, array.dtype, gpu_data=memory), address
        )
