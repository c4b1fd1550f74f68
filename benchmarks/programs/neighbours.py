"""Radius neighbours. A warp shares a point's candidates, but for the built-in malloc."""

import functools

import numpy as np
from numba.extending import register_jitable

from gpualloc import heap_view
from gpualloc._compiler.launch import to_host
from gpualloc._primitives.integers import count_bits
from gpualloc._primitives.lanes import ballot, lanes_below
from kernels import neighbours
from kernels.common import to_backend
from kernels.neighbours import is_near

from .memory import Memory, mover, row_digest

_POINTS, _RADIUS = 1 << 19, 1.3


@register_jitable
def _scan(thread, lane_bits, out, start, points, cells, spans):
    """Writes a point's neighbours from `out[start]`, and counts them."""
    i, lanes, count = thread >> lane_bits, 1 << lane_bits, 0
    x, y, z, cell = points[0, i], points[1, i], points[2, i], cells[i]
    for k in range(9):
        first, stop = spans[cell, k, 0], spans[cell, k, 1]
        while first < stop:
            j = first + (thread & lanes - 1)
            is_hit = j < stop and is_near(points, x, y, z, j, _RADIUS)
            hits = ballot(-1, is_hit)
            if is_hit:
                out[start + count + count_bits(hits & lanes_below())] = j
            count, first = count + count_bits(hits), first + lanes
    return count


def _count(i, counters, points, cells, spans):
    """With nothing to write, a thread for each point is faster than a warp."""
    x, y, z, cell, count = points[0, i], points[1, i], points[2, i], cells[i], 0
    for k in range(9):
        for j in range(spans[cell, k, 0], spans[cell, k, 1]):
            count += is_near(points, x, y, z, j, _RADIUS)
    counters[i + 1] = count


def _fill(thread, lane_bits, offsets, indices, points, cells, spans):
    _scan(thread, lane_bits, indices, offsets[thread >> lane_bits], points, cells, spans)


def _fill_padded(thread, lane_bits, counters, padded, points, cells, spans):
    i = thread >> lane_bits
    counters[i + 1] = _scan(thread, lane_bits, padded[i], 0, points, cells, spans)


@functools.cache
def _growing(move):
    def search(i, counters, addresses, points, cells, spans):
        x, y, z, cell = points[0, i], points[1, i], points[2, i], cells[i]
        p = count = capacity = 0
        for k in range(9):
            for j in range(spans[cell, k, 0], spans[cell, k, 1]):
                if is_near(points, x, y, z, j, _RADIUS):
                    if count == capacity:
                        capacity = max(4 * capacity, 64)
                        p = move(p, count, capacity)
                    heap_view(p, capacity, np.int32)[count], count = j, count + 1
        counters[i + 1], addresses[i] = count, p

    return search


class Problem:
    def __init__(self, settings, shrink=1):
        self.n = _POINTS // settings.divisor // shrink
        self.lane_bits = 5 if settings.backend == "cuda" else 0
        grid = neighbours.sort_into_cells(neighbours.clustered_points(self.n), _RADIUS)
        self.grid, memory = to_backend(settings.backend, *grid), Memory(settings)
        counters = memory.counters(self.n)
        memory.launch(_count, self.n, counters, *self.grid)
        counts = to_host(counters)[1:]
        self.worst = int(counts.max())
        self.title = f"Neighbours: {self.n:,} points, mean {counts.mean():.0f}, most {self.worst:,}"

    def _by_warps(self, memory, body, *arrays):
        memory.launch(body, self.n << self.lane_bits, self.lane_bits, *arrays, *self.grid)

    def on_heap(self, h):
        csr = neighbours.find_neighbours(h, self.grid, _RADIUS)
        return lambda: row_digest(*csr), sum(array.nbytes for array in csr)

    def count_then_fill(self, memory):
        offsets = memory.counters(self.n)
        memory.launch(_count, self.n, offsets, *self.grid)
        indices = memory.empty(memory.total(offsets), np.int32)
        self._by_warps(memory, _fill, offsets, indices)
        return lambda: row_digest(offsets, indices)

    def padded(self, memory):
        counters, padded = memory.counters(self.n), memory.empty((self.n, self.worst), np.int32)
        self._by_warps(memory, _fill_padded, counters, padded)
        return lambda: row_digest(*memory.pack_padded(padded, counters))

    def built_in(self, memory):
        counters, addresses = memory.counters(self.n), memory.empty(self.n, np.int64)
        search = _growing(mover(*memory.built_in(), memory.backend))
        memory.launch(search, self.n, counters, addresses, *self.grid)
        csr = memory.pack(addresses, counters, np.int32)
        memory.nbytes += csr[1].nbytes  # the least that its blocks take
        return lambda: row_digest(*csr)
