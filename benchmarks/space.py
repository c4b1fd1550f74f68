"""How much of a heap can be used: bytes asked for and granted, over the heap's whole size."""

import bisect
import functools

import numba
import numpy as np
from numba import cuda

from gpualloc import heap_free, heap_malloc

from . import requests
from .allocators import STRATEGIES, allocator
from .launch import for_each, to_backend, to_host
from .progress import bar
from .scaling import fill
from .workloads import fixed_name


@functools.cache
def _ask_at_once(request):
    def body(i, h, s, nulls):
        if heap_malloc(h, request(i, s)) == 0:
            cuda.atomic.add(nulls, 0, 1)

    return for_each(body, "cuda")


@functools.cache
def _ask_until_null(request):
    @numba.njit
    def granted_bytes(h, s):
        total = i = 0
        while heap_malloc(h, request(i, s)) != 0:
            total, i = total + request(i, s), i + 1
        return total

    return granted_bytes


def fill_share(h, request, s):
    """On the CPU one thread asks until its first NULL. On the GPU each request has a thread:
    one size is asked for beyond exhaustion, and varied sizes for the most that meet no NULL."""
    h.reset()
    if h.backend == "cpu":
        return _ask_until_null(request)(h, s) / h.size

    def failures(n):
        h.reset()
        nulls = to_backend(np.zeros(1, np.int64), "cuda")
        _ask_at_once(request)(n, h, s, nulls)
        return int(to_host(nulls)[0])

    if request is requests.fixed:
        n = min(h.size // s + 1, h.capacity(s) + 4096)
        return (n - failures(n)) * s / h.size
    mean = requests.sizes_of(request, 1 << 16, s).mean()
    asked = np.cumsum(requests.sizes_of(request, int(1.2 * h.size / mean), s))
    most = bisect.bisect_left(range(1, asked.size), True, key=lambda n: failures(n) > 0)
    return asked[most - 1] / h.size


def fills(settings, new_heap):
    with new_heap((2 << 30) // settings.divisor) as h:
        shares = {fixed_name(s): fill_share(h, requests.fixed, s) for s in (16, 48, 1050, 5000)}
        shares["uniform"] = fill_share(h, requests.uniform, 8192)
    for mib in (16, 4):
        with new_heap(mib << 20) as h:
            shares[f"log-uniform, {mib} MiB"] = fill_share(h, requests.log_uniform, 8192)
    return shares


def size_sweep(settings, new_heap):
    """Each size is one byte above a boundary, where waste is at its worst."""
    with new_heap((512 << 20) // settings.divisor) as h:
        steps = {int(2 ** (k // 16) * (1 + k % 16 / 16)) // 16 * 16 for k in range(96, 16 * 27)}
        sizes = sorted({64, h.size // 8} | {step + 1 for step in steps if step < h.size // 8})
        shares = [fill_share(h, requests.fixed, size) for size in sizes]
        return {"heap_bytes": h.size, "page_size": h.page_size, "sizes": sizes, "shares": shares}


def _free_all_but_a_sixteenth(i, h, addresses):
    if i % 16 != 0:
        heap_free(h, addresses[i])


def _free_every(i, h, addresses, step):
    heap_free(h, addresses[i * step])


def survivors(settings, new_heap):
    backend = settings.backend
    with new_heap((2 << 30) // settings.divisor) as h:
        first = fill(h, 64, backend)
        kept = -(-first.size // 16)
        for_each(_free_all_but_a_sixteenth, backend)(first.size, h, first)
        second = fill(h, 64, backend)
        for_each(_free_every, backend)(kept, h, first, 16)
        for_each(_free_every, backend)(second.size, h, second, 1)
        half = h.malloc(h.size // 2)
        return {"regained": second.size / (first.size - kept), "half the heap granted": half != 0}


def _replace_some(i, h, addresses, turn, largest):
    r = requests.mix(requests.mix(turn) + i)
    if turn == 0 or r % 8 == 0:
        heap_free(h, addresses[i])
        addresses[i] = heap_malloc(h, 1 + (r >> 3) % largest)


def share_after_churn(h, blocks, largest, turns):
    """How full the pages in use are, when a random eighth of the blocks is replaced each turn."""
    addresses = to_backend(np.zeros(blocks, np.int64), h.backend)
    for turn in range(turns):
        for_each(_replace_some, h.backend)(blocks, h, addresses, turn, largest)
    h.check()
    now = h.occupancy()
    return now.used_bytes / sum(row.reserved_bytes for row in now.classes)


def steady_churn(settings, new_heap):
    divisor = max(settings.divisor, 1 if settings.backend == "cuda" else 16)
    with new_heap((16 << 30) // divisor) as h:
        if h.strategy == "circular":  # which sets no pages aside
            return {}
        share = share_after_churn(h, (1 << 24) // divisor, 1024, turns=200)
        return {"random lifetimes: share of the pages in use": share}


def _malloc_each(i, h, blocks):
    blocks[i] = heap_malloc(h, blocks[i])


def ages_well(h, share, for_each=for_each):
    """Whether every request is granted, as sizes shift and a few blocks live long.

    Each turn asks for that share of the heap, in sizes round a mean from 32 B to 8 KiB. It then
    frees all but one block in fifty, and those that have survived fifty turns.
    """
    rng, survivors = np.random.default_rng(0), []
    h.reset()
    for _ in range(200):
        mean = 2 ** rng.uniform(5, 13)
        sizes = rng.integers(mean * 0.5, mean * 1.5, int(share * h.size / mean))
        for_each(_malloc_each, h.backend)(sizes.size, h, blocks := to_backend(sizes, h.backend))
        if not (blocks := to_host(blocks)).all():
            return False
        is_kept = rng.random(blocks.size) < 0.02
        survivors.append(blocks[is_kept])
        gone = np.concatenate([blocks[~is_kept], *survivors[:-50]])
        del survivors[:-50]
        for_each(_free_every, h.backend)(gone.size, h, to_backend(gone, h.backend), 1)
    return True


def ageing(settings, new_heap):
    """At its peak a heap holds one turn's blocks, and as many bytes of survivors."""
    with new_heap(max((64 << 20) // settings.divisor, 4 << 20)) as h:
        percent = bisect.bisect_left(range(1, 50), True, key=lambda n: not ages_well(h, n / 100))
        return {"ageing: the most in use with no NULL": 2 * percent / 100}


def measure_all(settings):
    """Yields (strategy, its figures). A GPU's threads take too long to fill a circular heap."""
    for name, strategy in STRATEGIES.items():
        new_heap = allocator(name, settings.backend).open
        is_slow = strategy == "circular" and settings.backend == "cuda"
        experiments = [] if is_slow else [fills, size_sweep, survivors, steady_churn]
        experiments = bar([*experiments, ageing], f"space, {strategy}")
        yield strategy, {each.__name__: each(settings, new_heap) for each in experiments}
