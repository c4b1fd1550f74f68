"""A record, a vector or a view from a container stays true while the container changes."""

import numba
import numpy as np
import pytest
from threads import assert_refused, run

import gpualloc as ga
from benchmarks.launch import device_function

pytestmark = pytest.mark.only("scatter")
JOB = np.dtype([("id", np.int32), ("children", np.int32)], align=True)
POINT = np.dtype((np.int32, 2))


@pytest.fixture
def h(new_heap):
    """A debug heap poisons a freed block, and finds any write to it."""
    with new_heap(debug=True) as h:
        yield h
        h.check()


def _write_while_it_grows(i, h, out, counts):
    queue = ga.heap_list(h, JOB)
    queue.append((7, 0))
    root, view = queue[0], queue.view()
    for k in range(counts[i]):
        queue.append((k, 0))
        root.children += 1
        queue.insert(0, (k, 0))
        view[0].id += 0
        queue.extend(queue.view()[:0])
    out[i] = 1000 * root.id + queue[counts[i]].children + 1_000_000 * (view[0].id == queue[0].id)
    queue.free()


def test_a_record_and_a_view_follow_their_list(h):
    counts = np.array([0, 3, 20, 70])
    assert (run(_write_while_it_grows, h, counts) == 1_007_000 + counts).all()


def _loop_while_it_grows(i, h, out, unused):
    queue = ga.heap_list(h, JOB)
    queue.append((0, 0))
    for job in queue:
        for _ in range(3 if job.id < 3 else 0):
            queue.append((job.id + 1, 0))
            job.children += 1
    for job in queue:
        out[i] += 1000 + job.children
    queue.free()


def test_a_loops_record_follows_its_list(h):
    assert run(_loop_while_it_grows, h, 0) == 40_039


def _loop_over_a_view(i, h, out, unused):
    items = ga.heap_list(h, np.int64)
    items.extend((1, 2, 3))
    pair = 0, items.view()[1:]
    for place, x in enumerate(items.view()):
        for _ in range(50):
            items.append(x * place)
    pair[1][0] += 10_000
    out[i] = sum(items)
    items.free()


@pytest.mark.not_under_mlir("it has no enumerate")
def test_a_loop_over_a_view_follows_its_list(h):
    assert run(_loop_over_a_view, h, 0) == 10_000 + 6 + 50 * (2 + 6)


def test_a_record_follows_into_a_function_and_out_of_it(h, backend):
    def add_children(queue, parent):
        for k in range(30):
            queue.append((k, 0))
            parent.children += 1

    add = device_function(add_children, backend)

    def body(i, h, out, unused):
        queue = ga.heap_list(h, JOB)
        queue.append((0, 0))
        root = queue[0]
        add(queue, root)
        root.children += 100
        out[i] = queue[0].children
        queue.free()

    assert run(body, h, 0) == 130


def _outlast_the_item(i, h, out, unused):
    stack = ga.heap_list(h, JOB)
    stack.extend(((1, 0), (2, 0), (3, 0), (4, 0)))
    last = stack[-1]
    stack.pop(0)
    last.children = 9  # it has moved down with its item
    out[i] = stack[-1].children
    before = stack[0]
    for k in range(5, 8):
        top = stack[-1]
        stack.pop()
        stack.append((k, 0))
        out[i] = 100 * out[i] + 10 * before.id + top.id
        before = top
    first = stack[0]
    stack.clear()
    stack.append((8, 0))
    only = stack[0]
    stack.free()
    out[i] = 100 * out[i] + 10 * first.id + only.id


def test_a_record_keeps_its_value_once_its_item_has_gone(h):
    assert run(_outlast_the_item, h, 0) == 9_24_45_56_28


def _rearrange(i, h, out, keys):
    if i != 0:
        return
    a = ga.heap_list(h, JOB)
    for key in keys:
        a.append((key, 0))
    for k in range(1, len(a)):  # an insertion sort
        job, j = a[k], k
        while j > 0 and a[j - 1].id > job.id:
            a[j] = a[j - 1]
            j -= 1
        a[j] = job
    a[0], a[1] = a[1], a[0]
    a[2], a[3], a[4] = a[3], a[4], a[2]
    a.swap(-1, -2)
    front = a[0]
    a.pop(0)
    a.append(front)
    for k in range(len(a)):
        out[k] = a[k].id
    a.free()


def test_assignments_exchange_records(h):
    assert run(_rearrange, h, [5, 3, 7, 1, 6, 2, 4]).tolist() == [1, 4, 5, 3, 7, 6, 2]


def _watch_a_place(i, h, out, unused):
    a = ga.heap_list(h, JOB)
    a.append((1, 0))
    top, same = a[0], a[0]
    a[0] = same  # which loses nothing, so `same` stays in place
    same.children = 5
    out[i] = a[0].children
    a[0] = 2, 0
    out[i] = 10 * out[i] + top.id
    a.free()


def test_a_record_that_is_only_read_shows_its_place_as_in_numpy(h):
    assert run(_watch_a_place, h, 0) == 52


def _exchange_in_a_row(i, r, out, unused):
    row = r.row(0)
    row[0], row[1] = row[1], row[0]
    kept = r.get(0, 1)
    r.set(0, 1, r.get(0, 2))
    r.set(0, 2, kept)


@pytest.mark.parametrize("dtype", [JOB, POINT], ids=["records", "vectors"])
def test_assignments_exchange_the_items_of_a_row(h, dtype):
    values = np.arange(6, dtype=np.int32).view(JOB if dtype == JOB else np.int32)
    with ga.Ragged.from_csr(h, [0, 3], values.reshape(3, *dtype.shape)) as r:
        run(_exchange_in_a_row, r, 0)
        assert np.ravel(r.to_list()).tolist() == [2, 3, 4, 5, 0, 1]


def test_a_record_that_is_replaced_stored_and_returned_is_refused(new_heap, backend):
    if backend == "simulator":
        pytest.skip("its copies last as long as any object")

    def exchange(a):
        first = a[0]
        a[0] = a[1]
        a[1] = first
        return first

    function = device_function(exchange, backend)
    assert_refused(lambda i, h: function(ga.heap_list(h, JOB)).id, new_heap(), "return its fields")


@pytest.mark.cpu
def test_a_parallel_loop_can_read_a_view_from_outside_it():
    @numba.njit(parallel=True)
    def spread(h, out):
        shared = ga.heap_list(h, np.int64)
        shared.extend((1, 2, 3))
        view = shared.view()
        for i in numba.prange(out.size):
            own = ga.heap_list(h, JOB)
            own.append((0, 0))
            first = own[0]
            for k in range(30):
                own.append((view[k % 3], 0))
                first.children += view[k % 3]
            out[i] = own[0].children

    spread(ga.heap.init("4MiB", backend="cpu"), out := np.zeros(50, np.int64))
    assert (out == 60).all()
