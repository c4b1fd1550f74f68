"""The workloads and the whole programs under numba-cuda-mlir, beside numba-cuda."""

import statistics
import timeit
from importlib.util import find_spec

import numpy as np

import gpualloc

from . import launch
from .allocators import GPUALLOC, allocator
from .compilers import mlir_compiler, under_mlir
from .row_programs import PROGRAMS, WRITER, counter, make_job
from .tables import total
from .timing import Stopwatch, medians_in_turns
from .whole_programs import measure as measure_steps
from .whole_programs import new_heap, whole_time
from .workloads import STANDARD, measure

_TURNS = 5


def tables(settings, time_limit):
    if settings.backend != "cuda" or not (find_spec("numba_cuda_mlir") and find_spec("cupy")):
        yield "Compilers", {"all": {"not run": "it needs a GPU, numba-cuda-mlir and CuPy"}}
        return
    yield "Each compiler: malloc plus free, µs", workloads(settings)
    yield "Each compiler: a writer's program, µs", programs(settings)
    yield "Each compiler: a launch, µs of Python", launches(settings)


def _under_each(figure, turns=1):
    def with_mlir():
        with under_mlir():
            return figure()

    old, new = medians_in_turns([figure, with_mlir], turns)
    return {"numba-cuda": old, "numba-cuda-mlir": new, "ratio": new / old}


def workloads(settings):
    tested = allocator(GPUALLOC, "cuda")
    return {
        name: _under_each(lambda workload=workload: total(measure(tested, workload, settings)))
        for name, workload in STANDARD.items()
    }


def programs(settings, names=tuple(PROGRAMS)):
    from numba_cuda_mlir import cuda

    table = {}
    with new_heap(settings) as h:
        for name in names:
            job = make_job(name, settings)
            # Each compiler gets the input in its own arrays, which it launches with soonest.
            jobs = {launch.compiler: job}
            jobs[mlir_compiler()] = job._replace(inputs=tuple(map(cuda.as_cuda_array, job.inputs)))

            def given(jobs=jobs):
                return jobs[launch.compiler], WRITER, h, settings

            table[f"{name}, only counting"] = _under_each(lambda: _counting(given()[0], settings))
            table[f"{name}, its kernel"] = _under_each(lambda: measure_steps(*given())["kernel"])
            table[name] = _under_each(lambda: whole_time(*given()), _TURNS)
    return table


def _counting(job, settings):
    """A kernel that does the program's own work and does not use gpualloc."""
    counts, stopwatch = (
        launch.to_backend(np.zeros(job.rows + 1, np.int64), "cuda"),
        Stopwatch("cuda"),
    )
    counter(job)(counts)
    return statistics.median(stopwatch.time(counter(job), counts) for _ in range(settings.rounds))


def launches(settings):
    def time(argument):
        kernel = launch.compiler.jit(lambda argument: None)[256, 32]
        return min(timeit.repeat(lambda: kernel(argument), number=500, repeat=5)) / 500 * 1e6

    with gpualloc.heap.init() as h:
        return {"an integer": _under_each(lambda: time(1)), "a heap": _under_each(lambda: time(h))}
