"""A periodic neighbour list for PyTorch, with edge_index, shifts and distances, as one CUDA graph.

python -m kernels.periodic_neighbours [--atoms N]

It needs a GPU and PyTorch. Each step of a simulation moves the atoms and replays the graph, so the
host neither waits nor allocates.
"""

import argparse
import math
import sys

import numpy as np
from numba.extending import register_jitable
from scipy.spatial import cKDTree

from gpualloc import collect, heap

VECTOR = np.dtype((np.float32, 3))
DENSITY, CUTOFF = 0.1, 5.0


@register_jitable
def _beside(place, step, side, box):
    """Along one axis: the next cell's place, and its atoms' shift if it lies across a face."""
    place += step
    if place < 0:
        return side - 1, -box
    return (place, np.float32(0)) if place < side else (0, box)


@register_jitable
def nearby_cell(cells, i, k, side, box):
    """Cell k of the 27 around atom i, and the shift of its atoms along each axis."""
    x, dx = _beside(cells[i, 0], k % 3 - 1, side, box)
    y, dy = _beside(cells[i, 1], k // 3 % 3 - 1, side, box)
    z, dz = _beside(cells[i, 2], k // 9 - 1, side, box)
    return (z * side + y) * side + x, (dx, dy, dz)


@register_jitable
def squared_distance(positions, j, x, y, z):
    dx, dy, dz = positions[j, 0] - x, positions[j, 1] - y, positions[j, 2] - z
    return dx * dx + dy * dy + dz * dz


@collect(np.int64, np.int64, VECTOR, np.float32)
def find_pairs(i, out, positions, cells, starts, order, side, box):
    """The atoms are sorted by cell, and `order` has their own numbers."""
    for k in range(27):
        cell, shift = nearby_cell(cells, i, k, side, box)
        x, y, z = positions[i, 0] - shift[0], positions[i, 1] - shift[1], positions[i, 2] - shift[2]
        for j in range(starts[cell], starts[cell + 1]):
            squared = squared_distance(positions, j, x, y, z)
            if squared < np.float32(CUTOFF**2) and j != i:
                out.append(order[i], order[j], shift, math.sqrt(squared))


class NeighbourList:
    """`update()` fills the first `count` edges, for `positions` as they are then."""

    def __init__(self, torch, positions, box, capacity):
        self._torch, self._positions, self._box = torch, positions, np.float32(box)
        self.edge_index = positions.new_empty((2, capacity), dtype=torch.int64)
        self.shifts, self.distances = (
            positions.new_empty((capacity, 3)),
            positions.new_empty(capacity),
        )
        self.count = self.edge_index.new_zeros(1)
        self._build()  # it compiles, which is best done before the capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._build()
        self.update = graph.replay

    def _build(self):
        torch, positions, side = self._torch, self._positions, int(self._box / CUTOFF)
        cells = (positions * float(side / self._box)).int().clamp(0, side - 1)
        keys, order = ((cells[:, 2] * side + cells[:, 1]) * side + cells[:, 0]).sort()
        starts = torch.searchsorted(
            keys, torch.arange(side**3 + 1, device="cuda", dtype=keys.dtype)
        )
        grid = positions[order], cells[order], starts, order, side, self._box
        out = *self.edge_index, self.shifts, self.distances
        find_pairs.flat(len(positions), *grid, out=out, count=self.count)


def check(found, positions, box):
    """Rounding may put a pair that lies right at the cutoff on either side."""
    n, points = int(found.count), positions.double().cpu().numpy()
    (i, j), shifts = found.edge_index[:, :n].cpu().numpy(), found.shifts[:n].cpu().numpy()
    distances = np.linalg.norm(points[j] + shifts - points[i], axis=1)
    assert np.allclose(found.distances[:n].cpu(), distances, atol=1e-3), "a distance is wrong"
    assert distances.max() < CUTOFF + 1e-3 and np.unique(i * len(points) + j).size == n
    tree = cKDTree(points % box, boxsize=box)
    surely = tree.count_neighbors(tree, CUTOFF - 1e-3) - len(points)
    assert (distances <= CUTOFF - 1e-3).sum() == surely, "a pair is missing"
    return n


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--atoms", type=int, default=20_000, help="default: %(default)s")
    atoms = parser.parse_args().atoms
    if atoms < DENSITY * (3 * CUTOFF) ** 3:
        parser.error("--atoms must be at least 338, so that the box is three cutoffs wide")
    try:
        import torch
    except ModuleNotFoundError:
        sys.exit("this example needs PyTorch. Run: pip install torch")
    if not torch.cuda.is_available():
        sys.exit("this example needs a GPU that PyTorch can use")

    box = float(np.float32((atoms / DENSITY) ** (1 / 3)))
    positions = torch.rand((atoms, 3), device="cuda") * box
    found = NeighbourList(torch, positions, box, capacity=60 * atoms)
    for _ in range(100):
        positions.add_(0.1 * torch.randn_like(positions)).remainder_(box)
        found.update()
    heap.default().check()  # it raises if any step had more edges than the arrays hold
    print(f"after 100 steps, {atoms:,} atoms have {check(found, positions, box):,} edges")
    print("SciPy's cKDTree agrees")


if __name__ == "__main__":
    main()
