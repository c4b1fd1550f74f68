"""The changing graph. Counting and then filling rebuilds a CSR after each batch."""

import functools

import numpy as np
from numba.extending import register_jitable

from gpualloc import heap_view
from gpualloc._compiler.launch import to_host
from kernels import dynamic_graph
from kernels.dynamic_graph import breadth_first, reach, remove_changed

from .memory import mover

_VERTICES, _BATCHES = 1 << 19, 32


@register_jitable
def _insert(edges, length, first, last, targets, is_insertion):
    for k in range(first, last):
        if is_insertion[k]:
            edges[length], length = targets[k], length + 1
    return length


@register_jitable
def _insertions(first, last, is_insertion):
    count = 0
    for k in range(first, last):
        count += is_insertion[k]
    return count


def _count_old(v, offsets, kept, counters):
    counters[v + 1] = kept[v] = offsets[v + 1] - offsets[v]


def _count_changed(t, offsets, edges, kept, counters, sources, starts, targets, is_insertion):
    v, first, last = sources[t], starts[t], starts[t + 1]
    kept[v] = remove_changed(edges[offsets[v] : offsets[v + 1]], targets[first:last])
    counters[v + 1] = kept[v] + _insertions(first, last, is_insertion)


def _copy_kept(thread, lane_bits, offsets, edges, kept, new_offsets, new_edges):
    v, lanes = thread >> lane_bits, 1 << lane_bits
    source, target, k, stop = offsets[v], new_offsets[v], thread & lanes - 1, kept[v]
    while k < stop:
        new_edges[target + k], k = edges[source + k], k + lanes


def _fill_new(t, offsets, edges, kept, sources, starts, targets, is_insertion):
    v = sources[t]
    _insert(edges, offsets[v] + kept[v], starts[t], starts[t + 1], targets, is_insertion)


def _visit_csr(v, depths, depth, deepest, offsets, edges):
    if depths[v] == depth:
        reach(edges[offsets[v] : offsets[v + 1]], depths, depth, deepest)


def _update_padded(t, padded, degrees, sources, starts, targets, is_insertion):
    v, first, last = sources[t], starts[t], starts[t + 1]
    kept = remove_changed(padded[v][: degrees[v]], targets[first:last])
    degrees[v] = _insert(padded[v], kept, first, last, targets, is_insertion)


def _visit_padded(v, depths, depth, deepest, padded, degrees):
    if depths[v] == depth:
        reach(padded[v][: degrees[v]], depths, depth, deepest)


@functools.cache
def _updating_blocks(move):
    def update(t, addresses, degrees, capacities, sources, starts, targets, is_insertion):
        v, first, last = sources[t], starts[t], starts[t + 1]
        kept = remove_changed(heap_view(addresses[v], degrees[v], np.int32), targets[first:last])
        degrees[v] = kept + _insertions(first, last, is_insertion)
        if degrees[v] > capacities[v]:
            capacities[v] = max(2 * degrees[v], 16)
            addresses[v] = move(addresses[v], kept, capacities[v])
        edges = heap_view(addresses[v], degrees[v], np.int32)
        _insert(edges, kept, first, last, targets, is_insertion)

    return update


def _visit_blocks(v, depths, depth, deepest, addresses, degrees):
    if depths[v] == depth:
        reach(heap_view(addresses[v], degrees[v], np.int32), depths, depth, deepest)


class Problem:
    def __init__(self, settings, shrink=1):
        self.n, self.backend = _VERTICES // settings.divisor // shrink, settings.backend
        edges = dynamic_graph.skewed_edges(self.n)
        self.batches = [
            dynamic_graph.by_source(*batch, self.backend)
            for batch in dynamic_graph.make_batches(edges, _BATCHES)
        ]
        degrees = np.bincount(edges[:, 0])
        self.root, self.worst, self.edge_count = degrees.argmax(), int(degrees.max()), len(edges)
        self.title = f"Graph: {self.n:,} vertices, {len(edges):,} edges, most {self.worst:,}"

    def _search(self, visit, *graph):
        depths = breadth_first(visit, self.backend, self.n, self.root, *graph)
        return lambda: [to_host(depths)]

    def _update(self, memory, body, *graph):
        for batch in self.batches:
            memory.launch(body, batch[0].size, *graph, *batch)

    def on_heap(self, h):
        lists = dynamic_graph.build(h, self.n, self.batches)
        return self._search(dynamic_graph.visit, h, lists), lists.nbytes

    def count_then_fill(self, memory):
        """Two CSRs take turns. Each has room for every edge, so the host never waits."""
        old, new = (
            (memory.counters(self.n), memory.empty(self.edge_count, np.int32)) for _ in "ab"
        )
        kept, lane_bits = memory.empty(self.n, np.int32), 3 if self.backend == "cuda" else 0
        memory.clear(old[0])
        for batch in self.batches:
            memory.launch(_count_old, self.n, old[0], kept, new[0])
            memory.launch(_count_changed, batch[0].size, *old, kept, new[0], *batch)
            memory.accumulate(new[0])
            memory.launch(_copy_kept, self.n << lane_bits, lane_bits, *old, kept, *new)
            memory.launch(_fill_new, batch[0].size, *new, kept, *batch)
            old, new = new, old
        return self._search(_visit_csr, *old)

    def padded(self, memory):
        graph = memory.empty((self.n, self.worst), np.int32), memory.zeros(self.n, np.int32)
        self._update(memory, _update_padded, *graph)
        return self._search(_visit_padded, *graph)

    def built_in(self, memory):
        addresses, degrees, capacities = (memory.zeros(self.n, t) for t in ("i8", "i4", "i4"))
        update = _updating_blocks(mover(*memory.built_in(), self.backend))
        self._update(memory, update, addresses, degrees, capacities)
        depths = self._search(_visit_blocks, addresses, degrees)

        def digest():
            memory.nbytes += 4 * int(to_host(capacities).sum())
            return depths()

        return digest
