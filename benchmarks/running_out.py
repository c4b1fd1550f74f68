"""A kernel whose requests are refused, beside the same kernel when they are served."""

import contextlib
import statistics

import numpy as np

import gpualloc
from gpualloc import Ragged, heap_list, heap_malloc

from .launch import for_each, to_backend
from .requests import mix
from .timing import Stopwatch

_LARGE, _ROOM = 4 << 30, 64 << 20
HEAPS = {
    "at max_size": ({}, {"max_size": _ROOM}),
    "a small fixed heap": ({"size": _LARGE}, {"size": _ROOM}),
    "a fixed heap, nearly full": ({"size": _LARGE}, {"size": _LARGE, "taken": _LARGE - 2 * _ROOM}),
}
"""The heap that serves a kernel, and the one that refuses most of its requests."""


def _malloc(i, h, out, nbytes):
    out[i] = heap_malloc(h, nbytes)


def _malloc_mixed(i, h, out, nbytes):
    out[i] = heap_malloc(h, 16 + mix(i) % nbytes)


def _write(i, r, out, n):
    w = r.writer(i)
    for k in range(n):
        w.append(k)
    w.close()


def _write_some(i, r, out, n):
    w = r.writer(i)
    for k in range(4 * n):
        if mix(i + k) & 3 == 0:
            w.append(k)
    w.close()


def _append(i, r, out, n):
    for k in range(n):
        r.append(i, k)


def _list(i, h, out, n):
    items = heap_list(h, np.int32)
    for k in range(n):
        items.append(k)


KERNELS = {
    "malloc, 1 KiB": (_malloc, 1 << 20, 1024),
    "malloc, mixed": (_malloc_mixed, 1 << 20, 2048),
    "malloc, 512 KiB": (_malloc, 4096, 1 << 19),
    "writer, long rows": (_write, 1 << 16, 2500),
    "writer, short rows": (_write, 1 << 20, 150),
    "writer, filtering": (_write_some, 1 << 20, 100),
    "r.append": (_append, 1 << 20, 150),
    "list": (_list, 1 << 18, 500),
}
"""The body, its threads, and the bytes or items that each asks for."""


def tables(settings, time_limit):
    yield "Running out, refused ÷ served", running_out(settings)


def time_on(heap_sizes, body, threads, amount, settings):
    sizes = {name: max(size // settings.divisor, 1 << 20) for name, size in heap_sizes.items()}
    threads, stopwatch, times = max(threads // settings.divisor, 1), Stopwatch(settings.backend), []
    out = to_backend(np.zeros(threads, np.int64), settings.backend)
    taken = sizes.pop("taken", 0)
    with gpualloc.heap.init(backend=settings.backend, **sizes) as h:
        for _ in range(min(settings.rounds, 3) + 1):
            h.malloc(min(taken, h.occupancy().largest_free_block))
            has_rows = body in (_write, _write_some, _append)
            with Ragged(h, threads, np.int32) if has_rows else contextlib.nullcontext(h) as target:
                times.append(
                    stopwatch.time(for_each(body, h.backend), threads, target, out, amount)
                )
            h.check(exhaustion=False)
            h.reset()
    return statistics.median(times[1:])


def running_out(settings):
    return {
        label: {
            kind: time_on(refusing, *kernel, settings) / time_on(serving, *kernel, settings)
            for kind, (serving, refusing) in HEAPS.items()
        }
        for label, kernel in KERNELS.items()
    }
