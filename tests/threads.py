"""The device functions over NumPy arrays, with one thread an element, and checks on blocks."""

import functools
import subprocess
import sys
from os import environ
from pathlib import Path

import numpy as np
import pytest
from numba.core import config

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host
from gpualloc._memory import source_for

ROOT = Path(__file__).parents[1]
NODE = np.dtype([("tag", np.uint8), ("weight", np.float64), ("next", np.int64)], align=True)
PACKED = np.dtype([("tag", np.uint8), ("weight", np.float64)])


def run(body, h, *columns):
    """Call `body(i, h, out, *columns)` for each row. Returns `out`, which starts as zeros.

    `h` is a heap or a Ragged.
    """
    backend = h._backend
    columns = [np.array(c, np.int64, ndmin=1) for c in np.broadcast_arrays(*columns)]
    out = to_backend(np.zeros(columns[0].size, np.int64), backend)
    for_each(body, backend)(out.size, h, out, *(to_backend(c, backend) for c in columns))
    return to_host(out)


def _over_arrays(body):
    return lambda h, *columns: run(body, h, *columns)


@_over_arrays
def malloc(i, h, out, sizes):
    out[i] = ga.heap_malloc(h, sizes[i])


@_over_arrays
def calloc(i, h, out, sizes):
    out[i] = ga.heap_calloc(h, sizes[i])


@_over_arrays
def realloc(i, h, out, addresses, sizes):
    out[i] = ga.heap_realloc(h, addresses[i], sizes[i])


@_over_arrays
def malloc_aligned(i, h, out, sizes, alignments):
    out[i] = ga.heap_malloc_aligned(h, sizes[i], alignments[i])


@_over_arrays
def free(i, h, out, addresses):
    ga.heap_free(h, addresses[i])


@_over_arrays
def block_size(i, h, out, addresses):
    out[i] = ga.heap_block_size(h, addresses[i])


@_over_arrays
def paint(i, h, out, addresses, sizes, colours):
    ga.heap_view(addresses[i], sizes[i], np.uint8)[:] = colours[i]


def exhaust(h):
    """Take every free block."""
    while size := h.occupancy().largest_free_block:
        assert malloc(h, np.full(h.capacity(size), size)).all()


def take_all_but(h, pages):
    """Leave room for this many blocks of 4 KiB. Returns the blocks that hold the rest."""
    hogs = []
    while (spare := h.capacity(4096) - pages) > 0:
        hogs.append(h.malloc(min(4096 * spare, h.occupancy().largest_free_block)))
    return hogs


def raw_bytes(h, address, nbytes):
    """Any stretch of the heap's memory, bookkeeping and freed blocks included."""
    with h._engine.access(None) as memory:
        return memory.read(int(address), int(nbytes))


def overwrite(h, address, data):
    with h._engine.access(None) as memory:
        memory.write(int(address), np.ascontiguousarray(data))


def assert_painted(h, addresses, sizes, colours):
    addresses, sizes, colours = np.broadcast_arrays(addresses, sizes, colours)
    start = addresses.min()
    data = raw_bytes(h, start, (addresses + sizes).max() - start)
    for offset, size, colour in zip(addresses - start, sizes, colours, strict=True):
        assert (data[offset : offset + size] == colour).all(), f"{offset + start:#x}, {size} B"


def assert_sound(h, addresses, sizes):
    """The blocks are live, aligned, large enough, inside the heap, and apart."""
    usable = block_size(h, addresses)
    assert (usable >= np.maximum(sizes, 1)).all()
    assert not (addresses % 16).any()
    order = np.argsort(addresses)
    starts, ends = addresses[order], (addresses + usable)[order]
    assert (starts[1:] >= ends[:-1]).all()
    assert h._handle.origin <= starts[0] and ends[-1] <= h._engine.memory.address + h.max_size
    h.verify()


def assert_like_new(h):
    """Nothing is live, and one block can take everything."""
    h.verify()
    layout = h._handle
    if h.strategy == "circular":
        everything = 16 * layout.positions - 16
    else:
        everything = h.page_size * (
            h._engine.growing.mapped()[0].stop if h._engine.growing else layout.page_count
        )
    now = h.occupancy()
    assert (now.live_blocks, now.used_bytes, now.free_bytes) == (0, 0, everything)
    whole = malloc(h, now.largest_free_block)
    assert whole[0] != 0
    assert h.occupancy().free_bytes == 0
    free(h, whole)


def assert_refused(body, argument, message):
    """`body(i, argument)` raises a TypeError of one line."""
    with pytest.raises(TypeError, match=message) as error:
        for_each(body, argument._backend)(1, argument)
    assert "\n" not in str(error.value)


@functools.cache
def why_no_gpu():
    if config.ENABLE_CUDASIM:
        return "the simulator is on"
    try:
        source_for("cuda", None)
    except ga.NoDeviceError as error:
        return error.reason
    return None


def default_backend():
    return "cpu" if why_no_gpu() else "cuda"


def on_the_default_backend():
    return getattr(pytest.mark, default_backend())


def python(*arguments, cwd=ROOT, under=(), **variables):
    """Run a new interpreter on this checkout."""
    path = ":".join(filter(None, [str(ROOT), environ.get("PYTHONPATH")]))
    return subprocess.run(
        [*under, sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environ | {"PYTHONPATH": path} | variables,
        capture_output=True,
        text=True,
        timeout=580,
    )
