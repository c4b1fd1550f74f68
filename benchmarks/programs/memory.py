"""What the programs use in place of a heap: counted arrays, running sums and packing."""

import functools

import numpy as np
from numba import cuda

from gpualloc import heap_view
from gpualloc._compiler.link.registry import device
from gpualloc._compiler.values.bulk import shared_copy
from gpualloc._primitives.words import load
from kernels.common import parallel

from ..allocators import BUILT_IN, address_of, allocator
from ..launch import device_function, to_backend, to_host
from ..workloads import HEAP_BYTES
from . import scan


class Memory:
    """`nbytes` adds up its arrays, which all live until the program ends.

    Given the memory of an earlier run of the same program, it takes that run's arrays in turn.
    This stands for a pool that costs nothing.
    """

    def __init__(self, settings, earlier=None):
        self.backend, self.nbytes, self._divisor = settings.backend, 0, settings.divisor
        self._arrays, self._spares = [], iter(earlier._arrays) if earlier else None

    def launch(self, body, n, *arguments):
        parallel(body, self.backend)(n, *arguments)

    def empty(self, shape, dtype):
        if self._spares:
            array = next(self._spares)
        else:
            array = (cuda.device_array if self.backend == "cuda" else np.empty)(shape, dtype)
        self._arrays.append(array)
        self.nbytes += array.nbytes
        return array

    def digest_of(self, csr):
        """Count the arrays of an export, and return the function that gives their digest."""
        self.nbytes += sum(array.nbytes for array in csr)
        return lambda: row_digest(*csr)

    def zeros(self, n, dtype):
        return self.clear(self.empty(n, dtype))

    def clear(self, array):
        self.launch(_zero, array.size, array)
        return array

    def counters(self, n):
        """Room for n counts, from index 1, which `accumulate` turns into offsets."""
        return self.empty(n + 1 + scan.BLOCKS, np.int64)[: n + 1]  # and the scan's scratch

    def accumulate(self, counters, counts=None):
        """`counts` is an array like `counters` to take the counts from, if they must be kept."""
        counts = counters if counts is None else counts
        if self.backend == "cuda":
            n, start, terms = counters.size - 1, address_of(counters), (address_of(counts),)
            grid = scan.BLOCKS, scan.THREADS
            sum_spans, scan_spans = scan.kernels(_count_at)
            sum_spans[grid](n, start + counters.nbytes, terms)
            scan_spans[grid](n, start + counters.nbytes, start, terms)
        else:
            counts[0] = 0
            np.cumsum(counts, out=counters)

    def total(self, counters):
        self.accumulate(counters)
        return int(counters[counters.size - 1])

    def pack(self, addresses, counters, dtype):
        """(offsets, values) from a block for each row."""
        values, lanes = self.empty(self.total(counters), dtype), 8 if self.backend == "cuda" else 1
        body = _packer(values.dtype.itemsize, lanes)
        self.launch(body, addresses.size * lanes, addresses, counters, address_of(values))
        return counters, values

    def pack_padded(self, padded, counters):
        rows = address_of(padded) + padded.strides[0] * np.arange(padded.shape[0])
        return self.pack(to_backend(rows, self.backend), counters, padded.dtype)

    def built_in(self):
        """The built-in (malloc, free), which take an unused handle first."""
        found = allocator(BUILT_IN, self.backend)
        found.open(HEAP_BYTES // self._divisor)
        return found.malloc, found.free


@device
def _count_at(i: int, counters: int) -> int:
    return load(counters + 8 * (i + 1))


def _zero(i, array):
    array[i] = 0


@functools.cache
def _packer(itemsize, lanes):
    copy_share = shared_copy(min(itemsize, 16))

    def copy_row(thread, addresses, offsets, values):
        row = thread // lanes
        nbytes = (offsets[row + 1] - offsets[row]) * itemsize
        copy_share(values + offsets[row] * itemsize, addresses[row], nbytes, thread % lanes, lanes)

    return copy_row


@functools.cache
def mover(malloc, free, backend):
    """A device function (address, int32 items, new capacity) -> the new address."""

    def move(old, length, capacity):
        new = malloc(0, 4 * capacity)
        target, source = heap_view(new, length, np.int32), heap_view(old, length, np.int32)
        for k in range(length):
            target[k] = source[k]
        free(0, old)
        return new

    return device_function(move, backend)


def row_digest(offsets, values):
    """The offsets, and each row's sum of each field, which the order in a row does not change."""
    offsets, values = to_host(offsets), to_host(values)
    starts = offsets[:-1][np.diff(offsets) > 0]
    fields = [values[name] for name in values.dtype.names] if values.dtype.names else [values]
    return offsets, *(np.add.reduceat(field, starts, dtype=float) for field in fields)
