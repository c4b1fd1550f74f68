"""One pass into a Ragged beside counting and then filling, and what reading its rows costs.

Each function measures one thing and returns a dict, with times in microseconds:

    settings = Settings("cuda")
    with new_heap(settings) as h:
        compare(make_job("Cheap", settings), h, settings)
"""

import collections
import functools
import statistics
from importlib.util import find_spec

import numpy as np
from numba import cuda

import gpualloc
from kernels import common

from .row_programs import (
    PROGRAMS,
    TWO_PASSES,
    VARIANTS,
    WRITER,
    Steps,
    array_library,
    can_run,
    each_row,
    fill_ragged,
    make_job,
)
from .timing import Stopwatch, median_wall_time, medians_in_turns, wall_time
from .workloads import SHRINK, VoidFigureError

_TURNS = 7


def new_heap(settings):
    return gpualloc.heap.init(backend=settings.backend)


def tables(settings, time_limit):
    if settings.backend == "cuda" and not find_spec("cupy"):
        yield "Rows", {"all programs": {"not run": "counting and then filling needs CuPy"}}
        return
    jobs = {name: make_job(name, settings) for name in PROGRAMS}
    with new_heap(settings) as h:
        for name, job in jobs.items():
            yield f"{name}, {job.rows:,} rows; µs", compare(job, h, settings)
            small = make_job(name, settings, SHRINK)
            yield f"Small {name}, {small.rows:,} rows; µs", compare(small, h, settings)
        yield "Summing each row", {name: reading(job, h, settings) for name, job in jobs.items()}


def compare(job, h, settings, variants=tuple(VARIANTS)):
    """{variant: its figures}, with each whole time also over that of counting and then filling."""
    names = [name for name in dict.fromkeys([TWO_PASSES, *variants]) if can_run(name, job)]
    found = {name: measure(job, name, h, settings) for name in names}
    timers = [functools.partial(whole_time, job, name, h, settings) for name in names]
    wholes = medians_in_turns(timers, _TURNS)
    return {
        name: {"whole": whole, "÷ count, then fill": whole / wholes[0]} | found[name]
        for name, whole in zip(names, wholes, strict=True)
    }


def whole_time(job, variant, h, settings):
    return median_wall_time(lambda: VARIANTS[variant](job, h, Steps()), settings)


def measure(job, variant, h, settings):
    """A variant's memory and the time of each step, once its result has been checked."""
    run, xp = VARIANTS[variant], array_library(job.backend)
    expected = VARIANTS[TWO_PASSES](job, h, Steps())
    for found, right in zip(run(job, h, Steps()), expected, strict=True):
        if not xp.array_equal(xp.asarray(found), right):
            raise VoidFigureError(f"{variant} gave another CSR than counting and then filling")
    figures, steps = {}, _TimedSteps(h)
    for _ in range(settings.rounds):
        run(job, h, steps)
    if steps.used_bytes:
        figures["memory ÷ the CSR's"] = steps.used_bytes / sum(a.nbytes for a in expected)
    return figures | {name: statistics.median(times) for name, times in steps.times.items()}


class _TimedSteps(Steps):
    """Times kernels by events, and other steps by the host's clock until the GPU is idle."""

    def __init__(self, h):
        self.times, self.used_bytes = collections.defaultdict(list), 0
        self._h, self._stopwatch = h, Stopwatch(h.backend)

    def host(self, name, function, *arguments):
        if name == "export" and not self.used_bytes:
            self.used_bytes = self._h.occupancy().used_bytes
        time, result = wall_time(lambda: function(*arguments), self._h.backend)
        self.times[name].append(time)
        return result

    def kernel(self, name, launch, *arguments):
        self.times[name].append(self._stopwatch.time(launch, *map(_for_numba, arguments)))


def _for_numba(argument):
    """Numba waits for the GPU when it is given a CuPy array, which would spoil a kernel's time."""
    is_cupys = type(argument).__module__.startswith("cupy")
    return cuda.as_cuda_array(argument) if is_cupys else argument


def _sum_csr(i, sums, offsets, values):
    total = 0
    for k in range(offsets[i], offsets[i + 1]):
        total += values[k]
    sums[i] = total


def _sum_row(i, sums, r):
    total = 0
    for x in r.row(i):
        total += x
    sums[i] = total


def _sum_by_get(i, sums, r):
    total = 0
    for k in range(r.length(i)):
        total += r.get(i, k)
    sums[i] = total


READERS = {"r.row": _sum_row, "r.get": _sum_by_get}


def reading(job, h, settings, variant=WRITER, readers=tuple(READERS)):
    """A kernel that sums each of the rows that `variant` made, beside one that reads a CSR."""
    stopwatch = Stopwatch(h.backend)

    def time_sums(body, *rows):
        (sums,) = common.to_backend(h.backend, np.zeros(job.rows, np.int64))
        launch, rounds = each_row(body, h.backend), range(settings.rounds + 1)
        times = [stopwatch.time(launch, job.rows, sums, *map(_for_numba, rows)) for _ in rounds]
        return statistics.median(times[1:]), common.to_host(sums)[0]

    csr_time, expected = time_sums(_sum_csr, *VARIANTS[TWO_PASSES](job, h, Steps()))
    figures = {"CSR, µs": csr_time}
    with fill_ragged(variant, job, h, Steps()) as r:
        for name in readers:
            time, sums = time_sums(READERS[name], r)
            if not np.array_equal(sums, expected):
                raise VoidFigureError(f"{name} gave other sums than the CSR")
            figures |= {f"{name}, µs": time, f"{name} ÷ CSR": time / csr_time}
    return figures
