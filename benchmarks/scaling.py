"""gpualloc where allocators tend to slow down. Each function returns {label: figure}."""

import statistics
from dataclasses import replace

import numpy as np
from numba import cuda

from gpualloc import HeapExhaustedError, heap_free, heap_malloc, heap_view

from . import kernels, requests
from .allocators import GPUALLOC, allocator
from .launch import for_each, to_backend, to_host
from .timing import Stopwatch
from .workloads import HEAP_BYTES, STANDARD, N, Workload, fixed_name, measure, measure_on

SWEEP = (16, 48, 80, 100, 176, 240, 256, 400, 1000, 1050, 1500, 2048, 3000, 5000, 6000, 7000, 8192)


def _measure(workload, settings, heap_bytes=HEAP_BYTES):
    return measure(allocator(GPUALLOC, settings.backend), workload, settings, heap_bytes)


def _measure_on(h, workload, settings):
    workload = replace(workload, blocks=workload.blocks // settings.divisor)
    return measure_on(h, allocator(GPUALLOC, settings.backend), workload, settings)


def _new_heap(settings, heap_bytes=HEAP_BYTES):
    return allocator(GPUALLOC, settings.backend).open(heap_bytes // settings.divisor)


def fixed_sizes(settings):
    return {fixed_name(size): _measure(Workload(size), settings) for size in SWEEP}


def lanes(settings):
    return {
        "one active lane a warp": _measure(Workload(64, every=32), settings),
        "32 sizes a warp": _measure(Workload(16, request=requests.one_size_a_lane), settings),
    }


def threads(settings):
    return {f"2^{k}": _measure(Workload(64, blocks=1 << k), settings) for k in range(20, 25)}


def small_heaps(settings):
    """Many size classes at once, where they have few columns and must share them."""
    return {
        f"{name}, {gib} GiB": _measure(STANDARD[name], settings, gib << 30)
        for name in ("Mixed", "Churn")
        for gib in (2, 4, 16)
    }


def heap_sizes(settings):
    figures = {}
    for gib in (2, 4, 16, 64, 100):
        try:
            figures[f"{gib} GiB"] = _measure(Workload(64), settings, gib << 30)
        except HeapExhaustedError as error:
            figures[f"{gib} GiB"] = {"void": str(error)}
    return figures


def ageing(settings):
    """Three workloads on a new heap, and on the same heap after a thousand rounds of Churn."""
    backend, n = settings.backend, STANDARD["Churn"].blocks // settings.divisor
    scratch = [to_backend(np.zeros(count, np.int64), backend) for count in (n, 1)]
    names = ("64 B", "Mixed", "Churn")
    with _new_heap(settings) as h:
        figures = {f"{name}, new": _measure_on(h, STANDARD[name], settings) for name in names}
        for _ in range(1000 // settings.divisor):
            kernels.churn(heap_malloc, heap_free, backend, stamped=False)(n, h, *scratch)
        return figures | {
            f"{name}, aged": _measure_on(h, STANDARD[name], settings) for name in names
        }


def _empty(n, backend):
    return (cuda.device_array if backend == "cuda" else np.empty)(n, np.int64)


def fill(h, size, backend):
    """Take every block of `size`, and return the addresses."""
    addresses = _empty(h.capacity(size), backend)
    kernels.allocate(heap_malloc, requests.fixed, backend)(addresses.size, h, addresses, size)
    h.check()
    return addresses


def _free_a_tenth(i, h, addresses):
    if requests.mix(i) % 10 == 0:
        heap_free(h, addresses[i])


def nearly_full(settings):
    """The heap is filled with one size, and a random tenth of the blocks is freed."""
    figures = {}
    for size in (64, 256, 1024):
        figures[f"{fixed_name(size)}, empty"] = _measure(Workload(size), settings)
        with _new_heap(settings) as h:
            addresses = fill(h, size, settings.backend)
            for_each(_free_a_tenth, settings.backend)(addresses.size, h, addresses)
            figures[f"{fixed_name(size)}, 90% full"] = _measure_on(h, Workload(size), settings)
    return figures


def _repeated(settings, step, launch, *arguments):
    launch(0, *arguments[1:])
    stopwatch = Stopwatch(settings.backend)
    first, *later = [stopwatch.time(launch, *arguments) for _ in range(settings.rounds + 1)]
    return {
        "first": {step: first},
        "median": {step: statistics.median(later)},
        "rounds": len(later),
    }


def full(settings):
    """Requests that all get NULL, on a 2 GiB heap full of 64 B blocks."""
    backend, n = settings.backend, N // settings.divisor
    figures = {"64 B, success": _measure(Workload(64), settings, 2 << 30)}
    addresses = _empty(n, backend)
    allocate = kernels.allocate(heap_malloc, requests.fixed, backend)
    with _new_heap(settings, 2 << 30) as h:
        fill(h, 64, backend)
        for size in (64, 5000, 1 << 20):
            figure = _repeated(settings, "malloc", allocate, n, h, addresses, size)
            assert not to_host(addresses).any()
            figures[f"{fixed_name(size)}, NULL"] = figure
    return figures


def _write_block(i, addresses, words):
    block = heap_view(addresses[i], words, np.int64)
    for k in range(words):
        block[k] = i


def writing(settings):
    """Each thread writes all of its block, against the same on one plain array."""
    backend, n, figures = settings.backend, N // settings.divisor, {}
    write = for_each(_write_block, backend)
    for size in (16, 64, 256, 1024):
        with _new_heap(settings) as h:
            blocks = _empty(n, backend)
            kernels.allocate(heap_malloc, requests.fixed, backend)(n, h, blocks, size)
            rows = to_backend(h.malloc(n * size) + size * np.arange(n), backend)
            for label, addresses in (("blocks", blocks), ("array", rows)):
                figure = _repeated(settings, "kernel", write, n, addresses, size // 8)
                figures[f"{fixed_name(size)}, {label}"] = figure
    return figures


EXPERIMENTS = (
    fixed_sizes,
    lanes,
    threads,
    heap_sizes,
    small_heaps,
    ageing,
    nearly_full,
    full,
    writing,
)
