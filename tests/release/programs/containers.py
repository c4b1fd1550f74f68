"""Lists and Ragged, with both strategies, and on a heap that runs out."""

import numpy as np
from numba import cuda

import gpualloc as ga
from gpualloc import HeapExhaustedError, Ragged, heap

EDGE = np.dtype([("to", np.int32), ("weight", np.float64)], align=True)


def on_the_host(array):
    return array.copy_to_host() if hasattr(array, "copy_to_host") else array


@cuda.jit
def make_lists(h, addresses):
    i = cuda.grid(1)
    items = ga.heap_list(h, np.int64)
    for k in range(20 + i):
        items.append(k)
    items[0] = 100
    addresses[i] = ga.heap_address(items)


@cuda.jit
def use_lists(h, addresses, out):
    i = cuda.grid(1)
    items = ga.heap_list_at(h, addresses[i], np.int64)
    out[i, 0] = items.pop()
    out[i, 1] = len(items)
    out[i, 2] = items[-1]
    out[i, 3] = items.view()[0]
    for x in items:
        out[i, 4] += x
    items.clear()
    if items:
        out[i, 4] = -1
    items.free()


@cuda.jit
def group(r):
    i = cuda.grid(1)
    for k in range(30):
        r.append(i % 2, 100 * i + k)


@cuda.jit
def store(h, r, out):
    items = ga.heap_list(h, np.int64)
    for k in range(5):
        items.append(10 * k)
    out[0] = r.store(0, items)
    array = ga.heap_empty(h, 8, np.int64)
    for k in range(8):
        array[k] = -k
    out[1] = r.store(2, array[:3])


@cuda.jit
def add_row_count(r, lengths):
    row = cuda.grid(1)
    lengths[row] = r.length(row)
    for k in range(r.length(row)):
        r.set(row, k, r.get(row, k) + len(r))


@cuda.jit
def link(r):
    i = cuda.grid(1)
    r.append(i, (i + 1, 0.5))


@cuda.jit
def append_up_to(r, limit, out):
    """It stops at the first item that is dropped."""
    k = 0
    while k < limit and r.append(0, k):
        k += 1
    out[0] = k


for strategy in ("scatter", "circular"):
    h = heap.init("4MiB", strategy=strategy)
    addresses, out = np.zeros(2, np.int64), np.zeros((2, 5), np.int64)
    make_lists[1, 2](h, addresses)
    use_lists[1, 2](h, addresses, out)
    assert out.tolist() == [[n, n, n - 1, 100, 100 + sum(range(n))] for n in (19, 20)]

    with Ragged(h, 4, np.int64) as r:
        assert len(r) == 4 and r.to_list() == [[], [], [], []]
        group[2, 2](r)
        rows = r.to_list()
        assert [len(row) for row in rows] == [60, 60, 0, 0]
        for i in range(4):  # One thread's items keep their order.
            assert [x for x in rows[i % 2] if x // 100 == i] == list(range(100 * i, 100 * i + 30))

        stored, lengths = np.zeros(2, np.int64), np.zeros(4, np.int64)
        store[1, 1](h, r, stored)
        add_row_count[1, 4](r, lengths)
        rows = [[4, 14, 24, 34, 44], [x + 4 for x in rows[1]], [4, 3, 2], []]
        assert stored.all() and lengths.tolist() == [5, 60, 3, 0] and r.to_list() == rows

        append_up_to[1, 1](r, 3, stored)  # A row that was stored can grow.
        rows[0] += [0, 1, 2]
        offsets, values = map(on_the_host, r.to_csr())
        assert offsets.dtype == np.int64 and offsets.tolist() == [0, 8, 68, 71, 71]
        assert values.dtype == np.int64 and values.tolist() == [x for row in rows for x in row]
        assert r.to_arrow().to_pylist() == r.to_awkward().to_list() == rows
        assert r.dropped() == 0
        r.clear()
        assert r.to_list() == [[], [], [], []]
    h.check()
    h.verify()
    assert h.occupancy().live_blocks == 0
    h.close()

h = heap.init("1MiB")
edges = Ragged(h, 2, EDGE)
link[1, 2](edges)
assert edges.to_list() == [[(1, 0.5)], [(2, 0.5)]]
edges.free()

r, kept = Ragged(h, 1, np.int64), np.zeros(1, np.int64)
append_up_to[1, 1](r, 3, kept)
while room := h.occupancy().largest_free_block:
    h.malloc(room)
append_up_to[1, 1](r, h.size, kept)
assert r.dropped() == 1
for export in (r.to_csr, r.to_list, r.to_arrow, r.to_awkward, h.check):
    try:
        export()
    except HeapExhaustedError:
        continue
    raise AssertionError(f"{export} did not report the dropped item")
assert r.to_list(partial=True) == [[0, 1, 2, *range(kept[0])]]
assert on_the_host(r.to_csr(partial=True)[0]).tolist() == [0, 3 + kept[0]]
r.clear()
assert r.dropped() == 0 and r.to_list() == [[]]
