"""Find each point's neighbours within a radius, in one pass with collect.

python -m kernels.neighbours [POINTS.npy or POINTS.csv] [--columns X Y Z] [--radius R]
"""

import itertools

import numpy as np
from numba.extending import register_jitable
from scipy import sparse
from scipy.spatial import cKDTree

from gpualloc import collect

from . import common
from .reading import read_points


@register_jitable
def is_near(points, x, y, z, j, radius):
    dx, dy, dz = points[0, j] - x, points[1, j] - y, points[2, j] - z
    return dx * dx + dy * dy + dz * dz <= radius * radius


@collect(np.int32)
def search(i, neighbours, points, cells, spans, radius):
    """Tests all of a point's candidates. A point is one of its own neighbours."""
    x, y, z, cell = points[0, i], points[1, i], points[2, i], cells[i]
    for k in range(9):
        for j in range(spans[cell, k, 0], spans[cell, k, 1]):
            if is_near(points, x, y, z, j, radius):
                neighbours.append(j)


def find_neighbours(h, grid, radius):
    """(offsets, indices)"""
    return search.csr(grid[1].size, *grid, radius, heap=h)


def sort_into_cells(points, radius):
    """The sorted points by axis, each one's cell, and the nine spans of points round each cell."""
    side = max(radius * (1 + 1e-9), np.ptp(points, axis=0).max() / 2**20)
    steps = 1 << np.array([0, 21, 42])
    keys = ((points - points.min(axis=0)) / side + 1).astype(np.int64) @ steps
    order = np.argsort(keys)
    occupied, cells = np.unique(keys[order], return_inverse=True)
    beside = np.array(list(itertools.product([0], [-1, 0, 1], [-1, 0, 1]))) @ steps
    spans = np.searchsorted(keys[order], occupied[:, None, None] + beside[:, None] + [-1, 2])
    return points[order].T.copy(), cells.astype(np.int32), spans.astype(np.int32)


def clustered_points(n=30_000):
    """A few of the clusters hold many times more points than most."""
    rng, clusters = np.random.default_rng(0), n // 500 + 1
    weights = rng.lognormal(0, 1, clusters)
    centres = rng.uniform(0, 12 * clusters ** (1 / 3), (clusters, 3))
    return centres[rng.choice(clusters, n, p=weights / weights.sum())] + rng.normal(size=(n, 3))


def solve(h, points, arguments):
    radius = arguments.radius
    if radius is None:
        sample, rank = points[:: len(points) // 1000 + 1], min(32, len(points))
        radius = float(np.median(cKDTree(points).query(sample, [rank])[0])) or 1.0
    if not 0 < radius < np.inf:
        raise ValueError(f"--radius must be above 0 and finite, but is {radius}")
    grid, n = sort_into_cells(points, radius), len(points)
    offsets, indices = common.to_host(
        *find_neighbours(h, common.to_backend(h.backend, *grid), radius)
    )
    counts = np.diff(offsets)
    print(f"{n:,} points have {indices.size:,} neighbours within {radius:.4g}", end="; ")
    print(f"the median is {np.median(counts):,.0f}, and the most {counts.max():,}")

    # Rounding may put a pair that lies right at the radius on either side.
    found, tree = (
        sparse.csr_array((np.ones(indices.size), indices, offsets), (n, n)),
        cKDTree(grid[0].T),
    )
    pairs = tree.sparse_distance_matrix(tree, radius * (1 + 1e-12), output_type="ndarray")
    times = found[pairs["i"], pairs["j"]]
    assert times.max() == 1 and times.sum() == indices.size, "a pair is found twice, or is too far"
    assert times[pairs["v"] < radius * (1 - 1e-12)].all(), "a pair is missing"
    print("SciPy's cKDTree agrees")


def main():
    parser = common.command_line(
        __doc__, "a cloud of points in two or three dimensions", "x, y and z"
    )
    parser.add_argument("--radius", type=float, help="default: one that holds about 32 points")
    common.run(parser, read_points, clustered_points, solve)


if __name__ == "__main__":
    main()
