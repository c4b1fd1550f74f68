"""A `Dict`, a `Set` and an `Index`, in a kernel and from the host."""

import numpy as np
from numba import cuda

from gpualloc import Dict, Index, Set, heap


@cuda.jit
def enter(d, s, index, firsts, numbers):
    i = cuda.grid(1)
    d.add((i % 2, -1), i)
    firsts[i] = s.add(i % 3)
    numbers[i] = index.add(i % 4 * 0.5)


h, firsts, numbers = heap.init(), np.zeros(8, np.int64), np.zeros(8, np.int64)
d, s, index = Dict(h, (np.int32, 2), np.int64), Set(h, np.int64, capacity=3), Index(h, np.float64)
enter[1, 8](d, s, index, firsts, numbers)
h.check()
assert d.to_dict() == {(0, -1): 12, (1, -1): 16} and d.dropped() == 0
assert firsts.sum() == len(s) == 3
assert np.asarray(s.contains(np.array([2, 3]))).tolist() == [True, False]
assert np.asarray(index.keys())[numbers].tolist() == [0, 0.5, 1, 1.5] * 2

with Dict(h, bytes, np.float32) as words:
    words.update([b"to", b"be"], np.array([1, 2], np.float32))
    assert np.asarray(words.lookup([b"be", b"or"], -1)).tolist() == [2, -1]
    words.clear()
    assert len(words) == 0
