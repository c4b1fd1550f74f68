"""Appending to a Ragged, and exporting it."""

import statistics

import numpy as np
from cuda.bindings import driver
from numba import cuda

import gpualloc
from gpualloc._compiler.launch import for_each, to_backend, to_host

from .allocators import address_of
from .requests import mix
from .timing import Stopwatch, median_wall_time
from .workloads import HEAP_BYTES, N, VoidFigureError


def tables(settings, time_limit):
    with gpualloc.heap.init(HEAP_BYTES // settings.divisor, backend=settings.backend) as h:
        yield "Ragged.append of int32", _appends(h, settings)
        yield "Ragged.to_csr", _exports(h, settings)


def _append_one(i, r):
    r.append(mix(i) % len(r), i)


def _appends(h, settings):
    table, stopwatch = {}, Stopwatch(h.backend)
    shapes = [(rows, 4 * rows) for rows in (10**6, 10**7)] + [(1, 10**k) for k in (6, 7, 8)]
    for rows, items in shapes:
        rows, items, times = max(rows // settings.divisor, 1), items // settings.divisor, []
        for _ in range(settings.rounds + 1):
            h.reset()
            r = gpualloc.Ragged(h, rows, np.int32)
            times.append(stopwatch.time(for_each(_append_one, h.backend), items, r))
        if to_host(r.to_csr()[1]).sum(dtype=np.int64) != items * (items - 1) // 2:
            raise VoidFigureError("an item was lost")
        time = statistics.median(times[1:])
        table[f"{items:,} threads, {rows:,} row{'s' * (rows > 1)}"] = {
            "µs": time,
            "ns an item": 1e3 * time / items,
            "heap bytes an item": h.occupancy().used_bytes / items,
        }
    return table


def _append_to_own_row(i, r, rows):
    r.append(rows[i], i)


def _exports(h, settings):
    table, rng, n = {}, np.random.default_rng(0), N // settings.divisor
    even, skewed = rng.integers(50, 151, n), (10 * (1 + rng.pareto(1.05, n))).astype(int)
    for name, counts in (("50 to 150 items a row", even), ("skewed", skewed)):
        rows = to_backend(np.repeat(np.arange(n, dtype=np.int32), counts), h.backend)
        for dtype in (np.dtype(np.int32), np.dtype(np.int64)):
            h.reset()
            r = gpualloc.Ragged(h, n, dtype)
            for_each(_append_to_own_row, h.backend)(rows.size, r, rows)
            label = f"{name}, the longest {counts.max():,}; {rows.size:,} {dtype}"
            table[label] = _export_beside_a_copy(r, counts, settings)
    return table


def _export_beside_a_copy(r, counts, settings):
    (offsets, values), (_, target) = r.to_csr(), r.to_csr()
    if not np.array_equal(np.diff(to_host(offsets)), counts):
        raise VoidFigureError("a row has the wrong length")
    on_gpu, stopwatch = settings.backend == "cuda", Stopwatch(settings.backend)

    def copy(target):
        return target.copy_to_device(values) if on_gpu else np.copyto(target, values)

    def copy_to_new():
        copy((cuda.device_array if on_gpu else np.empty)(values.shape, values.dtype))

    export = median_wall_time(r.to_csr, settings)
    copies = {
        "copy to a new array": median_wall_time(copy_to_new, settings),
        "copy": median_wall_time(lambda: copy(target), settings),
    }
    if on_gpu:
        places = address_of(target), address_of(values), values.nbytes, 0
        copies["copy's GPU time"] = min(
            stopwatch.time(driver.cuMemcpyDtoDAsync, *places) for _ in "abc"
        )
    return {"µs": export} | {f"÷ {name}": export / time for name, time in copies.items()}
