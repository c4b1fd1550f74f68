"""The host's reads, writes and launches on one stream."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numpy.typing import NDArray

from .._base.errors import HeapExhaustedError
from .._base.sizes import format_size, round_up
from .._compiler.handle_type import KernelArgument, taking_a_heap
from .._compiler.launch import for_each
from .._compiler.runtime import CudaAPIError
from .._primitives.words import load, store
from . import Csr, Ints, Work, gpu_scan
from .driver import OUT_OF_MEMORY, checked, free_and_total_bytes
from .gpu_view import DeviceView

_VALUES_AT_ONCE, _ALIGNMENT = 1 << 20, 512


class StreamAccess:
    lanes = 32

    def __init__(self, stream: int, kept: dict[str, Any]) -> None:
        """`kept` holds scratch memory from one access to the next."""
        self._stream, self._kept = stream, kept
        self._numba_stream = cuda.external_stream(stream) if stream else 0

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
        self.each(_applying(function), values.size, heap, scratch)
        return self.read(scratch, values.nbytes).view(np.int64)

    def each(self, body: Callable[..., None], n: int, *args: Any) -> None:
        for_each(body, "cuda")(n, *args, stream=self._numba_stream)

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

    def new_csr(
        self, length: Callable[..., int], rows: int, dtype: np.dtype[Any], *args: int
    ) -> Csr:
        # An allocation takes as long as copying a gigabyte, so the two arrays share one.
        if "sums" not in self._kept:
            self._kept["sums"] = self.new_bytes(8 * gpu_scan.BLOCKS)
        sums, grid = self._kept["sums"][1], (gpu_scan.BLOCKS, gpu_scan.THREADS, self._numba_stream)
        sum_spans, scan_spans = gpu_scan.kernels(length)
        sum_spans[grid](rows, sums, args)
        total = int(self.read(sums, 8 * gpu_scan.BLOCKS).view(np.int64).sum())
        split = round_up(8 * (rows + 1), _ALIGNMENT)
        memory, address = self.new_bytes(split + total * dtype.itemsize)
        scan_spans[grid](rows, sums, address, args)
        offsets = DeviceView((rows + 1,), (8,), np.dtype(np.int64), gpu_data=memory.view(0, split))
        values = DeviceView((total,), (dtype.itemsize,), dtype, gpu_data=memory.view(split))
        return Csr(offsets, values, address, address + split)

    def adopt(self, given: Any) -> Any:
        on_gpu = hasattr(given, "__cuda_array_interface__")
        return cuda.as_cuda_array(given) if on_gpu else np.asarray(given)


@functools.cache
def _applying(function: Work) -> Callable[[int, KernelArgument, int], None]:
    work = taking_a_heap(function)

    def apply(i: int, heap: KernelArgument, values: int) -> None:
        store(values + 8 * i, work(heap, load(values + 8 * i)))

    return apply
