"""Timing one launch, in microseconds."""

import time

from numba import cuda

_SPIN_NANOSECONDS = 1_000_000


def _spin():
    for _ in range(100):
        cuda.nanosleep(_SPIN_NANOSECONDS // 100)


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
