"""The changing graph. Counting and then filling rebuilds a CSR after each batch."""

import functools

import numpy as np
from numba.extending import register_jitable

from gpualloc import heap_view
from kernels import dynamic_graph
from kernels.dynamic_graph import breadth_first, changes_of, place_of, reach, remove_at

from ..launch import to_host
from ..row_programs import TWO_PASSES
from . import rebuilding
from .memory import mover
from .rebuilding import copy_rows

VERTICES, _BATCHES = 1 << 19, 32


@register_jitable
def _insert(edges, length, targets):
    for k in range(len(targets)):
        edges[length + k] = targets[k]
    return length + len(targets)


def _find_and_count(k, offsets, edges, kept, counters, deleted, places):
    """Thread k finds deletion k, and notes the old degree of vertex k."""
    if k < len(deleted):
        v = deleted[k, 0]
        places[k] = place_of(edges[offsets[v] : offsets[v + 1]], deleted[k, 1])
    if k < len(kept):
        counters[k + 1] = kept[k] = offsets[k + 1] - offsets[k]


def _count_changed(t, offsets, edges, kept, counters, groups, places, inserted):
    v, lost, gained = changes_of(t, groups, places, inserted)
    kept[v] = remove_at(edges[offsets[v] : offsets[v + 1]], lost)
    counters[v + 1] = kept[v] + len(gained)


def _fill(t, lane_bits, offsets, edges, kept, new_offsets, new_edges, groups, inserted):
    """Thread t writes the insertions of group t, and copies its share of the old edges."""
    if t < len(groups) - 1:
        v, gained = groups[t, 0], inserted[groups[t, 2] : groups[t + 1, 2]]
        _insert(new_edges, new_offsets[v] + kept[v], gained)
    copy_rows(t, lane_bits, offsets, edges, kept, new_offsets, new_edges)


def _visit_csr(v, depths, depth, deepest, offsets, edges):
    if depths[v] == depth:
        reach(edges[offsets[v] : offsets[v + 1]], depths, depth, deepest)


def _find_padded(k, padded, degrees, deleted, places):
    v = deleted[k, 0]
    places[k] = place_of(padded[v][: degrees[v]], deleted[k, 1])


def _update_padded(t, padded, degrees, groups, places, inserted):
    v, lost, gained = changes_of(t, groups, places, inserted)
    degrees[v] = _insert(padded[v], remove_at(padded[v][: degrees[v]], lost), gained)


def _visit_padded(v, depths, depth, deepest, padded, degrees):
    if depths[v] == depth:
        reach(padded[v][: degrees[v]], depths, depth, deepest)


def _find_in_blocks(k, addresses, degrees, capacities, deleted, places):
    v = deleted[k, 0]
    places[k] = place_of(heap_view(addresses[v], degrees[v], np.int32), deleted[k, 1])


@functools.cache
def _updating_blocks(move):
    def update(t, addresses, degrees, capacities, groups, places, inserted):
        v, lost, gained = changes_of(t, groups, places, inserted)
        kept = remove_at(heap_view(addresses[v], degrees[v], np.int32), lost)
        degrees[v] = kept + len(gained)
        if degrees[v] > capacities[v]:
            capacities[v] = max(2 * degrees[v], 16)
            addresses[v] = move(addresses[v], kept, capacities[v])
        _insert(heap_view(addresses[v], degrees[v], np.int32), kept, gained)

    return update


def _visit_blocks(v, depths, depth, deepest, addresses, degrees):
    if depths[v] == depth:
        reach(heap_view(addresses[v], degrees[v], np.int32), depths, depth, deepest)


class Problem:
    def __init__(self, settings, shrink=1):
        self.n, self.backend = VERTICES // settings.divisor // shrink, settings.backend
        edges = dynamic_graph.skewed_edges(self.n)
        self.batches = [
            dynamic_graph.by_source(*batch, self.backend)
            for batch in dynamic_graph.make_batches(edges, _BATCHES)
        ]
        degrees = np.bincount(edges[:, 0])
        self.root, self.worst, self.edge_count = degrees.argmax(), int(degrees.max()), len(edges)
        self.title = f"Graph: {self.n:,} vertices, {len(edges):,} edges, most {self.worst:,}"
        self.two_passes = {TWO_PASSES: self.count_then_fill}

    def _search(self, visit, *graph):
        depths = breadth_first(visit, self.backend, self.n, self.root, *graph)
        return lambda: [to_host(depths)]

    def _places(self, memory):
        return memory.empty(dynamic_graph.most_deletions(self.batches), np.int32)

    def _update(self, memory, find, update, *graph):
        places = self._places(memory)
        for deleted, inserted, groups in self.batches:
            if len(deleted):
                memory.launch(find, len(deleted), *graph, deleted, places)
            memory.launch(update, len(groups) - 1, *graph, groups, places, inserted)

    def on_heap(self, h, memory):
        lists, places = memory.zeros(self.n, np.int64), self._places(memory)
        for batch in self.batches:
            dynamic_graph.apply(h, lists, places, batch)
        h.check()
        return self._search(dynamic_graph.visit, h, lists)

    def count_then_fill(self, memory):
        """Two CSRs take turns. Each has room for every edge, so the host never waits."""
        old, new = (
            (memory.counters(self.n), memory.empty(self.edge_count, np.int32)) for _ in "ab"
        )
        kept, places = memory.empty(self.n, np.int32), self._places(memory)
        lane_bits, copiers = rebuilding.copiers(self.edge_count, self.backend)
        memory.clear(old[0])
        for deleted, inserted, groups in self.batches:
            counting, changed = (*old, kept, new[0]), len(groups) - 1
            memory.launch(_find_and_count, max(self.n, len(deleted)), *counting, deleted, places)
            memory.launch(_count_changed, changed, *counting, groups, places, inserted)
            memory.accumulate(new[0])
            threads = max(copiers, changed)
            memory.launch(_fill, threads, lane_bits, *old, kept, *new, groups, inserted)
            old, new = new, old
        return self._search(_visit_csr, *old)

    def padded(self, memory):
        graph = memory.empty((self.n, self.worst), np.int32), memory.zeros(self.n, np.int32)
        self._update(memory, _find_padded, _update_padded, *graph)
        return self._search(_visit_padded, *graph)

    def built_in(self, memory):
        addresses, degrees, capacities = (memory.zeros(self.n, t) for t in ("i8", "i4", "i4"))
        update = _updating_blocks(mover(*memory.built_in(), self.backend))
        self._update(memory, _find_in_blocks, update, addresses, degrees, capacities)
        depths = self._search(_visit_blocks, addresses, degrees)

        def digest():
            memory.nbytes += 4 * int(to_host(capacities).sum())
            return depths()

        return digest
