"""`copy_array`, `sort_array`, and the manual's table of what NumPy offers in kernels."""

import re

import numpy as np
import pytest
from numba import cuda, types
from threads import NODE, ROOT

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host

RNG = np.random.default_rng(0)


def _call(body, backend, *arrays, threads=1):
    there = [to_backend(array.copy(order="K"), backend) for array in arrays]
    for_each(body, backend)(threads, *there)
    return list(map(to_host, there))


def _copy_views(i, a, b, said):
    said[0] = ga.copy_array(a[:3].T[::2], b[:2, 1:4])
    said[1] = ga.copy_array(a[3][::-1], b[0, :4])
    said[2] = ga.copy_array(a[4], b[0])
    said[3] = ga.copy_array(a[4:], b[0, :4])
    said[4] = ga.copy_array(a[:, :0], b[:, :0])


def test_copy_takes_any_layout_and_copies_nothing_between_shapes(backend):
    b, expected = np.arange(25, dtype=np.int16).reshape(5, 5), np.zeros((5, 4), np.float32)
    a, _, said = _call(_copy_views, backend, expected, b, np.zeros(5, bool))
    expected[:3, ::2], expected[3, ::-1] = b.T[1:4, :2], b[0, :4]
    assert np.array_equal(a, expected) and said.tolist() == [True, True, False, False, True]


def _shift(i, a):
    ga.copy_array(a[0, 1:], a[0, :5])
    ga.copy_array(a[1, :4], a[1, 2:])
    ga.copy_array(a[2, :][::-1][1:], a[2, :][::-1][:-1])
    ga.copy_array(a[4:], a[3:-1])


@pytest.mark.parametrize("order", "CF")
def test_an_array_can_be_copied_onto_itself_shifted(backend, order):
    a = np.zeros((7, 6), NODE, order)
    a["next"] = np.arange(42).reshape(7, 6)
    (found,) = _call(_shift, backend, a)
    b = a["next"]
    b[0, 1:], b[1, :-2], b[2, :-1], b[4:] = (
        x.copy() for x in (b[0, :-1], b[1, 2:], b[2, 1:], b[3:-1])
    )
    assert np.array_equal(found["next"], b)


def _copy_slices(i, a, cuts):
    c = cuts[i]
    target = a[i][c[0] : c[1] : c[2]].T[c[3] : c[4]].T  # numba-cuda-mlir misreads a step in a tuple
    source = a[i][c[5] : c[6] : c[7]].T[c[8] : c[9]].T
    if c[10] == 0:
        ga.copy_array(target, source[::-1].T[:: c[11]].T)
    else:
        ga.copy_array(target.T[:: c[11]], source[:, :] if c[10] == 1 else source.T)


def test_a_copy_between_any_overlapping_slices_is_numpys(backend):
    rng, count = np.random.default_rng(1), 60 if backend == "simulator" else 600
    cuts = np.zeros((count, 12), np.int64)
    for c in cuts:
        n, steps = rng.integers(1, 5), rng.integers(1, 3, 2)
        starts = rng.integers(0, 3, 4)
        for k in range(2):
            row, column = starts[2 * k : 2 * k + 2]
            c[5 * k : 5 * k + 5] = row, row + n * steps[k], steps[k], column, column + n
        c[10:] = rng.integers(3), rng.choice([-1, 1])
    expected = np.arange(count * 60, dtype=np.int32).reshape(count, 10, 6)
    found, _ = _call(_copy_slices, backend, expected, cuts, threads=count)
    for a, c in zip(expected, cuts, strict=True):
        target, source = a[slice(*c[:3]), slice(*c[3:5])], a[slice(*c[5:8]), slice(*c[8:10])].copy()
        if c[10] == 0:
            target[:] = source[::-1, :: c[11]]
        else:
            target.T[:: c[11]] = source if c[10] == 1 else source.T
    assert np.array_equal(found, expected)


def _sort_rows(i, keys):
    ga.sort_array(keys[i, :i])


@pytest.mark.parametrize("dtype", [np.float32, np.uint64, np.int8, np.bool_])
def test_sort_agrees_with_numpy_at_every_length(backend, dtype):
    choices = [-3, -1, 0, 0, 2, 7, 100] + [np.nan, np.inf, -np.inf] * (dtype == np.float32)
    keys = RNG.choice(choices, (40, 40)).astype(dtype)
    (found,) = _call(_sort_rows, backend, keys, threads=40)
    for i, row in enumerate(keys):
        row[:i].sort()
    np.testing.assert_array_equal(found, keys)


def _sort_with_values(i, keys, records, vectors, said):
    said[0] = ga.sort_array(keys[:, 0], records)
    said[1] = ga.sort_array(keys[:, 1][::-1], values=vectors)
    said[2] = ga.sort_array(keys[:, 2], records[1:])


def test_records_and_rows_move_with_their_keys(backend):
    keys, records = np.stack([RNG.permutation(300)] * 3, axis=1), np.zeros(300, NODE)
    records["next"], vectors = keys[:, 0], keys[::-1, :2] * [1.0, 2.0]
    found = _call(_sort_with_values, backend, keys, records, vectors, np.zeros(3, bool))
    rising = np.arange(300)
    assert np.array_equal(found[0].T, [rising, rising[::-1], keys[:, 2]])
    assert np.array_equal(found[1]["next"], rising)
    assert np.array_equal(found[2].T, [rising, 2 * rising])
    assert found[3].tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i, a, b: ga.copy_array(a, b), "source must fit int64, but holds float64"),
        (lambda i, a, b: ga.copy_array(a, i), "source must be an array"),
        (lambda i, a, b: ga.sort_array(b), "keys must be a 1-d array of real numbers"),
        (lambda i, a, b: ga.sort_array(a, i), "values must be an array"),
    ],
)
def test_a_wrong_argument_is_named(backend, body, message):
    pytest.raises(TypeError, _call, body, backend, np.zeros(2, int), np.zeros((2, 2))).match(
        message
    )


def _table():
    text = (ROOT / "docs/reference/numpy.md").read_text()
    for row in re.findall(r"^\| (`.*`) \| (yes|no) \| (yes|no) \|(.*)\|$", text, re.M):
        yield pytest.param(
            re.findall("`(.*?)`", row[0]), *(x == "yes" for x in row[1:3]), id=row[0]
        )


def _kernel_of(statement):
    """It runs the statement on two heap arrays, and copies out `a` and `x`."""
    source = f"""def body(i, h, data):
        a, b, x = ga.heap_empty(h, 4, np.float64), ga.heap_empty(h, 4, np.float64), 0.0
        for k in range(4):
            a[k], b[k] = data[k], data[4 + k]
        {statement}
        for k in range(4):
            data[k] = a[k]
        data[8] = x"""
    exec(source, scope := {"ga": ga, "np": np})
    return scope["body"]


def _assert_as_in_numpy(h, statements):
    data = np.array([3, 1, 4, 1.5, 5, 9, 2, 6, 0])
    for statement in statements:
        scope = {"a": data[:4].copy(), "b": data[4:8].copy(), "x": 0, "np": np}
        exec(statement, scope)
        there = to_backend(data.copy(), h.backend)
        for_each(_kernel_of(statement), h.backend)(1, h, there)
        np.testing.assert_allclose(to_host(there)[[0, 1, 2, 3, 8]], [*scope["a"], scope["x"]])


@pytest.mark.only("scatter")
@pytest.mark.parametrize(("statements", "on_the_gpu", "on_the_cpu"), list(_table()))
@pytest.mark.not_under_mlir("the table is about numba-cuda")
def test_what_the_manual_offers_works_as_in_numpy(h, statements, on_the_gpu, on_the_cpu):
    if not {"cuda": on_the_gpu, "cpu": on_the_cpu}.get(h.backend, True):
        pytest.skip("the manual does not offer it")
    _assert_as_in_numpy(h, statements)


@pytest.mark.cpu
@pytest.mark.xdist_group("offline")
@pytest.mark.parametrize(("statements", "on_the_gpu", "on_the_cpu"), list(_table()))
def test_the_manual_says_what_compiles_for_a_gpu(statements, on_the_gpu, on_the_cpu):
    import offline

    signature = types.void(types.int64, offline.gpu_heap_type(), types.float64[::1])
    for statement in statements:
        try:
            with offline.device((9, 0)):
                offline._library(cuda.jit(_kernel_of(statement)), signature)
            compiles = True
        except Exception:  # Numba's own errors, of many classes
            compiles = False
        assert compiles == on_the_gpu, statement
