"""A `Ragged` in a loop of steps, on a GPU: small kernels, and exports of records."""

import functools
import statistics
from importlib.util import find_spec

import numpy as np
from numba import cuda

from gpualloc import Ragged, heap_free, heap_list, heap_malloc

from .. import row_programs
from ..launch import device_function
from ..timing import Stopwatch
from ..workloads import VoidFigureError
from .timing import whole_times

_THREADS, _ROWS = 256, (100, *row_programs.SMALL_ROWS)
_PARTICLE = np.dtype([("pt", "f4"), ("eta", "f4"), ("phi", "f4"), ("charge", "i4")])


def _kernels():
    """{label: a kernel `(r, h, padded, inputs)`}. All but the last do the work of Small."""
    scan, scan_to_row, scan_to_array = (
        device_function(row_programs.small(device_function(keep, "cuda")), "cuda")
        for keep in (row_programs.append, row_programs.append_to_row, row_programs.put)
    )

    def writer(r, h, padded, inputs):
        i = cuda.grid(1)
        if i < len(r):
            w = r.writer(i)
            scan(i, w, 0, inputs)
            w.close()

    def append(r, h, padded, inputs):
        i = cuda.grid(1)
        if i < len(r):
            scan_to_row(i, (r, i), 0, inputs)

    def store(r, h, padded, inputs):
        i = cuda.grid(1)
        if i < len(r):
            items = heap_list(h, np.int32)
            scan(i, items, 0, inputs)
            r.store(i, items)

    def pad(r, h, padded, inputs):
        i = cuda.grid(1)
        if i < len(r):
            scan_to_array(i, padded[i], 0, inputs)

    def blocks(r, h, padded, inputs):
        i = cuda.grid(1)
        if i < len(r):
            heap_free(h, heap_malloc(h, 16 + 7 * i % 240))

    named = {row_programs.WRITER: writer, row_programs.APPEND: append, row_programs.STORE: store}
    named |= {"a padded array": pad, "heap_malloc and heap_free": blocks}
    return {name: cuda.jit(function) for name, function in named.items()}


def small_steps(h, settings):
    """The GPU's time for a step, which is replayed as a graph so that Python's time stays out."""
    xp, stopwatch, found = row_programs.array_library("cuda"), Stopwatch("cuda"), {}
    (x,) = row_programs.small_input(0)
    inputs, stream = (cuda.to_device(x),), xp.cuda.Stream(non_blocking=True)
    for name, kernel in _kernels().items():
        for rows in _ROWS:
            fills_rows = name in row_programs.VARIANTS
            padded = cuda.device_array((rows, 351), np.int32)
            with Ragged(h, rows, np.int32) as r:
                launch = kernel[-(-rows // _THREADS), _THREADS, cuda.external_stream(stream.ptr)]
                launch(r, h, padded, inputs)
                stream.synchronize()
                stream.begin_capture()
                if fills_rows:
                    r.clear(stream=stream)
                launch(r, h, padded, inputs)
                replay = functools.partial(stream.end_capture().launch, xp.cuda.Stream.null)
                times = [stopwatch.time(replay) for _ in range(settings.rounds + 1)]
                kept = np.convolve(np.tile(x < 0.15, 2), np.ones(351, int), "valid")
                right = kept[7 * np.arange(rows) % x.size] * fills_rows
                if not np.array_equal(r.lengths().copy_to_host(), right):
                    raise VoidFigureError(f"{name} gave rows of the wrong lengths")
            found.setdefault(name, {})[f"{rows:,} rows"] = statistics.median(times[1:])
    return found


def record_exports(h, settings):
    """A million events with four particles each on average, beside `to_csr()`."""
    if not find_spec("awkward"):
        return {"all": {"not run": "it needs Awkward"}}
    lengths = np.random.default_rng(0).poisson(4, 10**6 // settings.divisor)
    particles = np.zeros(lengths.sum(), _PARTICLE)
    particles["pt"] = np.arange(particles.size)
    with Ragged.from_csr(h, np.r_[0, lengths.cumsum()], particles) as r:
        calls = {
            "to_csr()": r.to_csr,
            "to_csr(columns=True)": functools.partial(r.to_csr, columns=True),
            'to_awkward(backend="cuda")': functools.partial(r.to_awkward, backend="cuda"),
            "to_awkward()": r.to_awkward,
        }
        if not np.array_equal(
            r.to_awkward(backend="cuda").pt.layout.content.data.get(), particles["pt"]
        ):
            raise VoidFigureError("Awkward was given other values")
        times = whole_times(calls.values(), settings)
    return {
        name: {"µs": us, "÷ to_csr()": us / times[0]} for name, us in zip(calls, times, strict=True)
    }
