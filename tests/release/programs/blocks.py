"""Blocks, arrays and records from kernels, and the heap's own methods, with both strategies."""

import json

import numpy as np
from numba import cuda

import gpualloc as ga
from gpualloc import heap

THREADS = 6
NODE = np.dtype([("weight", np.float64), ("next", np.int64)], align=True)


def on_the_host(array):
    return array.copy_to_host() if hasattr(array, "copy_to_host") else array


@cuda.jit
def count_up(h, addresses, usable):
    i = cuda.grid(1)
    p = ga.heap_calloc(h, 8)
    ga.heap_view(p, 1, np.int64)[0] += i
    p = ga.heap_realloc(h, p, 8 * (40 + i))
    row = ga.heap_view(p, 40 + i, np.int64)
    for k in range(1, 40 + i):
        row[k] = row[k - 1] + 1
    addresses[i] = p
    usable[i] = ga.heap_block_size(h, p)


@cuda.jit
def shapes(h, out):
    out[0] = ga.heap_malloc(h, 0)
    out[1] = ga.heap_malloc_aligned(h, nbytes=100, alignment=4096)
    p, pitch = ga.heap_malloc_pitched(h, 12, 2)
    ga.heap_view(p, (2, 3), np.float32, pitch)[1, 2] = 2.5
    out[2] = p
    out[3] = pitch


@cuda.jit
def arrays_and_records(h, out):
    n = 2 + cuda.grid(1)
    square = ga.heap_zeros(h, (n, n), np.int64)
    line = ga.heap_empty(h, n, np.int64)
    square[n - 1, n - 1] += n
    for k in range(n):
        line[k] = square[k, k] + 1
    p = ga.heap_new(h, NODE)
    node = ga.heap_record(p, NODE)
    node["weight"] += 0.5 * n
    node["next"] = ga.heap_address(line)
    ga.heap_free(h, square)
    out[n - 2] = p


@cuda.jit
def free_all(h, addresses):
    ga.heap_free(h, addresses[cuda.grid(1)])


for strategy in ("scatter", "circular"):
    with heap.init("4MiB", strategy=strategy, page_size="8KiB") as h:
        assert isinstance(h, ga.Heap)
        assert (h.size, h.page_size, h.strategy) == (4 << 20, 8192, strategy)
        assert h.backend in ("cuda", "simulator") and not h.debug and not h.closed
        assert h.capacity(64) > 1000

        addresses, usable = np.zeros(THREADS, np.int64), np.zeros(THREADS, np.int64)
        count_up[2, 3](h, addresses, usable)
        counts = 40 + np.arange(THREADS)
        assert addresses.all() and not (addresses % 16).any() and (usable >= 8 * counts).all()
        now = h.occupancy()
        assert isinstance(now, ga.Occupancy) and str(now)
        assert (now.size, now.live_blocks, now.used_bytes) == (h.size, THREADS, usable.sum())
        assert now.failed_allocations == 0 and now.largest_free_block > 0 and now.free_bytes > 0
        assert sum(row.live_blocks for row in now.classes) == THREADS
        assert all(row.reserved_bytes >= row.used_bytes > 0 for row in now.classes)
        assert json.loads(json.dumps(now.to_dict()))["live_blocks"] == THREADS

        offsets, values = map(on_the_host, h.gather(addresses, counts, np.int64))
        assert offsets.dtype == np.int64 and offsets.tolist() == [0, *np.cumsum(counts)]
        assert values.tolist() == [i + k for i in range(THREADS) for k in range(40 + i)]
        assert on_the_host(h.gather(addresses, 1, np.int64)[1]).tolist() == list(range(THREADS))
        free_all[1, THREADS](h, addresses)

        out = np.zeros(4, np.int64)
        shapes[1, 1](h, out)
        smallest, aligned, pitched, pitch = out.tolist()
        assert out.all() and aligned % 4096 == pitched % 512 == pitch % 512 == 0
        assert h.read(pitched + pitch + 8, 1, np.float32)[0] == 2.5
        free_all[1, 4](h, np.array([smallest, aligned, pitched, 0]))
        assert h.occupancy().live_blocks == 0

        arrays_and_records[1, 4](h, out)
        for n, p in enumerate(out.tolist(), 2):
            node = h.read(p, 1, NODE)[0]
            assert node["weight"] == 0.5 * n
            assert h.read(int(node["next"]), n, np.int64).tolist() == [1] * (n - 1) + [n + 1]
        assert h.occupancy().live_blocks == 8
        h.check()
        h.verify()
        h.reset()
        assert h.occupancy().live_blocks == 0

        p = h.malloc(24)
        h.write(p, np.arange(6, dtype=np.int32))
        assert on_the_host(h.view(p, (2, 3), np.int32)).tolist() == [[0, 1, 2], [3, 4, 5]]
        h.write(p, b"abc")
        assert h.read(p, 3, np.uint8).tobytes() == b"abc"
        h.free(p)
        assert h.occupancy().live_blocks == 0
    assert h.closed
