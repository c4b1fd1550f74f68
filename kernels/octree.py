"""Build an octree by inserting all its points at once, and then count the points in boxes.

python -m kernels.octree [POINTS.npy or POINTS.csv] [--columns X Y Z] [--reach R]
"""

import numpy as np
from numba.extending import register_jitable
from scipy.spatial import cKDTree

from gpualloc import atomic, heap_address, heap_free, heap_list, heap_new, heap_record

from . import common
from .neighbours import clustered_points
from .reading import read_points

LEVELS = 21
"""Space is cut into 2^LEVELS cells along each axis."""
NODE = np.dtype(
    [("children", np.int64, 8), ("corner", np.int32, 3), ("level", np.int32)], align=True
)
"""A child is 0 for none, a node's address, or a leaf: 2 * point + 1. Each child of a node is
2^level cells wide. Further points in a leaf's cell hang from it in the chain `following`."""


@register_jitable
def octant(cell, level):
    return (cell[0] >> level & 1) | (cell[1] >> level & 1) << 1 | (cell[2] >> level & 1) << 2


def insert(i, h, root, cells, following):
    node, cell, level = heap_record(root, NODE), cells[i], LEVELS - 1
    while True:
        k = octant(cell, level)
        child = atomic.load(node.children, k)
        if child == 0:
            child = atomic.cas(node.children, k, 0, 2 * i + 1)
            if child == 0:
                return
        if child & 1:
            other = cells[child >> 1]
            if other[0] == cell[0] and other[1] == cell[1] and other[2] == cell[2]:
                following[i] = atomic.exchange(following, child >> 1, i)
                return
            # Move the leaf down into a new node. Nobody else sees that until the cas succeeds.
            below = heap_record(heap_new(h, NODE), NODE)
            if heap_address(below) == 0:
                return
            below.level, below.children[octant(other, level - 1)] = level - 1, child
            for axis in range(3):
                below.corner[axis] = cell[axis] >> level << level
            seen = atomic.cas(node.children, k, child, heap_address(below))
            if seen != child:
                heap_free(h, below)  # another thread's node won the race
            child = heap_address(below) if seen == child else seen
        node, level = heap_record(child, NODE), level - 1


def count_in_box(q, h, root, points, following, boxes, cell_boxes, counts):
    pending, count = heap_list(h, np.int64, capacity=7 * LEVELS + 1), 0
    pending.append(root)
    while pending:
        node = heap_record(pending.pop(), NODE)
        for k in range(8):
            child = node.children[k]
            is_near = child != 0
            for axis in range(3):
                low = node.corner[axis] + ((k >> axis & 1) << node.level)
                is_near &= cell_boxes[q, 0, axis] < low + (1 << node.level)
                is_near &= low <= cell_boxes[q, 1, axis]
            if is_near and child & 1 == 0:
                pending.append(child)
            j = child >> 1 if is_near and child & 1 else -1
            while j >= 0:
                is_inside = True
                for axis in range(3):
                    is_inside &= boxes[q, 0, axis] <= points[j, axis] <= boxes[q, 1, axis]
                count, j = count + is_inside, following[j]
    pending.free()
    counts[q] = count


def cells_of(places, points):
    """The cell of each place, in a grid that just holds the points."""
    scaled = (places - points.min(axis=0)) / (np.ptp(points, axis=0).max() or 1) * 2**LEVELS
    return scaled.clip(0, 2**LEVELS - 1).astype(np.int32, order="C")


def build(h, cells, following):
    """Returns the root's address. `following` starts as -1 for each point."""
    root = h.malloc(NODE.itemsize)
    h.write(root, np.array([(0, 0, LEVELS - 1)], NODE))
    common.parallel(insert, h.backend)(len(cells), h, root, cells, following)
    h.check()
    return root


def count_in_boxes(h, points, boxes):
    """A box is its lowest corner and its highest."""
    tree = cells_of(points, points), np.full(len(points), -1, np.int32)
    cells, following = common.to_backend(h.backend, *tree)
    root = build(h, cells, following)
    print(f"{len(points):,} points are in an octree of {h.occupancy().live_blocks:,} nodes")
    queries = points, boxes, cells_of(boxes, points), np.zeros(len(boxes), np.int64)
    points, *queries = common.to_backend(h.backend, *queries)
    common.parallel(count_in_box, h.backend)(len(boxes), h, root, points, following, *queries)
    h.check()
    return common.to_host(queries[-1])[0]


def solve(h, points, arguments):
    reach = np.ptp(points, axis=0).max() / 50 if arguments.reach is None else arguments.reach
    if not 0 <= reach < np.inf:
        raise ValueError(f"--reach must be finite and not negative, but is {reach}")
    centres = points[:: len(points) // 10_000 + 1]
    counts = count_in_boxes(h, points, np.stack([centres - reach, centres + reach], axis=1))
    print(f"{len(centres):,} boxes that reach {reach:.4g} each way hold {counts.sum():,} points")

    # Rounding may put a point that lies right on a box's face on either side.
    tree, slack = cKDTree(points), 4 * np.spacing(np.abs(points).max() + reach)
    fewest, most = (
        tree.query_ball_point(centres, max(reach + each, 0), np.inf, return_length=True)
        for each in (-slack, slack)
    )
    assert ((fewest <= counts) & (counts <= most)).all(), "a box has the wrong count"
    print("SciPy's cKDTree agrees")


def with_equal_points(n=30_000):
    """A tenth of them are copies of the first ten."""
    points = clustered_points(n)
    points[::10] = np.resize(points[:10], points[::10].shape)
    return points


def main():
    parser = common.command_line(
        __doc__, "a cloud of points in two or three dimensions", "x, y and z"
    )
    parser.add_argument("--reach", type=float, help="half a box's side (default: 2%% of the cloud)")
    common.run(parser, read_points, with_equal_points, solve)


if __name__ == "__main__":
    main()
