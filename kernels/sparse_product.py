"""Multiply a sparse matrix by itself, with scratch and output that each row sizes as it goes.

python -m kernels.sparse_product [MATRIX.mtx]

A matrix that is not square is multiplied by its transpose.
"""

import numpy as np
from numba.extending import register_jitable
from scipy import sparse

from gpualloc import Ragged, heap_empty, heap_free

from . import common
from .reading import read_matrix

ENTRY = np.dtype([("column", np.int32), ("value", np.float64)], align=True)
UNUSED = -1


@register_jitable
def table_size(row, b_offsets):
    """A power of two, with room to spare if each of a row's terms has a column of its own."""
    terms, size = 0, 1
    for factor in row:
        terms += b_offsets[factor.column + 1] - b_offsets[factor.column]
    while 3 * size <= 4 * terms:
        size *= 2
    return size


@register_jitable
def accumulate(table, row, b_offsets, b):
    """Sum a row's terms by column, in a hash table. Returns how many columns there are."""
    for entry in table:
        entry.column = UNUSED
    count, mask = 0, len(table) - 1
    for factor in row:
        weight = factor.value
        for term in b[b_offsets[factor.column] : b_offsets[factor.column + 1]]:
            column, value = term.column, weight * term.value
            slot = (column * 0x9E3779B1 >> 16) & mask
            while table[slot].column != UNUSED and table[slot].column != column:
                slot = (slot + 1) & mask
            entry = table[slot]
            if entry.column == UNUSED:
                entry.column, entry.value, count = column, value, count + 1
            else:
                entry.value += value
    return count


@register_jitable
def compact(table, result):
    k = 0
    for entry in table:
        if entry.column != UNUSED:
            result[k].column, result[k].value, k = entry.column, entry.value, k + 1


def multiply_row(i, h, product, a_offsets, a, b_offsets, b):
    row = a[a_offsets[i] : a_offsets[i + 1]]
    table = heap_empty(h, table_size(row, b_offsets), ENTRY)
    if len(table) > 0:  # an array is empty when memory has run out
        result = heap_empty(h, accumulate(table, row, b_offsets, b), ENTRY)
        if len(result) > 0:
            compact(table, result)
        product.store(i, result)
        heap_free(h, table)


def multiply(h, a, b):
    """Each matrix is (offsets, entries), and so is the result."""
    rows = a[0].size - 1
    with Ragged(h, rows, ENTRY) as product:
        common.parallel(multiply_row, h.backend)(rows, h, product, *a, *b)
        h.check()
        return product.to_csr()


def arrays_of(matrix, backend):
    entries = np.zeros(matrix.nnz, ENTRY)
    entries["column"], entries["value"] = matrix.indices, matrix.data
    return common.to_backend(backend, matrix.indptr.astype(np.int64), entries)


def multiply_matrices(h, a, b):
    """As `multiply`, from and to SciPy's CSR arrays."""
    on_backend = arrays_of(a, h.backend), arrays_of(b, h.backend)
    offsets, entries = common.to_host(*multiply(h, *on_backend))
    parts = entries["value"].copy(), entries["column"].copy(), offsets
    return sparse.csr_array(parts, (a.shape[0], b.shape[1]))


def skewed_matrix(n=20_000):
    """Most rows have a few entries, and some have hundreds."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(n), np.minimum(3 * (1 + rng.pareto(1.5, n)), 256).astype(int))
    places = rows, (rows + rng.integers(-2000, 2000, rows.size)) % n
    return sparse.csr_array((rng.normal(size=rows.size), places), (n, n))


def second_factor(a):
    return a if a.shape[0] == a.shape[1] else a.T.tocsr()


def check(a, b, product):
    entries, longest = product.nnz, np.diff(product.indptr).max(initial=0)
    print(f"{a.shape[0]:,} rows with {a.nnz:,} entries give {entries:,} entries", end="; ")
    print(f"the longest row has {longest:,}")
    assert (abs(product - a @ b) > 1e-12 * (abs(a) @ abs(b))).nnz == 0, "an entry is wrong"
    product.sum_duplicates()
    assert product.nnz == entries, "a column stands twice in a row"
    print("scipy.sparse agrees")


def solve(h, a, arguments):
    b = second_factor(a)
    check(a, b, multiply_matrices(h, a, b))


def main():
    parser = common.command_line(__doc__, "a matrix in the Matrix Market format")
    common.run(parser, read_matrix, skewed_matrix, solve)


if __name__ == "__main__":
    main()
