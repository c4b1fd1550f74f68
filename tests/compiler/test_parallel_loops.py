"""In `parallel=True` functions, a heap is read and written in the order of the source."""

import numba
import numpy as np
import pytest
from numba import prange
from numba.extending import register_jitable

import gpualloc as ga

pytestmark = pytest.mark.cpu
N = 16
PAIR = np.dtype([("mine", np.int64), ("other", np.int64)])
parallel = numba.njit(parallel=True)


@pytest.fixture
def h():
    with ga.heap.init("8MiB", backend="cpu") as heap:
        yield heap
        heap.check()


@numba.njit
def _append_twice(place, i):
    _, r = place
    r.append((i + 1) % N, i)
    r.append((i + N // 2) % N, i)


@numba.njit
def _length(place, i):
    return place[1].length(i)


def test_a_loop_sees_the_rows_that_the_loop_before_filled(h):
    @parallel
    def directly(r, out):
        for i in prange(N):
            r.append((i + 1) % N, i)
            r.append((i + N // 2) % N, i)
        for i in prange(N):
            out[i] = r.length(i)

    @parallel
    def inside_a_tuple(place, out):
        for i in prange(N):
            _append_twice(place, i)
        for i in prange(N):
            out[i] = _length(place, i)

    out = np.zeros(N, np.int64)
    with ga.Ragged(h, N, np.int64) as r:
        directly(r, out)
        assert out.tolist() == [2] * N
        inside_a_tuple((0, r), out)
        assert out.tolist() == [4] * N


def test_row_views_see_what_the_writers_of_the_loop_before_wrote(h):
    @parallel
    def write_and_sum(r, out):
        for i in prange(N):
            w = r.writer(i)
            w.append(i)
            w.append(100)
            w.close()
        for i in prange(N):
            for x in r.row(N - 1 - i):
                out[i] += x

    out = np.zeros(N, np.int64)
    with ga.Ragged(h, N, np.int64) as r:
        write_and_sum(r, out)
    assert out.tolist() == list(range(100 + N - 1, 99, -1))


def _write(p, i):
    ga.heap_view(p, N, np.int64)[i] = i + 1


def _read_mirrored(p, i):
    return ga.heap_record(p + 8 * (N - 1 - i), PAIR).mine


def _behind_two_calls(function):
    inner = register_jitable(lambda p, i: function(p, i))
    register_jitable(function)
    return numba.njit(lambda p, i: inner(p, i))


@pytest.mark.parametrize("compiled", [numba.njit(inline="always"), numba.njit, _behind_two_calls])
def test_a_loop_sees_the_block_that_the_loop_before_filled_with_no_heap_in_sight(h, compiled):
    write, read_mirrored = compiled(_write), compiled(_read_mirrored)

    @parallel
    def mirror(p, out):
        for i in prange(N):
            write(p, i)
        for i in prange(N):
            out[i] = read_mirrored(p, i)

    p, out = h.malloc(8 * N + 8), np.zeros(N, np.int64)
    h.write(p, out)
    mirror(p, out)
    assert out.tolist() == list(range(N, 0, -1))


def test_no_statement_moves_past_a_loop(h):
    @parallel
    def first_and_last(h, out):
        items = ga.heap_list(h, np.int64)
        items.extend(out)
        view = items.view()
        before = items[0]
        for i in prange(N):
            view[i] = i + 1
        after = items[N - 1]
        for i in prange(N):
            out[i] = i
        return before, after

    assert first_and_last(h, np.zeros(N, np.int64)) == (0, N)


def test_a_read_stays_inside_its_condition(h):
    @parallel
    def first_if_any(h, out):
        items = ga.heap_list(h, np.int64)
        for i in prange(N):
            if len(items) > 0:
                out[i] = items[0]

    out = np.ones(N, np.int64)
    first_if_any(h, out)
    h.check()
    assert out.tolist() == [1] * N


def test_a_read_sees_a_write_under_another_name(h):
    @parallel
    def overwrite(h, out):
        items = ga.heap_list(h, np.int64)
        items.extend(out)
        view = items.view()
        for i in prange(N):
            view[i] = 1
            items[i] = 2
            out[i] = view[i]

    out = np.zeros(N, np.int64)
    overwrite(h, out)
    assert out.tolist() == [2] * N


def test_loops_that_reach_no_heap_are_still_fused():
    double = numba.njit(lambda x: 2 * x)

    @parallel
    def two_loops(a, b):
        for i in prange(N):
            a[i] = double(i)
        for i in prange(N):
            b[i] = a[i] + 1

    a, b = np.zeros((2, N), np.int64)
    two_loops(a, b)
    (compiled,) = two_loops.overloads.values()
    assert any(compiled.metadata["parfor_diagnostics"].fusion_info.values())
    assert b.tolist() == list(range(1, 2 * N, 2))
