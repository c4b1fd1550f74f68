"""Adding 1% to a graph's edges in a heap, beside rebuilding a CSR with them.

Each *way* is a class that loads the graph when it is made. `insert(k)` then starts the kernels
that add batch k, and `csr()` returns the graph for checking. None looks for duplicates.
"""

import numpy as np

import gpualloc
from gpualloc import Ragged, heap_list_at
from gpualloc._primitives.atomics import fetch_add_relaxed
from kernels import dynamic_graph
from kernels.common import to_backend

from ..allocators import address_of
from ..timing import Stopwatch, wall_time
from ..workloads import VoidFigureError
from . import rebuilding
from .dynamic_graph import VERTICES
from .memory import Memory, row_digest
from .rebuilding import copy_rows

_BATCHES, _HEAP_BYTES = 10, 512 << 20


class Given:
    """The graph and the batches, in each form that a way takes, on the back end."""

    def __init__(self, settings):
        self.n, backend = VERTICES // settings.divisor, settings.backend
        edges, rng = dynamic_graph.skewed_edges(self.n), np.random.default_rng(1)
        self.edge_count, self.batch_size = len(edges), len(edges) // 100
        shape = _BATCHES, self.batch_size
        # A vertex gains edges in proportion to those it has, so the busiest are fought over.
        new = np.stack([rng.choice(edges[:, 0], shape), rng.integers(0, self.n, shape)], axis=-1)
        offsets = np.r_[0, np.cumsum(np.bincount(edges[:, 0], minlength=self.n))]
        self.csr = to_backend(backend, offsets, edges[:, 1].astype(np.int32))
        self.batches = to_backend(backend, *new.astype(np.int32))
        self.grouped_graph, *self.grouped_batches = (
            _grouped(each, backend) for each in (edges, *new)
        )
        sources, targets = np.r_[edges, new.reshape(-1, 2)].T
        self.expected = np.r_[0, np.cumsum(np.bincount(sources))], np.bincount(sources, targets)


def _grouped(edges, backend):
    changed = np.sort(edges[:, 0] << 32 | edges[:, 1])
    return dynamic_graph.by_source(changed, np.ones(changed.size, bool), backend)


def _count_new(k, degrees, batch, places):
    places[k] = fetch_add_relaxed(degrees + 8 * (batch[k, 0] + 1), 1)


def _fill(k, lane_bits, offsets, edges, new_offsets, new_edges, batch, places):
    if k < len(batch):
        new_edges[new_offsets[batch[k, 0]] + places[k]] = batch[k, 1]
    copy_rows(k, lane_bits, offsets, edges, None, new_offsets, new_edges)


def _load_csr(k, offsets, edges, degrees, own_offsets, own_edges):
    if k < len(offsets):
        own_offsets[k], degrees[k] = offsets[k], offsets[k] - offsets[max(k - 1, 0)]
    if k < len(edges):
        own_edges[k] = edges[k]


class Rebuilt:
    """Two CSRs take turns. Nothing is sorted or allocated, and the host never waits."""

    def __init__(self, given, h, memory):
        self._given, self._memory, self._count = given, memory, given.edge_count
        capacity = given.edge_count + _BATCHES * given.batch_size
        self._old, self._new = (
            (memory.counters(given.n), memory.empty(capacity, np.int32)) for _ in "ab"
        )
        self._degrees = memory.counters(given.n)
        self._places = memory.empty(given.batch_size, np.int32)
        threads = max(given.n + 1, given.edge_count)
        memory.launch(_load_csr, threads, *given.csr, self._degrees, *self._old)

    def insert(self, k):
        memory, batch, old, new = self._memory, self._given.batches[k], self._old, self._new
        lane_bits, copiers = rebuilding.copiers(self._count, memory.backend)
        memory.launch(_count_new, len(batch), address_of(self._degrees), batch, self._places)
        memory.accumulate(new[0], self._degrees)
        memory.launch(_fill, max(copiers, len(batch)), lane_bits, *old, *new, batch, self._places)
        self._old, self._new, self._count = new, old, self._count + len(batch)

    def csr(self):
        return self._old


def _append(k, rows, batch):
    rows.append(batch[k, 0], batch[k, 1])


class InRagged:
    """A thread for each new edge, in the order in which they come."""

    def __init__(self, given, h, memory):
        self._given, self._memory, self._rows = given, memory, Ragged.from_csr(h, *given.csr)

    def insert(self, k):
        batch = self._given.batches[k]
        self._memory.launch(_append, len(batch), self._rows, batch)

    def csr(self):
        return self._rows.to_csr()


def count_list(v, h, lists, counters):
    counters[v + 1] = len(heap_list_at(h, lists[v], np.int32))


def _copy_list(v, h, lists, offsets, values):
    edges = heap_list_at(h, lists[v], np.int32).view()
    for k in range(len(edges)):
        values[offsets[v] + k] = edges[k]


class InLists:
    """The example program's update. It is given each batch grouped by source, for free."""

    def __init__(self, given, h, memory):
        self._given, self._h, self._memory = given, h, memory
        self._lists, self._places = memory.zeros(given.n, np.int64), memory.empty(1, np.int32)
        dynamic_graph.apply(h, self._lists, self._places, given.grouped_graph)

    def insert(self, k):
        dynamic_graph.apply(self._h, self._lists, self._places, self._given.grouped_batches[k])

    def csr(self):
        memory, n = self._memory, self._given.n
        offsets = memory.counters(n)
        memory.launch(count_list, n, self._h, self._lists, offsets)
        values = memory.empty(memory.total(offsets), np.int32)
        memory.launch(_copy_list, n, self._h, self._lists, offsets, values)
        return offsets, values


REBUILT = "rebuilding a CSR"
WAYS = {REBUILT: Rebuilt, "Ragged, r.append": InRagged, "lists, batch already grouped": InLists}


def table(settings):
    given = Given(settings)
    clocks = {"host": lambda insert, k: wall_time(lambda: insert(k), settings.backend)[0]}
    if settings.backend == "cuda":
        clocks["GPU"] = Stopwatch(settings.backend).time
    with gpualloc.heap.init(_HEAP_BYTES // settings.divisor, backend=settings.backend) as h:
        found = {
            name: _measure(name, way, given, h, clocks, settings) for name, way in WAYS.items()
        }
    rows = {name: {} for name in found}
    for name, times in found.items():
        for label, time in times.items():
            rows[name] |= {f"{label}, µs": time, f"{label}, gain": found[REBUILT][label] / time}
    return f"A batch of {given.batch_size:,} edges, on {given.edge_count:,}", rows


def _measure(name, way, given, h, clocks, settings):
    """The first batch on a graph just loaded is timed apart, since no row then has spare room."""
    figures, first_memory = {}, Memory(settings)
    graph = way(given, h, first_memory)
    for k in range(_BATCHES):
        graph.insert(k)
    h.check()
    if not all(map(np.array_equal, row_digest(*graph.csr()), given.expected)):
        raise VoidFigureError(f"{name} gave a wrong graph")
    for label, clock in clocks.items():
        times = np.empty((settings.rounds, _BATCHES))
        for row in times:
            h.reset()
            graph = way(given, h, Memory(settings, first_memory))
            row[:] = [clock(graph.insert, k) for k in range(_BATCHES)]
            h.check()
        figures[f"first, {label}"] = float(np.median(times[:, 0]))
        figures[f"later, {label}"] = float(np.median(times[:, 1:]))
    h.reset()
    return figures
