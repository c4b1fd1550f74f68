"""Compiled code may not use a writer after its state, on the opening function's stack, has gone."""

import numba
import numpy as np
import offline
import pytest
from numba import types
from offline import ragged_type

import gpualloc as ga
from benchmarks.launch import device_function

pytestmark = pytest.mark.cpu


@pytest.fixture
def r():
    with ga.heap.init("8MiB", backend="cpu") as h:
        yield ga.Ragged(h, 4, np.int32)


def _return_it(r):
    return r.writer(0)


def _return_it_in_a_tuple(r):
    w = r.writer(0)
    pair = 1, w
    return pair


def _yield_while_it_is_open(r):
    w = r.writer(0)
    yield 1
    w.close()


def _keep_it_in_a_list(r):
    writers = [r.writer(0)]
    writers[0].close()


def _close_the_one_before(r):
    before = r.writer(0)
    for row in range(1, len(r)):
        w = r.writer(row)
        before.close()
        before = w
    before.close()


def _close_the_one_before_through_a_tuple(r):
    before = r.writer(0), 0
    for row in range(1, len(r)):
        w = r.writer(row)
        before[0].close()
        before = w, row


ESCAPES, IS_STALE = "must stay in the function that opened it", "is still used after that call"


@pytest.mark.parametrize(
    ("function", "line", "message"),
    [
        (_return_it, 1, ESCAPES),
        (_return_it_in_a_tuple, 1, ESCAPES),
        (_yield_while_it_is_open, 1, ESCAPES),
        (_keep_it_in_a_list, 1, "cannot be kept in a list or a dict"),
        (_close_the_one_before, 3, IS_STALE),
        (_close_the_one_before_through_a_tuple, 3, IS_STALE),
    ],
)
def test_it_is_refused_with_the_line_that_opened_the_writer(r, function, line, message):
    line += function.__code__.co_firstlineno
    with pytest.raises(TypeError, match=f"writer opened at .*lifetimes.py:{line} {message}"):
        numba.njit(function)(r)


def test_so_it_is_for_a_gpu():
    signature = types.void(ragged_type(offline.gpu_heap_type(), types.int32))
    with pytest.raises(TypeError, match=IS_STALE):
        offline.compile_kernel(_close_the_one_before, signature)
    opener = device_function(_return_it, "cuda")
    with pytest.raises(TypeError, match=ESCAPES):
        offline.compile_kernel(lambda r: opener(r).close(), signature)


def test_writers_can_be_rebound_chosen_and_handed_back(r):
    @numba.njit
    def add(w, x):
        w.append(x)
        return w

    @numba.njit
    def fill(r):
        even, w = r.writer(0), r.writer(1)
        for row in range(2, 4):
            for k in range(4):
                add(w if k % 2 else even, 10 * row + k).append(0)
            w.close()
            w = r.writer(row)
        w.close()
        even.close()

    fill(r)
    assert r.to_list() == [[20, 0, 22, 0, 30, 0, 32, 0], [21, 0, 23, 0], [31, 0, 33, 0], []]
