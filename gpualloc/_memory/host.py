"""Host memory, for the CPU back end and the simulator."""

import ctypes
import mmap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from .._base.errors import HeapExhaustedError
from .._base.interrupts import collect_garbage, uninterrupted, when_collected
from .._base.sizes import format_size
from .._compiler.link import tasks
from .._compiler.link.tasks import Argument
from .._compiler.link.units import version_of
from .._compiler.values.arrays import host_array
from .._compiler.values.handles import KernelArgument
from . import PATIENCE_SECONDS, Entry, Ints, Located, Work
from .backing import Backing
from .gauges import free_host_bytes
from .space import Space

_INDICES_AT_ONCE = 1024
_READ_AND_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


def cpu_threads() -> int:
    return int(numba.config.NUMBA_NUM_THREADS)


class HostRoom:
    def __init__(self, nbytes: int) -> None:
        self._bytes = np.empty(nbytes, np.uint8)
        self.address, self.size = self._bytes.ctypes.data, nbytes

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.ndarray(shape, dtype, self._bytes)


class HostSource:
    device: int | None = None
    patience = PATIENCE_SECONDS

    def __init__(self, compiled: bool) -> None:
        self._compiled = compiled

    def share_of_free(self, share: Fraction) -> int:
        return int(share * free_host_bytes())

    def why_it_cannot_grow(self) -> str:
        return ""

    def empty_idle_caches(self) -> None:
        collect_garbage()

    def largest_size(self) -> int:
        return free_host_bytes()

    def reserve_space(self, nbytes: int) -> tuple["HostMemory", Space]:
        try:
            memory = HostMemory(nbytes, self._compiled, is_usable=False)
        except OSError as error:
            raise HeapExhaustedError(
                f"cannot reserve {format_size(nbytes)} of addresses ({error.strerror}): "
                "give a smaller max_size"
            ) from None
        addresses = range(memory.address, memory.address + nbytes)
        space = Space(Backing("the host", mmap.PAGESIZE, addresses), is_for_a_gpu=False)
        when_collected(memory, lambda mapping=memory.mapping: space.close())  # type: ignore[misc]
        return memory, space

    def reserve(self, nbytes: int) -> "HostMemory":
        free, reason = free_host_bytes(), ""
        if nbytes > free:
            collect_garbage()
            free = free_host_bytes()
        if nbytes <= free:
            try:
                return HostMemory(nbytes, self._compiled)
            except OSError as error:
                reason = f", but the system refused ({error.strerror})"
        raise HeapExhaustedError(
            f"cannot reserve a heap of {format_size(nbytes)}: "
            f"{format_size(free)} of host memory is free{reason}"
        )


class HostMemory:
    def __init__(self, nbytes: int, compiled: bool, is_usable: bool = True) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        self.mapping = mmap.mmap(-1, nbytes, flags, _READ_AND_WRITE if is_usable else 0)
        self._compiled, self.address = compiled, np.frombuffer(self.mapping, np.uint8).ctypes.data

    def access(
        self,
        stream: Any,
        entry: Entry = Entry.PLAIN,
        all_streams: bool = False,
        afterwards: Callable[[], None] = lambda: None,
    ) -> "HostAccess":
        return HostAccess(self._compiled, afterwards)

    def can_wait(self, seconds: float | None = None) -> bool:
        return True

    def require_usable_by_kernels(self) -> None:
        pass

    require_closable = require_usable_by_kernels

    def view(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        return host_array(address, shape, dtype, owner=self)


class HostAccess:
    """A task that is interrupted has ended before the interrupt is passed on, or never began."""

    lanes = processors = 1
    device: int | None = None
    is_queued = False

    def __init__(self, compiled: bool, afterwards: Callable[[], None] = lambda: None) -> None:
        self._compiled, self.tray = compiled, (ctypes.c_int64 * 8)()
        self.tray_address = ctypes.addressof(self.tray)
        self._afterwards, self._temporaries = afterwards, list[Any]()

    def __enter__(self) -> "HostAccess":
        return self

    def __exit__(self, error: object, *details: object) -> None:
        if error is None:
            self._afterwards()

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        return host_array(address, (nbytes,), np.dtype(np.uint8)).copy()

    def read_words(self, address: int, count: int) -> list[int]:
        return (ctypes.c_int64 * count).from_address(address)[:]

    def write(self, address: int, data: NDArray[Any]) -> None:
        ctypes.memmove(address, data.ctypes.data, data.nbytes)

    def zero(self, address: int, nbytes: int) -> None:
        ctypes.memset(address, 0, nbytes)

    def repeat(self, address: int, stride: int, count: int, word: int) -> None:
        host_array(address, (count,), np.dtype(np.int64), stride)[:] = word

    def map(self, function: Work, heap: KernelArgument, values: Ints) -> Ints:
        results = np.array(values, np.int64)
        self._map_in_place(function, heap, results)
        return results

    def map_tray(self, function: Work, heap: KernelArgument, count: int) -> None:
        self._map_in_place(function, heap, np.asarray(self.tray)[:count])

    def _map_in_place(self, function: Work, heap: KernelArgument, values: Ints) -> None:
        def interpret() -> None:
            values[:] = [function(heap._handle, value) for value in values.tolist()]

        # Interpreted atomics share a lock that compiled threads know nothing of.
        if self._compiled:
            self.each(function, values.size, heap, values.ctypes.data)
        else:
            uninterrupted(interpret)

    def each(self, task: Callable[..., Any], n: int, *args: Argument) -> None:
        if not self._compiled:
            values = [getattr(argument, "_handle", argument) for argument in args]
            uninterrupted(lambda: [task(i, *values) for i in range(n)])
            return
        kind = tasks.flatten(args, flat := list[int]())
        run, words = tasks.for_cpu(version_of(task, kind)), np.array(flat, np.int64)
        if n <= _INDICES_AT_ONCE:
            run(0, n, words.ctypes.data)
            return
        threads = cpu_threads()
        step = max(n // (8 * threads), _INDICES_AT_ONCE)

        def run_part(start: int) -> None:
            run(start, min(start + step, n), words.ctypes.data)

        def run_all() -> None:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(run_part, range(0, n, step)))

        uninterrupted(run_all)

    def wait(self) -> None:
        pass

    drop_spares = wait
    empty_idle_caches = staticmethod(collect_garbage)
    uninterrupted = staticmethod(uninterrupted)

    def new_bytes(self, nbytes: int) -> int:
        self._temporaries.append(array := np.empty(nbytes, np.uint8))
        return int(array.ctypes.data)

    scratch = new_bytes

    def new_room(self, nbytes: int, only_if_idle: bool = False) -> HostRoom:
        return HostRoom(nbytes)

    def new_result(self, length: int, dtype: np.dtype[Any]) -> Located:
        return self.locate(np.empty(length, dtype))

    def wait_for_array(self, given: Any) -> None:
        pass

    def reaches(self, given: Any) -> bool:
        return not hasattr(given, "__cuda_array_interface__")

    def locate(self, given: Any) -> Located:
        array = np.asarray(given)
        return Located(lambda: array, array.ctypes.data)
