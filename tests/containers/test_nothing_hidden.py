"""What a container refused or lost is never missing from a copy without an error."""

import numpy as np
import pytest
from threads import free, run, take_all_but

import gpualloc as ga
from benchmarks.launch import for_each

pytestmark = pytest.mark.only("scatter")
PAIR = np.dtype((np.int32, 2))
REFUSALS = [
    (ga.InvalidRowError, "a row that it does not have.*row -1, in a Ragged of 2 rows"),
    (ga.InvalidRowError, "a row that it does not have"),
    (ga.InvalidRowError, "a row that it does not have"),
    (ga.InvalidRowError, "a row that it does not have"),
    (ga.InvalidIndexError, "an index outside its row"),
    (ga.InvalidWriterError, "a writer was using"),
    (ga.InvalidWriterError, "a writer was using"),
    (ga.InvalidWriterError, "a writer was using"),
    (ga.InvalidWriterError, "a writer that was closed"),
    (ga.InvalidShapeError, "wrong shape.*an extent of 3"),
    (ga.InvalidShapeError, "wrong shape"),
    (ga.InvalidShapeError, "wrong shape"),
    (ga.InvalidStoreError, "no live list or array"),
]


def _misuse(i, r, h, way):
    w, items = r.writer(0), ga.heap_list(h, PAIR)
    w.append((1, 2))
    other = r.writer(2 if way == 2 or way < 0 else 0 if way == 5 else 1)
    three = ga.heap_zeros(h, 3, np.int32)
    if way == 0:
        r.append(-1, (3, 4))
    elif way == 1:
        r.extend(2, ((3, 4),))
    elif way == 2 or way == 5:
        other.append((3, 4))
    elif way == 3:
        r.store(2, items)
    elif way == 4:
        r.row(0)[5] = 3, 4
    elif way == 6:
        r.append(0, (3, 4))
    elif way == 7:
        r.clear_row(0)
    elif way == 9:
        w.append(three)
    elif way == 10:
        r.append(1, three)
    elif way == 11:
        items.append(three)
        w.extend(items)
    w.close()
    other.close()
    if way == 8:
        w.append((3, 4))
    elif way == 12:
        items.free()
        r.store(1, items)


@pytest.mark.parametrize("way", range(len(REFUSALS)))
def test_an_export_raises_for_a_refusal_until_the_user_has_been_told(h, way):
    r, untouched, (error, cause) = ga.Ragged(h, 2, PAIR), ga.Ragged(h, 1, PAIR), REFUSALS[way]
    for_each(_misuse, h.backend)(1, r, h, way)
    for export in (r.to_list, r.to_csr):
        pytest.raises(error, export).match(f"the Ragged refused .*{cause}.*partial=True")
    assert r.to_list(partial=True) == [[[1, 2]], []] and untouched.to_list() == [[]]
    pytest.raises(error, h.check)
    assert r.to_list() == [[[1, 2]], []]
    for_each(_misuse, h.backend)(1, r, h, way)
    pytest.raises(error, r.to_list)
    r.clear()
    assert r.to_list() == [[], []]


def test_a_writer_that_was_refused_but_got_no_item_stops_no_export(h):
    for_each(_misuse, h.backend)(1, r := ga.Ragged(h, 2, PAIR), h, -1)
    assert r.to_list() == [[[1, 2]], []]
    pytest.raises(ga.InvalidRowError, h.check)


def _overfill(i, h, out, counts):
    items = ga.heap_list(h, np.int64)
    for k in range(counts[i]):
        items.append(k)
    out[i] = ga.heap_address(items)


def _pass_on(i, r, h, p, way):
    items = ga.heap_list_at(h, p, np.int64)
    if way == 0:
        r.extend(0, items)
    elif way == 1:
        w = r.writer(0)
        w.extend(items)
        w.close()
    else:
        longer = ga.heap_list(h, np.int64)
        longer.extend(items)
        r.store(0, longer)


@pytest.mark.parametrize("way", range(3))
def test_a_lists_losses_go_with_its_items(tiny, way):
    r, hogs = ga.Ragged(tiny, 1, np.int64), take_all_but(tiny, 8)
    (p,) = run(_overfill, tiny, 3000)
    free(tiny, hogs)
    for copy in (lambda: tiny.read_list(p, np.int64), lambda: tiny.gather([p], 1, np.int64)):
        pytest.raises(ga.HeapExhaustedError, copy).match("a list lost items.*exhaustion=False")
    tiny.check(exhaustion=False)
    kept = tiny.read_list(p, np.int64).tolist()
    for_each(_pass_on, tiny.backend)(1, r, tiny, p, way)
    pytest.raises(ga.HeapExhaustedError, r.to_csr).match(f"dropped {3000 - len(kept)} of")
    assert r.to_list(partial=True) == [kept]


def test_freeing_a_list_by_its_address_is_refused_and_leaks_nothing(either_heap):
    h, (p,) = either_heap, run(_overfill, either_heap, 100)
    free(h, p)
    pytest.raises(ga.InvalidFreeError, h.check).match(r"a list needs its own free\(\)")
    pytest.raises(ga.InvalidFreeError, h.free, p)
    assert h.read_list(p, np.int64).tolist() == list(range(100))


def _read_under_the_writer(i, r, out, counts):
    w = r.writer(i)
    for k in range(counts[i]):
        w.append(k)
    if r.length(i):
        r.set(i, -1, r.get(i, -1) + 50)
    out[i] = 100_000 * r.length(i) + sum(r.row(i))
    w.extend(r.row(i))
    w.close()


@pytest.mark.parametrize("count", [0, 1, 9, 700])
def test_a_row_under_its_writer_has_its_earlier_items(either_heap, count):
    lengths, r = np.array([0, 1, 3, 8, 21]), ga.Ragged(either_heap, 2048, np.int32)
    run(_read_under_the_writer, r, lengths)
    earlier = [[*range(n - 1), n + 49][:n] for n in lengths]
    seen = run(_read_under_the_writer, r, np.full(5, count))
    assert seen.tolist() == [100_000 * len(row) + sum(row) for row in earlier]
    assert r.to_list()[:5] == [[*row, *range(count), *row] for row in earlier]
    either_heap.check()
    r.free()
