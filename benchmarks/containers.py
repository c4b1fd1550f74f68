"""Appending to the rows of a Ragged from many threads."""

import statistics

import numpy as np

import gpualloc

from .launch import for_each, to_host
from .requests import mix
from .timing import Stopwatch
from .workloads import HEAP_BYTES, VoidFigureError


def tables(settings, time_limit):
    with gpualloc.heap.init(HEAP_BYTES // settings.divisor, backend=settings.backend) as h:
        yield "Ragged.append of int32", _appends(h, settings)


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
