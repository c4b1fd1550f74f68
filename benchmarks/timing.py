"""Timing one launch, or a whole call, in microseconds."""

import statistics
import time

from numba import cuda

from gpualloc._compiler.runtime import free_numbas_garbage

from .launch import wait

_SPIN_NANOSECONDS = 1_000_000


def _spin():
    for _ in range(100):
        cuda.nanosleep(_SPIN_NANOSECONDS // 100)


def wall_time(function, backend):
    """(microseconds until the GPU is idle again, the result). Earlier garbage is freed first."""
    if backend == "cuda":
        free_numbas_garbage()
    wait(backend)
    began = time.perf_counter()
    result = function()
    wait(backend)
    return (time.perf_counter() - began) * 1e6, result


def median_wall_time(function, settings):
    """Of the rounds after the first."""
    times = [wall_time(function, settings.backend)[0] for _ in range(settings.rounds + 1)]
    return statistics.median(times[1:])


def medians_in_turns(figures, turns):
    """The median of what each function returns. The host's speed drifts, so they take turns."""
    found = [[figure() for figure in figures] for _ in range(turns)]
    return [statistics.median(each) for each in zip(*found, strict=True)]


class Stopwatch:
    def __init__(self, backend):
        self._on_gpu = backend == "cuda"
        if self._on_gpu:
            self._spin = cuda.jit(_spin)[1, 1]
            self._events = cuda.event(), cuda.event()
            self._spin()

    def time(self, launch, *arguments):
        if not self._on_gpu:
            began = time.perf_counter()
            launch(*arguments)
            return (time.perf_counter() - began) * 1e6
        # The GPU is kept busy while Python queues the launch, whose cost then stays out.
        start, stop = self._events
        self._spin()
        start.record()
        launch(*arguments)
        stop.record()
        stop.synchronize()
        return cuda.event_elapsed_time(start, stop) * 1e3
