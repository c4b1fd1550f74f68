"""What `collect` refuses, and that nothing is lost when a call fails."""

import numpy as np
import pytest
from numba import cuda
from plain_python import assert_agrees
from test_collect import VECTOR, count_up
from threads import assert_like_new, take_all_but

import gpualloc as ga
from benchmarks.launch import to_backend, to_host
from gpualloc import collect

pytestmark = pytest.mark.only("scatter")
LENGTHS = np.array([2, 0, 40])
syncwarp = getattr(cuda, "syncwarp", lambda: cuda.syncwarp())  # the simulator has none


def _generator(i, out):
    yield i


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: collect(), "a dtype for each column"),
        (lambda: collect(lambda i, out: None), r"as in @collect\(np.int32\)"),
        (lambda: collect(object), "dtype must be a number"),
        (lambda: collect("i4")(print), "decorates a function, not builtin"),
        (lambda: collect("i4")(lambda i: None), "must take a row's number and out first"),
        (lambda: collect("i4")(lambda i, out, *rest: None), r"unlike '\*rest'"),
        (lambda: collect("i4")(_generator), "not yield them"),
        (lambda: count_up(3), r"call count_up.csr\(n, ...\)"),
    ],
)
def test_a_function_of_the_wrong_shape(make, message):
    pytest.raises(TypeError, make).match(message)


@cuda.jit(device=True)
def _wait_for_the_block():
    cuda.syncthreads()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda i, out: out.append(cuda.grid(1), 0), "cannot use cuda.grid, because collect"),
        (lambda i, out: out.append(cuda.threadIdx.x, 0), "cuda.threadIdx"),
        (lambda i, out: out.append(cuda.shared.array(1, np.int32)[0], 0), "cuda.shared"),
        (lambda i, out: out.append(cuda.shfl_sync(-1, i, 0), 0), "cuda.shfl_sync"),
        (lambda i, out: syncwarp(), "cuda.syncwarp"),
        (lambda i, out: _wait_for_the_block(), r"cuda.syncthreads in _wait_for_the_block\(\)"),
        (lambda i, out: i, r"must give its items to out.append\(\), but it returns int64"),
        (lambda i, out: out.append(i), r"append\(\) takes a value for each of 2 columns, not 1"),
        (lambda i, out: out.append(0.5, i), r"append\(\): values must fit"),
        (lambda i, out: out.extend((1, 2)), "can fill only one column"),
    ],
)
def test_what_a_function_may_not_do(h, function, message):
    pytest.raises(TypeError, collect("i4", "i8")(function).flat, 3, heap=h).match(message)
    assert h.occupancy().live_blocks == 0


def test_a_wrong_argument_is_named(h, backend):
    on_the_heap = to_backend(LENGTHS, backend)
    offsets, values, count = (to_backend(np.zeros(n, int), backend) for n in (4, 50, 1))
    for n, args, options, error, message in (
        (-1, [LENGTHS], {}, ValueError, "n cannot be negative, but is -1"),
        (2.0, [LENGTHS], {}, TypeError, "n must be an integer, not float"),
        (count, [LENGTHS], {}, TypeError, "n must be an integer, unless the call has out="),
        (3, [], {}, TypeError, "lacks its argument 'lengths'"),
        (3, [LENGTHS, 1], {}, TypeError, "takes only the arguments lengths, but got 2"),
        (3, [LENGTHS], {"heap": "1GiB"}, TypeError, "heap must be a heap, not str"),
        (3, [LENGTHS], {"count": count}, TypeError, "count= needs out="),
        (3, [LENGTHS], {"out": values}, TypeError, r"out must be 2 arrays \(offsets, values\)"),
        (4, [LENGTHS], {"out": (offsets, values)}, ValueError, "offsets must have a length of at"),
        (3, [LENGTHS], {"out": (values, values)}, ValueError, "offsets and values overlap"),
        (3, [on_the_heap], {"out": (offsets, values), "count": offsets}, ValueError, "one int64"),
        (3, [on_the_heap], {"out": (offsets, values), "count": values[:1]}, ValueError, "overlap"),
    ):
        with pytest.raises(error, match=message):
            count_up.csr(n, *args, **{"heap": h} | options)
    if backend != "simulator":
        with pytest.raises(TypeError, match="argument 'lengths' is a list, which a kernel cannot"):
            count_up.csr(3, [1, 2, 3], heap=h)
    assert_agrees(count_up, h, 3, LENGTHS)


@pytest.mark.only("scatter", "circular")
@pytest.mark.parametrize("pages", [0, 30], ids=["no slab", "some slabs"])
def test_running_out_of_memory_loses_none_and_says_what_was_needed(tiny, backend, crowd, pages):
    hogs, lengths = take_all_but(tiny, pages), np.full(crowd, 330)
    with pytest.raises(ga.HeapExhaustedError, match=f"result's {lengths.sum()} items .* is fixed"):
        count_up.csr(crowd, lengths, heap=tiny)
    tiny.check()
    out = [to_backend(np.ones(n, np.int64), backend) for n in (crowd + 1, 10, 1)]
    count_up.csr(crowd, to_backend(lengths, backend), heap=tiny, out=out[:2], count=out[2])
    assert [to_host(each).any() for each in out] == [False, True, False]
    pytest.raises(ga.HeapExhaustedError, tiny.check).match(f"a length of {lengths.sum()} ")
    for each in hogs:
        tiny.free(each)
    assert_like_new(tiny)
    assert_agrees(count_up, tiny, 3, LENGTHS)


@collect(np.int64)
def _through_a_list(i, out, h):
    items = ga.heap_list(h, np.int64)
    items.append(i)
    out.extend(items)
    items.free()


def test_a_list_that_lost_items_spoils_the_call(h, tiny):
    take_all_but(tiny, 0)
    pytest.raises(ga.HeapExhaustedError, _through_a_list.flat, 3, tiny, heap=h).match("a list")
    assert h.occupancy().live_blocks == 0


def test_an_array_of_the_wrong_shape_spoils_the_call(h):
    vectors = collect(VECTOR)(lambda i, out, table: out.append(table[i]))
    pytest.raises(ga.InvalidShapeError, vectors.flat, 2, np.ones((2, 4), np.float32), heap=h)
    assert_agrees(vectors, h, 2, np.ones((2, 3), np.float32))


@collect(np.int32)
def _fussy(i, out, culprit):
    out.append(i)
    if i == culprit:
        raise KeyError("no such row")


def test_an_exception_is_no_way_to_end_a_row(h, backend, crowd):
    error, message = (ga.MisuseError, "raised in row 77") if backend == "cuda" else (KeyError, "no")
    pytest.raises(error, _fussy.flat, crowd, 77, heap=h).match(message)
    assert_agrees(_fussy, h, crowd, -1)


def test_the_default_heap_is_made_again_once_it_is_closed(backend):
    if backend == "cpu":
        pytest.skip("the default heap is a GPU's, or the simulator's")
    h = ga.heap.default()
    assert h is ga.heap.default() and h.max_size > h.size
    h.close()
    assert to_host(count_up.csr(3, LENGTHS)[0]).tolist() == [0, 2, 2, 42]
    assert not ga.heap.default().closed
