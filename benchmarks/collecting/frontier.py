"""Frontier: a breadth-first search, a level at a time. It needs a GPU.

The rival has two arrays of the worst size, and an atomic counter for each level.
"""

import functools

import numpy as np
from numba import cuda
from scipy import sparse

from gpualloc import collect

from ..row_programs import array_library
from .rows import require_equal
from .timing import beside, whole_times

_MOST_LEVELS = 256


@cuda.jit(device=True)
def _is_first_to_reach(levels, vertex, level):
    return levels[vertex] < 0 and cuda.atomic.cas(levels, vertex, -1, level) == -1


@collect(np.int32)
def _next_frontier(i, out, frontier, starts, targets, levels, level):
    for k in range(starts[frontier[i]], starts[frontier[i] + 1]):
        if _is_first_to_reach(levels, targets[k], level):
            out.append(targets[k])


@cuda.jit
def _push(n, frontier, starts, targets, levels, level, following, counts):
    i = cuda.grid(1)
    if i < n:
        for k in range(starts[frontier[i]], starts[frontier[i] + 1]):
            if _is_first_to_reach(levels, targets[k], level):
                following[cuda.atomic.add(counts, level, 1)] = targets[k]


def _lattice(side):
    """Its search from a corner has 2 x side - 1 levels, of at most `side` vertices."""
    path = sparse.diags([np.ones(side - 1)] * 2, [-1, 1])
    graph = sparse.csr_array(sparse.kronsum(path, path))
    return graph.indptr, graph.indices


def _random_graph(n, degree=8):
    return np.arange(n + 1) * degree, np.random.default_rng(0).integers(0, n, n * degree)


class Search:
    def __init__(self, graph, h):
        self._xp, self._h = array_library("cuda"), h
        self._graph = [cuda.to_device(each.astype(np.int32)) for each in graph]
        self.levels, self._counts = (
            self._xp.empty(len(graph[0]) - 1, np.int32),
            self._xp.empty(_MOST_LEVELS, np.int64),
        )
        self._frontiers = [self._xp.empty_like(self.levels) for _ in range(2)]
        arrays = self.levels, self._counts, *self._frontiers
        self._for_numba = [cuda.as_cuda_array(each) for each in arrays]

    def _begin(self):
        self.levels.fill(-1)
        self.levels[:1].fill(0)
        self._frontiers[0][:1].fill(0)

    def with_a_counter(self):
        self._begin()
        self._counts.fill(0)
        (levels, counts, frontier, following), n, level = self._for_numba, 1, 0
        while n:
            level += 1
            _push[-(-n // 256), 256](n, frontier, *self._graph, levels, level, following, counts)
            frontier, following, n = following, frontier, int(self._counts[level])
        return level

    def with_collect(self):
        self._begin()
        frontier, level = self._frontiers[0][:1], 0
        while n := len(frontier):
            level += 1
            frontier = _next_frontier.flat(
                n, frontier, *self._graph, self.levels, level, heap=self._h
            )

    def captured(self, depth):
        """A function that replays the whole search. Each level's count is the next one's rows."""
        stream, frontier, count = (
            self._xp.cuda.Stream(non_blocking=True),
            self._frontiers[0],
            self._counts[:1],
        )
        with stream:
            stream.begin_capture()
            self._begin()
            count.fill(1)
            for level in range(1, depth + 1):
                arguments = frontier, *self._graph, self.levels, level
                _next_frontier.flat(count, *arguments, heap=self._h, out=frontier, count=count)
            return functools.partial(stream.end_capture().launch, stream)


def table(h, settings):
    graphs = {"199 small levels": _lattice(100)}
    graphs[f"{(1 << 22) // settings.divisor:,} vertices"] = _random_graph(
        (1 << 22) // settings.divisor
    )
    found = {}
    for name, graph in graphs.items():
        search = Search(graph, h)
        depth, expected = search.with_a_counter(), search.levels.copy()
        search.with_collect()
        require_equal([search.levels], [expected], "cuda")
        (replay := search.captured(depth))()
        h.check()
        require_equal([search.levels], [expected], "cuda")
        found[name] = figures = beside(search.with_a_counter, search.with_collect, settings)
        figures["as a graph ÷ the rival"] = (
            whole_times([replay], settings)[0] / figures["rival, µs"]
        )
    return found
