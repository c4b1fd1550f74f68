"""Starting the kernel that runs a call's rows, on each back end."""

import enum
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..._base.interrupts import finish
from ..._compiler.declare.row_kernels import RowKernel
from ..._compiler.values.gpu_arrays import GpuArray, gpu_array
from ..._compiler.values.handles import KernelArgument
from ..._compiler.values.launch_arguments import LaunchArguments, Recipe, type_from
from ..._engine.engine import HeapArgument
from ..._memory import Access
from ..._memory.host import cpu_threads
from ..._primitives.integers import log2
from ..exports.destinations import not_on_the_gpu
from ..exports.inputs import on_the_host
from .books import GPU_SHARDS_SHIFT, Job, most_groups
from .groups import THREADS_PER_BLOCK

_WARPS_PER_BLOCK = THREADS_PER_BLOCK // 32
_GPU_SHARDS, _SHARDS_A_CORE = 1 << GPU_SHARDS_SHIFT, 4
_OPEN_SLABS_BYTES = 16 << 20
_LEAST_HEAP_A_SHARD, _LEAST_HEAP_A_BLOCK = 1 << 20, 128 << 10
_FEW_ROWS, _WORTH_THREADS_SECONDS = 10_000, 5e-4
_AS_THEY_ARE = int, float, complex, np.generic, enum.Enum, tuple, KernelArgument


class Plan(NamedTuple):
    """The fields of a `Job` that depend only on the heap and its machine."""

    slab_bytes: int
    most_shards_shift: int
    fewest_groups_shift: int


@functools.lru_cache(64)
def plan_for(backend: str, max_size: int, processors: int) -> Plan:
    """A small heap gets fewer shards and smaller slabs, so that little of it lies idle in them."""
    shards = {"cuda": _GPU_SHARDS, "cpu": 2 * _SHARDS_A_CORE * cpu_threads() - 1}.get(backend, 2)
    shift = log2(min(shards, max_size // _LEAST_HEAP_A_SHARD))
    groups = 8 * processors if backend == "cuda" else 4 << shift
    return Plan(min(_OPEN_SLABS_BYTES, max_size // 32) >> shift, shift, log2(groups))


class Runner(Protocol):
    """It is made for one call, with that call's arguments, and compiles what they need."""

    def run(self, job: Job) -> None: ...
    def copy_back(self) -> None:
        """Once the rows have run: update the host's arrays from the copies that they used."""


def _host_array(value: Any, name: str) -> Any:
    if not hasattr(value, "__array__"):
        raise TypeError(f"{name} is a {type(value).__name__}, which a kernel cannot take")
    return on_the_host(value, name)


class OnGpu:
    def __init__(
        self, kernel: RowKernel, memory: Any, h: HeapArgument, names: list[str], values: Any
    ) -> None:
        self._memory, self._h, self._copies = memory, h, dict[int, tuple[Any, GpuArray]]()
        self._arguments = arguments = LaunchArguments(
            memory.device, self._upload, memory.wait_for_array
        )
        recipes = tuple(map(arguments.add, values, names))
        key = h._kind, memory.device, recipes
        if (found := kernel.loaded.get(key)) is None:
            found = kernel.loaded[key] = self._load(kernel, recipes)
        self._function: Any = found[0]
        self._resident_blocks: int = found[1]
        memory.keep_for_replays(kernel)

    def _load(self, kernel: RowKernel, recipes: tuple[Recipe, ...]) -> tuple[Any, int]:
        kinds = tuple(map(type_from, recipes))
        handle = kernel.gpu_function(self._h._numba_type_, Job, kinds)
        return self._memory.prepare(handle, THREADS_PER_BLOCK)  # type: ignore[no-any-return]

    def _upload(self, value: Any, name: str) -> GpuArray:
        if id(value) not in self._copies:
            array = _host_array(value, name)
            if self._memory.is_queued:
                raise not_on_the_gpu(name)
            copy = self._memory.locate(array)
            strides = copy.array.strides if array.ndim else ()
            facts = copy.address, array.shape, strides, array.dtype, None, not array.flags.writeable
            self._copies[id(value)] = array, GpuArray(*facts)
        return self._copies[id(value)][1]

    def run(self, job: Job) -> None:
        """It launches no more blocks than can run at once, nor many more than the groups need."""
        groups = most_groups(job)
        shards = min(1 << job.most_shards_shift, (groups >> 6) + 1)
        most = min(self._resident_blocks, self._h._engine.max_size // _LEAST_HEAP_A_BLOCK)
        blocks = max(min(groups // _WARPS_PER_BLOCK + 1 + shards, most), shards)
        words = [*self._h._words, *job, *self._arguments.words]
        self._memory.launch(self._function, blocks, THREADS_PER_BLOCK, words)

    def copy_back(self) -> None:
        for array, copy in self._copies.values():
            if not copy.is_read_only and array.size:
                data = self._memory.read(copy.address, array.nbytes)
                array[...] = data.view(array.dtype).reshape(array.shape)


def _for_the_host(value: Any, name: str) -> Any:
    if type(value) is tuple:
        return tuple(_for_the_host(each, name) for each in value)
    if gpu_array(value, name) is not None:
        raise TypeError(f"{name} is on a GPU, but the heap is in host memory")
    return value if isinstance(value, _AS_THEY_ARE) else _host_array(value, name)


def _shards_of(job: Job) -> list[Job]:
    rows = max(job.rows, 1)
    return [job._replace(shard=k) for k in range(1 << min(job.most_shards_shift, log2(rows)))]


class OnCpu:
    def __init__(
        self, kernel: RowKernel, memory: Access, h: HeapArgument, names: list[str], values: Any
    ) -> None:
        self._kernel, self._h = kernel, h
        self._arguments = tuple(map(_for_the_host, values, names))

    def run(self, job: Job) -> None:
        """Threads take a while to start, so a few rows are first tried without them."""
        kernel, jobs = self._kernel.for_cpu, _shards_of(job)

        def run_shard(job: Job) -> None:
            kernel(self._h, job, self._arguments)

        run_shard(job._replace(shard=len(jobs)))  # no such shard has rows, so this only compiles
        began = time.perf_counter()
        while (
            jobs and job.rows <= _FEW_ROWS and time.perf_counter() - began < _WORTH_THREADS_SECONDS
        ):
            run_shard(jobs.pop())
        if not jobs:
            return
        pool = ThreadPoolExecutor(cpu_threads())
        try:
            list(pool.map(run_shard, jobs))
        finally:  # no thread may outlast the call's memory
            finish(lambda: pool.shutdown(cancel_futures=True))

    def copy_back(self) -> None:
        pass


def _writable(value: Any) -> Any:
    """The simulator copies every array back."""
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value


class InSimulator(OnCpu):
    def __init__(
        self, kernel: RowKernel, memory: Access, h: HeapArgument, names: list[str], values: Any
    ) -> None:
        self._kernel, self._h, self._arguments = kernel, h, tuple(map(_writable, values))

    def run(self, job: Job) -> None:
        jobs = _shards_of(job)
        self._kernel.for_simulator[1, len(jobs)](self._h, jobs, *self._arguments)


RUNNERS: dict[str, Any] = {"cuda": OnGpu, "cpu": OnCpu, "simulator": InSimulator}
