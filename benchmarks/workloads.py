"""The timed workloads. docs/results/allocator.md describes each, and the method."""

import functools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from . import kernels, requests
from .launch import for_each, to_backend, to_host
from .timing import Stopwatch

N = 1 << 20
HEAP_BYTES = 16 << 30
SHRINK = 128
"""Each whole program also runs on an input that is this many times smaller."""


class VoidFigureError(Exception):
    """A request got NULL, or blocks overlapped."""


@dataclass(frozen=True)
class Settings:
    backend: str
    divisor: int = 1
    """Every thread count and heap size is divided by this."""
    rounds: int = 10
    """Rounds after the first."""
    seconds: float = 2.0
    """No further round of a workload starts after this long."""


@dataclass(frozen=True)
class Workload:
    size: int
    blocks: int = N
    request: Callable = requests.fixed
    kind: str = "pair"
    every: int = 1
    """One thread in this many takes part."""


def fixed_name(size):
    return f"{size // 1024} KiB" if size % 1024 == 0 else f"{size} B"


STANDARD = {fixed_name(size): Workload(size) for size in (16, 64, 256, 1024, 4096, 8192)} | {
    "Mixed": Workload(16, request=requests.mixed),
    "Shuffled": Workload(64, kind="shuffled"),
    "Churn": Workload(0, blocks=N // 4, kind="churn"),
    "Large": Workload(1 << 20, blocks=4096),
    "Image": Workload(3840 * 2160 * 3, blocks=256),
}
SMALL = {
    "256 MiB, to 256 B": (256 << 20, Workload(256, request=requests.up_to)),
    "1 GiB, to 256 B": (1 << 30, Workload(256, request=requests.up_to)),
    "1 GiB, to 1 KiB": (1 << 30, Workload(1024, request=requests.up_to)),
    "1 GiB, Churn": (1 << 30, STANDARD["Churn"]),
}
"""Each has the heap's size, and the workload."""

_stopwatch = functools.cache(Stopwatch)


def measure(allocator, workload, settings, heap_bytes=HEAP_BYTES, on_start=lambda: None):
    """The first round on a new heap, and the median of the later ones if there was time for any."""
    workload = replace(workload, blocks=max(workload.blocks // settings.divisor, 1))
    with allocator.open(heap_bytes // settings.divisor) as h:
        return measure_on(h, allocator, workload, settings, on_start)


def measure_on(h, allocator, workload, settings, on_start=lambda: None):
    make_round = _churn_round if workload.kind == "churn" else _pair_round
    one_round = make_round(h, allocator, workload, settings.backend)
    on_start()
    deadline = time.monotonic() + settings.seconds
    first, later = one_round(thorough=True), []
    while len(later) < settings.rounds and time.monotonic() < deadline:
        later.append(one_round(thorough=len(later) == settings.rounds - 1))
    figure = {"first": first, "rounds": len(later)}
    if later:
        figure["median"] = {step: statistics.median(each[step] for each in later) for step in first}
    return figure


def _pair_round(h, allocator, workload, backend):
    n, threads = workload.blocks, workload.blocks * workload.every
    sizes = requests.sizes_of(workload.request, n, workload.size)
    addresses, bad = (to_backend(np.zeros(count, np.int64), backend) for count in (n, 1))
    sizes_there = to_backend(sizes, backend)
    allocate = allocator.kernels.allocate(
        allocator.malloc, workload.request, backend, workload.every
    )
    if workload.kind == "shuffled":
        release = allocator.kernels.release_shuffled(allocator.free, backend)
    else:
        release = allocator.kernels.release(allocator.free, backend, workload.every)
    allocate(0, h, addresses, workload.size)  # compile and load; no thread runs
    release(0, h, addresses)
    stopwatch = _stopwatch(backend)

    def one_round(thorough):
        times = {"malloc": stopwatch.time(allocate, threads, h, addresses, workload.size)}
        if allocator.gives_real_blocks:
            for_each(kernels.stamp_all, backend)(n, addresses, sizes_there)
            for_each(kernels.flag_bad_stamps, backend)(n, addresses, sizes_there, bad)
            _require_sound(bad)
            if thorough:
                _require_disjoint(to_host(addresses), sizes)
        times["free"] = stopwatch.time(release, threads, h, addresses)
        return {"free": times["free"]} if workload.kind == "shuffled" else times

    return one_round


def _churn_round(h, allocator, workload, backend):
    n = workload.blocks
    arguments = h, *(to_backend(np.zeros(count, np.int64), backend) for count in (n, 1))
    timed = allocator.kernels.churn(allocator.malloc, allocator.free, backend, stamped=False)
    stamped = allocator.kernels.churn(allocator.malloc, allocator.free, backend, stamped=True)
    timed(0, *arguments)
    if allocator.gives_real_blocks:
        stamped(0, *arguments)
    stopwatch = _stopwatch(backend)

    def one_round(thorough):
        times = {"kernel": stopwatch.time(timed, n, *arguments)}
        if thorough and allocator.gives_real_blocks:
            stamped(n, *arguments)
        _require_sound(arguments[-1])
        return times

    return one_round


def _require_sound(bad):
    if to_host(bad)[0]:
        raise VoidFigureError("a request got NULL, or a stamp was overwritten")


def _require_disjoint(addresses, sizes):
    order = np.argsort(addresses)
    if (np.diff(addresses[order]) < sizes[order[:-1]]).any():
        raise VoidFigureError("two blocks overlap")
