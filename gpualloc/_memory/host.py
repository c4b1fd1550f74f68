"""Host memory, for the CPU back end and the simulator."""

import contextlib
import ctypes
import mmap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any

import numba
import numpy as np
import psutil
from numpy.typing import NDArray

from .._base.errors import HeapExhaustedError
from .._base.sizes import format_size
from .._compiler import tasks
from .._compiler.arrays import host_array
from .._compiler.handle_type import KernelArgument
from . import Ints, Located, Work

_INDICES_AT_ONCE = 1024


def free_host_bytes() -> int:
    """The memory that this process could take now, within its container's limit."""
    free = int(psutil.virtual_memory().available)
    # psutil knows nothing of containers. Outside one these files are missing, or say "max".
    with contextlib.suppress(OSError, IndexError, ValueError):
        group = Path("/sys/fs/cgroup")
        held = int((group / "memory.stat").read_text().split("anon ")[1].split()[0])
        free = min(free, int((group / "memory.max").read_text()) - held)
    return free


class HostSource:
    device: int | None = None

    def __init__(self, compiled: bool) -> None:
        self._compiled = compiled

    def share_of_free(self, share: Fraction) -> int:
        return int(share * free_host_bytes())

    def reserve(self, nbytes: int) -> "HostMemory":
        free, reason = free_host_bytes(), ""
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
    lanes = 1

    def __init__(self, nbytes: int, compiled: bool) -> None:
        self._mapping = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self._compiled = compiled
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))

    @contextlib.contextmanager
    def access(self, stream: Any, ahead: bool = False) -> Iterator["HostMemory"]:
        yield self

    def require_usable_by_kernels(self) -> None:
        pass

    def view(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        return host_array(address, shape, dtype, owner=self)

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

    def call(self, function: Work, heap: KernelArgument, value: int, by_warp: bool = False) -> int:
        return int(self.map(function, heap, np.array([value]))[0])

    def map(self, function: Work, heap: KernelArgument, values: Ints) -> Ints:
        # Interpreted atomics share a lock that compiled threads know nothing of.
        if not self._compiled:
            return np.array([function(heap._handle, value) for value in values.tolist()], np.int64)
        results = values.copy()
        self.each(function, results.size, heap, results.ctypes.data)
        return results

    def each(self, task: Callable[..., Any], n: int, *args: int | KernelArgument) -> None:
        if not self._compiled:
            for i in range(n):
                task(i, *(getattr(argument, "_handle", argument) for argument in args))
            return
        run, words = tasks.for_cpu(task), np.array(tasks.as_words(args), np.int64)
        if n <= _INDICES_AT_ONCE:
            run(0, n, words.ctypes.data)
            return

        def run_part(start: int) -> None:
            run(start, min(start + step, n), words.ctypes.data)

        threads = numba.config.NUMBA_NUM_THREADS
        step = max(n // (8 * threads), _INDICES_AT_ONCE)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run_part, range(0, n, step)))

    def wait(self) -> None:
        pass

    def new_bytes(self, nbytes: int) -> tuple[Any, int]:
        array = np.empty(nbytes, np.uint8)
        return array, array.ctypes.data

    def scratch(self, nbytes: int) -> int:
        self._scratch, address = self.new_bytes(nbytes)
        return address

    def new_result(self, length: int, dtype: np.dtype[Any]) -> Located:
        return self.locate(np.empty(length, dtype))

    def reaches(self, given: Any) -> bool:
        return True

    def locate(self, given: Any) -> Located:
        array = np.asarray(given)
        return Located(lambda: array, array.ctypes.data)
