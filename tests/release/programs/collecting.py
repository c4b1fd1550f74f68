"""`collect` in its three forms, and exports that do not wait."""

import numpy as np
from numba import cuda

import gpualloc as ga


@ga.collect(np.int32, np.float32)
def halves(i, out, step):
    for k in range(0, i, step):
        out.append(k, k / 2)


@ga.collect(np.int32)
def children(i, out, frontier):
    out.extend((2 * frontier[i], 2 * frontier[i] + 1))


def lists(*arrays):
    return [np.asarray(array).tolist() for array in arrays]


assert lists(*halves.csr(4, 2)) == [[0, 0, 1, 2, 4], [0, 0, 0, 2], [0, 0, 0, 1]]
assert lists(*halves.coo(4, 2, heap=ga.heap.init()))[0] == [1, 2, 3, 3]

frontier, count = cuda.to_device(np.ones(4, np.int32)), cuda.to_device(np.array([1]))
for _ in range(2):
    children.flat(count, frontier, out=frontier, count=count)
ga.heap.default().check()
assert lists(frontier, count) == [[4, 5, 6, 7], [4]]
children.flat(count, frontier, out=frontier, count=count)
try:
    ga.heap.default().check()
except ga.OutputTooShortError as error:
    assert isinstance(error, ga.MisuseError)
else:
    raise AssertionError("eight items fitted in four places")

pair = np.dtype([("a", np.int32), ("b", np.float32)], align=True)
r = ga.Ragged.from_csr(ga.heap.default(), [0, 0, 2], np.array([(1, 2), (3, 4)], pair))
rows, fields = r.to_coo(columns=True)
assert lists(rows, fields["a"], fields["b"]) == [[1, 1], [1, 3], [2, 4]]
