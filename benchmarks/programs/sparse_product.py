"""The sparse product, with a thread and a hash table for each row."""

import functools

import numpy as np

from gpualloc import heap_view
from kernels import sparse_product
from kernels.sparse_product import ENTRY, accumulate, compact, table_size

from ..launch import to_host
from ..row_programs import TWO_PASSES
from .memory import Memory, row_digest

_ROWS, _ENTRY_BYTES = 1 << 19, ENTRY.itemsize


def _size_tables(i, sizes, offsets, a):
    sizes[i + 1] = table_size(a[offsets[i] : offsets[i + 1]], offsets)


def _sum_rows(i, starts, tables, counters, offsets, a):
    table = tables[starts[i] : starts[i + 1]]
    counters[i + 1] = accumulate(table, a[offsets[i] : offsets[i + 1]], offsets, a)


def _compact_rows(i, starts, tables, ends, result):
    compact(tables[starts[i] : starts[i + 1]], result[ends[i] : ends[i + 1]])


def _sum_padded(i, padded, counters, offsets, a):
    row = a[offsets[i] : offsets[i + 1]]
    table = padded[i][: table_size(row, offsets)]
    counters[i + 1] = accumulate(table, row, offsets, a)
    compact(table, table)


@functools.cache
def _on_built_in(malloc, free):
    def multiply_row(i, counters, addresses, offsets, a):
        row = a[offsets[i] : offsets[i + 1]]
        size = table_size(row, offsets)
        scratch = malloc(0, size * _ENTRY_BYTES)
        table = heap_view(scratch, size, ENTRY)
        counters[i + 1] = count = accumulate(table, row, offsets, a)
        addresses[i] = malloc(0, count * _ENTRY_BYTES)
        compact(table, heap_view(addresses[i], count, ENTRY))
        free(0, scratch)

    return multiply_row


class Problem:
    def __init__(self, settings, shrink=1):
        self.n = _ROWS // settings.divisor // shrink
        matrix, memory = sparse_product.skewed_matrix(self.n), Memory(settings)
        self.a, sizes = sparse_product.arrays_of(matrix, settings.backend), memory.counters(self.n)
        memory.launch(_size_tables, self.n, sizes, *self.a)
        sizes = to_host(sizes)[1:]
        self.worst = int(sizes.max())
        self.title = f"Product: {self.n:,} rows, mean table {sizes.mean():.0f}, most {self.worst:,}"
        self.two_passes = {TWO_PASSES: self.count_then_fill}

    def on_heap(self, h, memory):
        return memory.digest_of(sparse_product.multiply(h, self.a, self.a))

    def count_then_fill(self, memory):
        """Every table is kept, so that each row is summed only once."""
        starts, offsets = memory.counters(self.n), memory.counters(self.n)
        memory.launch(_size_tables, self.n, starts, *self.a)
        tables = memory.empty(memory.total(starts), ENTRY)
        memory.launch(_sum_rows, self.n, starts, tables, offsets, *self.a)
        entries = memory.empty(memory.total(offsets), ENTRY)
        memory.launch(_compact_rows, self.n, starts, tables, offsets, entries)
        return lambda: row_digest(offsets, entries)

    def padded(self, memory):
        counters, padded = memory.counters(self.n), memory.empty((self.n, self.worst), ENTRY)
        memory.launch(_sum_padded, self.n, padded, counters, *self.a)
        return lambda: row_digest(*memory.pack_padded(padded, counters))

    def built_in(self, memory):
        counters, addresses = memory.counters(self.n), memory.empty(self.n, np.int64)
        memory.launch(_on_built_in(*memory.built_in()), self.n, counters, addresses, *self.a)
        csr = memory.pack(addresses, counters, ENTRY)
        memory.nbytes += csr[1].nbytes  # the least that its blocks take
        return lambda: row_digest(*csr)
