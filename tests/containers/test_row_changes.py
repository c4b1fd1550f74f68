"""Every way to change a row, in turn and at once, against Python's lists."""

import numpy as np
import pytest
from row_steps import APPEND, CLEAR, EXTEND, POP, SLAB_ROWS, STORE, WRITE, Rows
from threads import assert_like_new, assert_refused, exhaust

import gpualloc as ga
from benchmarks.launch import to_host

pytestmark = pytest.mark.only("scatter")
both_strategies = pytest.mark.only("scatter", "circular")
ADDING = APPEND, WRITE, EXTEND, STORE


def test_each_way_to_add_can_follow_each_other_and_a_pop(h, backend):
    counts = [(0, 9), (8, 1), (3, 260)] if backend == "simulator" else []
    counts = counts or [(a, b) for a in (0, 1, 7, 8, 9, 22, 252, 253) for b in (0, 1, 8, 253)]
    plans = [
        [(first, a), (POP, min(a, pops)), (second, b), (POP, b // 8), (first, 3)]
        for first in ADDING
        for second in ADDING
        for a, b in counts
        for pops in ([a] if backend == "simulator" else [0, 1, a])
    ]
    for row_count in (len(plans), SLAB_ROWS):
        rows = Rows(h, row_count)
        rows.change([[(kind, row, n) for kind, n in plan] for row, plan in enumerate(plans)])
        rows.assert_agree()
        rows.r.free()
    assert h.occupancy().live_blocks == 0


def _random_steps(rng, row, length, kinds, scale):
    for kind, share in zip(rng.choice(kinds, 4).tolist(), rng.random(4).tolist(), strict=True):
        count = int(scale ** (share**2 + 0.01)) - (share < 0.1)
        count = {POP: min(count, length), CLEAR: 0}.get(kind, count)
        length = {POP: length - count, CLEAR: 0, STORE: count}.get(kind, length + count)
        yield kind, row, count


@both_strategies
@pytest.mark.parametrize("row_count", [300, 2 * SLAB_ROWS + 5])
def test_random_steps_agree_with_lists(h, backend, row_count):
    """Rows only grow at first, since no more slabs are taken once a row has given up a chunk."""
    rng, rows = np.random.default_rng(row_count), Rows(h, row_count)
    busy = rng.permutation(row_count)[: 8 if backend == "simulator" else 1500].tolist()
    scale = 3000 if row_count < SLAB_ROWS and backend != "simulator" else 300
    for kinds in [APPEND, WRITE], [APPEND, WRITE, EXTEND], *[[*ADDING, POP, POP, CLEAR]] * 3:
        rows.change([list(_random_steps(rng, k, len(rows.lists[k]), kinds, scale)) for k in busy])
        rows.assert_agree()
    assert to_host(rows.r.lengths()).tolist() == [len(items) for items in rows.lists]
    rows.r.free()
    assert_like_new(h)


@both_strategies
@pytest.mark.parametrize(("row_count", "busy"), [(1, 1), (SLAB_ROWS, 7), (SLAB_ROWS, 700)])
def test_what_a_crowd_extends_a_row_with_stays_together(h, crowd, row_count, busy):
    rng, rows, threads = np.random.default_rng(2), Rows(h, row_count), crowd // 4
    counts = np.where(rng.random((threads, 3)) < 0.01, 300, rng.integers(0, 9, (threads, 3)))
    steps = [
        [(EXTEND, row, a), (APPEND, row, b), (EXTEND, row, c)]
        for row, (a, b, c) in zip(rng.integers(0, busy, threads), counts, strict=True)
    ]
    done = rows.launch(steps)
    offsets, values = map(to_host, rows.r.to_csr())
    assert np.array_equal(np.sort(values), 1 + np.arange(counts.sum()))
    places, offsets = [None, *np.argsort(values).tolist()], offsets.tolist()
    for thread in range(threads):
        own = []
        for kind, row, numbers, results in done[3 * thread : 3 * thread + 3]:
            found = places[numbers.start : numbers.stop]
            assert all(results) and all(offsets[row] <= k < offsets[row + 1] for k in found)
            assert kind == APPEND or not found or found[-1] - found[0] == len(found) - 1
            own += found
        assert own == sorted(own)
    h.check()


def test_extend_on_a_full_heap_takes_all_its_items_or_none(tiny):
    rows = Rows(tiny, 1)
    rows.change([[(EXTEND, 0, 3)]])
    exhaust(tiny)
    rows.change([[(EXTEND, 0, count) for count in (6, 400, 5, 1)]])
    assert rows.r.to_list(partial=True) == rows.lists == [[1, 2, 3, *range(407, 412)]]
    assert rows.r.dropped() == rows.refused == 407
    pytest.raises(ga.HeapExhaustedError, tiny.check)


@pytest.mark.parametrize("kind", ADDING)
def test_popping_and_clearing_give_a_rows_blocks_back(h, kind):
    rows = Rows(h, 2)
    rows.change([[(kind, row, 300), (kind, row, 300)] for row in range(2)])
    rows.change([[(POP, 0, len(rows.lists[0]) - 1)], [(CLEAR, 1, 0)]])
    rows.assert_agree()
    assert h.occupancy().live_blocks == 2  # the table, and the piece with the one item


@pytest.mark.parametrize("kept", [0, 5])
def test_a_row_that_is_extended_and_popped_in_turn_holds_steady_memory(h, kept):
    rows, used = Rows(h, 1), []
    rows.change([[(APPEND, 0, kept)]])
    for _ in range(3):
        rows.change([[(EXTEND, 0, 300), (POP, 0, 300)] * 2])
        used.append(h.occupancy().used_bytes)
    rows.change([[(WRITE, 0, 40)]])
    rows.assert_agree()
    assert used == used[:1] * 3
    rows.r.free()
    assert h.occupancy().live_blocks == 0


def test_an_empty_pop_or_a_bad_row_is_recorded_and_changes_nothing(h):
    rows = Rows(h, 3)
    rows.change([[(WRITE, 0, 2)], [(APPEND, 1, 1), (POP, 1, 1)]])
    for step, error, message in (
        ((POP, 1, 1), ga.EmptyPopError, r"pop\(\) from row 1, which was empty"),
        ((POP, 2, 1), ga.EmptyPopError, r"pop\(\) from row 2, which was empty"),
        ((POP, 3, 1), ga.InvalidRowError, "row 3, in a Ragged of 3 rows"),
        ((CLEAR, -1, 1), ga.InvalidRowError, "row -1, in"),
        ((EXTEND, 2**40, 1), ga.InvalidRowError, f"row {2**40}, in"),
    ):
        assert rows.launch([[step]])[0][-1] == [0]
        with pytest.raises(error, match=f"^1 invalid call.*{message}"):
            h.check()
    rows.assert_agree()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i, r: r.extend(0, 1), r"extend\(\): items must be a tuple, a row, a heap list or"),
        (lambda i, r: r.extend(0, ga.heap_view(0, 0, np.float64)), "but holds float64"),
        (lambda i, r: r.pop(0.5), r"pop\(\): row must be an integer"),
        (lambda i, r: r.clear_row(0.5), r"clear_row\(\): row must be an integer"),
    ],
)
def test_a_wrong_argument_is_named(h, body, message):
    assert_refused(body, ga.Ragged(h, 1, np.int32), message)
