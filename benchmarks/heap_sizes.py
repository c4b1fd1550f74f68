"""Heaps of everyday size, a heap that grows, and what it costs to use the blocks."""

import functools
import statistics
from dataclasses import replace

import numpy as np
from numba import cuda

import gpualloc
from gpualloc import heap_calloc, heap_free, heap_malloc, heap_view
from kernels.sum_squares import sum_squares

from . import kernels, requests
from .allocators import GPUALLOC, address_of, allocator
from .launch import for_each, to_backend, to_host
from .tables import total
from .timing import Stopwatch, wall_time
from .workloads import HEAP_BYTES, SMALL, N, VoidFigureError, Workload, measure_on

GROWTH = Workload(4080, blocks=2 * N, request=requests.up_to)
"""It asks for 4 GiB in all."""


def tables(settings, time_limit):
    yield "Small heaps, µs", small_heaps(settings)
    yield "A heap that grows", growth(settings)
    yield "Using the blocks, µs", using_blocks(settings)


def _new_heap(settings, size):
    """With no size, it is the default heap."""
    return gpualloc.heap.init(size and size // settings.divisor, backend=settings.backend)


def _scaled(workload, settings):
    return replace(workload, blocks=workload.blocks // settings.divisor)


def _measure(h, workload, settings):
    return measure_on(h, allocator(GPUALLOC, h.backend), _scaled(workload, settings), settings)


def small_heaps(settings):
    table = {}
    for label, (size, workload) in SMALL.items():
        for row, nbytes in {"that heap": size, "16 GiB": HEAP_BYTES, "no size": None}.items():
            with _new_heap(settings, nbytes) as h:
                table.setdefault(row, {})[label] = total(_measure(h, workload, settings))
    return table


def growth(settings):
    blocks = _scaled(GROWTH, settings).blocks
    asked = int(requests.sizes_of(GROWTH.request, blocks, GROWTH.size).sum())
    with _new_heap(settings, None) as h:
        growing, reached = _measure(h, GROWTH, settings), h.size
        trim_time, _ = wall_time(h.trim, h.backend)
        trimmed = h.size
    with gpualloc.heap.init(reached, backend=settings.backend) as h:
        fixed = _measure(h, GROWTH, settings)
    figures = {
        "first round, ms": total(growing, "first") / 1e3,
        "size reached ÷ bytes asked for": reached / asked,
        "later rounds, µs": total(growing),
        "later rounds ÷ a fixed heap's": total(growing) / total(fixed),
        "trim(), ms": trim_time / 1e3,
        "size after trim(), MiB": trimmed / 2**20,
    }
    return {label: {"figure": figure} for label, figure in figures.items()}


def _write(i, addresses, sizes):
    block = heap_view(addresses[i], sizes[i] // 4, np.int32)
    for k in range(block.size):
        block[k] = k


def _read(i, addresses, sizes, bad):
    block, wrong = heap_view(addresses[i], sizes[i] // 4, np.int32), 0
    for k in range(block.size):
        wrong |= block[k] ^ k
    if wrong:
        bad[0] = 1


def _median(settings, stopwatch, launch, *arguments, after=lambda: None):
    times = []
    for _ in range(settings.rounds + 1):
        times.append(stopwatch.time(launch, *arguments))
        after()
    return statistics.median(times[1:])


def using_blocks(settings):
    """Each thread writes all of its own block, and a second kernel reads it."""
    backend, n = settings.backend, N // settings.divisor
    time = functools.partial(_median, settings, Stopwatch(backend))
    sizes, table = requests.sizes_of(requests.up_to, n, 256), {}
    sizes_there, bad = to_backend(sizes, backend), to_backend(np.zeros(1, np.int64), backend)

    def write_and_read(addresses):
        row = {"write": time(for_each(_write, backend), n, addresses, sizes_there)}
        row["read"] = time(for_each(_read, backend), n, addresses, sizes_there, bad)
        if to_host(bad)[0]:
            raise VoidFigureError("a block was overwritten")
        return row

    offsets = np.cumsum(sizes // 4) - sizes // 4
    packed = to_backend(np.zeros(offsets[-1] + 64, np.int32), backend)
    table["a packed array"] = write_and_read(to_backend(address_of(packed) + 4 * offsets, backend))
    for label, size in {"1 GiB": 1 << 30, "16 GiB": HEAP_BYTES, "no size": None}.items():
        with _new_heap(settings, size) as h:
            table[label] = _first_program(h, n, time) if backend == "cuda" else {}
            h.reset()
            addresses = to_backend(np.zeros(n, np.int64), backend)
            kernels.allocate(heap_malloc, requests.up_to, backend)(n, h, addresses, 256)
            h.check()
            table[label] |= write_and_read(addresses)
            h.reset()
            table[label]["calloc"] = _calloc_time(h, settings, time)
    return table


def _first_program(h, n, time):
    counts = cuda.to_device(np.arange(n) % 100)
    launch = sum_squares[-(-counts.size // 256), 256]
    figure = time(launch, h, counts, cuda.device_array_like(counts))
    h.check()
    return {"sum_squares.py": figure}


def _calloc(i, h, addresses, nbytes):
    addresses[i] = heap_calloc(h, nbytes)


def _calloc_time(h, settings, time):
    """Each of 256 threads, which are one block of threads, asks for 1 MiB."""
    addresses = to_backend(np.zeros(256, np.int64), h.backend)
    release = functools.partial(kernels.release(heap_free, h.backend), 256, h, addresses)
    arguments = 256, h, addresses, (1 << 20) // settings.divisor
    figure = time(for_each(_calloc, h.backend), *arguments, after=release)
    h.check()
    return figure
