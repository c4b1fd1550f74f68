"""A compiled function on the CPU back end, which passes some arguments by name."""

import numba
import numpy as np

from gpualloc import MisuseError, heap, heap_free, heap_list, heap_malloc, heap_view


@numba.njit
def sum_squares(h, n):
    p = heap_malloc(h, nbytes=8 * n)
    row = heap_view(p, shape=n, dtype=np.int64)
    items = heap_list(h, np.int64)
    for k in range(n):
        row[k] = k * k
        items.append(row[k])
    total = items.pop()
    for x in items:
        total += x
    items.free()
    heap_free(h, p)
    return total


with heap.init("4MiB", backend="cpu") as h:
    assert (h.backend, h.device) == ("cpu", None)
    assert sum_squares(h, 1000) == sum(k * k for k in range(1000))
    h.check()
    assert sum_squares(h, 0) == 0  # It pops from an empty list.
    try:
        h.check()
    except MisuseError:  # after the changelog's upgrade step
        pass
    else:
        raise AssertionError("the empty pop was missed")
    h.verify()
    assert h.occupancy().live_blocks == 0
