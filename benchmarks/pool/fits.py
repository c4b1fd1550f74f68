"""The pool's best fit beside a buddy system, on one trace of changing image sizes."""

import collections
import time

import numpy as np

from gpualloc._pool.forms import ALIGNMENT, form_of
from gpualloc._pool.free_list import FreeList

_BASE, _SPAN = 1 << 44, 1 << 40


class BestFit:
    def __init__(self):
        self._free = FreeList()
        self._free.add(_BASE, _SPAN)

    def take(self, nbytes):
        return self._free.take(nbytes, _BASE + _SPAN), nbytes

    def give(self, address, nbytes):
        self._free.add(address, nbytes)


class Buddy:
    """Blocks are powers of two. Of the smallest that fit, it takes the lowest."""

    def __init__(self):
        self._free = collections.defaultdict(set, {_SPAN: {_BASE}})

    def take(self, nbytes):
        size = wanted = max(1 << (nbytes - 1).bit_length(), ALIGNMENT)
        while not self._free[size]:
            size *= 2
        address = min(self._free[size])
        self._free[size].remove(address)
        while size > wanted:
            size //= 2
            self._free[size].add(address + size)
        return address, wanted

    def give(self, address, size):
        while address ^ size in self._free[size]:
            self._free[size].remove(address ^ size)
            address, size = address & ~size, 2 * size
        self._free[size].add(address)


def trace(steps, seed):
    """(bytes, which of 32 places it takes over). Sides vary from 500 to 4,000 pixels."""
    rng = np.random.default_rng(seed)
    shapes = rng.integers(500, 4001, (steps, 2)).tolist()
    sizes = [form_of(np.float32, True, *shape).block_bytes for shape in shapes]
    return list(zip(sizes, rng.integers(32, size=steps).tolist(), strict=True))


def replay(policy, steps):
    """(the highest address used ÷ the peak of live bytes, µs a step)."""
    live, sizes, top, used, peak = {}, {}, 0, 0, 0
    began = time.perf_counter()
    for nbytes, place in steps:
        if place in live:
            policy.give(*live[place])
        live[place] = policy.take(nbytes)
        used += nbytes - sizes.get(place, 0)
        sizes[place], top, peak = nbytes, max(top, live[place][0] + nbytes), max(peak, used)
    return (top - _BASE) / peak, (time.perf_counter() - began) / len(steps) * 1e6


def compare(settings):
    traces = [trace(20_000 // settings.divisor, seed) for seed in range(5)]
    table = {}
    for name, policy in (("best fit", BestFit), ("buddy", Buddy)):
        ratios, times = zip(*(replay(policy(), steps) for steps in traces), strict=True)
        table[name] = {
            "reserved ÷ peak in use, mean": float(np.mean(ratios)),
            "worst": max(ratios),
            "µs a step": float(np.median(times)),
        }
    return table
