"""`gpualloc.atomic`: each operation on each type, under contention, and what it refuses."""

import numba
import numpy as np
import pytest
from numba import cuda
from threads import NODE, PACKED, assert_like_new, run

import gpualloc as ga
from benchmarks.launch import device_function, for_each, to_backend, to_host
from gpualloc import atomic

pytestmark = pytest.mark.only("scatter")
_ODD_RECORD = np.dtype([("tag", "u1"), ("inner", np.dtype([("x", "i8")], align=True))])
_ODD_ARRAY = np.dtype([("tag", "u2"), ("inner", "i4", 2), ("rest", "u2")])


def _each_operation(i, a, x, found):
    found[0] = atomic.load(a, (0, -1))
    atomic.store(a, (1, 0), x[0])
    found[1] = atomic.add(a, (1, 1), x[0])
    found[2] = atomic.min(a, (2, 0), x[0])
    found[3] = atomic.max(a, (2, 1), x[0])
    found[4] = atomic.exchange(a[3], 0, x[0])
    found[5] = atomic.cas(a[:, 1], 3, x[0], 9)
    found[6] = atomic.cas(target=a[:, 1], key=-2, old=x[1], new=x[0])
    found[7] = atomic.add(a, (4, 0), 1)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_each_operation_returns_what_was_there(backend, dtype):
    x = np.array([-2, 5]).astype(dtype)  # the first is the lower only if the type is signed
    a, limits = np.full((5, 2), 5, dtype), np.iinfo(dtype)
    a[4, 0] = limits.max
    a, found = to_backend(a, backend), to_backend(np.zeros(8, dtype), backend)
    for_each(_each_operation, backend)(1, a, to_backend(x, backend), found)
    new = int(x[0])
    assert to_host(found).tolist() == [5] * 7 + [limits.max]
    expected = [[5, 5], [new, 3], [min(new, 5), max(new, 5)], [new, new], [limits.min, 5]]
    assert to_host(a).tolist() == expected


TOTALS = np.dtype(
    [("single", "f4"), ("count", "u4"), ("double", "f8"), ("ends", "i8", 2)], align=True
)


def _add_up(i, totals, tickets):
    record = totals[0]
    atomic.add(record, "single", 0.5)
    atomic.add(record, "double", i)
    atomic.min(record["ends"], 0, -i)
    atomic.max(record["ends"], 1, i)
    tickets[i] = atomic.add(record, "count", 1)
    if i == 0:
        atomic.store(totals[1], "double", 2.5)
        atomic.store(totals[1], "single", atomic.load(totals[1], "double"))


def test_a_crowd_loses_no_update_to_a_records_fields(backend, crowd):
    totals, tickets = (to_backend(a, backend) for a in (np.zeros(2, TOTALS), np.zeros(crowd, int)))
    for_each(_add_up, backend)(crowd, totals, tickets)
    first, second = to_host(totals)
    assert first.tolist()[:3] == (crowd / 2, crowd, crowd * (crowd - 1) / 2)
    assert first["ends"].tolist() == [1 - crowd, crowd - 1] and second["single"] == 2.5
    assert np.array_equal(np.sort(to_host(tickets)), np.arange(crowd))


def _push(i, h, out, heads):
    """Each thread also reads the node that it found, with no fence but the atomics' own."""
    node = ga.heap_record(ga.heap_new(h, NODE), NODE)
    node.weight, node.tag, seen = i, i % 127, atomic.load(heads, i % 7)
    while True:
        node.next, earlier = seen, ga.heap_record(seen, NODE)
        out[i] += earlier.tag != earlier.weight % 127
        seen = atomic.cas(heads, i % 7, seen, ga.heap_address(node))
        if seen == node.next:
            break


def _pop_all(i, h, heads, times_seen):
    node = ga.heap_record(heads[i], NODE)
    while ga.heap_address(node) != 0:
        times_seen[np.int64(node.weight)] += 1
        following = ga.heap_record(node.next, NODE)
        ga.heap_free(h, node)
        node = following
    ga.heap_free(h, node)  # the record at 0 is ignored, as 0 is


def test_nodes_that_a_crowd_links_are_all_found_and_freed(h, backend, crowd):
    n = min(crowd, 5000)
    heads, out, seen = (to_backend(np.zeros(k, np.int64), backend) for k in (7, n, n))
    for_each(_push, backend)(n, h, out, heads)
    for_each(_pop_all, backend)(7, h, heads, seen)
    h.check()
    assert not to_host(out).any() and (to_host(seen) == 1).all()
    assert_like_new(h)


def test_a_record_that_could_not_be_made_has_address_0_in_other_functions_too(h, backend):
    address = device_function(lambda record: ga.heap_address(record), backend)

    def body(i, h, out, p):
        out[i] = address(ga.heap_record(p[i], NODE))

    p = h.malloc(64)
    assert run(body, h, [0, p, p + 24]).tolist() == [0, p, p + 24]


@pytest.mark.cuda
def test_a_place_can_be_in_shared_memory():
    @cuda.jit
    def count(out):
        total = cuda.shared.array(1, np.int32)
        total[0] = 0
        cuda.syncthreads()
        atomic.add(total, 0, 2)
        cuda.syncthreads()
        out[0] = atomic.load(total, 0)

    count[1, 256](out := np.zeros(1))
    assert out[0] == 512


@pytest.mark.cpu
def test_parallel_loops_that_share_a_place_are_not_fused():
    @numba.njit(parallel=True)
    def count_then_read(total, out):
        for _ in numba.prange(out.size):
            atomic.add(total, 0, 1)
        for i in numba.prange(out.size):
            out[i] = atomic.load(total, 0)

    count_then_read(np.zeros(1, np.int64), out := np.zeros(1000))
    assert (out == 1000).all()


@pytest.mark.parametrize(
    ("body", "array", "message"),
    [
        (lambda i, a: atomic.add(a, 0, 1), np.zeros(1, "i2"), "64-bit integer or float, not int16"),
        (lambda i, a: atomic.cas(a, 0, 0, 1), np.zeros(1, "c8"), "or float, not complex64"),
        (lambda i, a: atomic.add(a[0]["inner"], "x", 1), np.zeros(2, _ODD_RECORD), "misaligned"),
        (lambda i, a: atomic.add(a[0]["inner"], 1, 1), np.zeros(2, _ODD_ARRAY), "misaligned"),
        (lambda i, a: atomic.add(a, 0, 0.5), np.zeros(1, int), "x must fit int64"),
        (lambda i, a: atomic.load(a, 0), np.zeros((1, 1)), "needs 2 indices, not 1"),
        (lambda i, a: atomic.load(a, 0.5), np.zeros(1), "key must be an integer"),
        (lambda i, a: atomic.load(i, 0), np.zeros(1), "an array or a record, not int"),
        (lambda i, a: atomic.load(a[0], "weight"), np.zeros(2, PACKED), "'weight' is misaligned"),
        (lambda i, a: atomic.load(a["weight"], 0), np.zeros(2, PACKED), "misaligned"),
        (lambda i, a: atomic.load(a[0], "wait"), np.zeros(1, NODE), "no field 'wait'"),
        (lambda i, a: atomic.load(a[0], 1), np.zeros(1, NODE), "a field's name"),
        (lambda i, a: atomic.load(a[0], "ends"), np.zeros(1, TOTALS), "give that field as the"),
    ],
)
def test_a_wrong_place_is_named(backend, body, array, message):
    with pytest.raises(TypeError, match=message) as error:
        for_each(body, backend)(1, to_backend(array, backend))
    assert "\n" not in str(error.value)


def _race_on_floats(i, box, values, wins):
    atomic.min(box, 0, values[i])
    atomic.max(box, 1, values[i])
    wins[i] = atomic.cas(box, 2, 0.0, i + 1) == 0  # it holds -0.0, which is equal
    atomic.cas(box, 3, np.nan, 1)
    values[i] = atomic.exchange(box, 4, values[i])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_compare_by_value_under_contention(backend, crowd, dtype):
    given = np.r_[np.nan, np.random.default_rng(0).normal(size=crowd - 1)].astype(dtype)
    arrays = np.array([1, -1, -0.0, np.nan, 9], dtype), given.copy(), np.zeros(crowd, bool)
    arrays = [to_backend(array, backend) for array in arrays]
    for_each(_race_on_floats, backend)(crowd, *arrays)
    box, values, wins = map(to_host, arrays)
    assert box[:2].tolist() == [np.nanmin(given), np.nanmax(given)] and np.isnan(box[3])
    assert np.flatnonzero(wins).tolist() == [box[2] - 1]
    np.testing.assert_array_equal(np.sort([*values, box[4]]), np.sort([*given, 9]))
