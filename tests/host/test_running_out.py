"""Once memory has run out, refusals are cheap and exact, and somebody is told."""

import gc
import warnings

import numpy as np
import pytest
from threads import default_backend, exhaust, free, malloc, on_the_default_backend, python, run

import gpualloc as ga
from benchmarks.launch import for_each
from gpualloc._core.strategy import may_serve


def _write(i, r, out, lengths):
    w = r.writer(i)
    for k in range(lengths[i]):
        out[i] += w.append(k)
    w.close()


def _append(i, r, out, lengths):
    for k in range(lengths[i]):
        out[i] += r.append(i, k)


@pytest.mark.parametrize("fill", [_write, _append])
def test_drops_are_counted_exactly_and_rows_take_items_again_after_a_free(new_heap, backend, fill):
    h, rows = new_heap("2MiB"), 20 if backend == "simulator" else 3000
    r, hog = ga.Ragged(h, rows, np.int64), h.malloc("1MiB")
    exhaust(h)
    assert not run(fill, r, [7] * rows).any()
    assert r.dropped() == h.occupancy().failed_allocations == 7 * rows
    if backend != "cuda":  # only there can Python read the heap
        assert not may_serve(h._handle, 64)
    h.free(hog)
    assert (run(fill, r, [3] * rows) == 3).all()
    assert r.dropped() == 7 * rows and r.to_list(partial=True) == [[0, 1, 2]] * rows


def _write_across_a_free(i, h, r, hog, refusals):
    w = r.writer(i)
    for _ in range(refusals):
        w.append(-1)
    ga.heap_free(h, hog)
    for k in range(300):
        w.append(k)
    w.close()


@pytest.mark.parametrize(("refusals", "first"), [(1, 0), (2, 0), (10, 246)])
def test_a_writer_takes_items_again_after_a_free(new_heap, refusals, first):
    h = new_heap("1MiB")
    r, hog = ga.Ragged(h, 1, np.int64), h.malloc("256KiB")
    exhaust(h)
    for_each(_write_across_a_free, h.backend)(1, h, r, hog, refusals)
    assert r.to_list(partial=True) == [list(range(first, 300))]
    assert r.dropped() == h.occupancy().failed_allocations == refusals + first


def _free_and_go_on(i, h, out, hogs):
    items = ga.heap_list(h, np.int64)
    while items.append(1):
        pass
    for _ in range(100):
        out[i] += items.append(1)
    ga.heap_free(h, hogs[i])
    out[i] += 1000 * items.append(1)


def test_a_list_takes_items_again_as_soon_as_its_thread_has_freed_room(new_heap):
    h = new_heap("1MiB")
    hog, room = h.malloc("256KiB"), h.malloc("4KiB")
    exhaust(h)
    h.free(room)
    assert run(_free_and_go_on, h, hog)[0] == 1000
    h.check(exhaustion=False)


@pytest.mark.only("scatter")
@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"size": None, "max_size": "8MiB"}, "max_size, which is 8"),
        ({"size": "8MiB"}, "larger heap"),
    ],
)
def test_an_export_names_the_true_cause(new_heap, sizes, cause):
    r = ga.Ragged(h := new_heap(**sizes), 1, np.int64)
    exhaust(h)
    run(_write, r, 5)
    for report in (h.check, r.to_csr):
        message = str(pytest.raises(ga.HeapExhaustedError, report).value)
        assert ("larger heap" in message) == (cause == "larger heap" and report != h.check)
    assert cause in message


def _fail(h):
    malloc(h, 1 << 30)


def _lose_an_item(h):
    r = ga.Ragged(h, 1, np.int64)
    exhaust(h)
    run(_write, r, 1)
    return r


@pytest.mark.cpu
@pytest.mark.parametrize("end", ["close", "reset", "drop"])
@pytest.mark.parametrize(
    ("use", "warning"),
    [
        (lambda h: malloc(h, 16), None),
        (_fail, "HeapExhaustedError: 1 allocation failed"),
        (lambda h: free(h, 16), "InvalidFreeError"),
        (_lose_an_item, "HeapExhaustedError"),
        (lambda h: (_fail(h), pytest.raises(ga.HeapExhaustedError, h.check)), None),
        (lambda h: (_fail(h), h.check(exhaustion=False)), None),
        (lambda h: (_fail(h), h.check(exhaustion=False), _fail(h)), "HeapExhaustedError"),
        (lambda h: _lose_an_item(h).dropped(), None),
        (lambda h: _lose_an_item(h).to_list(partial=True), None),
    ],
)
def test_an_error_that_nobody_was_told_of_gives_one_warning(use, warning, end):
    h = ga.heap.init("1MiB", backend="cpu")
    with warnings.catch_warnings(record=True) as told:
        warnings.filterwarnings("always", category=RuntimeWarning)
        use(h)
        getattr(h, end, lambda: None)()
        del h
        gc.collect()
    assert [warning in str(each.message) for each in told] == [True] * (warning is not None)


@on_the_default_backend()
def test_so_does_a_heap_that_is_still_open_at_exit():
    program = (
        "import sys; sys.path.append('tests'); import gpualloc, threads\n"
        "h = gpualloc.heap.init(max_size='64MiB', backend=sys.argv[1]); threads.malloc(h, 2**30)"
    )
    done = python("-c", program, default_backend())
    assert done.returncode == 0 and "still open at exit" in done.stderr, done.stderr
    assert "max_size" in done.stderr and "Traceback" not in done.stderr
