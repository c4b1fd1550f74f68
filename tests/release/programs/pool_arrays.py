"""Arrays from a pool on the device, from one on the host, and from one inside a heap."""

import numpy as np
from numba import cuda

from gpualloc import HeapClosedError, HeapExhaustedError, Pool, PoolStats, heap


@cuda.jit
def shade(image):
    y, x = cuda.grid(2)
    image[y, x] = 10 * y + x


with Pool() as pool:
    assert (pool.size, pool.memory) == (None, "device")
    image = pool.empty_pitched((2, 3), np.float32)
    assert image.strides[0] % 512 == 0
    shade[(1, 1), (2, 3)](image)
    assert image.copy_to_host().tolist() == [[0, 1, 2], [10, 11, 12]]
    assert not pool.zeros(5, np.int32).copy_to_host().any()
    del image
    assert pool.trim() >= 0
assert pool.closed

pool = Pool("1MiB", memory="host")
assert (pool.size, pool.memory) == (1 << 20, "host")
a = pool.zeros((10, 10), np.float64)
assert isinstance(a, np.ndarray) and a.flags.c_contiguous and not a.any()
stats = pool.stats()
assert isinstance(stats, PoolStats) and str(stats) and stats.to_dict()["live_arrays"] == 1
assert (stats.used_bytes, stats.reserved_bytes) == (1024, 1 << 20)
assert stats.free_bytes == stats.reserved_bytes - stats.used_bytes

row = a[3]
del a
assert pool.stats().live_arrays == 1  # An array goes back with its last view.
del row
assert (pool.stats().live_arrays, pool.stats().peak_used_bytes) == (0, 1024)

try:
    pool.empty(2 << 20, np.uint8)
except HeapExhaustedError as error:
    assert isinstance(error, MemoryError)
else:
    raise AssertionError("the pool gave more than it has")

b = pool.empty(100, np.int8)
pool.free(b)
assert pool.stats().used_bytes == 0

kept = pool.zeros(4, np.int64)
pool.close()
kept += 1
assert kept.tolist() == [1, 1, 1, 1]
try:
    pool.empty(1, np.int8)
except HeapClosedError:
    pass
else:
    raise AssertionError("a closed pool gave an array")

with heap.init("16MiB") as h:
    with Pool("1MiB", heap=h) as pool:
        assert h.occupancy().used_bytes >= 1 << 20
    assert h.occupancy().used_bytes == 0
