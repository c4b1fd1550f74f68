"""Atoms: each pair within a cutoff gives two numbers, a shift and a distance. It needs a GPU."""

import functools
import math

import numpy as np
from numba import cuda

from gpualloc import collect
from kernels.periodic_neighbours import CUTOFF, DENSITY, VECTOR, nearby_cell, squared_distance

from ..row_programs import array_library, each_row
from .rows import require_equal
from .timing import beside

_COLUMNS = np.int64, np.int64, VECTOR, np.float32


def _scanner(keep):
    keep = cuda.jit(keep, device=True)

    @cuda.jit(device=True)
    def scan(i, out, at, grid):
        positions, cells, starts, side, box = grid
        x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
        for k in range(27):
            cell, shift = nearby_cell(cells, i, k, side, box)
            for j in range(starts[cell], starts[cell + 1]):
                squared = squared_distance(positions, j, x - shift[0], y - shift[1], z - shift[2])
                if squared < np.float32(CUTOFF**2) and j != i:
                    keep(out, at, i, j, shift, squared)
                    at += 1
        return at

    return scan


def _store_pair(columns, at, i, j, shift, squared):
    columns[0][at], columns[1][at], columns[3][at] = i, j, math.sqrt(squared)
    columns[2][at, 0], columns[2][at, 1], columns[2][at, 2] = shift


def _store_partner(partners, at, i, j, shift, squared):
    partners[at] = j


_counting = _scanner(lambda out, at, i, j, shift, squared: None)
_storing_pairs, _storing_partners = _scanner(_store_pair), _scanner(_store_partner)
_appending_pairs = _scanner(lambda out, at, i, j, shift, s: out.append(i, j, shift, math.sqrt(s)))
_appending_partners = _scanner(lambda out, at, i, j, shift, squared: out.append(j))


def _count(i, counts, grid):
    counts[i + 1] = _counting(i, 0, 0, grid)


def _fill_pairs(i, offsets, columns, grid):
    _storing_pairs(i, columns, offsets[i], grid)


def _fill_partners(i, offsets, partners, grid):
    _storing_partners(i, partners, offsets[i], grid)


@collect(*_COLUMNS)
def collect_pairs(i, out, grid):
    _appending_pairs(i, out, 0, grid)


@collect(np.int32)
def _collect_partners(i, out, grid):
    _appending_partners(i, out, 0, grid)


@cuda.jit(device=True)
def _nearest_image(difference, box):
    return -box if difference > box / 2 else box if difference < -box / 2 else np.float32(0)


_store = cuda.jit(_store_pair, device=True)


def _expand(thread, csr, columns, grid):
    """A warp works out a row's columns from its partners."""
    (offsets, partners), p, box, i = csr, grid[0], grid[4], thread >> 5
    for at in range(offsets[i] + (thread & 31), offsets[i + 1], 32):
        j = partners[at]
        dx, dy = _nearest_image(p[j, 0] - p[i, 0], box), _nearest_image(p[j, 1] - p[i, 1], box)
        dz = _nearest_image(p[j, 2] - p[i, 2], box)
        squared = squared_distance(p, j, p[i, 0] - dx, p[i, 1] - dy, p[i, 2] - dz)
        _store(columns, at, i, j, (dx, dy, dz), squared)


def make_grid(n):
    """Random atoms, sorted into cells."""
    box = np.float32((n / DENSITY) ** (1 / 3))
    side, positions = int(box / CUTOFF), np.random.default_rng(0).random((n, 3), np.float32) * box
    cells = np.minimum((positions * (side / box)).astype(np.int32), side - 1)
    keys = cells @ [1, side, side**2]
    order = np.argsort(keys)
    starts = np.searchsorted(keys[order], np.arange(side**3 + 1)).astype(np.int32)
    return *map(cuda.to_device, (positions[order], cells[order], starts)), side, box


def _new_columns(length):
    xp = array_library("cuda")
    return tuple(xp.empty((length, *d.shape), d.base) for d in map(np.dtype, _COLUMNS))


def _offsets(n, grid):
    counts = array_library("cuda").zeros(n + 1, np.int64)
    each_row(_count, "cuda")(n, counts, grid)
    return counts.cumsum()


def _count_then_fill(n, grid):
    offsets = _offsets(n, grid)
    each_row(_fill_pairs, "cuda")(n, offsets, columns := _new_columns(int(offsets[-1])), grid)
    return columns


def _expanded(n, csr, grid):
    each_row(_expand, "cuda")(32 * n, csr, columns := _new_columns(len(csr[1])), grid)
    return columns


def _tuned_rival(n, grid):
    offsets = _offsets(n, grid)
    partners = array_library("cuda").empty(int(offsets[-1]), np.int32)
    each_row(_fill_partners, "cuda")(n, offsets, partners, grid)
    return _expanded(n, (offsets, partners), grid)


def programs(n, h):
    """{name: (the rival, the program on collect)}"""
    grid = make_grid(n)
    plain, tuned = (functools.partial(rival, n, grid) for rival in (_count_then_fill, _tuned_rival))
    own = functools.partial(collect_pairs.flat, n, grid, heap=h)
    return {
        f"{n:,} atoms": (plain, own),
        f"{n:,} atoms, beside the tuned rival": (tuned, own),
        f"{n:,} atoms, both tuned": (
            tuned,
            lambda: _expanded(n, _collect_partners.csr(n, grid, heap=h), grid),
        ),
    }


def table(h, settings):
    found = {}
    for n in (10**4, 10**6 // settings.divisor):
        for name, (rival, own) in programs(n, h).items():
            (*ours, distances), (*theirs, right) = own(), rival()
            require_equal(ours, theirs, "cuda")
            xp = array_library("cuda")
            require_equal(
                [xp.abs(xp.asarray(distances) - right).max() < 1e-4], [xp.array(True)], "cuda"
            )
            found[name] = beside(rival, own, settings)
    return found
