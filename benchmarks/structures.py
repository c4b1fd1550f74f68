"""An octree, a hash table and rewritten strings, each beside what people do without a heap."""

import functools
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
from numba import cuda

import gpualloc
from kernels import common, escape_strings, octree, word_counts

from .timing import median_wall_time, medians_in_turns
from .workloads import SHRINK, N, VoidFigureError

_TURNS = 3


def tables(settings, time_limit):
    if settings.backend != "cuda" or not find_spec("cupy"):
        yield "Structures", {"all programs": {"not run": "their rivals need a GPU and CuPy"}}
        return
    found = {}
    for shrink, label in ((1, ""), (SHRINK, ", small")):
        lines = N // settings.divisor // shrink
        text = common.made_up_text(lines)
        with gpualloc.heap.init() as h:
            programs = {"Building the octree": trees(h, 4 * lines)}
            programs |= {"Counting words": words(h, text), "Escaping strings": strings(h, text)}
            found |= {name + label: compare(h, *both, settings) for name, both in programs.items()}
    yield "Structures, µs", found


def compare(h, ours, rival, settings):
    timers = [functools.partial(median_wall_time, each, settings) for each in (ours, rival)]
    own, other = medians_in_turns(timers, _TURNS)
    h.check()
    return {"gpualloc": own, "the rival": other, "gpualloc ÷ the rival": own / other}


def _launch(body, n, *arguments):
    """Numba would wait for the GPU whenever it is given one of CuPy's arrays."""
    for_numba = [
        cuda.as_cuda_array(each, sync=False) if type(each).__module__.startswith("cupy") else each
        for each in arguments
    ]
    common.parallel(body, "cuda")(n, *for_numba)


def _morton_code(i, cells, codes):
    code = 0
    for axis in range(3):
        x = np.int64(cells[i, axis])
        x = (x | x << 32) & 0x1F_0000_0000_FFFF
        x = (x | x << 16) & 0x1F_0000_FF00_00FF
        x = (x | x << 8) & 0x100F_00F0_0F00_F00F
        x = (x | x << 4) & 0x10C3_0C30_C30C_30C3
        code |= ((x | x << 2) & 0x1249_2492_4924_9249) << axis
    codes[i] = code


def trees(h, n):
    """From each point's cell to a tree, or to the points' order by Morton code."""
    import cupy

    points = octree.with_equal_points(n)
    cells = cupy.asarray(octree.cells_of(points, points))

    def insert():
        h.reset()
        arrays = cells, cupy.full(n, -1, np.int32)
        octree.build(h, *(cuda.as_cuda_array(each, sync=False) for each in arrays))

    def sort():
        _launch(_morton_code, n, cells, codes := cupy.empty(n, np.int64))
        return codes, codes.argsort()

    insert()
    codes = sort()[0].get()
    if h.occupancy().live_blocks != nodes_needed(codes):
        raise VoidFigureError("the octree has the wrong number of nodes")
    return insert, sort


def nodes_needed(codes):
    """The root, and each smaller cube that holds points in more than one cell."""
    codes = np.unique(codes)
    cubes = (codes >> 3 * level for level in range(1, octree.LEVELS))
    return 1 + sum(np.unique(each[1:][each[1:] == each[:-1]]).size for each in cubes)


def _mark_start(i, text, is_start):
    is_start[i] = word_counts.starts_a_word(text, i)


def _hash_word(i, text, places, hashes):
    """It is FNV-1a."""
    hashed, at = np.uint64(0xCBF2_9CE4_8422_2325), places[i]
    while at < text.size and not word_counts.is_space(text[at]):
        hashed, at = (hashed ^ np.uint64(text[at])) * np.uint64(0x100_0000_01B3), at + 1
    hashes[i] = np.int64(hashed)


def words(h, text):
    """From the text to a table of words and counts, or to each hash's count and first place."""
    import cupy

    text = cupy.asarray(np.frombuffer(text.encode(), np.uint8))

    def enter():
        with gpualloc.Dict(h, bytes, np.int64) as counts:
            _launch(word_counts.count_span, text.size // word_counts.SPAN + 1, counts, text)
            return counts.items()

    def sort():
        _launch(_mark_start, text.size, text, is_start := cupy.empty(text.size, bool))
        places = cupy.flatnonzero(is_start)
        _launch(_hash_word, places.size, text, places, hashes := cupy.empty_like(places))
        _, first, counts = cupy.unique(hashes, return_index=True, return_counts=True)
        return places[first], counts

    if not cupy.array_equal(*(cupy.sort(cupy.asarray(each()[1])) for each in (enter, sort))):
        raise VoidFigureError("the table has the wrong counts")
    return enter, sort


def _count_bytes(i, offsets, data, widths, lengths):
    total = 0
    for k in range(offsets[i], offsets[i + 1]):
        total += widths[data[k]]
    lengths[i + 1] = total


def _fill_bytes(i, offsets, data, replacements, new_offsets, out):
    place = new_offsets[i]
    for k in range(offsets[i], offsets[i + 1]):
        rest = replacements[data[k]]
        while True:
            out[place] = rest & 255
            place, rest = place + 1, rest >> 8
            if rest == 0:
                break


def strings(h, text):
    """From a column on the GPU to the new column's offsets and bytes on the GPU."""
    import cupy

    column, table = pa.array(text.split("\n"), pa.large_string()), escape_strings.REPLACEMENTS
    given, n = common.to_backend("cuda", *escape_strings.as_arrays(column)), len(column)
    widths = np.array([(int(each).bit_length() + 7) // 8 or 1 for each in table], np.uint8)
    table, widths = common.to_backend("cuda", table, widths)

    def write():
        return escape_strings.escape_row.csr(n, *given, table, heap=h)

    def count_then_fill():
        _launch(_count_bytes, n, *given, widths, lengths := cupy.zeros(n + 1, np.int64))
        offsets = lengths.cumsum()
        out = cupy.empty(int(offsets[-1]), np.uint8)
        _launch(_fill_bytes, n, *given, table, offsets, out)
        return offsets, out

    h.reset()
    if not all(map(cupy.array_equal, map(cupy.asarray, write()), count_then_fill())):
        raise VoidFigureError("the two ways give different strings")
    return write, count_then_fill
