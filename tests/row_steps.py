"""One kernel that changes a Ragged of int32 as a table of steps says, and a model to compare with.

Compiling is most of a test's time, so the tests of rows share this kernel.
"""

import numpy as np
from threads import free, malloc

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host

APPEND, WRITE, EXTEND, STORE, POP, CLEAR, LEAVE_OPEN = range(7)
"""A step is (one of these, a row, a count of items). LEAVE_OPEN is WRITE without `close()`."""
SLAB_ROWS = 2048
"""A Ragged of this many rows or more cuts its small chunks from slabs."""


def _take_steps(i, r, h, bounds, steps, numbers, results):
    for s in range(bounds[i], bounds[i + 1]):
        kind, row, first, end = steps[s, 0], steps[s, 1], steps[s, 2], steps[s, 3]
        if kind == APPEND:
            for k in range(first, end):
                results[k] = r.append(row, k)
        elif kind == EXTEND:
            taken = r.extend(row, numbers[first:end])
            for k in range(first, end):
                results[k] = taken
        elif kind == STORE:
            array = ga.heap_empty(h, end - first, np.int32)
            for k in range(len(array)):
                array[k] = first + k
            taken = r.store(row, array)
            for k in range(first, end):
                results[k] = taken
        elif kind == POP:
            for k in range(first, end):
                results[k] = r.pop(row)
        elif kind == CLEAR:
            r.clear_row(row)
        else:
            w = r.writer(row)
            for k in range(first, end):
                results[k] = w.append(k)
            if kind == WRITE:
                w.close()


class Rows:
    """A Ragged `r`, and the Python `lists` that it should equal.

    The items of one launch are the numbers from 1 up, in the order of the steps.
    """

    def __init__(self, h, count):
        self.h, self.r = h, ga.Ragged(h, count, np.int32)
        self.lists, self.refused = [[] for _ in range(count)], 0

    def launch(self, threads):
        """Give each thread its list of steps. Returns each step with its numbers and results."""
        steps = np.array([step for own in threads for step in own], np.int64).reshape(-1, 3)
        ends = 1 + steps[:, 2].cumsum()
        table = np.ascontiguousarray(np.c_[steps[:, :2], ends - steps[:, 2], ends])
        bounds, size = np.cumsum([0, *map(len, threads)]), ends[-1]
        arrays = bounds, table, np.arange(size, dtype=np.int32), np.zeros(size, np.int64)
        arrays = [to_backend(array, self.h.backend) for array in arrays]
        for_each(_take_steps, self.h.backend)(len(threads), self.r, self.h, *arrays)
        results = to_host(arrays[-1]).tolist()
        return [(kind, row, range(a, b), results[a:b]) for kind, row, a, b in table.tolist()]

    def change(self, threads):
        """As `launch`, for threads that share no row. The lists follow, and pops must agree."""
        for kind, row, numbers, results in self.launch(threads):
            items = self.lists[row]
            if kind == POP:
                assert results == [items.pop() for _ in numbers]
                continue
            if kind in (CLEAR, STORE):
                items.clear()
            items += [number for number, taken in zip(numbers, results, strict=True) if taken]
            self.refused += results.count(0)

    def assert_agree(self):
        """The rows equal the lists, and nothing was dropped or misused."""
        assert self.refused == 0
        assert self.r.to_list() == self.lists
        self.h.check()


def fragment(h):
    """Leave only gaps of 128 bytes in a scatter heap. Returns the blocks that stay between them."""
    blocks = np.sort(malloc(h, np.full(h.capacity(128), 128)))
    free(h, np.delete(blocks, np.s_[::10]))
    return blocks[::10]
