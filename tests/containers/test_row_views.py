"""`Ragged.row`: reading and overwriting a row in place, however its pieces lie."""

import numpy as np
import pytest
from row_steps import APPEND, EXTEND, POP, SLAB_ROWS, STORE, WRITE, Rows, fragment
from threads import NODE, assert_refused, run

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host
from gpualloc._containers.ragged import chains, chunks, reading

pytestmark = pytest.mark.only("scatter")
LENGTH, TRUTH, GET, NEGATE, COUNT, FIND, COUNT_PAIRS = range(7)


def _look(i, r, out, questions, rows, ks):
    items, question, k = r.row(rows[i]), questions[i], ks[i]
    if question == LENGTH:
        out[i] = len(items)
    elif question == TRUTH:
        out[i] = 1 if items else 0
    elif question == GET:
        out[i] = items[k]
    elif question == NEGATE:
        items[k] = -items[k]
    elif question == COUNT_PAIRS:
        for x in items:
            for y in items:
                out[i] += x < y
    else:
        for x in items:
            if question == FIND and x == k:
                break
            out[i] += 1


def _copy(i, r, offsets, found):
    k = offsets[i]
    for x in r.row(i):
        found[k] = x
        k += 1


def assert_reads_as(r, lists):
    """The first rows are these lists, by length, by truth, by iteration and by index."""
    lengths, backend = np.array([len(items) for items in lists]), r._backend
    values, numbers = np.array([x for items in lists for x in items]), np.arange(len(lists))
    assert np.array_equal(run(_look, r, LENGTH, numbers, 0), lengths)
    assert np.array_equal(run(_look, r, TRUTH, numbers, 0), lengths > 0)
    assert np.array_equal(run(_look, r, COUNT, numbers, 0), lengths)
    offsets, found = np.r_[0, lengths.cumsum()], to_backend(np.zeros_like(values), backend)
    for_each(_copy, backend)(len(lists), r, to_backend(offsets, backend), found)
    assert np.array_equal(to_host(found), values)

    rows = np.repeat(numbers, lengths)
    ks = np.arange(values.size) - offsets[rows]
    ks[1::2] -= lengths[rows[1::2]]  # these count from the end
    some = np.s_[:: 41 if backend == "simulator" else 1]
    assert np.array_equal(run(_look, r, GET, rows[some], ks[some]), values[some])


@pytest.mark.parametrize("row_count", [20, SLAB_ROWS])
def test_a_row_reads_the_same_however_it_was_filled(h, backend, row_count):
    rows, long = Rows(h, row_count), 600 if backend == "simulator" else 100_000
    plans = [[(kind, n)] for kind in (APPEND, WRITE, EXTEND, STORE) for n in (0, 1, 9, long)]
    plans += [
        [(WRITE, 9), (POP, 9)],
        [(APPEND, 9), (POP, 1)],  # the newest piece is empty
        [(STORE, 5), (EXTEND, 300), (POP, 300), (EXTEND, 300), (WRITE, 3)],  # and one between
        [(EXTEND, 253), (APPEND, 1), (POP, 200)] * 4,
    ]
    rows.change([[(kind, row, n) for kind, n in plan] for row, plan in enumerate(plans)])
    assert_reads_as(rows.r, rows.lists[:20])
    rows.assert_agree()


def test_a_piece_can_hold_more_items_than_a_chunk_can_count(h, backend):
    if backend == "simulator":
        pytest.skip("it takes too long to simulate")
    rows, count = Rows(h, 1), chunks.COUNT_MASK + 100
    rows.change([[(APPEND, 0, 3), (EXTEND, 0, count), (APPEND, 0, 3)]])
    assert_reads_as(rows.r, rows.lists)
    rows.assert_agree()


def test_a_row_can_have_more_pieces_in_a_window_than_the_reader_notes(h):
    rows = Rows(h, 1)
    rows.change([[(EXTEND, 0, 253), (POP, 0, 251)] * (reading.RING_WORDS * 2 + 3)])
    assert h.occupancy().live_blocks == 1 + reading.RING_WORDS * 2 + 3
    assert_reads_as(rows.r, rows.lists)
    rows.assert_agree()


def test_assignment_break_and_nested_loops_work_as_on_a_list(h):
    rows = Rows(h, 2)
    rows.change([[(STORE, 0, 5), (WRITE, 0, 35)], [(APPEND, 1, 3)]])
    assert run(_look, rows.r, FIND, 0, [1, 6, 40, 41]).tolist() == [0, 5, 39, 40]
    assert run(_look, rows.r, COUNT_PAIRS, [0, 1], 0).tolist() == [40 * 39 // 2, 3]
    run(_look, rows.r, NEGATE, 0, [0, 5, 20, -1])
    for k in (0, 5, 20, -1):
        rows.lists[0][k] *= -1
    rows.assert_agree()


def test_a_bad_row_or_index_is_recorded_and_reads_as_nothing(h):
    rows = Rows(h, 2)
    rows.change([[(WRITE, 0, 3)]])
    for arguments, error, message in (
        *(((question, 2, 0), ga.InvalidRowError, "row 2, in") for question in range(FIND)),
        ((COUNT, -1, 0), ga.InvalidRowError, "row -1, in"),
        ((GET, 0, 3), ga.InvalidIndexError, "index 3, in a list or a row of length 3"),
        ((GET, 1, 0), ga.InvalidIndexError, "index 0, in a list or a row of length 0"),
        ((NEGATE, 0, -4), ga.InvalidIndexError, "index -4, in a list or a row of length 3"),
    ):
        assert run(_look, rows.r, *arguments)[0] == 0
        pytest.raises(error, h.check).match(message)
    rows.assert_agree()


def _change_records(i, r, out, unused):
    for node in r.row(i):
        node["next"] += node["tag"]
    r.row(i)[0]["weight"] = 0.5
    r.row(i)[-1] = 9, 9.0, 9


def test_a_record_is_a_reference_into_the_row(h):
    r = ga.Ragged.from_csr(h, [0, 3], np.array([(k, 0, 10) for k in (1, 2, 3)], NODE))
    run(_change_records, r, 0)
    assert r.to_list() == [[(1, 0.5, 11), (2, 0.0, 12), (9, 9.0, 9)]]


def _assign_a_float(i, r):
    r.row(0)[0] = 0.5


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i, r: len(r.row(0.5)), r"row\(\): row must be an integer"),
        (lambda i, r: r.row(0)[0.5], r"row\[k\]: k must be an integer"),
        (_assign_a_float, r"row\[k\] = x: x must fit int32, but is float64"),
    ],
)
def test_a_wrong_argument_is_named(h, body, message):
    assert_refused(body, ga.Ragged(h, 1, np.int32), message)


def _row_of_tiny_chunks(h, kind, count):
    """Returns the rows, and how many pieces the one row has."""
    rows = Rows(h, 1)
    fragment(h)
    before = h.occupancy().live_blocks
    rows.change([[(kind, 0, count)]])
    pieces = h.occupancy().live_blocks - before
    assert pieces > count // 32
    return rows, pieces


@pytest.mark.parametrize("kind", [APPEND, WRITE])
def test_a_fragmented_heap_gives_a_row_of_tiny_chunks_that_reads_the_same(new_heap, backend, kind):
    if backend == "simulator":
        pytest.skip("it takes too long to simulate")
    rows, _ = _row_of_tiny_chunks(new_heap("1MiB", page_size=4096), kind, 20_000)
    assert_reads_as(rows.r, rows.lists)
    rows.change([[(POP, 0, 7001), (kind, 0, 500)]])
    assert_reads_as(rows.r, rows.lists)
    rows.assert_agree()


@pytest.mark.cpu
@pytest.mark.xdist_group("scatter")
def test_the_steps_to_export_or_read_a_row_follow_its_pieces_and_not_their_square(monkeypatch):
    """Compiled code fills the row. The same source then runs as Python, where it can be counted."""
    h = ga.heap.init("1MiB", backend="cpu", page_size=4096)
    rows, pieces = _row_of_tiny_chunks(h, APPEND, 100_000)
    table, headers, read_header = rows.r._as_table(), [], chains.read_header
    monkeypatch.setattr(h._engine.memory, "_compiled", False)
    monkeypatch.setattr(chains, "read_header", lambda *at: headers.append(at) or read_header(*at))

    assert rows.r.to_list() == rows.lists
    assert pieces <= len(headers) < 5 * pieces

    headers.clear()
    k, noted, ring = 0, 0, np.zeros(reading.RING_WORDS, np.int64)
    while k < 100_000:
        _, count, noted = reading._next_run(*table[:3], 0, 4, k, ring.ctypes.data, noted)
        k += count
    assert pieces <= len(headers) < 5 * pieces

    tip = int(h.read(chunks.tip_address(table.address, 0), 1, np.int64)[0])
    for k in range(0, 100_000, 997):
        headers.clear()
        chains.find(table.origin, tip, 0, k)
        assert len(headers) < 6 * pieces.bit_length()


def _weigh(i, r, out, rows):
    for place, x in enumerate(r.row(rows[i])):
        out[i] += place * x


@pytest.mark.not_under_mlir("it has no enumerate")
def test_a_row_can_be_enumerated(h):
    assert run(_weigh, ga.Ragged.from_csr(h, [0, 3], [5, 7, 100]), 0)[0] == 207
