"""The example programs, end to end, beside what people do without a heap.

A program's module has a class `Problem(settings)`. Its methods `on_heap(h, memory)`,
`padded(memory)` and `built_in(memory)`, and those in its dict `two_passes`, each return a function
that gives the result's digest, which is called outside the timing.
"""

import bisect
import functools
import statistics

import numpy as np

import gpualloc

from .. import isolated
from ..allocators import BUILT_IN
from ..row_programs import TWO_PASSES
from ..timing import median_wall_time, wall_time
from ..workloads import SHRINK, VoidFigureError
from . import dynamic_graph, neighbours, one_batch, sparse_product, steady_graph
from .memory import Memory

_MIB = 1 << 20
_HEAP_SIZES = [int(_MIB * 2 ** (k / 4)) for k in range(57)]
"""From 1 MiB to 16 GiB."""


def tables(settings, time_limit):
    for module in (neighbours, sparse_product, dynamic_graph):
        problem = module.Problem(settings)
        table, expected = _compare(problem, settings)
        if time_limit > 0:
            table[BUILT_IN] = _measure_built_in(module.Problem, expected, settings, time_limit)
        small = _compare(module.Problem(settings, SHRINK), settings)[0]
        yield problem.title, table | {f"small, {way}": row for way, row in small.items()}
    yield one_batch.table(settings)
    yield steady_graph.table(settings)


def _compare(problem, settings):
    memory = Memory(settings)
    expected = problem.two_passes[TWO_PASSES](memory)()
    size = _size_that_just_fits(problem, 2 * memory.nbytes, settings)
    del memory
    heaps = {"gpualloc": {}, f"gpualloc, {size / _MIB:,.0f} MiB heap": {"size": size}}
    table = {
        name: _measure(name, problem.on_heap, expected, settings, options)
        for name, options in heaps.items()
    }
    for name, method in (problem.two_passes | {"padding": problem.padded}).items():
        table[name] = _measure(name, method, expected, settings)
    return table, expected


def _size_that_just_fits(problem, guess, settings):
    """The search comes from above, because a run on a heap that is far too small is slow."""

    @functools.cache
    def fits(k):
        try:
            for _ in range(3):
                with gpualloc.heap.init(_HEAP_SIZES[k], backend=settings.backend) as h:
                    problem.on_heap(h, Memory(settings))
        except gpualloc.HeapExhaustedError:
            return False
        return True

    k = bisect.bisect(_HEAP_SIZES, guess)
    while not fits(k):
        k += 1
    while k > 0 and fits(k - 1):
        k -= 1
    # Whether the very smallest heap suffices can vary from run to run, so take the next.
    return _HEAP_SIZES[k + 1]


def _measure(name, method, expected, settings, options=None):
    """With `options` for `heap.init`, `method` takes such a heap before its memory."""

    def from_nothing():
        heaps = [] if options is None else [gpualloc.heap.init(backend=settings.backend, **options)]
        memory = Memory(settings)
        return method(*heaps, memory), heaps, memory  # these are all freed outside the timing

    def time_again():
        for h in heaps:
            h.reset()
        return wall_time(lambda: method(*heaps, Memory(settings, memory)), settings.backend)[0]

    cold = median_wall_time(from_nothing, settings)
    digest, heaps, memory = from_nothing()
    peak = sum(h.size for h in heaps) + memory.nbytes
    _require_same(digest(), expected, name)
    del digest  # so that the next export can use its memory
    warm = statistics.median(time_again() for _ in range(settings.rounds))
    return {"ms": cold / 1e3, "warm ms": warm / 1e3, "peak MiB": peak / _MIB}


def _measure_built_in(make_problem, expected, settings, time_limit):
    found = isolated.call(_on_built_in, time_limit, make_problem, settings)
    if not found:
        return {"ms": f"over {time_limit:g} s"}
    time, asked, digest = found
    _require_same(digest, expected, BUILT_IN)
    return {"ms": time / 1e3, "peak MiB": f"over {asked / _MIB:,.0f}"}


def _on_built_in(make_problem, settings, on_start):
    small = make_problem(settings, shrink=256)
    small.built_in(Memory(settings))  # compiles
    problem, memory = make_problem(settings), Memory(settings)
    on_start()
    time, digest = wall_time(lambda: problem.built_in(memory), settings.backend)
    digest = digest()
    return time, memory.nbytes, digest


def _require_same(digest, expected, name):
    if not all(np.allclose(a, b, 1e-12, 1e-6) for a, b in zip(digest, expected, strict=True)):
        raise VoidFigureError(f"{name} gave another result than counting and then filling")
