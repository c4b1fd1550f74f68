"""Keep a graph in heap lists while batches of edges come and go, and then search it.

python -m kernels.dynamic_graph [EDGES.txt] [--columns SOURCE TARGET]

Each row of the file has two integers: a directed edge's source and target. Half of the edges come
first. Each later batch inserts more of them, and deletes some that came before.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from scipy import sparse
from scipy.sparse import csgraph

from gpualloc import heap_address, heap_list, heap_list_at

from . import common
from .reading import read_edges

UNREACHED = ABSENT = _HOLE = -1


class Batch(NamedTuple):
    """Changes to the graph, sorted by source. The inserted edges are not in the graph yet."""

    deleted: Any
    """A row (source, target) for each edge."""
    inserted: Any
    """The targets alone."""
    groups: Any
    """A row (source, first deletion, first insertion) for each source, and one for the ends."""


@register_jitable
def place_of(edges, target):
    for place in range(len(edges)):
        if edges[place] == target:
            return place
    return ABSENT


@register_jitable
def changes_of(t, groups, places, inserted):
    """A group's vertex, the places of the edges that it loses, and the targets that it gains."""
    return (
        groups[t, 0],
        places[groups[t, 1] : groups[t + 1, 1]],
        inserted[groups[t, 2] : groups[t + 1, 2]],
    )


@register_jitable
def remove_at(edges, places):
    """Overwrite the edges at these places with ones from the end. Returns how many are left."""
    kept = last = len(edges)
    for place in places:
        if place != ABSENT:
            edges[place], kept = _HOLE, kept - 1
    for place in places:
        if place != ABSENT and place < kept:
            last -= 1
            while edges[last] == _HOLE:
                last -= 1
            edges[place] = edges[last]
    return kept


@register_jitable
def open_list(h, lists, v):
    """Vertex v's list, which is a new one if it has no edges."""
    return heap_list_at(h, lists[v], np.int32) if lists[v] != 0 else heap_list(h, np.int32)


@register_jitable
def keep_or_free(lists, v, edges):
    """Note the list's address for later kernels, or free the list if it is empty."""
    if edges:
        lists[v] = heap_address(edges)
    else:
        lists[v] = 0
        edges.free()


def find(k, h, lists, deleted, places):
    """Each deletion has a thread, or a busy vertex's would hold up the whole batch."""
    edges = heap_list_at(h, lists[deleted[k, 0]], np.int32)
    places[k] = place_of(edges.view(), deleted[k, 1])


def update(t, h, lists, groups, places, inserted):
    """One thread makes all of a batch's changes to one vertex, whose list is at `lists[v]`."""
    v, lost, gained = changes_of(t, groups, places, inserted)
    edges = open_list(h, lists, v)
    kept = remove_at(edges.view(), lost)
    while len(edges) > kept:
        edges.pop()
    edges.extend(gained)
    keep_or_free(lists, v, edges)


def apply(h, lists, places, batch):
    """`lists` has each vertex's list's address, or 0. `places` is scratch for each deletion."""
    deleted, inserted, groups = batch
    if len(deleted):
        common.parallel(find, h.backend)(len(deleted), h, lists, deleted, places)
    common.parallel(update, h.backend)(len(groups) - 1, h, lists, groups, places, inserted)


@register_jitable
def reach(edges, depths, depth, deepest):
    for edge in edges:
        if depths[edge] == UNREACHED:
            depths[edge] = deepest[0] = depth + 1


def visit(v, depths, depth, deepest, h, lists):
    if depths[v] == depth:
        reach(heap_list_at(h, lists[v], np.int32).view(), depths, depth, deepest)


def breadth_first(visit, backend, n, root, *graph):
    """Each vertex's distance from the root, with a launch for each level."""
    depths, deepest, depth = np.full(n, UNREACHED, np.int32), np.zeros(1, np.int32), 0
    depths[root] = 0
    depths, deepest = common.to_backend(backend, depths, deepest)
    while deepest[0] == depth:
        common.parallel(visit, backend)(n, depths, depth, deepest, *graph)
        depth += 1
    return depths


def build(h, n, batches):
    """The address of each vertex's list, or 0 for a vertex with no edges."""
    places = np.empty(most_deletions(batches), np.int32)
    lists, places = common.to_backend(h.backend, np.zeros(n, np.int64), places)
    for batch in batches:
        apply(h, lists, places, batch)
    h.check()
    return lists


def most_deletions(batches):
    return max(len(batch.deleted) for batch in batches)


def make_batches(edges, count):
    """Batches as (sorted edges, whether each is an insertion). An edge is source << 32 | target."""
    rng = np.random.default_rng(0)
    edges = np.sort(edges[:, 0] << 32 | edges[:, 1])
    edges = rng.permutation(edges[np.diff(edges, prepend=-1) != 0])  # np.unique is far slower
    ends = np.linspace((edges.size + 1) // 2, edges.size, count + 1).astype(int)
    for start, stop in zip([0, *ends], ends, strict=False):
        deleted = rng.choice(edges[:start], stop - start) if start else edges[:0]
        changed, place = np.unique(np.r_[edges[start:stop], deleted], return_index=True)
        yield changed, place < stop - start


def by_source(changed, is_insertion, backend):
    """A `Batch` on the back end, from one as `make_batches` yields it."""
    edges = np.c_[changed >> 32, changed & 0xFFFF_FFFF].astype(np.int32)
    deleted, inserted = edges[~is_insertion], edges[is_insertion]
    sources, starts = np.unique(edges[:, 0], return_index=True)
    starts = np.r_[starts, len(edges)]
    insertions = np.r_[0, np.cumsum(is_insertion)][starts]
    groups = np.c_[np.r_[sources, ABSENT], starts - insertions, insertions]
    return Batch(*common.to_backend(backend, deleted, inserted[:, 1], groups))


def skewed_edges(n=50_000):
    """Most vertices have a few edges, and some have thousands."""
    rng = np.random.default_rng(0)
    sources = np.repeat(np.arange(n), np.minimum(4 * (1 + rng.pareto(1.4, n)), 4096).astype(int))
    return np.c_[sources, rng.integers(0, n, sources.size)]


def solve(h, edges, arguments):
    n, batches = edges.max() + 1, list(make_batches(edges, count=8))
    lists = build(h, n, [by_source(*batch, h.backend) for batch in batches])
    left = np.empty(0, np.int64)
    for changed, is_insertion in batches:
        left = np.r_[np.setdiff1d(left, changed), changed[is_insertion]]
    graph = sparse.csr_array((np.ones(left.size), (left >> 32, left & 0xFFFF_FFFF)), (n, n))
    degrees = np.diff(graph.indptr)
    (depths,) = common.to_host(breadth_first(visit, h.backend, n, degrees.argmax(), h, lists))
    print(f"{n:,} vertices have {left.size:,} edges after {len(batches)} batches", end="; ")
    print(f"the busiest reaches {np.sum(depths >= 0):,} of them, within {depths.max()} steps")

    expected = csgraph.shortest_path(graph, unweighted=True, indices=degrees.argmax())
    assert np.array_equal(depths, np.nan_to_num(expected, posinf=UNREACHED)), "a distance is wrong"
    assert h.occupancy().live_blocks == 2 * np.count_nonzero(degrees), "a list is lost or leaked"
    print("scipy.sparse.csgraph agrees")


def main():
    parser = common.command_line(__doc__, "a list of edges", "source and target")
    common.run(parser, read_edges, skewed_edges, solve)


if __name__ == "__main__":
    main()
