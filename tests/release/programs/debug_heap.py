"""A debug heap finds an overrun and a second free, and reports leaks."""

import warnings

import numpy as np
from numba import cuda

import gpualloc as ga


@cuda.jit
def write_at(h, k, frees):
    p = ga.heap_malloc(h, 100)
    ga.heap_view(p, 101, np.uint8)[k] = 0
    for _ in range(frees):
        ga.heap_free(h, p)


h = ga.heap.init("4MiB", debug=True)
assert h.debug
write_at[1, 2](h, 99, 1)
h.check()

write_at[1, 1](h, 100, 1)
try:
    h.check()
except ga.HeapCorruptionError:
    pass
else:
    raise AssertionError("the overrun was missed")

write_at[1, 1](h, 0, 2)
try:
    h.check()
except ga.InvalidFreeError:
    pass
else:
    raise AssertionError("the second free was missed")

write_at[1, 2](h, 0, 0)
p = h.malloc(7)
assert h.read(p, 7, np.uint8).tolist() == [0xCD] * 7
leaks = h.leaks()
assert isinstance(leaks, ga.Leaks) and len(leaks) == 3 and str(leaks)
assert p in leaks.addresses and sorted(leaks.sizes) == [7, 100, 100]
assert sorted(leaks.threads) == [-1, 0, 1]
assert list(leaks.by_size().items()) == [(100, (2, 200)), (7, (1, 7))]
assert leaks.by_thread() == {0: (1, 100), 1: (1, 100), -1: (1, 7)}

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    h.close()
assert any(issubclass(each.category, ga.HeapLeakWarning) for each in caught)
