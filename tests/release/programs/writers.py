"""Writers, reading and changing rows, vectors, and the exports, on a heap with no size."""

import numpy as np
from numba import cuda

import gpualloc as ga
from gpualloc import Ragged, heap


def on_the_host(array):
    return array.copy_to_host() if hasattr(array, "copy_to_host") else array


@cuda.jit
def write(r, tail, counts):
    i = cuda.grid(1)
    w = r.writer(i)
    for k in range(20 * i):
        w.append(k)
    w.extend(tail)
    counts[i] = len(w)
    w.close()


@cuda.jit
def read(r, out):
    i = cuda.grid(1)
    row = r.row(i)
    for x in row:
        out[i, 0] += x
    out[i, 1] = len(row)
    row[0] = row[-1] + 1


@cuda.jit
def change(r, tail, out):
    out[0] = r.pop(0)
    r.clear_row(1)
    r.extend(2, tail)


@cuda.jit
def trace(r):
    i = cuda.grid(1)
    r.append(i, (i, 0.5, 2))


@cuda.jit
def forget_to_close(r):
    r.writer(0).append(1)


h, tail = heap.init(), np.array([7, 8], np.int32)
rows = [[*range(20 * i), 7, 8] for i in range(3)]
with Ragged(h, 3, np.int32) as r:
    counts, out = np.zeros(3, np.int64), np.zeros((3, 2), np.int64)
    write[1, 3](r, tail, counts)
    assert r.dtype == np.int32 and r.to_list() == rows
    assert counts.tolist() == on_the_host(r.lengths()).tolist() == [2, 22, 42]
    with Ragged.from_csr(h, *r.to_csr()) as copy:
        assert copy.to_list() == rows
    read[1, 3](r, out)
    assert out.tolist() == [[sum(row), len(row)] for row in rows]
    change[1, 1](r, tail, counts)
    assert counts[0] == 8 and r.to_list() == [[9], [], [9, *rows[2][1:], 7, 8]]

with Ragged(h, 2, np.dtype((np.float32, 3))) as r:
    trace[1, 2](r)
    assert on_the_host(r.to_csr()[1]).tolist() == [[0, 0.5, 2], [1, 0.5, 2]]

with Ragged.from_csr(h, np.array([0, 2, 5]), np.frombuffer(b"abcde", np.uint8).copy()) as r:
    assert r.to_arrow(strings=True).to_pylist() == ["ab", "cde"]
h.check()
assert h.occupancy().live_blocks == 0

with Ragged(h, 1, np.int32) as r:
    forget_to_close[1, 1](r)
    try:
        r.to_csr()
    except ga.InvalidWriterError:
        pass
    else:
        raise AssertionError("the open writer was not reported")
