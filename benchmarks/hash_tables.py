"""A `Dict` with a thread for each key, and a join, each beside PyTorch."""

import functools
import statistics
from importlib.util import find_spec

import numpy as np
from numba import cuda

import gpualloc
from kernels import join

from .collecting.timing import whole_times
from .timing import Stopwatch, median_wall_time
from .workloads import VoidFigureError

CALLS, _THREADS = 1 << 26, 256


@cuda.jit
def _count(d, keys):
    i = cuda.grid(1)
    if i < len(keys):
        d.add(keys[i], 1)


@cuda.jit
def _find(d, keys, found):
    i = cuda.grid(1)
    if i < len(keys):
        found[i] = d.get(keys[i], 0)


def mixes(n):
    """{name: a function that makes n keys on the GPU}"""
    import torch

    def random(size):
        return torch.randint(-(2**63), 2**63 - 1, (size,), device="cuda")

    def drawn(size):
        return random(size)[torch.randint(size, (n,), device="cuda")]

    def zipf(size):
        """The key of rank k comes about 1 / k times as often as the first."""
        ranks = (size + 1.0) ** torch.rand(n, dtype=torch.float64, device="cuda")
        return random(size)[ranks.long() - 1]

    side = round((n >> 3) ** (1 / 3))
    return {
        "All different": lambda: random(n),
        "Each 8 times": lambda: drawn(n >> 3),
        "Each 64 times": lambda: drawn(n >> 6),
        "1,024 keys": lambda: drawn(1024),
        "Sequential": lambda: torch.arange(n, device="cuda"),
        "Multiples of 2^32": lambda: torch.arange(n, device="cuda") << 32,
        "Zipf, each 64 times on average": lambda: zipf(n >> 6),
        "Three int32, each 8 times": lambda: torch.randint(side, (n, 3), device="cuda").int(),
        "10,000 calls on 1,000 keys": lambda: random(1000).repeat(10),
    }


def compare(h, tensor, settings):
    """Times are the GPU's, but for the last two, which include making the table and its export."""
    import torch

    keys, blocks = cuda.as_cuda_array(tensor), -(-len(tensor) // _THREADS)
    new = functools.partial(gpualloc.Dict, h, (keys.dtype, keys.shape[1:]), np.int64)
    count, stopwatch = _count[blocks, _THREADS], Stopwatch("cuda")
    unique = functools.partial(
        torch.unique, tensor, return_counts=True, dim=0 if tensor.ndim > 1 else None
    )

    def median(time):
        return statistics.median([time() for _ in range(settings.rounds + 1)][1:]) / 1e3

    def from_nothing():
        with new() as d:
            return stopwatch.time(count, d, keys)

    def whole():
        with new() as d:
            count(d, keys)
            return d.items()

    counts = unique()[1].sort()[0]
    if not torch.equal(torch.from_dlpack(whole()[1]).sort()[0], counts):
        raise VoidFigureError("the Dict has other counts than torch.unique")
    with new() as d:
        count(d, keys)
        figures = {"keys": len(d), "bytes a key": h.occupancy().used_bytes / len(d)}
    figures["no size, ms"] = median(from_nothing)
    with new(capacity=len(counts)) as d:
        step = _captured(lambda s: (d.clear(stream=s), _count[blocks, _THREADS, s](d, keys)))
        figures["with capacity, ms"] = median(lambda: stopwatch.time(step))
        found = cuda.device_array(len(keys), np.int64)
        figures["finding, ms"] = median(
            lambda: stopwatch.time(_find[blocks, _THREADS], d, keys, found)
        )
        if torch.as_tensor(found, device="cuda").sum() != (counts * counts).sum():
            raise VoidFigureError("the Dict gave wrong values")
    if tensor.ndim > 1:  # PyTorch takes seconds for each of these
        settings = type(settings)("cuda", rounds=1)
    ours, theirs = (median_wall_time(each, settings) / 1e3 for each in (whole, unique))
    return figures | {"whole, ms": ours, "torch.unique, ms": theirs}


def _captured(work):
    """As a graph, so that Python's time between its launches stays out."""
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    work(cuda.external_stream(stream.ptr))
    return functools.partial(stream.end_capture().launch, cupy.cuda.Stream.null)


def _join_by_sorting(left, right):
    import torch

    ordered, rows = right.sort()
    first = torch.searchsorted(ordered, left)
    counts = torch.searchsorted(ordered, left, right=True) - first
    lefts = torch.repeat_interleave(counts)
    starts = first - (counts.cumsum(0) - counts)
    return lefts, rows[starts[lefts] + torch.arange(len(lefts), device="cuda")]


def compare_joins(h, rows, settings):
    import torch

    tensors = [torch.tensor(each, device="cuda") for each in join.made_up_columns(rows)]
    ours = functools.partial(join.join, h, *map(cuda.as_cuda_array, tensors))
    rival = functools.partial(_join_by_sorting, *tensors)
    pairs = (map(torch.from_dlpack, each()) for each in (ours, rival))
    if not torch.equal(*((i * rows + j).sort()[0] for i, j in pairs)):
        raise VoidFigureError("the two joins give different pairs")
    theirs, own = whole_times([rival, ours], settings)
    return {"sorting, µs": theirs, "gpualloc, µs": own, "÷ sorting": own / theirs}


def tables(settings, time_limit):
    if settings.backend != "cuda" or not (find_spec("torch") and find_spec("cupy")):
        yield "Tables", {"all programs": {"not run": "they need a GPU, PyTorch and CuPy"}}
        return
    with gpualloc.heap.init() as h:
        named = mixes(CALLS // settings.divisor).items()
        yield "Tables: counting", {name: compare(h, make(), settings) for name, make in named}
        sizes = 10**4, 10**7 // settings.divisor
        yield "Tables: a join", {f"{n:,} rows": compare_joins(h, n, settings) for n in sizes}
