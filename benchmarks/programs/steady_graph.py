"""The memory that a graph takes while it changes for many batches at a steady size.

A batch gives a new degree to every 32nd vertex, from none to twice its usual one. The vertex keeps
a random number of its edges, and gains new ones up to that degree. If the *hubs move*, it takes
the usual degree of a random vertex in place of its own, so every row is long at some time.
"""

import numpy as np
from numba.extending import register_jitable

import gpualloc
from gpualloc import Ragged
from kernels.dynamic_graph import keep_or_free, open_list

from ..launch import to_backend, to_host
from ..requests import mix
from ..workloads import VoidFigureError
from .memory import Memory
from .one_batch import count_list

_VERTICES, _HEAP_BYTES_A_VERTEX, _STRIDE = 1 << 18, 2048, 32
_READINGS = 100, 1_000, 5_000, 10_000
_USUAL, _NOW = 0, 1
"""The columns of `degrees`."""
_MIB = 1 << 20


@register_jitable
def _draw(t, batch, hubs_move, degrees):
    """Thread t's vertex, how many of its edges stay, and its new degree, which is also noted."""
    v = t * _STRIDE + mix(batch) % _STRIDE
    seed = mix(mix(batch) + v)
    like = seed % len(degrees) if hubs_move else v
    degree = mix(seed + 1) % (2 * degrees[like, _USUAL] + 1)
    kept = mix(seed + 2) % (min(degree, degrees[v, _NOW]) + 1)
    degrees[v, _NOW] = degree
    return v, kept, degree


def _change_list(t, batch, hubs_move, degrees, h, lists):
    v, kept, degree = _draw(t, batch, hubs_move, degrees)
    edges = open_list(h, lists, v)
    while len(edges) > kept:
        edges.pop()
    for target in range(kept, degree):
        edges.append(target)
    keep_or_free(lists, v, edges)


def _change_row(t, batch, hubs_move, degrees, rows):
    v, kept, degree = _draw(t, batch, hubs_move, degrees)
    for _ in range(rows.length(v) - kept):
        rows.pop(v)
    edges = rows.writer(v)
    for target in range(kept, degree):
        edges.append(target)
    edges.close()


def _in_lists(h, n, memory):
    lists, counters = memory.zeros(n, np.int64), memory.counters(n)

    def lengths():
        memory.launch(count_list, n, h, lists, counters)
        return to_host(counters)[1:]

    return _change_list, (h, lists), lengths


def _in_ragged(h, n, memory):
    rows = Ragged(h, n, np.int32)
    return _change_row, (rows,), lambda: to_host(rows.lengths())


CONTAINERS = {"lists": _in_lists, "Ragged": _in_ragged}
"""Each returns its kernel's body, that body's last arguments, and what reads its rows' lengths."""


def follow(container, hubs_move, h, n, readings, memory):
    """{batches so far: (edges, the heap's used bytes)}. The graph starts with no edges."""
    degrees = np.zeros((n, 2), np.int32)
    degrees[:, _USUAL] = np.minimum(4 * (1 + np.random.default_rng(0).pareto(1.4, n)), 128)
    degrees, found = to_backend(degrees, h.backend), {}
    change, graph, lengths = container(h, n, memory)
    for batch in range(1, max(readings) + 1):
        memory.launch(change, n // _STRIDE, batch, hubs_move, degrees, *graph)
        if batch in readings:
            h.check()
            expected = to_host(degrees)[:, _NOW]
            if not np.array_equal(lengths(), expected):
                raise VoidFigureError(f"a vertex has a wrong degree after {batch} batches")
            found[batch] = int(expected.sum()), h.occupancy().used_bytes
    return found


def table(settings):
    n, rows = _VERTICES // settings.divisor, {}
    for name, container in CONTAINERS.items():
        for hubs_move in (False, True):
            with gpualloc.heap.init(n * _HEAP_BYTES_A_VERTEX, backend=settings.backend) as h:
                found = follow(container, hubs_move, h, n, _READINGS, Memory(settings))
            row = {f"after {batch:,}": used / _MIB for batch, (_, used) in found.items()}
            edges = found[_READINGS[-1]][0]
            rows[f"{name}, hubs {'move' if hubs_move else 'stay'}"] = row | {"edges": edges}
    return f"Used MiB, as batches change a graph of {n:,} vertices", rows
