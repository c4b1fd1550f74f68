"""The host's reads, writes and launches on one stream."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numpy.typing import NDArray

from .._base.sizes import round_up
from .._compiler.handle_type import KernelArgument
from .._compiler.tasks import as_words
from . import Ints, Located, Work, gpu_tasks
from .driver import checked
from .gpu_results import Results
from .gpu_view import DeviceView

_VALUES_AT_ONCE, _ALIGNMENT = 1 << 20, 512


class StreamAccess:
    lanes = 32

    def __init__(
        self, stream: int, capability: tuple[int, int], kept: dict[str, Any], results: Results
    ) -> None:
        """`kept` holds scratch memory from one access to the next."""
        self._stream, self._capability, self._kept = stream, capability, kept
        self._results, self._is_busy = results, False

    def _start(self, result: tuple[Any, ...]) -> None:
        checked(result)
        self._is_busy = True

    def _finish(self, result: tuple[Any, ...]) -> None:
        self._start(result)
        self.wait()

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        data = np.empty(nbytes, np.uint8)
        self._finish(driver.cuMemcpyDtoHAsync(data.ctypes.data, address, nbytes, self._stream))
        return data

    def write(self, address: int, data: NDArray[Any]) -> None:
        self._finish(driver.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, self._stream))

    def zero(self, address: int, nbytes: int) -> None:
        self._start(driver.cuMemsetD8Async(address, 0, nbytes, self._stream))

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
        values = np.ascontiguousarray(values)
        self._start(
            driver.cuMemcpyHtoDAsync(scratch, values.ctypes.data, values.nbytes, self._stream)
        )
        self.each(function, values.size, heap, scratch)
        return self.read(scratch, values.nbytes).view(np.int64)

    def each(self, task: Callable[..., Any], n: int, *args: int | KernelArgument) -> None:
        gpu_tasks.launch(task, self._capability, self._stream, n, as_words(args))
        self._is_busy = True

    def wait(self) -> None:
        if self._is_busy:
            self._is_busy = False
            checked(driver.cuStreamSynchronize(self._stream))

    def new_bytes(self, nbytes: int) -> tuple[Any, int]:
        memory = self._results.allocate(nbytes)
        return memory, int(memory.device_pointer_value)

    def scratch(self, nbytes: int) -> int:
        if "scratch" not in self._kept or self._kept["scratch"][0].size < nbytes:
            self._kept["scratch"] = self.new_bytes(nbytes)
        return int(self._kept["scratch"][1])

    def new_results(self, *forms: tuple[int, np.dtype[Any]]) -> list[Located]:
        sizes = (round_up(length * dtype.itemsize, _ALIGNMENT) for length, dtype in forms)
        *starts, total = itertools.accumulate(sizes, initial=0)
        memory, address = self._results.take(total)
        arrays = []
        for start, (length, dtype) in zip(starts, forms, strict=True):
            part = memory.view(start, start + length * dtype.itemsize)
            array = DeviceView((length,), (dtype.itemsize,), dtype, gpu_data=part)
            arrays.append(Located(array, address + start))
        return arrays

    def reaches(self, given: Any) -> bool:
        return hasattr(given, "__cuda_array_interface__")

    def locate(self, given: Any) -> Located:
        if self.reaches(given):
            array = cuda.as_cuda_array(given)
            return Located(array, int(array.__cuda_array_interface__["data"][0]))
        array = np.ascontiguousarray(given)
        memory, address = self.new_bytes(max(array.nbytes, 1))
        self.write(address, array)
        return Located(
            DeviceView(array.shape, array.strides, array.dtype, gpu_data=memory), address
        )
