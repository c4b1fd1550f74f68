"""The host's reads, writes and launches on one stream."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numpy.typing import NDArray

from .._compiler.handle_type import KernelArgument
from .._compiler.tasks import as_words
from . import Ints, Located, Work
from .driver import checked
from .gpu_results import Loan, Results
from .gpu_tasks import Launcher

_VALUES_AT_ONCE, _MAILBOX_BYTES = 1 << 20, 4096


class Workspace:
    """What the host's work on one heap keeps from one access to the next."""

    def __init__(self, heap_bytes: int, capability: tuple[int, int]) -> None:
        self.launcher = Launcher(capability)
        self.results = Results(limit=heap_bytes + heap_bytes // 8)
        self.scratch: Loan | None = None
        self.mailbox = np.asarray(cuda.pinned_array(_MAILBOX_BYTES, np.uint8))
        """Host memory that kernels can reach, which is quicker than a copy for a few bytes."""
        self.mailbox_address = int(self.mailbox.ctypes.data)
        words = ctypes.c_int64 * (_MAILBOX_BYTES // 8)
        self.mailbox_words = words.from_address(self.mailbox_address)


class StreamAccess:
    lanes = 32

    def __init__(self, stream: int, workspace: Workspace) -> None:
        self._stream, self._workspace = stream, workspace
        self._results, self._is_busy = workspace.results, False

    def _start(self, result: tuple[Any, ...]) -> None:
        checked(result)
        self._is_busy = True

    def _finish(self, result: tuple[Any, ...]) -> None:
        self._start(result)
        self.wait()

    def follow(self, event: Any) -> None:
        """Make all later work wait for an event, while the host goes on."""
        self._start(driver.cuStreamWaitEvent(self._stream, event, 0))

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        if nbytes <= _MAILBOX_BYTES:
            self._to_mailbox(address, nbytes)
            return self._workspace.mailbox[:nbytes].copy()
        data = np.empty(nbytes, np.uint8)
        self._finish(driver.cuMemcpyDtoHAsync(data.ctypes.data, address, nbytes, self._stream))
        return data

    def read_words(self, address: int, count: int) -> list[int]:
        self._to_mailbox(address, 8 * count)
        return self._workspace.mailbox_words[:count]

    def _to_mailbox(self, address: int, nbytes: int) -> None:
        mailbox = self._workspace.mailbox_address
        self._finish(driver.cuMemcpyDtoHAsync(mailbox, address, nbytes, self._stream))

    def write(self, address: int, data: NDArray[Any]) -> None:
        self._finish(driver.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, self._stream))

    def zero(self, address: int, nbytes: int) -> None:
        self._start(driver.cuMemsetD8Async(address, 0, nbytes, self._stream))

    def repeat(self, address: int, stride: int, count: int, word: int) -> None:
        for start, half in ((address, word & 0xFFFF_FFFF), (address + 4, word >> 32)):
            self._finish(driver.cuMemsetD2D32Async(start, stride, half, 1, count, self._stream))

    def call(self, function: Work, heap: KernelArgument, value: int, by_warp: bool = False) -> int:
        lanes, words = self.lanes if by_warp else 1, self._workspace.mailbox_words
        words[:lanes] = [value] * lanes
        self.each(function, lanes, heap, self._workspace.mailbox_address)
        self.wait()
        return int(words[0])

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
        self._workspace.launcher.launch(task, self._stream, n, as_words(args))
        self._is_busy = True

    def wait(self) -> None:
        if self._is_busy:
            self._is_busy = False
            checked(driver.cuStreamSynchronize(self._stream))

    def new_bytes(self, nbytes: int) -> tuple[Any, int]:
        loan = self._results.take(nbytes)
        return loan, loan.address

    def scratch(self, nbytes: int) -> int:
        if self._workspace.scratch is None or self._workspace.scratch.size < nbytes:
            self._workspace.scratch = self._results.take(nbytes)
        return self._workspace.scratch.address

    def new_result(self, length: int, dtype: np.dtype[Any]) -> Located:
        loan = self._results.take(length * dtype.itemsize)
        return Located(lambda: loan.array((length,), dtype), loan.address)

    def reaches(self, given: Any) -> bool:
        return hasattr(given, "__cuda_array_interface__")

    def locate(self, given: Any) -> Located:
        if self.reaches(given):
            array, dtype = cuda.as_cuda_array(given), getattr(given, "dtype", None)
            if isinstance(dtype, np.dtype) and dtype != array.dtype:
                array = array.view(dtype)  # Numba's array interface leaves out a record's fields
            return Located(lambda: array, int(array.__cuda_array_interface__["data"][0]))
        array = np.ascontiguousarray(given)
        loan = self._results.take(array.nbytes)
        self.write(loan.address, array)
        return Located(lambda: loan.array(array.shape, array.dtype), loan.address)
