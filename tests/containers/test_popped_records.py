"""A popped record keeps its value for as long as a variable holds it, as in Python."""

import numba
import numpy as np
import offline
import pytest
from numba import types
from threads import NODE, run

import gpualloc as ga
from benchmarks.launch import device_function

pytestmark = pytest.mark.only("scatter")
PAIR = np.dtype([("key", np.int64), ("parts", np.int16, 3)], align=True)
KEYS = [3, 9, 4, 1, 7, 5, 8, 2]


def _hold_in_many_ways(i, h, out, keys):
    """Results go to `out` as digits, in the order in which they were found."""
    if i != 0:
        return
    items, blank = ga.heap_list(h, PAIR), ga.heap_record(ga.heap_new(h, PAIR), PAIR)
    for key in keys:
        blank["key"], blank["parts"][1] = key, key
        items.append(blank)
    last = before_last = best = items.pop()
    pair, parts = (0, last), last["parts"][1:]
    while items:
        this = items.pop(len(items) - 1)
        out[0] = 10 * out[0] + last["key"]
        out[1] = 10 * out[1] + before_last["key"]
        out[2] = 10 * out[2] + pair[1]["key"]
        out[3] = 10 * out[3] + parts[0]
        if this["key"] > best["key"]:
            best = this
        if this["key"] % 2 == 0:
            pair = 1, this
        if this["key"] > 4:
            parts = this["parts"][1:]
        before_last, last = last, this
    alias = last
    alias["key"] += 40  # both names are one record
    out[4], out[5] = best["key"], last["key"]


EXPECTED = [2857149, 2285714, 2888844, 2857779, 9, 43, 0, 0]


@pytest.mark.not_under_mlir("it cannot slice a record's array field")
def test_each_turn_of_a_loop_pops_a_record_of_its_own(h):
    assert run(_hold_in_many_ways, h, KEYS).tolist() == EXPECTED
    h.check()


def _count_descents_in_a_row(i, r, out, lengths):
    for k in range(lengths[i]):
        r.append(i, (k, 0.0, 0))
    last = r.pop(i)
    for _ in range(lengths[i] - 1):
        this = r.pop(i)
        out[i] += this["tag"] < last["tag"]
        last = this


def test_so_it_does_from_a_row(h):
    with ga.Ragged(h, 2, NODE) as r:
        assert run(_count_descents_in_a_row, r, [5, 20]).tolist() == [4, 19]


@pytest.mark.cpu
def test_so_it_does_in_a_parallel_loop():
    @numba.njit(parallel=True)
    def descents(h, out):
        for i in numba.prange(out.size):
            items = ga.heap_list(h, NODE)
            for k in range(i + 1):
                items.append((k, 0.0, 0))
            last, count = items.pop(), 0
            while items:
                this = items.pop()
                count += this.tag < last.tag
                last = this
            out[i] = count

    out = np.zeros(9, np.int64)
    with ga.heap.init("8MiB", backend="cpu") as h:
        descents(h, out)
    assert out.tolist() == list(range(9))


def _pop_and_use(h, out):
    items = ga.heap_list_at(h, out[0], NODE)
    while items:
        node = items.pop()
        out[node.tag] = node.next


@pytest.mark.cpu
def test_only_a_loop_that_holds_a_record_takes_a_gpus_stack():
    h, array = offline.gpu_heap_type(), types.int64[::1]
    assert offline.compile_kernel(_pop_and_use, types.void(h, array)).stack_bytes == 0
    holding = offline.compile_kernel(_hold_in_many_ways, types.void(types.int64, h, array, array))
    assert 0 < holding.stack_bytes < 1024


@pytest.mark.parametrize("in_a_tuple", [False, True])
def test_returning_a_popped_record_is_refused(h, backend, in_a_tuple):
    if backend == "simulator":
        pytest.skip("Python keeps the record for as long as it is needed")

    def take(items):
        node = items.pop()
        return node

    def take_with_length(items):
        return len(items), items.pop()

    function = device_function(take_with_length if in_a_tuple else take, backend)

    def body(i, h, out, unused):
        function(ga.heap_list(h, NODE))

    with pytest.raises(TypeError, match=r"records.py:\d+: a record from pop\(\) .* its fields"):
        run(body, h, 0)
