"""Stress the tables with calls whose results can be foreseen: python -m tests.table_stress

Kernels on several streams share a `Dict` and an `Index`, while another thread trims their heap.
Each thread counts a shared key, numbers it, and takes a key of its own through a series of changes.
So the tables grow, fill with removed keys, and move all the time. Some heaps are too small.
"""

import argparse
import collections
import faulthandler
import itertools
import threading
import time

import numpy as np
from numba import cuda

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host
from tests.stress import SECONDS_TO_HANG

HEAPS = {}, {"size": "4GiB"}, {"size": "8MiB"}, {"size": "2GiB", "strategy": "circular"}
KEYS = (np.int64, 1), (np.int64, 3), bytes
STREAMS, ROUNDS, CALLS_A_THREAD = 4, 3, 11


def _work(i, d, index, shared, own, first, numbers, faults):
    """`faults` counts wrong results, and keys of its own that a thread could not add."""
    key, i = shared[i], first + i
    d.add(key, 1)
    numbers[i] = index.add(key)
    key = own[i]
    d[key] = i
    if d.get(key, -1) == -1:
        ga.atomic.add(faults, 1, 1)
        return
    d.add(key, 5)
    d.max(key, i + 3)
    is_right = d.setdefault(key, -1) == i + 5 and d.remove(key) and not d.remove(key)
    if not is_right or key in d:
        ga.atomic.add(faults, 0, 1)


def _as_keys(numbers, key):
    if key is bytes:
        return np.repeat(numbers, 3).view(np.uint8).reshape(-1, 24)
    return np.repeat(numbers, key[1]).reshape(-1, key[1])


def _as_numbers(keys):
    if isinstance(keys, tuple):
        return to_host(keys[1]).view(np.int64)[::3]
    return to_host(keys)[:, 0]


def run_phase(options, key, backend, seed, threads=1 << 20):
    """Returns what it counted."""
    rng, launches = np.random.default_rng(seed), STREAMS * ROUNDS
    shared = (rng.choice([100, threads, 8 * threads]) ** rng.random(launches * threads)).astype(int)
    arrays = _as_keys(-1 - np.arange(shared.size), key), 0 * shared, np.zeros(2, np.int64)
    own, numbers, faults = (to_backend(each, backend) for each in arrays)
    parts = [to_backend(_as_keys(each, key), backend) for each in np.split(shared, launches)]
    streams = [{"stream": cuda.stream()} if backend == "cuda" else {} for _ in range(STREAMS)]
    with ga.heap.init(backend=backend, **options) as h:
        d, index = ga.Dict(h, key, np.int64), ga.Index(h, key)
        trimmer = threading.Thread(target=h.trim)
        for k, part in enumerate(parts):
            given = d, index, part, own, k * threads, numbers, faults
            for_each(_work, backend)(threads, *given, **streams[k % STREAMS])
            if k == STREAMS:
                trimmer.start()
        trimmer.join()
        h.check(exhaustion=False)
        (wrong, not_added), numbers = to_host(faults), to_host(numbers)
        assert wrong == 0, f"wrong results with seed {seed}"

        keys, counts = d.items(partial=True)
        keys, counts, right = _as_numbers(keys), to_host(counts), np.bincount(shared)
        assert np.unique(keys).size == keys.size == len(d) and (keys >= 0).all()
        assert (counts <= right[keys]).all()
        assert counts.sum() + d.dropped() - not_added == shared.size

        listed, has_one = _as_numbers(index.keys(partial=True)), numbers >= 0
        assert np.array_equal(listed[numbers[has_one]], shared[has_one])
        assert listed.size == np.unique(shared[has_one]).size
        assert index.dropped() == shared.size - has_one.sum()
        counted = {"calls": CALLS_A_THREAD * (shared.size - not_added) + 4 * not_added}
        counted["dropped"] = d.dropped() + index.dropped()
        d.free()
        index.free()
        assert h.occupancy().live_blocks == 0
        h.verify()
    return counted


def main():
    parser = argparse.ArgumentParser("python -m tests.table_stress", description=__doc__)
    parser.add_argument("--calls", type=float, default=1e10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    totals, began = collections.Counter(), time.monotonic()
    phases = zip(itertools.cycle(HEAPS), itertools.cycle(KEYS))
    for seed, (options, key) in enumerate(phases, arguments.seed):
        faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
        totals.update(run_phase(options, key, "cuda", seed, 1 << 18))
        if totals["calls"] >= arguments.calls:
            break
    print(f"{time.monotonic() - began:.0f} s", *(f"{n:,} {k};" for k, n in totals.items()), end=" ")
    print(cuda.get_current_device().name)


if __name__ == "__main__":
    main()
