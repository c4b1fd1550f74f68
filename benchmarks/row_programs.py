"""Programs that give each row a thread, and the ways of collecting their rows in a CSR.

A program is one device function, `scan(i, out, at, inputs)`. It calls `keep(out, at, x)` for each
item of row i, counts `at` up as it goes, and returns it. The variants differ only in `keep`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from numba import cuda
from numba.extending import register_jitable

from gpualloc import Ragged, heap_list
from kernels import common, neighbours
from kernels.neighbours import is_near

from . import launch as launching

RADIUS = 1.3
_THREADS_PER_BLOCK = 256


@register_jitable
def _hash(x):
    """`requests.mix` in 32-bit arithmetic."""
    x = np.uint32(x)
    x = np.uint32(np.uint32(x ^ (x >> 16)) * np.uint32(0x7FEB_352D))
    x = np.uint32(np.uint32(x ^ (x >> 15)) * np.uint32(0x846C_A68B))
    return np.uint32(x ^ (x >> 16))


def _neighbours(keep):
    def scan(i, out, at, inputs):
        points, cells, spans = inputs
        x, y, z, cell = points[0, i], points[1, i], points[2, i], cells[i]
        for k in range(9):
            for j in range(spans[cell, k, 0], spans[cell, k, 1]):
                if is_near(points, x, y, z, j, RADIUS):
                    keep(out, at, j)
                    at += 1
        return at

    return scan


def _cheap(keep):
    def scan(i, out, at, inputs):
        (numbers,) = inputs
        for j in range(i, i + _hash(i) % 200):
            if numbers[j] < 1 << 28:
                keep(out, at, j)
                at += 1
        return at

    return scan


def _costly(keep):
    def scan(i, out, at, inputs):
        x = np.uint32(i + 1)
        for _ in range(64 + _hash(i) % 1024):
            x = _hash(x)
            if x & 31 == 0:
                keep(out, at, np.int32(x))
                at += 1
        return at

    return scan


def _short(keep):
    def scan(i, out, at, inputs):
        (data,) = inputs
        for j in range(32 * i, 32 * i + 32):
            if data[j] < 32:
                keep(out, at, j)
                at += 1
        return at

    return scan


def _factors(keep):
    def scan(i, out, at, inputs):
        n, d = i, 2
        while n > 1:
            if n % d == 0:
                keep(out, at, d)
                at += 1
                n //= d
            else:
                d = d + 1 if d * d < n else n
        return at

    return scan


def small(keep):
    def scan(i, out, at, inputs):
        (x,) = inputs
        for j in range(351):
            if x[(7 * i + j) % 65536] < 0.15:
                keep(out, at, j)
                at += 1
        return at

    return scan


SMALL_ROWS = 1024, 10_240, 102_400


def small_input(rows):
    return (np.random.default_rng(0).random(65536, np.float32),)


def _points(rows):
    return neighbours.sort_into_cells(neighbours.clustered_points(rows), RADIUS)


def _numbers(rows):
    return (np.random.default_rng(0).integers(0, 1 << 30, rows + 200, np.int32),)


def _bytes(rows):
    return (np.random.default_rng(0).integers(0, 256, 32 * rows, np.uint8),)


PROGRAMS = {
    "Factors": (_factors, 10**6, lambda rows: ()),
    "Neighbours": (_neighbours, 1 << 19, _points),
    "Cheap": (_cheap, 1 << 20, _numbers),
    "Costly": (_costly, 1 << 20, lambda rows: ()),
    "Short": (_short, 1 << 22, _bytes),
}
"""Each program's scan, its number of rows, and what makes its input. Factors is the README's."""


class Job(NamedTuple):
    """A program, with its input on the back end."""

    scanner: Callable
    """keep -> scan"""
    rows: int
    inputs: tuple
    backend: str

    def kernel(self, make_body, keep):
        """A function that runs `make_body(scan)` for each row, given the body's outputs."""
        launch = _compiled(make_body, self.scanner, keep, self.backend)
        return lambda *outputs: launch(self.rows, *outputs, self.inputs)


def make_job(name, settings, shrink=1):
    scanner, rows, make_inputs = PROGRAMS[name]
    rows, backend = rows // settings.divisor // shrink, settings.backend
    return Job(scanner, rows, common.to_backend(backend, *make_inputs(rows)), backend)


@launching.cached_for_each_compiler
def _compiled(make_body, scanner, keep, backend):
    jit = functools.partial(launching.device_function, backend=backend)
    return each_row(make_body(jit(scanner(jit(keep)))), backend)


@launching.cached_for_each_compiler
def each_row(body, backend):
    """As `common.parallel`, for a body with two or three arguments after its index.

    The kernel takes them one by one, as a user's does, so they can be CuPy's arrays.
    """
    if backend == "cpu":
        return _on_threads(numba.njit(body))
    each, (jit, grid, _) = launching.device_function(body, backend), launching.compiler

    def with_two(n, a, b):
        i = grid(1)
        if i < n:
            each(i, a, b)

    def with_three(n, a, b, c):
        i = grid(1)
        if i < n:
            each(i, a, b, c)

    kernel = jit({3: with_two, 4: with_three}[body.__code__.co_argcount])

    def launch(n, *arguments):
        kernel[-(-n // _THREADS_PER_BLOCK), _THREADS_PER_BLOCK](n, *arguments)

    launch.kernel = kernel
    return launch


def _on_threads(each):
    @numba.njit(parallel=True)
    def loop(n, others, last):  # a parallel loop cannot take a tuple inside a tuple
        for i in numba.prange(n):
            each(np.int64(i), *others, last)

    return lambda n, *arguments: loop(n, arguments[:-1], arguments[-1])


def array_library(backend):
    """CuPy or NumPy."""
    if backend == "cpu":
        return np
    import cupy

    return cupy


class Steps:
    """Runs the steps of a variant. A subclass can measure them."""

    def host(self, name, function, *arguments):
        return function(*arguments)

    def kernel(self, name, launch, *arguments):
        launch(*arguments)


def _ignore(out, at, x):
    pass


def put(values, at, x):
    values[at] = x


def append(items, at, x):
    items.append(x)


def append_to_row(place, at, x):
    r, row = place
    r.append(row, x)


def _counting(scan):
    def count(i, counts, inputs):
        counts[i + 1] = scan(i, 0, 0, inputs)
        if i == 0:
            counts[0] = 0

    return count


def _filling(scan):
    def fill(i, offsets, values, inputs):
        scan(i, values, offsets[i], inputs)

    return fill


def _writing(scan):
    def write(i, r, inputs):
        w = r.writer(i)
        scan(i, w, 0, inputs)
        w.close()

    return write


def _appending(scan):
    def append(i, r, inputs):
        scan(i, (r, i), 0, inputs)

    return append


def _storing(scan):
    def store(i, r, h, inputs):
        items = heap_list(h, np.int32)
        scan(i, items, 0, inputs)
        r.store(i, items)

    return store


@cuda.jit(device=True)
def scan_by_warp(i, out, at, inputs):
    """The neighbours' scan, tuned by hand: a warp shares a point's candidates."""
    points, cells, spans = inputs
    x, y, z, cell = points[0, i], points[1, i], points[2, i], cells[i]
    for k in range(9):
        first, stop = spans[cell, k, 0], spans[cell, k, 1]
        while first < stop:
            j = first + cuda.laneid
            is_hit = j < stop and is_near(points, x, y, z, j, RADIUS)
            hits = np.uint32(cuda.ballot_sync(-1, is_hit))
            if is_hit:
                out[at + cuda.popc(np.uint32(hits & cuda.lanemask_lt()))] = j
            at, first = at + cuda.popc(hits), first + 32
    return at


def _fill_by_warp(thread, offsets, values, inputs):
    scan_by_warp(thread >> 5, values, np.int64(offsets[thread >> 5]), inputs)


def counter(job):
    """The first pass: a function `(counts)` that puts each row's length there, from index 1."""
    return job.kernel(_counting, _ignore)


def filler(job):
    """The second pass: a function `(offsets, values)`."""
    return job.kernel(_filling, put)


def warp_filler(job):
    """As `filler`, with a warp for each row. It is only for the neighbours, on a GPU."""
    launch = each_row(_fill_by_warp, job.backend)
    return lambda *csr: launch(32 * job.rows, *csr, job.inputs)


def _two_passes(job, steps, fill):
    xp = array_library(job.backend)

    def make_room(counts):
        offsets = xp.cumsum(counts)
        return offsets, xp.empty(int(offsets[-1]), np.int32)

    counts = steps.host("make", xp.empty, job.rows + 1, np.int64)
    steps.kernel("count kernel", counter(job), counts)
    csr = steps.host("prefix sum", make_room, counts)
    steps.kernel("kernel", fill, *csr)
    return csr


def _count_then_fill(job, h, steps):
    return _two_passes(job, steps, filler(job))


def _hand_tuned(job, h, steps):
    return _two_passes(job, steps, warp_filler(job))


WRITER, APPEND, STORE = "writer", "r.append", "heap_list and r.store"
_ONE_PASS = {
    WRITER: (_writing, append),
    APPEND: (_appending, append_to_row),
    STORE: (_storing, append),
}


def fill_ragged(variant, job, h, steps):
    """A new Ragged with the job's rows."""
    r = steps.host("make", Ragged, h, job.rows, np.int32)
    outputs = (r, h) if variant == STORE else (r,)
    steps.kernel("kernel", job.kernel(*_ONE_PASS[variant]), *outputs)
    return r


def _one_pass(variant, job, h, steps):
    r = fill_ragged(variant, job, h, steps)
    csr = steps.host("export", r.to_csr)
    steps.host("free", r.free)
    return csr


TWO_PASSES, HAND_TUNED = "count, then fill", "count, then fill by warps"
VARIANTS = {TWO_PASSES: _count_then_fill, HAND_TUNED: _hand_tuned} | {
    variant: functools.partial(_one_pass, variant) for variant in _ONE_PASS
}
"""Each is a function `(job, h, steps)` that returns `(offsets, values)`."""


def can_run(variant, job):
    return variant != HAND_TUNED or (job.scanner is _neighbours and job.backend == "cuda")
