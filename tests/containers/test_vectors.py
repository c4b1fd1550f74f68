"""Vectors, records with array fields, and text."""

import numpy as np
import pytest
from numba import cuda
from threads import assert_like_new, assert_refused, run

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host

pytestmark = pytest.mark.only("scatter")
VECTOR, PAIR, MATRIX = (np.dtype(each) for each in (("f4", 3), ("i2", 2), ("f8", (2, 2))))
POINT = np.dtype([("at", np.float32, (3,)), ("id", np.int32)], align=True)
TABLE = np.arange(12.0).reshape(4, 3)


def _launch(body, r, *arrays, threads=1):
    there = [to_backend(array.copy(), r._backend) for array in arrays]
    for_each(body, r._backend)(threads, r, *there)
    return to_host(there[-1])


def _fill(i, r, table):
    r.append(0, (1, 2.5, i))
    r.append(0, table[1])
    r.append(0, table[1:, 0])
    w = r.writer(1)
    w.append(table[3][::-1])
    w.extend(table[:2])
    w.close()
    r.extend(2, table.T[:, 1:])


ROWS = [
    [[1, 2.5, 0], [3, 4, 5], [3, 6, 9]],
    [[11, 10, 9], [0, 1, 2], [3, 4, 5]],
    TABLE.T[:, 1:].tolist(),
]


def test_vectors_go_in_as_tuples_or_arrays_and_come_out_with_an_axis(h):
    with ga.Ragged(h, 3, VECTOR) as r:
        _launch(_fill, r, TABLE)
        offsets, values = r.to_csr()
        assert (values.shape, values.dtype, r.dtype) == ((9, 3), np.float32, VECTOR)
        assert r.to_list() == ROWS == pytest.importorskip("pyarrow").array(r.to_arrow()).to_pylist()
        _, own = r.to_csr(out=(np.empty(4, np.int32), np.empty((20, 3), np.float32)))
        assert np.array_equal(own, to_host(values))
        wrong = np.empty(4, np.int32), np.empty(60, np.float32)
        pytest.raises(ValueError, r.to_csr, out=wrong).match(r"the shape \(n, 3\)")
    for given in (values, np.asfortranarray(own), to_backend(own.repeat(2, 0), h.backend)[::2]):
        with ga.Ragged.from_csr(h, offsets, given) as again:
            assert again.to_list() == ROWS and again.dtype == VECTOR
    assert_like_new(h)


def _read_and_change(i, r, out):
    for v in r.row(0):
        out[0] += v[1]
    r.get(0, 1)[2] = 50
    r.set(1, 0, r.row(0)[1])
    x, y, z = r.pop(2)
    out[1], out[2] = x + y + z, r.get(0, 99)[0] + r.pop(3)[2]
    r.append(3, r.pop(2))


def test_a_vector_is_read_in_place_and_popped_as_a_tuple(h):
    r = ga.Ragged.from_csr(h, [0, 3, 6, 9, 9], np.concatenate(ROWS).astype(np.float32))
    assert _launch(_read_and_change, r, np.zeros(3)).tolist() == [12.5, 24, 0]
    rows = r.to_list()
    assert rows[0][1] == rows[1][0] == [3, 4, 50] and rows[2:] == [[[3, 6, 9]], [[4, 7, 10]]]
    pytest.raises(ga.InvalidIndexError, h.check)


def _use_a_list(i, h, r, out):
    items, array = ga.heap_list(h, MATRIX), ga.heap_zeros(h, 2, MATRIX)
    for k in range(20):
        items.append(((k, 1), (2, 3)))
    items.extend(items.view()[:2])
    items.swap(0, 5)
    items[1] = items.pop()
    items.insert(0, array[0])
    array[1, 1, 0] = items.view().shape[2] + items[1][0, 0]
    r.store(0, array)
    out[0] = ga.heap_address(items)


def test_lists_and_heap_arrays_take_a_vector_dtype(h):
    r, out = ga.Ragged(h, 1, MATRIX), to_backend(np.zeros(1, np.int64), h.backend)
    for_each(_use_a_list, h.backend)(1, h, r, out)
    h.check()
    items = h.read_list(to_host(out)[0], MATRIX)
    assert items[:, 0, 0].tolist() == [0, 5, 1, 2, 3, 4, 0, *range(6, 20), 0]
    assert r.to_list() == [[[[0, 0], [0, 0]], [[0, 0], [7, 0]]]]
    assert np.array_equal(to_host(h.gather(out, 22, MATRIX)[1]), items)


def _write_pairs(i, r, out, _):
    w = r.writer(i)
    for k in range(i):
        w.append((k, -i))
    w.close()


def test_a_writer_buffers_small_vectors(h):
    r = ga.Ragged(h, 40, PAIR)
    run(_write_pairs, r, np.zeros(40))
    assert r.to_list() == [[[k, -i] for k in range(i)] for i in range(40)]


def _append_points(i, r, table, points):
    r.append(0, ((1.0, i, 2), 7))
    r.append(0, (table[1], 2**32 + 8))
    r.append(0, points[1])
    r.append(0, (points[0]["at"], points[0]["id"]))
    r.extend(0, points[::-1])


def test_records_come_from_tuples_with_vectors_and_from_a_host_array(h):
    r, points = ga.Ragged(h, 1, POINT), np.array([((1, 2, 3), 4), ((5, 6, 7), 9)], POINT)
    _launch(_append_points, r, TABLE, points)
    values = to_host(r.to_csr()[1])
    assert values["id"].tolist() == [7, 8, 9, 4, 9, 4]
    assert values["at"].tolist() == [[1, 0, 2], [3, 4, 5], *[[5, 6, 7], [1, 2, 3]] * 2]


def test_a_kernels_own_argument_gives_records_and_vectors(h):
    """The simulator wraps such an array, and all that is read from it."""
    if h.backend == "cpu":
        pytest.skip("it has no kernels")

    @cuda.jit
    def kernel(r, vectors, points, table):
        ga.atomic.add(points[1], "id", 1)
        r.append(0, points[1])
        r.append(0, (points[0].at, points[1].id))
        vectors.append(0, table[1])
        ga.sort_array(table[::-1, 0], table[::-1, 1:])
        ga.copy_array(table[0], points[0].at)
        vectors.extend(0, table[:2])

    r, vectors = ga.Ragged(h, 1, POINT), ga.Ragged(h, 1, VECTOR)
    kernel[1, 1](r, vectors, np.array([((1, 2, 3), 4), ((5, 6, 7), 9)], POINT), TABLE.copy())
    values = to_host(r.to_csr()[1])
    assert (values["at"].tolist(), values["id"].tolist()) == ([[5, 6, 7], [1, 2, 3]], [10, 10])
    assert vectors.to_list() == [[[3, 4, 5], [1, 2, 3], [6, 7, 8]]]


def _give_wrong_shapes(i, h, r, points, table, said):
    w, items = r.writer(1), ga.heap_list(h, VECTOR)
    said[0] = r.append(0, table[0, :2])
    said[1] = r.extend(0, table.T)
    said[2] = w.append(table[:, 0])
    said[3] = w.extend(table[:, 1:])
    said[4] = items.append(table[0, :0])
    said[5] = points.append(0, (table[:, 0], 1))
    said[6] = r.store(0, ga.heap_zeros(h, (2, 2), np.float32))
    said[7] = r.extend(0, table[:0, :1])
    w.close()


def test_an_array_of_another_shape_is_refused_and_reported(h):
    r, points = ga.Ragged(h, 2, VECTOR), ga.Ragged(h, 1, POINT)
    table, said = (to_backend(a, h.backend) for a in (TABLE, np.zeros(8, bool)))
    for_each(_give_wrong_shapes, h.backend)(1, h, r, points, table, said)
    assert to_host(said).tolist() == [False] * 7 + [True]
    assert (r.to_list(partial=True), points.to_list(partial=True)) == ([[], []], [[]])
    pytest.raises(ga.InvalidShapeError, h.check).match("^7 .*an extent of 2, for a vector of 3")


@pytest.mark.parametrize(
    ("body", "dtype", "message"),
    [
        (lambda i, r: r.append(0, (1, 2)), VECTOR, "must fit 3-vectors of float32, as a tuple or"),
        (lambda i, r: r.append(0, 1), VECTOR, "but is int64"),
        (lambda i, r: r.append(0, (1, 2.5)), PAIR, "must fit 2-vectors of int16"),
        (lambda i, r: r.append(0, ((1, 2), 3)), POINT, "at: 3-vectors of float32"),
        (lambda i, r: r.extend(0, r.get(0, 0)), VECTOR, "a heap list or a 2-d array"),
    ],
)
def test_a_wrong_item_is_named(h, body, dtype, message):
    assert_refused(body, ga.Ragged(h, 1, dtype), message)


def _text(h, *rows):
    offsets, data = np.cumsum([0, *map(len, rows)]), np.frombuffer(b"".join(rows), np.uint8)
    return ga.Ragged.from_csr(h, offsets, data)


def test_bytes_become_a_column_of_strings(h):
    pa = pytest.importorskip("pyarrow")
    for strings in (["", "naïve\0", "", "日本"], [""], []):
        column = _text(h, *map(str.encode, strings)).to_arrow(strings=True)
        assert isinstance(column, pa.LargeStringArray) and column.to_pylist() == strings
    split = _text(h, b"fine", b"", b"caf\xc3", b"\xa9")  # together they would be UTF-8
    pytest.raises(ValueError, split.to_arrow, strings=True).match(r"row 2 is not UTF-8.*caf\\xc3")
    pytest.raises(TypeError, ga.Ragged(h, 1, "i1").to_arrow, strings=True).match("not of int8")
