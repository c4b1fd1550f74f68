"""Arrays from the host: a pool beside the driver, Numba, CuPy and PyTorch."""

import itertools
import statistics
import time
import timeit

import numpy as np
from cuda.bindings import driver
from numba import cuda

import gpualloc
from gpualloc._compiler.runtime import free_numbas_garbage
from gpualloc._memory.driver import checked
from kernels import image_pyramid

from ..launch import to_backend, to_host, wait
from ..workloads import VoidFigureError
from . import rivals

IMAGE = (2160, 3840)
_MILLION = 10**6


def tables(settings, time_limit):
    yield "Getting and dropping a float32 image, µs", _calls(settings)
    yield "Arrays of 512 B", _small_arrays(settings)
    yield "The image pyramid", _pyramid(settings)


def _new_pool(settings):
    return gpualloc.Pool(memory="device" if settings.backend == "cuda" else "host")


def _time_calls(new):
    """One size again and again; and 64 sizes in turn, of which the last four stay live."""
    rng, live = np.random.default_rng(0), [None] * 4
    shapes = [tuple(int(rng.integers(side // 2, side)) for side in IMAGE) for _ in range(64)]
    turns = itertools.cycle([(k % 4, shape) for k, shape in enumerate(shapes)])
    names = {"new": new, "IMAGE": IMAGE, "f4": np.float32, "live": live, "turns": turns}
    statements = {
        "3840 x 2160": "new(IMAGE, f4)",
        "changing sizes": "k, shape = next(turns); live[k] = new(shape, f4)",
    }
    figures = {}
    for label, statement in statements.items():
        timer = timeit.Timer(statement, globals=names)
        timer.timeit(256)
        calls = 64 * max(round(0.02 / timer.timeit(64)), 1)
        figures[label] = statistics.median(timer.repeat(7, calls)) / calls * 1e6
    live.clear()
    return figures


def _calls(settings):
    with _new_pool(settings) as pool:
        table = {"pool.empty": _time_calls(pool.empty)}
        table["pool.empty_pitched"] = _time_calls(pool.empty_pitched)
        if settings.backend == "cuda":
            stream = cuda.stream()
            table["pool.empty on a stream"] = _time_calls(lambda s, t: pool.empty(s, t, stream))
    with _new_pool(settings) as pool:
        held = [pool.empty(128, np.float32) for _ in range(2 * _MILLION // settings.divisor)]
        del held[::2]
        pool.stats()
        table[f"pool.empty, {len(held):,} live between as many holes"] = _time_calls(pool.empty)
        held.clear()
    for name, new in rivals.present(settings.backend).items():
        table[name] = _time_calls(new)
    rivals.give_back()
    return table


def _small_arrays(settings):
    def taken():
        if settings.backend != "cuda":
            return pool.stats().reserved_bytes
        free_numbas_garbage()
        return -checked(driver.cuMemGetInfo())[0]

    n = _MILLION // settings.divisor
    with _new_pool(settings) as pool:
        before, began = taken(), time.perf_counter()
        held = [pool.empty(128, np.float32) for _ in range(n)]
        seconds, nbytes, pieces = time.perf_counter() - began, taken() - before, pool.stats()
        held.clear()
        shape = IMAGE[0] // settings.divisor, IMAGE[1]
        held = [pool.empty(shape, np.float32) for _ in range(n * 128 // (shape[0] * shape[1]))]
        row = {"µs each": seconds / n * 1e6, "memory ÷ their bytes": nbytes / (512 * n)}
        row["images in their place"] = len(held)
        row["new reservations for those"] = pool.stats().reservations - pieces.reservations
    return {f"{n:,} from a pool": row}


def _pyramid(settings):
    backend, rng = settings.backend, np.random.default_rng(0)
    pictures = image_pyramid.sample_frames(2 if settings.divisor == 1 else 1)
    frames = [to_backend(picture, backend) for picture in pictures]
    mixed = list(rng.integers(len(frames), size=20 * settings.rounds))
    expected = image_pyramid.find_edges_with_scipy(pictures[3])

    def measure(new, order, pool=None):
        image_pyramid.find_edges(frames[order[0]], new, backend)
        wait(backend)
        first, began = pool and pool.stats(), time.perf_counter()
        for k in order[1:]:
            image_pyramid.find_edges(frames[k], new, backend)
        wait(backend)
        row = {"frames a second": (len(order) - 1) / (time.perf_counter() - began)}
        if pool:
            last = pool.stats()
            row["reservations after the first frame"] = last.reservations - first.reservations
            row["reserved ÷ peak in use"] = last.peak_reserved_bytes / last.peak_used_bytes
        edges = to_host(image_pyramid.find_edges(frames[3], new, backend))
        if not np.allclose(edges, expected, atol=0.01):
            raise VoidFigureError("the pyramid's result differs from SciPy's")
        return row

    with _new_pool(settings) as pool:  # compiles for every layout
        for frame in frames:
            image_pyramid.find_edges(frame, pool.empty_pitched, backend)
    table, growing = {}, [3, 5, 1, 4, 2, 0]
    for label, start in (("the largest frame first", [0]), ("the smallest first", growing)):
        with _new_pool(settings) as pool:
            table[f"a pool, {label}"] = measure(pool.empty_pitched, start + mixed, pool)
    for name, new in rivals.for_kernels(backend).items():
        measure(new, range(len(frames)))
        table[name] = measure(new, [0, *mixed])
    return table
