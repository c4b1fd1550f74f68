"""Stress `collect` with stamped items: python -m tests.collect_stress

Calls on several streams share one heap, while another thread trims it. Their rows have every shape,
and their lanes diverge. An item says where it belongs, so a chunk that went astray shows as a wrong
one. Some heaps are too small, and a call must then store nothing.
"""

import argparse
import collections
import faulthandler
import itertools
import threading
import time

import numpy as np
from numba import cuda
from numba.extending import register_jitable

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host
from benchmarks.requests import mix
from tests.row_stress import stamp
from tests.stress import SECONDS_TO_HANG

HEAPS = {}, {"size": "1GiB"}, {"size": "24MiB"}, {"size": "256MiB", "strategy": "circular"}
_VECTOR = np.dtype((np.int64, 4))


@register_jitable
def _length(i, seed, mean):
    """Some rows are empty, and a few are a hundred times the mean."""
    x = np.int64(mix(i + seed * 7919))
    return 0 if x % 5 == 0 else (x >> 8) % (2 * mean) * (100 if x % 997 == 1 else 1)


@ga.collect(np.int32)
def _narrow(i, out, seed, mean):
    for k in range(_length(i, seed, mean)):
        if (i + k) % 3 == 0:  # two places, so that lanes spill apart from each other
            out.append(stamp(i, k))
        else:
            out.append(stamp(i, len(out)))


@ga.collect(np.int32, _VECTOR)
def _wide(i, out, seed, mean):
    for k in range(_length(i, seed, mean)):
        out.append(stamp(i, k), (i, k, k, i))


def _count_wrong(i, wrong, offsets, values, seed, mean):
    is_right = offsets[i + 1] - offsets[i] == _length(i, seed, mean)
    for k in range(offsets[i + 1] - offsets[i]):
        is_right &= values[offsets[i] + k] == np.int32(stamp(i, k))
    if not is_right:
        ga.atomic.add(wrong, 0, 1)


def run_phase(options, backend, seed, items=1 << 23):
    """Four calls of about this many items each. Returns what it counted."""
    rng, counted, calls = np.random.default_rng(seed), collections.Counter(), []
    new = cuda.device_array if backend == "cuda" else np.empty
    with ga.heap.init(backend=backend, **options) as h:
        for collector in (_narrow, _wide, _narrow, _narrow):
            mean = int(rng.choice([1, 4, 20, 200]))
            rows = int(items // mean * rng.choice([0.001, 0.1, 1]) / (1 + 7 * (collector is _wide)))
            room = 2 * rows * mean + 2000 * mean
            out = [
                new(rows + 1, np.int64),
                *(new((room, *p.dtype.shape), p.dtype.base) for p in collector._parts),
            ]
            stream = cuda.stream() if backend == "cuda" else None
            calls.append((collector, rows, mean, out, new(1, np.int64), stream))
        trimmer = threading.Thread(target=h.trim)
        for collector, rows, mean, out, count, stream in calls:
            collector.csr(rows, seed, mean, heap=h, out=out, count=count, stream=stream)
            if collector is _wide:
                trimmer.start()
        trimmer.join()
        h.check(exhaustion=False)
        has_failed, wrong = h.occupancy().failed_allocations, to_backend(np.zeros(1, int), backend)
        for _, rows, mean, out, count, _ in calls:
            stored = int(to_host(count)[0])
            assert stored == out[0][rows]
            if stored or not has_failed:
                for_each(_count_wrong, backend)(rows, wrong, *out[:2], seed, mean)
            counted.update(items=stored, calls=1, refused=stored == 0 < has_failed)
        assert to_host(wrong)[0] == 0, f"wrong rows with seed {seed}"
        assert h.occupancy().live_blocks == 0
        h.verify()
    return counted


def main():
    parser = argparse.ArgumentParser("python -m tests.collect_stress", description=__doc__)
    parser.add_argument("--items", type=float, default=1e10, help="items stored")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    totals, began = collections.Counter(), time.monotonic()
    for seed, options in enumerate(itertools.cycle(HEAPS), arguments.seed):
        faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
        totals.update(run_phase(options, "cuda", seed, 1 << 25))
        if totals["items"] >= arguments.items:
            break
    print(f"{time.monotonic() - began:.0f} s", *(f"{n:,} {k};" for k, n in totals.items()), end=" ")
    print(cuda.get_current_device().name)


if __name__ == "__main__":
    main()
