"""The host's reads, writes and launches on one stream."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numpy.typing import NDArray

from .._base.interrupts import uninterrupted
from .._compiler.link.tasks import THREADS_PER_BLOCK, Argument, flatten
from .._compiler.runtime import DeviceNDArray
from .._compiler.values.handles import KernelArgument
from . import Ints, Located, T, Work
from .caches import empty_idle_caches
from .driver import attribute, checked
from .gpu_queued import Queues, keep_with_graph
from .gpu_results import Loan, Results
from .gpu_streams import InContext
from .gpu_tasks import Launcher, kernel_of, prepare

_VALUES_AT_ONCE, _TRAY_BYTES = 1 << 20, 4096


class Workspace:
    """What the host's work on one heap keeps from one access to the next."""

    def __init__(self, heap_bytes: Callable[[], int], device: int | None) -> None:
        self.launcher, self.capability = Launcher(), tuple(cuda.gpus[device].compute_capability)
        self.device, self.processors = device, attribute("MULTIPROCESSOR_COUNT")
        self.results = Results(limit=lambda: heap_bytes() * 9 // 8)
        self.queues = Queues(self.results)
        self.scratch: Loan | None = None
        self.is_busy = False
        """Whether work may be in flight. After an interrupt, that outlasts its access."""
        self.tray = np.asarray(cuda.pinned_array(_TRAY_BYTES, np.uint8))
        """Host memory that kernels can reach, which is quicker than a copy for a few bytes."""
        self.tray_address = int(self.tray.ctypes.data)
        words = ctypes.c_int64 * (_TRAY_BYTES // 8)
        self.tray_words = words.from_address(self.tray_address)


class StreamAccess:
    lanes, stream, is_queued, is_captured = 32, 0, False, False
    waits_for_one_stream = False
    _requests = _result_bytes = 0

    def __init__(self, workspace: Workspace, afterwards: Callable[[], None]) -> None:
        self._workspace, self._results, self._afterwards = workspace, workspace.results, afterwards
        self.tray, self.tray_address = workspace.tray_words, workspace.tray_address
        self.device, self.processors = workspace.device, workspace.processors
        self.undo: list[Callable[[], Any]] = []
        """What puts the thread back as it was."""
        self._temporaries: list[Loan] = []

    def __enter__(self) -> "StreamAccess":
        return self

    def __exit__(self, error: object, *details: object) -> None:
        try:
            self.wait()
            while self._temporaries:
                self._results.give_back_idle(self._temporaries.pop())
        finally:
            self.leave()
        if error is None and not self.is_queued:
            self._afterwards()

    def leave(self) -> None:
        while self.undo:
            self.undo.pop()()

    def _start(self, call: Callable[..., tuple[Any, ...]], *arguments: Any) -> None:
        self._workspace.is_busy |= not self.is_queued
        checked(call(*arguments, self.stream))

    def _finish(self, call: Callable[..., tuple[Any, ...]], *arguments: Any) -> None:
        self._start(call, *arguments)
        self.wait()

    def follow(self, event: Any) -> None:
        """Make all later work wait for an event, while the host goes on."""
        self._workspace.is_busy |= not self.is_queued
        checked(driver.cuStreamWaitEvent(self.stream, event, 0))

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        if nbytes <= _TRAY_BYTES:
            self._to_tray(address, nbytes)
            return self._workspace.tray[:nbytes].copy()
        data = np.empty(nbytes, np.uint8)
        self._finish(driver.cuMemcpyDtoHAsync, data.ctypes.data, address, nbytes)
        return data

    def read_words(self, address: int, count: int) -> list[int]:
        self._to_tray(address, 8 * count)
        return list(self.tray[:count])

    def _to_tray(self, address: int, nbytes: int) -> None:
        tray = self._workspace.tray_address
        self._finish(driver.cuMemcpyDtoHAsync, tray, address, nbytes)

    def write(self, address: int, data: NDArray[Any]) -> None:
        self._finish(driver.cuMemcpyHtoDAsync, address, data.ctypes.data, data.nbytes)

    def zero(self, address: int, nbytes: int) -> None:
        self._start(driver.cuMemsetD8Async, address, 0, nbytes)

    def repeat(self, address: int, stride: int, count: int, word: int) -> None:
        for start, half in ((address, word & 0xFFFF_FFFF), (address + 4, word >> 32)):
            self._finish(driver.cuMemsetD2D32Async, start, stride, half, 1, count)

    def map(self, function: Work, heap: KernelArgument, values: Ints) -> Ints:
        results = np.empty_like(values)
        place = self.new_bytes(8 * min(values.size, _VALUES_AT_ONCE))
        for start in range(0, values.size, _VALUES_AT_ONCE):
            part = np.ascontiguousarray(values[start : start + _VALUES_AT_ONCE])
            self.write(place, part)
            self.each(function, part.size, heap, place)
            results[start : start + part.size] = self.read(place, part.nbytes).view(np.int64)
        return results

    def map_tray(self, function: Work, heap: KernelArgument, count: int) -> None:
        self.each(function, count, heap, self._workspace.tray_address)

    def each(self, task: Callable[..., Any], n: int, *args: Argument) -> None:
        if n != 0:
            kernel = kernel_of(task, flatten(args, words := [n]), self._workspace.capability)
            self.launch(kernel, -(-n // THREADS_PER_BLOCK), THREADS_PER_BLOCK, words)

    def prepare(self, handle: int, threads: int) -> tuple[Any, int]:
        """For `launch`: a kernel that Numba has loaded, and how many blocks can run at once."""
        kernel, blocks = prepare(handle, threads)
        return kernel, blocks * self.processors

    def launch(self, kernel: Any, blocks: int, threads: int, words: list[int]) -> None:
        self._workspace.is_busy |= not self.is_queued
        self._workspace.launcher.launch(kernel, blocks, threads, self.stream, words)

    def keep_for_replays(self, kept: object) -> None:
        if self.is_captured:
            keep_with_graph(self.stream, kept)

    def wait(self) -> None:
        if self._workspace.is_busy and not self.is_queued:
            checked(driver.cuStreamSynchronize(self.stream))
            self._workspace.is_busy = False

    def uninterrupted(self, work: Callable[[], T]) -> T:
        context = int(checked(driver.cuCtxGetCurrent()))

        def in_this_context() -> T:
            with InContext(context):
                return work()

        return uninterrupted(in_this_context)

    def new_bytes(self, nbytes: int) -> int:
        if self.is_queued:
            self._requests += 1
            queues = self._workspace.queues
            return queues.take(self.stream, self.is_captured, self._requests, nbytes).address
        self._temporaries.append(loan := self._results.take(nbytes, anywhere=True))
        return loan.address

    def scratch(self, nbytes: int) -> int:
        if self.is_queued:
            return self.new_bytes(nbytes)
        if self._workspace.scratch is None or self._workspace.scratch.size < nbytes:
            self._workspace.scratch = self._results.take(nbytes, anywhere=True)
        return self._workspace.scratch.address

    def drop_spares(self) -> None:
        self._workspace.queues.drop()
        self._results.drop_spares()

    empty_idle_caches = staticmethod(empty_idle_caches)

    def new_room(self, nbytes: int, only_if_idle: bool = False) -> Any:
        loan = self._results.take_idle(nbytes) if only_if_idle else self._results.take(nbytes)
        if loan is not None:
            self._results.last_export = self._result_bytes = self._result_bytes + loan.size
        return loan

    def new_result(self, length: int, dtype: np.dtype[Any]) -> Located:
        loan = self.new_room(length * dtype.itemsize)
        return Located(lambda: loan.array((length,), dtype), loan.address)

    def wait_for_array(self, given: Any) -> None:
        if self.waits_for_one_stream:
            is_tensor = hasattr(given, "requires_grad")  # it names none, and may refuse to be asked
            named = None if is_tensor else given.__cuda_array_interface__.get("stream")
            if named is not None and named != self.stream:
                checked(driver.cuStreamSynchronize(named))

    def reaches(self, given: Any) -> bool:
        return hasattr(given, "__cuda_array_interface__")

    def locate(self, given: Any) -> Located:
        if self.reaches(given):
            array, dtype = cuda.as_cuda_array(given), getattr(given, "dtype", None)
            if isinstance(given, DeviceNDArray):
                array = given  # Numba's array interface leaves out a stride of 0
            elif isinstance(dtype, np.dtype) and dtype != array.dtype:
                array = array.view(dtype)  # Numba's array interface leaves out a record's fields
            return Located(lambda: array, int(array.__cuda_array_interface__["data"][0]))
        array = np.ascontiguousarray(given)
        self._temporaries.append(loan := self._results.take(array.nbytes, anywhere=True))
        self.write(loan.address, array)
        return Located(lambda: loan.array(array.shape, array.dtype), loan.address)
