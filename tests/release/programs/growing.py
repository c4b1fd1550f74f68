"""A heap that grows in the middle of a kernel, is grown ahead of time, and is trimmed."""

import numpy as np
from numba import cuda

from gpualloc import HeapExhaustedError, heap, heap_free, heap_malloc

MIB = 2**20


@cuda.jit
def allocate(h, addresses):
    addresses[cuda.grid(1)] = heap_malloc(h, 8 * MIB)


@cuda.jit
def release(h, addresses):
    heap_free(h, addresses[cuda.grid(1)])


h, addresses = heap.init(max_size="512MiB"), np.zeros(12, np.int64)
allocate[1, 12](h, addresses)
h.check()
assert 96 * MIB < h.size <= h.max_size <= 512 * MIB
assert np.diff(np.sort(addresses)).min() >= 8 * MIB
release[1, 12](h, addresses)

before = h.size
assert h.trim() == before - h.size > 0
h.grow("256MiB")
assert h.size >= 256 * MIB
try:
    h.grow("1GiB")
except HeapExhaustedError:
    pass
else:
    raise AssertionError("the heap grew beyond its max_size")
h.close()
