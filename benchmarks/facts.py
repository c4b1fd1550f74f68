"""What a run was made on, and gpualloc's fixed costs there."""

import platform
import statistics
import subprocess
import time
import timeit
from importlib import metadata

import numba
import numpy as np
from numba import cuda, typeof

import gpualloc

from . import kernels, requests
from .allocators import STRATEGIES, allocator
from .launch import to_backend
from .workloads import HEAP_BYTES


def machine(backend):
    versions = {name: metadata.version(name) for name in ("numba", "numba-cuda", "numpy")}
    versions = {"gpualloc": gpualloc.__version__, "python": platform.python_version(), **versions}
    if backend != "cuda":
        card = f"no GPU: {platform.machine()} CPU, {numba.config.NUMBA_NUM_THREADS} threads"
        return {"card": card, "versions": versions | {"libc": " ".join(platform.libc_ver())}}
    from numba.cuda.cudadrv.runtime import runtime

    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    versions["driver"] = subprocess.check_output(query, text=True).split()[0]
    versions["CUDA"] = ".".join(map(str, runtime.get_version()))
    name = cuda.get_current_device().name
    return {"card": name.decode() if isinstance(name, bytes) else name, "versions": versions}


def fixed_costs(settings):
    """{allocator: {cost: figure}}"""
    costs = {name: _heap_costs(settings, name) for name in STRATEGIES}
    if settings.backend == "cuda":
        for name, strategy in STRATEGIES.items():
            costs[name] |= _kernel_costs(strategy)
    return costs


def _heap_costs(settings, name):
    new_heap = allocator(name, settings.backend).open
    times = []
    for _ in range(settings.rounds + 1):
        began = time.perf_counter()
        h = new_heap(HEAP_BYTES // settings.divisor)
        times.append(time.perf_counter() - began)
        h.close()
    costs = {"heap.init, ms": 1e3 * statistics.median(times[1:])}
    for mib in (64, max(HEAP_BYTES // settings.divisor >> 20, 64)):
        with new_heap(mib << 20) as h:
            costs[f"bookkeeping of {mib} MiB, %"] = 100 - 100 * h.occupancy().free_bytes / h.size
    return costs


def _kernel_costs(strategy):
    costs, addresses = {}, to_backend(np.zeros(1, np.int64), "cuda")
    with gpualloc.heap.init("1MiB", strategy=strategy) as h:
        for name, launch, arguments in (
            ("malloc", kernels.allocate(gpualloc.heap_malloc, requests.fixed, "cuda"), (16,)),
            ("Mixed malloc", kernels.allocate(gpualloc.heap_malloc, requests.mixed, "cuda"), (16,)),
            ("free", kernels.release(gpualloc.heap_free, "cuda"), ()),
        ):
            launch(0, h, addresses, *arguments)
            (compiled,) = (k for s, k in launch.kernel.overloads.items() if s[1][0] == typeof(h))
            costs[f"{name} kernel, registers"] = compiled.regs_per_thread
            costs[f"{name} kernel, local bytes"] = compiled.local_mem_per_thread
        costs["launch with an integer, µs of Python"] = _launch_time(1)
        costs["launch with a heap, µs of Python"] = _launch_time(h)
    return costs


def _launch_time(argument):
    launch = cuda.jit(lambda argument: None)[256, 32]
    return min(timeit.repeat(lambda: launch(argument), number=500, repeat=5)) / 500 * 1e6
