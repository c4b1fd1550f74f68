"""The sparse product, with its rows spread over Dask workers that each have a heap.

python -m kernels.partitioned_product [MATRIX.mtx] [--scheduler ADDRESS]

Without an address it starts two workers here, on the GPU if there is one.
"""

import sys

import dask
import numpy as np
from distributed import Client
from scipy import sparse

import gpualloc.dask

from . import common, sparse_product
from .reading import read_matrix


def multiply_rows(a, b):
    """A task. It leaves nothing in the heap, so any worker can run it, and run it again."""
    return sparse_product.multiply_matrices(gpualloc.dask.worker_heap(), a, b)


def tasks(a, b, count):
    """Each gives some rows of the product, and has about as many of `a`'s entries."""
    cuts = np.searchsorted(a.indptr, np.linspace(0, a.nnz, count + 1)[1:-1])
    b = dask.delayed(b)  # one copy, which the scheduler can send again after a restart
    bounds = zip([0, *cuts], [*cuts, a.shape[0]], strict=True)
    return [dask.delayed(multiply_rows)(a[first:end], b) for first, end in bounds]


def solve(client, a):
    b = sparse_product.second_factor(a)
    parts = tasks(a, b, 4 * len(client.nthreads()))
    product = sparse.vstack(client.compute(parts, sync=True), "csr")
    for address, now in gpualloc.dask.occupancy(client).items():
        print(f"{address}: {now.live_blocks} blocks are left in a heap of {now.size:,} bytes")
    sparse_product.check(a, b, product)


def _has_a_gpu():
    with common.new_heap("1MiB") as h:
        return h.backend != "cpu"


def main():
    parser = common.command_line(__doc__, "a matrix in the Matrix Market format")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of workers with one thread each")
    arguments = parser.parse_args()
    a = common.read_input(arguments, read_matrix, sparse_product.skewed_matrix)
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    try:
        client = Client(arguments.scheduler) if arguments.scheduler else Client(**local)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot reach a scheduler: {error}")
    with client, common.errors_in_one_line(arguments):
        client.wait_for_workers(1)
        backend = "cuda" if all(client.run(_has_a_gpu).values()) else "cpu"
        print(f"back end: {backend}")
        client.register_plugin(gpualloc.dask.HeapPlugin(arguments.heap, backend=backend))
        solve(client, a)


if __name__ == "__main__":
    main()
