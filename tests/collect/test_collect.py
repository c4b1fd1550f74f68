"""`collect` gives what its function gives in plain Python, on every back end and kind of heap."""

import enum
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numba import cuda
from numba.extending import register_jitable
from plain_python import assert_agrees, assert_same, expected
from threads import NODE, assert_like_new, python

import gpualloc as ga
from benchmarks.launch import to_backend, to_host
from gpualloc import collect
from gpualloc._memory.limits import is_under_the_sanitizer

pytestmark = pytest.mark.only("scatter")
VECTOR = np.dtype((np.float32, 3))


@collect(np.int32)
def count_up(i, out, lengths):
    for k in range(lengths[i]):
        out.append(1000 * i + k)


def test_the_readmes_function(h):
    @collect(np.int32)
    def prime_factors(i, out):
        n, d = i, 2
        while n > 1:
            if n % d == 0:
                out.append(d)
                n //= d
            else:
                d = d + 1 if d * d < n else n

    offsets, values = map(to_host, prime_factors.csr(85, heap=h))
    assert values[offsets[84] :].tolist() == [2, 2, 3, 7]
    assert prime_factors.__name__ == "prime_factors" and "int32" in repr(prime_factors)


def _shapes(n):
    rng = np.random.default_rng(n)
    yield np.zeros(n, int)
    yield rng.integers(0, 4, n)
    yield rng.integers(14, 19, n)  # around a full stage
    yield 70 * (rng.random(n) < 0.02)
    yield np.minimum(rng.pareto(1.0, n), 3000).astype(int)
    yield np.where(np.arange(n) == n // 2, 3 * n, 1)


@pytest.mark.only("scatter", "circular")
def test_rows_of_every_shape(either_heap, crowd):
    for lengths in _shapes(crowd // 2):
        assert_agrees(count_up, either_heap, lengths.size, lengths)
    either_heap.check()
    assert_like_new(either_heap)


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=[*HealthCheck])
@given(st.lists(st.sampled_from([0, 0, 0, 1, 2, 15, 16, 17, 32, 33, 100]), max_size=70))
def test_any_few_rows(h, lengths):
    assert_agrees(count_up, h, len(lengths), np.array(lengths, np.int64))


def _one_byte(i, out, lengths):
    for k in range(lengths[i]):
        out.append((i + k) % 251)


def _record(i, out, lengths):
    for k in range(lengths[i]):
        out.append((k % 7, i / 2, -k))


def _pair(i, out, lengths):
    for k in range(lengths[i]):
        out.append(i, (i, k, 0.5), k % 2 == 0)


def _atom(i, out, lengths):
    for k in range(lengths[i]):
        out.append(i, k, (1, 2, k), i / 4)


def _wide(i, out, lengths):
    for k in range(lengths[i]):
        out.append(i, k, i + k, (k, 1, 2), k * 1j, k % 100, i % 100, 2.5)


_LAYOUTS = {
    "a byte": (_one_byte, np.uint8),
    "a padded record": (_record, NODE),
    "21 bytes": (_pair, np.int64, VECTOR, np.bool_),
    "32 bytes": (_atom, np.int64, np.int64, VECTOR, np.float32),
    "eight columns": (_wide, "i8", "i4", "f8", VECTOR, "c16", "i1", "u2", "f4"),
}


@pytest.mark.parametrize("layout", _LAYOUTS)
def test_items_of_any_layout(h, crowd, layout):
    function, *dtypes = _LAYOUTS[layout]
    collector, rng = collect(*dtypes)(function), np.random.default_rng(0)
    for most in (2, 150 if crowd > 1000 else 70):
        lengths = rng.integers(0, most + 1, crowd // (20 if most > 2 else 2))
        assert_agrees(collector, h, lengths.size, lengths)


def test_items_of_the_largest_size(h, backend):
    @collect(np.dtype([("data", np.int64, 4096)]))
    def copy(i, out, records):
        for k in range(i % 3):
            out.append(records[k])

    if backend != "simulator":  # it would take a minute to compile
        copy = collect(np.dtype([("data", np.int64, 50)]))(copy.__wrapped__)
    records = np.zeros(2, copy._parts[0].dtype)
    records["data"] = np.arange(records["data"].size).reshape(2, -1)
    assert_agrees(copy, h, 40, records)


@register_jitable
def _twice(out, x):
    out.append(x)
    out.append(len(out))


@collect(np.int64)
def _everything(i, out, h, calls, numbers):
    ga.atomic.add(calls, i, 1)
    if i % 5 == 0:
        return
    _twice(out, i)
    out.extend(numbers[: i % 40])
    out.extend((7, 8))
    items = ga.heap_list(h, np.int64)
    items.append(-i)
    out.extend(items)
    items.free()
    if out:
        out.append(len(out))


def test_it_runs_once_for_each_row_and_may_do_as_a_kernel_does(h, crowd):
    calls, numbers = np.zeros(crowd, np.int32), np.arange(40)
    values = to_host(_everything.flat(crowd, h, calls, numbers, heap=h))
    rows = ([i, 1, *range(i % 40), 7, 8, -i, 5 + i % 40] for i in range(crowd) if i % 5)
    assert values.tolist() == [x for row in rows for x in row] and (calls == 1).all()
    h.check()


@cuda.jit(device=True)
def _square(out, x):
    out.append(x * x)


def test_a_gpus_device_function_serves_the_cpu_too(h):
    inner = cuda.jit(lambda out, x: _square(out, x + 1), device=True)
    squares = collect(np.int64)(lambda i, out: inner(out, i))
    assert to_host(squares.flat(4, heap=h)).tolist() == [1, 4, 9, 16]


class _Mode(enum.IntEnum):
    DOUBLE = 2


class _Box(NamedTuple):
    low: float
    table: np.ndarray


@collect(np.complex128)
def _kinds(i, out, small, flag, z, mode, box, strided, record, scale=3):
    out.append(small * scale + z + box.low + box.table[i, 1] + strided[i] + record["weight"])
    if flag and mode == _Mode.DOUBLE:
        out.append(i)


def test_it_takes_what_a_kernel_takes(h):
    table, record = np.arange(12.0).reshape(3, 4).T, np.array([(1, 0.25, 3)], NODE)[0]
    args = np.int8(-5), True, np.complex64(1 + 2j), _Mode.DOUBLE, _Box(0.5, table), table[:, 2]
    assert_agrees(_kinds, h, 4, *args, record)


def _filled(backend, length, dtype, shape=()):
    return to_backend(np.full((length, *shape), 99, dtype), backend)


def _fill_and_count(collector, form, h, n, args, out, **options):
    count = _filled(h.backend, 1, np.int64)
    assert getattr(collector, form)(n, *args, heap=h, out=out, count=count, **options) is None
    return int(to_host(count)[0])


@pytest.mark.parametrize("waits", [True, False])
def test_out_may_be_wider_and_is_left_alone_past_the_items(h, backend, waits):
    collector, lengths = collect("i4", VECTOR, "?")(_pair), np.arange(60) % 9
    offsets, rows, columns = expected(collector, 60, lengths)
    total, args = rows.size, [to_backend(lengths, backend)]
    for form, first, dtypes in (("csr", offsets, "i4 i8 f8 i2"), ("coo", rows, "i4 f8 f4 f4")):
        shapes = (), (), (3,), ()
        out = [_filled(backend, 300, *its) for its in zip(dtypes.split(), shapes, strict=True)]
        wanted = [a.astype(b.dtype) for a, b in zip([first, *columns], out, strict=True)]
        if waits:
            assert_same(getattr(collector, form)(60, *args, heap=h, out=out), wanted)
        else:
            assert _fill_and_count(collector, form, h, 60, args, out) == total
        for array, right in zip(map(to_host, out), wanted, strict=True):
            assert np.array_equal(array[: len(right)], right) and (array[len(right) :] == 99).all()
    h.check()


def test_negative_numbers_stay_so_in_a_wider_target(h, backend):
    signed = collect("i1", "u2", "i4")(lambda i, out: out.append(-i, 65535 - i, -(2**31) + i))
    out = [_filled(backend, 3, each) for each in ("i8", "i4", "f8")]
    found = [to_host(each).tolist() for each in signed.flat(3, heap=h, out=out)]
    assert found == [[0, -1, -2], [65535, 65534, 65533], [-(2**31) + k for k in range(3)]]


def test_items_that_do_not_fit_are_cut_off_and_reported(h, backend):
    lengths = np.array([3, 40, 0, 50, 2])
    _, _, (values,) = expected(count_up, 5, lengths)
    whole = _filled(backend, 70, np.int32)
    out, args = (_filled(backend, 6, np.int64), whole[:60]), [to_backend(lengths, backend)]
    with pytest.raises(ValueError, match="values must have a length of at least 95, not 60"):
        count_up.csr(5, *args, heap=h, out=out)
    assert (to_host(whole) == 99).all() and h.occupancy().live_blocks == 0
    assert _fill_and_count(count_up, "csr", h, 5, args, out) == 60
    assert to_host(out[0]).tolist() == [0, 3, 43, 43, 60, 60]
    assert to_host(whole).tolist() == [*values[:60], *[99] * 10]
    pytest.raises(ga.OutputTooShortError, h.check).match("needed a length of 95")
    assert h.occupancy().live_blocks == 0


@collect(np.int32)
def _children(i, out, frontier):
    if frontier[i] < 50:
        out.append(2 * frontier[i])
        out.append(2 * frontier[i] + 1)


def test_one_calls_count_is_the_next_ones_rows(h, backend):
    frontier, count = (
        to_backend(np.ones(64, np.int32), backend),
        to_backend(np.ones(1, int), backend),
    )
    for size in (2, 4, 8, 16, 32, 36, 0, 0):
        _children.flat(count, frontier, heap=h, out=frontier, count=count)
        assert to_host(count)[0] == size
    assert to_host(frontier)[:36].tolist() == list(range(64, 100))
    h.check()
    out = _filled(backend, 3, np.int64), frontier
    for rows in (-1, 3):
        n = to_backend(np.array([rows]), backend)
        assert _fill_and_count(_children, "csr", h, n, [frontier], out) == 0
        pytest.raises(ga.MisuseError, h.check).match(f"n = {rows}, .* room for 0 to 2 rows")
    assert to_host(out[0]).tolist() == [0, 0, 0]


@pytest.mark.skipif(is_under_the_sanitizer(), reason="it allows no growth during a kernel")
def test_a_heap_grows_for_it(backend, crowd):
    lengths = np.full(crowd, 3 if backend == "simulator" else 2000)
    with ga.heap.init("1MiB", max_size=5 * int(lengths.sum()) + (64 << 20), backend=backend) as h:
        offsets, values = map(to_host, count_up.csr(crowd, lengths, heap=h))
        right = 1000 * np.arange(crowd, dtype=np.int32)[:, None] + np.arange(lengths[0])
        assert np.array_equal(values, right.ravel()) and offsets[-1] == values.size
        assert h.occupancy().live_blocks == 0


@pytest.mark.parametrize("name", ["int32", "columns"])
def test_a_result_may_take_most_of_a_fixed_heap(new_heap, backend, name):
    if backend == "simulator":
        pytest.skip("it takes too long to simulate")
    collector = count_up if name == "int32" else collect("i8", "i8", VECTOR, "f4")(_atom)
    n, h = 200_000, new_heap("256MiB")
    length = int((256 - 64) / 1.25 * 2**20) // n // collector._item.size
    assert len(collector.csr(n, np.full(n, length), heap=h)[1]) == n * length


_CACHED = """
import numpy as np, gpualloc as ga
@ga.collect(np.float32, cache=True, fastmath=True)
def halves(i, out):
    out.append(i / {})
print(halves.flat(3, heap=ga.heap.init(backend={!r}))[2])
"""


@pytest.mark.slow
def test_a_cached_function_is_kept_until_its_file_changes(backend, strategy, tmp_path):
    if backend == "simulator":
        pytest.skip("the simulator compiles nothing")
    path, loaded = tmp_path / "program.py", []
    for divisor in (2, 2, 16):
        if not path.exists() or path.read_text() != _CACHED.format(divisor, backend):
            path.write_text(_CACHED.format(divisor, backend))
        done = python(path, NUMBA_DEBUG_CACHE="1", NUMBA_CACHE_DIR=str(tmp_path))
        assert done.stdout.split()[-1:] == [str(2 / divisor)], done.stderr
        loaded.append("data loaded" in done.stdout)
    assert loaded == [False, True, False]
