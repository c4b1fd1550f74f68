"""`Ragged.writer`: what a writer takes, and how its misuse is reported."""

import numpy as np
import pytest
from row_steps import APPEND, CLEAR, EXTEND, LEAVE_OPEN, POP, SLAB_ROWS, STORE, WRITE, Rows
from threads import assert_like_new, assert_refused, exhaust, run

import gpualloc as ga
from benchmarks.launch import device_function, for_each, to_backend, to_host

pytestmark = pytest.mark.only("scatter")
ITEMS = {
    "1 B": np.uint8,
    "2 B": np.int16,
    "4 B": np.float32,
    "8 B": np.int64,
    "16 B": np.complex128,
    "record of 3 B": np.dtype([("colour", np.uint8, 3)], align=True),
    "record of 7 B": np.dtype([("name", np.uint8, 7)], align=True),
    "record of 8 B": np.dtype([("a", np.int16), ("b", np.int16), ("c", np.int32)], align=True),
    "record of 44 B": np.dtype([("id", np.int32), ("path", np.int32, 10)], align=True),
}
"""Items of 1, 2, 4 or 8 bytes go through a buffer. Those of 7 fill the smallest chunk least,
and one of 44 does not fit it."""


def _write_or_read(i, r, rows, firsts, ends, items, reads):
    if reads:
        k = firsts[i]
        for x in r.row(rows[i]):
            items[k] = x
            k += 1
    else:
        w = r.writer(rows[i])
        for k in range(firsts[i], ends[i]):
            w.append(items[k])
        w.close()


@pytest.mark.parametrize("dtype", ITEMS.values(), ids=ITEMS)
def test_every_length_survives_wherever_a_row_is_reopened(h, backend, dtype):
    """Lengths cross the edges of the buffer and of each small chunk, and outgrow the slabs."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(1)
    lengths = np.r_[0 : 2200 // dtype.itemsize, 9000 // dtype.itemsize, 70_000]
    if backend == "simulator":
        lengths = np.array([0, 1, 15, 16, 17, 32, 33, 88, 89, 220]) // min(dtype.itemsize, 4)
    offsets = np.r_[0, lengths.cumsum()]
    # No byte is 0, so none can be missed, and none is so high that a float would be NaN.
    data = rng.integers(1, 127, offsets[-1] * dtype.itemsize, np.uint8)
    data[:: dtype.itemsize] |= 128
    data[dtype.itemsize - 1 :: 2 * dtype.itemsize] |= 128  # every other integer is negative
    items, reopened_at = data.view(dtype), offsets[:-1] + rng.integers(0, lengths + 1)

    def launch(r, firsts, ends, items, reads):
        arrays = [to_backend(a, backend) for a in (np.arange(lengths.size), firsts, ends, items)]
        for_each(_write_or_read, backend)(lengths.size, r, *arrays, reads)
        return to_host(arrays[-1])

    for spare_rows in (0, SLAB_ROWS):
        with ga.Ragged(h, lengths.size + spare_rows, dtype) as r:
            launch(r, offsets[:-1], reopened_at, items, False)
            launch(r, reopened_at, offsets[1:], items, False)
            found_offsets, values = map(to_host, r.to_csr())
            assert np.array_equal(found_offsets[: offsets.size], offsets)
            assert values.dtype == dtype and values.tobytes() == data.tobytes()
            read = launch(r, offsets[:-1], offsets[1:], np.zeros_like(items), True)
            assert read.tobytes() == data.tobytes()
    h.check()
    assert h.occupancy().live_blocks == 0


def test_a_writer_goes_through_device_functions_loops_and_extend(h, backend):
    def add_twice(w, x):
        return w.append(x) and w.append(-x)

    helper = device_function(add_twice, backend)

    def body(i, r, h, out, numbers):
        listed = ga.heap_list(h, np.int16)
        listed.append(-7)
        for row in range(3 * i, 3 * i + 3):
            w = r.writer(row)
            out[row, 0] = len(w)
            out[row, 1] = helper(w, row)
            out[row, 2] = w.extend(numbers[: 2 * row : 2]) and w.extend(listed)
            out[row, 3] = len(w)
            w.close()
            out[row, 4] = len(w)
        listed.free()

    rows, numbers = 12 if backend == "simulator" else 210, np.arange(500)
    r, out = ga.Ragged(h, rows, np.int32), to_backend(np.zeros((rows, 5), np.int64), backend)
    for times in (1, 2):  # `len` leaves out what the row had before
        for_each(body, backend)(rows // 3, r, h, out, to_backend(numbers, backend))
        assert to_host(out).tolist() == [[0, 1, 1, row + 3, row + 3] for row in range(rows)]
        assert r.to_list() == [[k, -k, *range(0, 2 * k, 2), -7] * times for k in range(rows)]
    h.check()


SECOND_WRITER, AFTER_CLOSE, SECOND_CLOSE, BAD_ROW = range(4)


def _misuse(i, r, out, faults, rows):
    """Row 0 gets 1 and 2. `out` gets what the extra call returned, and then its writer's length."""
    w = r.writer(0)
    w.append(1)
    if faults[i] == SECOND_WRITER or faults[i] == BAD_ROW:
        other = r.writer(rows[i])
        out[0], out[1] = other.append(9), len(other)
        other.close()
    w.append(2)
    w.close()
    if faults[i] == AFTER_CLOSE:
        out[0], out[1] = w.append(9), len(w) - 2
    if faults[i] == SECOND_CLOSE:
        r.pop(0)
        w.close()


def _run_misuse(r, fault, row):
    arrays = [to_backend(np.array(a), r._backend) for a in ([-1, -1], [fault], [row])]
    for_each(_misuse, r._backend)(1, r, *arrays)
    return to_host(arrays[0]).tolist()


@pytest.mark.parametrize(
    ("fault", "row", "error", "message"),
    [
        (SECOND_WRITER, 0, ga.InvalidWriterError, "row 0 while another writer had it open"),
        (AFTER_CLOSE, 0, ga.InvalidWriterError, "an append to row 0 through a closed writer"),
        (BAD_ROW, 2, ga.InvalidRowError, "row 2, in a Ragged of 2 rows"),
        (BAD_ROW, -1, ga.InvalidRowError, "row -1, in a Ragged of 2 rows"),
    ],
)
def test_misuse_is_recorded_and_takes_nothing(h, fault, row, error, message):
    r = ga.Ragged(h, 2, np.int32)
    assert _run_misuse(r, fault, row) == [0, 0]
    with pytest.raises(error, match=f"^1 invalid call.*{message}"):
        h.check()
    h.check()
    assert (r.to_list(), r.dropped()) == ([[1, 2], []], 0)


def test_a_second_close_leaves_the_row_as_it_has_become(h):
    r = ga.Ragged(h, 2, np.int32)
    _run_misuse(r, SECOND_CLOSE, 0)
    assert r.to_list() == [[1], []]
    h.check()


def test_a_row_with_an_open_writer_refuses_every_other_change(h):
    rows = Rows(h, 3)
    rows.launch([[(LEAVE_OPEN, 1, 3)]])
    for kind in (APPEND, WRITE, EXTEND, STORE, POP, CLEAR):
        ((*_, results),) = rows.launch([[(kind, 1, 1)]])
        assert results == [0]
        with pytest.raises(ga.InvalidWriterError, match=r"^1 invalid call.*a change to row 1"):
            h.check()
    assert rows.r.dropped() == 0


@pytest.mark.parametrize("row_count", [9, SLAB_ROWS])
def test_a_writer_that_is_never_closed_spoils_the_exports_and_leaks_nothing(h, backend, row_count):
    rows, long = Rows(h, row_count), 2200 if backend == "simulator" else 50_000
    r = rows.r
    steps = [[(LEAVE_OPEN, row, count)] for row, count in enumerate([0, 1, 40, long])]
    steps += [[(kind, 4 + kind, 300), (LEAVE_OPEN, 4 + kind, 300)] for kind in range(STORE + 1)]
    out = np.zeros(row_count + 1, np.int64), np.zeros(10**5, np.int32)

    rows.launch(steps)
    exports = r.to_list, r.lengths, lambda: r.to_csr(partial=True), lambda: r.to_csr(out=out)
    for export in (r.to_csr, *exports):
        with pytest.raises(ga.InvalidWriterError, match=r"never closed on 8 of.* row [0-7];"):
            export()
    r.clear()
    assert h.occupancy().live_blocks == 1
    rows.change([[(WRITE, 3, 5)]])
    rows.assert_agree()

    rows.launch(steps)
    r.free()
    h.check()
    assert_like_new(h)


@pytest.mark.parametrize("export", ["arrow", "awkward"])
def test_an_open_writer_spoils_the_exports_to_other_libraries(h, export):
    pytest.importorskip({"arrow": "pyarrow"}.get(export, export))
    rows = Rows(h, 3)
    rows.launch([[(LEAVE_OPEN, 2, 1)]])
    with pytest.raises(ga.InvalidWriterError, match=r"such as row 2; call w\.close\(\)"):
        getattr(rows.r, f"to_{export}")()


def _extend_and_count(i, r, out, numbers):
    if i == 0:
        w = r.writer(0)
        out[0], out[1] = w.extend(numbers), len(w)
        w.close()


def test_extend_on_a_full_heap_keeps_the_items_that_fit_and_counts_the_rest(tiny):
    r = ga.Ragged(tiny, 1, np.int32)
    run(_extend_and_count, r, [0, 1])
    exhaust(tiny)
    assert run(_extend_and_count, r, np.arange(2, 20))[:2].tolist() == [False, 6]
    assert (r.to_list(partial=True), r.dropped()) == ([list(range(8))], 12)
    pytest.raises(ga.HeapExhaustedError, tiny.check).match("^12 allocations failed")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i, r: r.writer(0.5).close(), r"writer\(\): row must be an integer"),
        (lambda i, r: r.writer(0).append(0.5), r"append\(\): x must fit int32, but is float64"),
        (
            lambda i, r: r.writer(0).extend(3),
            r"extend\(\): items must be a tuple, a row, a heap list or a 1-d",
        ),
        (lambda i, r: r.writer(0).extend(ga.heap_view(0, 0, np.float32)), "but holds float32"),
    ],
)
def test_a_wrong_argument_is_named(h, body, message):
    assert_refused(body, ga.Ragged(h, 1, np.int32), message)


def test_a_writer_adds_to_a_stored_row_of_any_short_length(h):
    """Such a row can be shorter than a first chunk, and its next chunk still needs a header."""
    rows = Rows(h, SLAB_ROWS)
    rows.change([[(WRITE, 20, 1)]])  # which brings a slab
    rows.change([[(STORE, row, row), (WRITE, row, 30)] for row in range(1, 10)])
    rows.assert_agree()
