"""Join two columns of int64 keys: find every pair of rows whose keys are equal.

python -m kernels.join [--rows N]

An `Index` numbers the right column's keys, a `Ragged` holds the rows for each number, and `collect`
gathers each left row's matches.
"""

import argparse

import numpy as np
import pyarrow as pa

from gpualloc import Index, Ragged, collect

from . import common


def group_row(j, index, groups, right):
    groups.append(index.add(right[j]), j)


@collect(np.int64)
def matches(i, out, index, groups, left):
    number = index.get(left[i])
    if number >= 0:
        out.extend(groups.row(number))


def join(h, left, right):
    """Returns the pairs' left rows, in rising order, and their right rows."""
    n = len(right)
    with Index(h, np.int64, capacity=n) as index, Ragged(h, n, np.int64) as groups:
        common.parallel(group_row, h.backend)(n, index, groups, right)
        h.check()  # if memory ran out, some matches would be missing
        return matches.coo(len(left), index, groups, left, heap=h)


def made_up_columns(rows):
    """Both draw from as many random keys as they have rows."""
    rng = np.random.default_rng(0)
    keys = rng.integers(-(2**63), 2**63, rows)
    return rng.choice(keys, rows), rng.choice(keys, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**6, help="in each column")
    left, right = made_up_columns(max(parser.parse_args().rows, 1))
    with common.new_heap() as h:
        print(f"back end: {h.backend}")
        pairs = common.to_host(*join(h, *common.to_backend(h.backend, left, right)))
    print(f"{left.size:,} rows on each side give {pairs[0].size:,} pairs")
    rows, order = np.arange(left.size), [("i", "ascending"), ("j", "ascending")]
    expected = pa.table({"key": left, "i": rows}).join(
        pa.table({"key": right, "j": rows}), "key", join_type="inner"
    )
    assert pa.table(pairs, ["i", "j"]).sort_by(order) == expected.select(["i", "j"]).sort_by(order)
    print("pyarrow agrees")


if __name__ == "__main__":
    main()
