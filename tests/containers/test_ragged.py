"""Ragged, its exports, and gather."""

import pickle
import sys

import numpy as np
import pytest
from threads import NODE, assert_like_new, assert_refused, exhaust, malloc, paint, run, take_all_but

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host


def _append(i, r, out, rows, values):
    out[i] = r.append(rows[i], values[i])


def _length(i, r, out, rows):
    out[i] = r.length(rows[i]) if rows[i] != -99 else len(r)


def _get(i, r, out, rows, ks):
    out[i] = r.get(rows[i], ks[i])


def _set(i, r, out, rows, ks, values):
    out[i] = r.set(rows[i], ks[i], values[i])


def _store(i, r, out, rows, lengths, h):
    """An even thread stores a list, and an odd one the front of an array."""
    if i % 2 == 0:
        items = ga.heap_list(h, np.int32)
        for k in range(lengths[i]):
            items.append(-k)
        out[i] = r.store(rows[i], items)
    else:
        array = ga.heap_empty(h, lengths[i] + 3, np.int32)
        for k in range(len(array)):
            array[k] = -k
        out[i] = r.store(row=rows[i], items=array[: lengths[i]])


def store(r, h, rows, lengths):
    arrays = [to_backend(np.array(a), h.backend) for a in ([0] * len(rows), rows, lengths)]
    for_each(_store, h.backend)(len(rows), r, *arrays, h)
    return to_host(arrays[0]).tolist()


def assert_holds(r, rows, values, **options):
    """In any order within a row."""
    offsets, found = map(to_host, r.to_csr(**options))
    assert (offsets.dtype, found.dtype) == (np.int64, r.dtype)
    assert np.array_equal(offsets, np.r_[0, np.bincount(rows, minlength=len(r)).cumsum()])
    in_order = np.lexsort((found, np.sort(rows)))
    assert np.array_equal(found[in_order], values[np.lexsort((values, rows))])


@pytest.mark.parametrize("spread", ["one row", "skewed", "a few each"])
def test_a_crowd_appends_and_nothing_is_lost_or_leaked(either_heap, crowd, spread):
    h, rng, n = either_heap, np.random.default_rng(7), 3 * crowd
    rows = {
        "one row": np.full(n, 5),
        "skewed": rng.zipf(1.3, n) % crowd,
        "a few each": rng.integers(0, crowd, n),
    }[spread]
    with ga.Ragged(h, crowd, np.int32) as r:
        for part in np.array_split(np.arange(n), 2):
            assert run(_append, r, rows[part], part).all()
        assert_holds(r, rows, np.arange(n))
        assert np.array_equal(run(_length, r, np.arange(crowd)), np.bincount(rows, None, crowd))
        assert h.occupancy().used_bytes < 4 * 4 * n + (16 + 64) * crowd + 64
    h.check()
    assert h.occupancy().live_blocks == 0


def test_get_and_set_reach_every_item_in_the_exported_order(h, crowd):
    r = ga.Ragged(h, 3, np.int32)
    store(r, h, [1, 2], [5, 3])
    run(_append, r, np.arange(crowd) % 2, np.arange(crowd))
    lists = r.to_list()
    assert lists[1][:5] == [0, -1, -2, -3, -4] and lists[2] == [0, -1, -2]
    rows = np.repeat(range(3), [len(row) for row in lists])
    ks, values = np.concatenate([range(len(row)) for row in lists]), np.concatenate(lists)
    assert np.array_equal(run(_get, r, rows, ks), values)
    assert run(_get, r, [0, 2], -1).tolist() == [lists[0][-1], -2]
    assert run(_set, r, rows, ks, 2 * values).all()
    assert r.to_list() == [[2 * x for x in row] for row in lists]
    assert len(r) == run(_length, r, -99)[0] == 3
    h.check()


def test_store_replaces_a_row_and_consumes_its_argument(either_heap):
    h, lengths = either_heap, [0, 0, 1, 1, 40, 1100]
    r = ga.Ragged(h, 6, np.int32)
    run(_append, r, np.arange(300) % 6, 1)
    for _ in range(2):
        assert all(store(r, h, range(6), lengths))
    assert r.to_list() == [list(range(0, -n, -1)) for n in lengths]
    assert h.occupancy().live_blocks == 1 + 5  # the empty list had no items' block
    r.clear()
    assert (r.to_list(), h.occupancy().live_blocks) == ([[]] * 6, 1)
    h.check()


def _store_foreign(i, r, out, rows):
    out[i] = r.store(rows[i], rows)


def test_misuse_is_recorded_and_changes_nothing(h):
    r = ga.Ragged(h, 2, np.int64)
    run(_append, r, 0, 7)
    for body, arguments, error, message in (
        (_append, (2, 1), ga.InvalidRowError, "row 2, in a Ragged of 2 rows"),
        (_length, (-1,), ga.InvalidRowError, "row -1, in"),
        (_get, (0, 1), ga.InvalidIndexError, "index 1, in a list or a row of length 1"),
        (_set, (1, 0, 5), ga.InvalidIndexError, "index 0, in a list or a row of length 0"),
        (_store_foreign, (0,), ga.InvalidStoreError, "store.. of 0x.*no live list or array"),
    ):
        assert run(body, r, *arguments)[0] == 0
        with pytest.raises(error, match=f"^1 invalid call.*{message}"):
            h.check()
    assert r.to_list() == [[7], []]


@pytest.mark.parametrize("row_count", [1, 40])
def test_exhaustion_drops_what_it_says_and_keeps_the_rest(tiny, crowd, row_count):
    r = ga.Ragged(tiny, row_count, np.int32)
    rows, values = np.arange(30 * crowd) % row_count, np.arange(30 * crowd)
    # On a scatter heap the rows' first chunks have a size, and so a page, of their own.
    pages = crowd // 100 + (tiny.strategy == "scatter")
    hogs = take_all_but(tiny, pages)
    kept = run(_append, r, rows, values) == 1
    dropped = np.sum(~kept)
    assert 0 < dropped == r.dropped() and kept.sum() > 100 * (crowd // 100)
    with pytest.raises(ga.HeapExhaustedError, match=f"^{dropped} allocations failed"):
        tiny.check()
    for export in (r.to_csr, r.to_list):
        with pytest.raises(ga.HeapExhaustedError, match=f"dropped {dropped} of its items"):
            export()
    assert_holds(r, rows[kept], values[kept], partial=True)

    for hog in hogs:
        tiny.free(hog)
    again = np.flatnonzero(~kept)[:crowd]
    assert run(_append, r, rows[again], values[again]).all()
    kept[again] = True
    assert_holds(r, rows[kept], values[kept], partial=True)
    r.clear()
    assert r.to_list() == [[]] * row_count
    r.free()
    assert_like_new(tiny)


def _append_often(i, r, out, times):
    for k in range(times[i]):
        out[i] += r.append(0, k)


@pytest.mark.only("scatter")  # on a circular heap each takes two laps
def test_millions_of_failures_do_not_overflow_a_rows_count(tiny, backend):
    if backend == "simulator":
        pytest.skip("it takes too long to simulate")
    r = ga.Ragged(tiny, 1, np.int32)
    run(_append_often, r, 5)
    exhaust(tiny)
    assert run(_append_often, r, np.full(25_000, 100)).sum() == 8 - 5  # one chunk of 32 B
    assert (r.dropped(), r.to_list(partial=True)[0][:5]) == (2_500_000 - 3, [0, 1, 2, 3, 4])


def test_storing_what_failed_keeps_the_row_and_spoils_the_export(tiny):
    r = ga.Ragged(tiny, 2, np.int32)
    store(r, tiny, [0, 1], [2, 2])
    assert store(r, tiny, [0, 1], [1, 2**40]) == [1, 0]
    assert (r.dropped(), r.to_list(partial=True)) == (1, [[0], [0, -1]])
    r.clear()
    hogs = malloc(tiny, np.full(tiny.capacity(4096) - 2, 4096))
    assert hogs.all() and store(r, tiny, [0], [1500]) == [0]
    assert len(r.to_list(partial=True)[0]) == 1500 - r.dropped() > 0


def test_it_raises_after_a_reset_and_a_new_one_works(h):
    old = ga.Ragged(h, 2, np.int32)
    run(_append, old, 0, 1)
    h.reset()
    new = ga.Ragged(h, 2, np.int32)
    run(_append, new, 1, 2)
    for use in (old.to_csr, old.clear, old.dropped, lambda: run(_append, old, 0, 1)):
        with pytest.raises(ga.HeapClosedError, match=r"reset\(\)"):
            use()
    old.free()
    assert new.to_list() == [[], [2]]
    new.free()
    new.free()
    with pytest.raises(ga.HeapClosedError, match="has been freed"):
        run(_append, new, 0, 1)
    last = ga.Ragged(h, 0, np.int32)
    offsets, values = last.to_csr()
    h.close()
    assert (to_host(offsets).tolist(), values.size) == ([0], 0)
    with pytest.raises(ga.HeapClosedError):
        last.to_list()
    last.free()


def _append_from(i, r, items):
    r.append(i % 2, items[i])


SHAPED = np.dtype([("id", np.int16), ("corner", np.float32, (2, 3))], align=True)


def _items(dtype, n):
    items = np.zeros(n, dtype)
    for name in items.dtype.names or [...]:
        items[name].T[...] = np.arange(n) % 100
    return items


def _filled(h, items):
    r = ga.Ragged(h, 3, items.dtype)
    for_each(_append_from, h.backend)(items.size, r, to_backend(items, h.backend))
    return r


@pytest.mark.parametrize("dtype", [np.bool_, np.complex128, SHAPED], ids=["1 B", "16 B", "28 B"])
def test_items_of_any_width_survive(h, dtype, backend):
    items = _items(dtype, 400 if backend == "simulator" else 9000)
    offsets, values = map(to_host, _filled(h, items).to_csr())
    assert offsets.tolist() == [0, items.size // 2, items.size, items.size]
    for row in range(2):
        found = values[offsets[row] : offsets[row + 1]]
        assert sorted(map(repr, found.tolist())) == sorted(map(repr, items[row::2].tolist()))


@pytest.mark.parametrize("export", ["arrow", "awkward"])
def test_other_libraries_get_the_rows_and_a_missing_one_is_named(h, export, monkeypatch):
    module = {"arrow": "pyarrow"}.get(export, export)
    pytest.importorskip(module)
    records, numbers = _filled(h, _items(SHAPED, 2)), ga.Ragged(h, 2, np.int32)
    run(_append, numbers, 1, 5)
    expected = [[{"id": k, "corner": [[k] * 3] * 2}] for k in range(2)] + [[]]
    assert getattr(records, f"to_{export}")().tolist() == expected
    assert getattr(numbers, f"to_{export}")().tolist() == [[], [5]]
    numbers.clear()
    assert getattr(numbers, f"to_{export}")().tolist() == [[], []]
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"needs {module}.*gpualloc\[{export}\]"):
        getattr(numbers, f"to_{export}")()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i, r: r.append(0, 0.5), r"append\(\): x must fit int32, but is float64"),
        (lambda i, r: r.get(i / 1, 0), r"get\(\): row must be an integer"),
        (lambda i, r: r.store(0, 3), r"store\(\): items must be a heap list or a contiguous 1-d"),
        (lambda i, r: r.store(0, ga.heap_view(0, 0, np.int64)), "not a 1-d array of int64"),
        (lambda i, r: r.store(0, ga.heap_view(0, (0, 0), np.int32)), "not a 2-d array of int32"),
        (lambda i, r: ga.heap_malloc(r, 16), "takes a heap first, not .*Ragged"),
    ],
)
def test_a_wrong_argument_in_a_kernel_is_named(h, body, message):
    assert_refused(body, ga.Ragged(h, 1, np.int32), message)


def test_a_wrong_argument_on_the_host_is_named(h):
    for arguments, error, message in (
        ((None, 1, np.int8), TypeError, "takes a heap first"),
        ((h, 1.5, np.int8), TypeError, "rows must be an integer"),
        ((h, -1, np.int8), ValueError, "rows cannot be negative"),
        ((h, 1, None), TypeError, "dtype must be a NumPy dtype"),
        (
            (h, 1, object),
            TypeError,
            "dtype must be a number, a vector of numbers or a record dtype",
        ),
        ((h, 1, "3S4"), TypeError, "dtype must be a number, a vector of numbers or a record dtype"),
        ((h, 1, ">i4"), TypeError, "cannot use dtype >i4"),
        ((h, 1, [("a", "u1"), ("b", "f8")]), TypeError, "align=True"),
        ((h, 1, [("a", "u1", 2**16)]), ValueError, "at most 32768 bytes"),
        ((h, 2**70, np.int8), ga.HeapExhaustedError, "cannot allocate"),
    ):
        with pytest.raises(error, match=message):
            ga.Ragged(*arguments)
    assert_like_new(h)
    r = ga.Ragged(h, 1, NODE)
    pytest.raises(TypeError, pickle.dumps, r).match("cannot be pickled")
    if h.backend != "simulator":
        pytest.raises(TypeError, r.length, 0).match("from Python use an export")


def test_gather_packs_blocks_from_host_or_device_arguments(either_heap, crowd):
    h, rng = either_heap, np.random.default_rng(8)
    counts = np.r_[rng.integers(0, 9, crowd), 20_000, 0]
    addresses, colours = malloc(h, 2 * counts), np.arange(counts.size) % 100
    paint(h, addresses, 2 * counts, colours)
    addresses[-1] = 0
    for place in (list, lambda array: to_backend(array, h.backend)):
        offsets, values = map(to_host, h.gather(place(addresses), place(counts), np.int16))
        assert np.array_equal(offsets, np.r_[0, counts.cumsum()])
        assert np.array_equal(values, np.repeat(257 * colours, counts))
    assert to_host(h.gather(addresses[[-2, -2]], 1, np.int16)[0]).tolist() == [0, 1, 2]
    assert [to_host(array).tolist() for array in h.gather([], [], np.int16)] == [[0], []]


def test_gather_refuses_what_is_not_inside_a_live_block(h):
    p = h.malloc(32)
    for addresses, counts, error, message in (
        ([p, p], [16, 17], ValueError, "1 of the 2 blocks: 17 items of int16 pass the end"),
        ([p], [2**63 - 1], ValueError, "pass the end of the 32 bytes"),
        ([p + 16, p + 64], 0, ValueError, "2 of the 2 blocks.*not the start of a live block"),
        ([0], [1], ValueError, "0x0 is not the start"),
        ([p], [-1], ValueError, "is -1"),
        ([p], [1, 2], ValueError, "1 addresses, but 2 counts"),
        ([[p]], [1], ValueError, "addresses must have one dimension"),
        ([p], [1.0], TypeError, "counts must be integers"),
    ):
        with pytest.raises(error, match=message):
            h.gather(addresses, counts, np.int16)
    h.check()
