"""`collect` on the programs that give int32 items, beside counting and then filling."""

import functools
import statistics
import time

import numpy as np
from numba import cuda

from gpualloc import collect
from gpualloc._containers.collect import books
from kernels import common

from .. import row_programs
from ..launch import device_function
from ..row_programs import TWO_PASSES, VARIANTS, Job, Steps, array_library
from ..workloads import SHRINK, VoidFigureError
from .timing import beside, whole_times


def _lengths_given(keep):
    def scan(i, out, at, inputs):
        (lengths,) = inputs
        for j in range(lengths[i]):
            keep(out, at, j)
            at += 1
        return at

    return scan


def _filtering(keep):
    """As Cheap, but row i has `lengths[i]` candidates."""

    def scan(i, out, at, inputs):
        lengths, numbers = inputs
        for j in range(i, i + lengths[i]):
            if numbers[j] < 1 << 28:
                keep(out, at, j)
                at += 1
        return at

    return scan


def _shaped(make_lengths):
    def make(rows):
        lengths = make_lengths(rng := np.random.default_rng(0), rows).astype(np.int32)
        return lengths, rng.integers(0, 1 << 30, rows + lengths.max(), np.int32)

    return make


def _one_huge_row(rng, rows):
    return np.where(np.arange(rows) == rows // 3, rows, rng.integers(0, 32, rows))


_SHAPES = {
    "Heavy tails": (1 << 20, lambda rng, rows: np.minimum(20 * rng.pareto(1.2, rows), 50_000)),
    "Mostly empty": (10**7, lambda rng, rows: 160 * (rng.random(rows) < 0.01)),
    "One huge row": (1 << 20, _one_huge_row),
    "Few long rows": (256, lambda rng, rows: rng.integers(0, 200_000, rows)),
}
_PROGRAMS = row_programs.PROGRAMS | {
    f"Small, {rows:,} rows": (row_programs.small, rows, row_programs.small_input)
    for rows in row_programs.SMALL_ROWS
}
_PROGRAMS["Flat"] = (
    _lengths_given,
    10**7,
    lambda n: (np.random.default_rng(0).integers(0, 4, n, np.int32),),
)
_PROGRAMS |= {name: (_filtering, n, _shaped(make)) for name, (n, make) in _SHAPES.items()}
_PROGRAMS |= {
    f"{name}, small": (scanner, rows // SHRINK, make_inputs)
    for name, (scanner, rows, make_inputs) in _PROGRAMS.items()
    if not name.startswith("Small")
}
NAMES = tuple(_PROGRAMS)


@functools.cache
def collector(scanner, backend):
    """It runs the same device function as the rival does."""
    scan = device_function(scanner(device_function(row_programs.append, backend)), backend)

    @collect(np.int32)
    def rows(i, out, inputs):
        scan(i, out, 0, inputs)

    return rows


def make_job(name, settings):
    scanner, rows, make_inputs = _PROGRAMS[name]
    rows, backend = max(rows // settings.divisor, 1), settings.backend
    return Job(scanner, rows, common.to_backend(backend, *make_inputs(rows)), backend)


def require_equal(found, expected, backend):
    xp = array_library(backend)
    if not all(xp.array_equal(xp.asarray(a), b) for a, b in zip(found, expected, strict=True)):
        raise VoidFigureError("collect gave another result than its rival")


def compare(name, h, settings):
    job = make_job(name, settings)
    rival = functools.partial(VARIANTS[TWO_PASSES], job, h, Steps())
    own = functools.partial(collector(job.scanner, h.backend).csr, job.rows, job.inputs, heap=h)
    require_equal(own(), expected := rival(), h.backend)
    memory = {}
    if h.backend == "cuda":  # on the CPU, a call's books have gone when it returns
        memory["memory ÷ the result's"] = working_bytes(h) / sum(each.nbytes for each in expected)
    return beside(rival, own, settings) | memory


def working_bytes(h):
    """What the last call took from the heap."""
    with h._engine.access(None) as memory:
        shards = books.cleared_bytes(books.GPU_SHARDS_SHIFT)[0]
        start = memory.scratch(1) + shards
        places = (books.shard_address(start, k) for k in range(1 << books.GPU_SHARDS_SHIFT))
        return sum(memory.read_words(each + books.TAKEN, 1)[0] for each in places)


@collect(np.float32)
def _below(i, out, numbers, limit):
    if numbers[i] < limit:
        out.append(numbers[i])


def filters(h, settings):
    """Beside `a[a < limit]` of CuPy or NumPy."""
    xp, found = array_library(h.backend), {}
    for size in (10**4, 10**7 // settings.divisor):
        numbers = xp.asarray(np.random.default_rng(0).random(size, np.float32))
        for share in map(np.float32, (0.01, 0.5)):
            rival = functools.partial(lambda a, limit: a[a < limit], numbers, share)
            own = functools.partial(_below.flat, size, numbers, share, heap=h)
            require_equal([own()], [rival()], h.backend)
            found[f"{share:.0%} of {size:,}"] = beside(rival, own, settings)
    return found


def scaling(h, settings):
    """The time for ten times the rows, or ten times the items in each, over that for the first."""
    rows, run = (1 << 21) // settings.divisor, collector(_lengths_given, h.backend).csr
    calls = []
    for n, mean in ((rows, 50), (10 * rows, 50), (rows, 500)):
        inputs = common.to_backend(h.backend, np.arange(n, dtype=np.int32) * 7 % (2 * mean))
        calls.append(functools.partial(run, n, inputs, heap=h))
    first, *others = (whole_times([call], settings)[0] for call in calls)
    names = "ten times the rows", "ten times the items"
    return {
        name: {"µs": us, "÷ the first": us / first} for name, us in zip(names, others, strict=True)
    }


def tiny_calls(h):
    """The host's time for a call, which for all but the last includes its wait for the GPU."""
    xp, run = array_library("cuda"), collector(_lengths_given, "cuda")
    inputs = (cuda.to_device(np.arange(100, dtype=np.int32) % 4),)
    queued = {"out": xp.empty(400, np.int32), "count": xp.zeros(1, np.int64)}
    calls = {"csr": (run.csr, {}), "flat": (run.flat, {}), "flat with count=": (run.flat, queued)}

    def microseconds(method, options):
        cuda.synchronize()
        began = time.perf_counter()
        method(100, inputs, heap=h, **options)
        return (time.perf_counter() - began) * 1e6

    return {
        name: {"µs": statistics.median(microseconds(*call) for _ in range(500))}
        for name, call in calls.items()
    }
