"""Radius neighbours: the example's one pass, beside the plain and the hand-tuned two passes."""

import functools

import numpy as np

from gpualloc import heap_view
from kernels import neighbours
from kernels.neighbours import is_near

from .. import row_programs
from ..launch import to_host
from ..row_programs import HAND_TUNED, RADIUS, TWO_PASSES, scan_by_warp
from .memory import Memory, mover, row_digest


def _padding(scan):
    def pad(i, counters, padded, inputs):
        counters[i + 1] = scan(i, padded[i], 0, inputs)

    return pad


def _pad_by_warp(thread, counters, padded, inputs):
    i = thread >> 5
    counters[i + 1] = scan_by_warp(i, padded[i], np.int64(0), inputs)


@functools.cache
def _growing(move):
    def search(i, counters, addresses, points, cells, spans):
        x, y, z, cell = points[0, i], points[1, i], points[2, i], cells[i]
        p = count = capacity = 0
        for k in range(9):
            for j in range(spans[cell, k, 0], spans[cell, k, 1]):
                if is_near(points, x, y, z, j, RADIUS):
                    if count == capacity:
                        capacity = max(4 * capacity, 64)
                        p = move(p, count, capacity)
                    heap_view(p, capacity, np.int32)[count], count = j, count + 1
        counters[i + 1], addresses[i] = count, p

    return search


class Problem:
    def __init__(self, settings, shrink=1):
        self.job = job = row_programs.make_job("Neighbours", settings, shrink)
        self.n, self.grid = job.rows, job.inputs
        counts = to_host(self._count(Memory(settings)))[1:]
        self.worst = int(counts.max())
        self.title = f"Neighbours: {self.n:,} points, mean {counts.mean():.0f}, most {self.worst:,}"
        self.two_passes = {
            name: functools.partial(self._count_then_fill, filler)
            for name, filler in (
                (TWO_PASSES, row_programs.filler),
                (HAND_TUNED, row_programs.warp_filler),
            )
            if row_programs.can_run(name, job)
        }

    def _count(self, memory):
        counters = memory.counters(self.n)
        row_programs.counter(self.job)(counters)
        return counters

    def on_heap(self, h, memory):
        return memory.digest_of(neighbours.find_neighbours(h, self.grid, RADIUS))

    def _count_then_fill(self, filler, memory):
        offsets = self._count(memory)
        indices = memory.empty(memory.total(offsets), np.int32)
        filler(self.job)(offsets, indices)
        return lambda: row_digest(offsets, indices)

    def padded(self, memory):
        counters, padded = memory.counters(self.n), memory.empty((self.n, self.worst), np.int32)
        if row_programs.can_run(HAND_TUNED, self.job):
            launch = row_programs.each_row(_pad_by_warp, memory.backend)
            launch(32 * self.n, counters, padded, self.grid)
        else:
            self.job.kernel(_padding, row_programs.put)(counters, padded)
        return lambda: row_digest(*memory.pack_padded(padded, counters))

    def built_in(self, memory):
        counters, addresses = memory.counters(self.n), memory.empty(self.n, np.int64)
        search = _growing(mover(*memory.built_in(), memory.backend))
        memory.launch(search, self.n, counters, addresses, *self.grid)
        csr = memory.pack(addresses, counters, np.int32)
        memory.nbytes += csr[1].nbytes  # the least that its blocks take
        return lambda: row_digest(*csr)
