"""A Ragged of many rows cuts its small chunks from slabs: how much memory that holds, and when."""

import numpy as np
import pytest
from row_steps import APPEND, CLEAR, EXTEND, SLAB_ROWS, WRITE, Rows
from threads import assert_like_new, free, run, take_all_but

import gpualloc as ga
from benchmarks.launch import to_host
from gpualloc._containers.ragged import slabs

pytestmark = pytest.mark.only("scatter")
both_strategies = pytest.mark.only("scatter", "circular")


@pytest.mark.parametrize("kind", [APPEND, WRITE])
def test_rows_share_blocks_only_when_there_are_many(h, kind):
    """One thread does it all, since threads that race for a slab may take blocks meanwhile."""
    assert slabs.FEWEST_ROWS == SLAB_ROWS
    for row_count, slab_or_chunks in ((SLAB_ROWS - 1, 2 * 100), (SLAB_ROWS, 1)):
        rows = Rows(h, row_count)
        rows.change([[(kind, row, 9) for row in range(100)]])
        rows.assert_agree()
        assert h.occupancy().live_blocks == 1 + slab_or_chunks
        rows.r.clear()
        assert h.occupancy().live_blocks == 1
        rows.r.free()


@both_strategies
@pytest.mark.parametrize("pages", [2, 6, 60], ids=["no slab", "one slab", "several slabs"])
def test_when_memory_runs_out_each_item_is_in_its_row_or_counted(tiny, backend, pages):
    is_slow = tiny.strategy == "circular"  # there each failure takes two laps
    if backend == "simulator" and (is_slow or pages > 6):
        pytest.skip("it takes too long to simulate")
    rng, rows = np.random.default_rng(pages), Rows(tiny, SLAB_ROWS)
    busy = 10 * pages + 10 if is_slow or backend == "simulator" else SLAB_ROWS
    hogs = take_all_but(tiny, pages)

    def fill(count):
        kinds = rng.choice([APPEND, WRITE, WRITE, EXTEND], (busy, count))
        counts = rng.integers(0, 60, (busy, count))
        rows.change([[(kinds[k, s], k, counts[k, s]) for s in range(count)] for k in range(busy)])
        assert rows.r.to_list(partial=True) == rows.lists
        assert rows.r.dropped() == rows.refused

    fill(4)
    assert rows.refused > 0 and sum(map(len, rows.lists)) > 100
    pytest.raises(ga.HeapExhaustedError, rows.r.to_csr).match(f"dropped {rows.refused} of")
    pytest.raises(ga.HeapExhaustedError, tiny.check)

    free(tiny, hogs)
    refused = rows.refused
    fill(1)
    assert rows.refused == refused
    tiny.check()
    rows.r.free()
    assert_like_new(tiny)


@pytest.mark.parametrize("kind", [APPEND, WRITE])
def test_a_cleared_row_is_refilled_from_the_chunks_that_it_gave_up(h, kind):
    rows, held = Rows(h, SLAB_ROWS), []
    for _ in range(3):
        rows.change([[step for k in range(30) for step in ((CLEAR, k, 0), (kind, k, 2 * k))]])
        held.append(h.occupancy().used_bytes)
    rows.assert_agree()
    assert held == held[:1] * 3


@both_strategies
def test_rows_that_change_for_many_rounds_hold_steady_memory(h, backend):
    """The slabs never grow again, and the blocks beside them serve one round's rows at most."""
    if backend == "simulator":
        pytest.skip("it takes too long to simulate")
    rng, rows, held = np.random.default_rng(3), Rows(h, SLAB_ROWS), []
    for _ in range(30):
        kinds, counts = rng.choice([APPEND, WRITE], SLAB_ROWS), rng.integers(0, 60, SLAB_ROWS)
        rows.change([[(CLEAR, k, 0), (kinds[k], k, counts[k])] for k in range(SLAB_ROWS)])
        held.append(h.occupancy().used_bytes)
    rows.assert_agree()
    assert max(held) < 2 * held[0]
    rows.r.free()
    assert_like_new(h)


def test_writers_that_leave_most_rows_empty_take_little_memory(h, backend):
    """A GPU's warp cuts 32 bytes for each row that it opens, until most have stayed empty."""
    row_count, batch = (SLAB_ROWS, 256) if backend == "simulator" else (1 << 16, 4096)
    rows = Rows(h, row_count)
    table = h.occupancy().used_bytes
    for first in range(0, batch if backend == "simulator" else row_count, batch):
        rows.change([[(WRITE, k, 3 * (k % 101 == 0))] for k in range(first, first + batch)])
    rows.assert_agree()
    assert h.occupancy().used_bytes - table < 16 * row_count


def _append_on_three_lines(i, r, out, ends):
    row, other = i % len(r), ends[i]
    out[i] = r.append(row, 3 * i)
    if i % 3:
        out[i] += r.append(other, 3 * i + 1)
    out[i] += r.append(row, 3 * i + 2)


def test_several_appends_in_one_kernel_share_the_slow_path(h, crowd):
    """Each call of `append` has its own fast path, and the lanes of a warp are in several."""
    r, i = ga.Ragged(h, 2 * SLAB_ROWS, np.int32), np.arange(3 * crowd)
    others = np.random.default_rng(4).zipf(1.2, i.size) % len(r)
    assert np.array_equal(run(_append_on_three_lines, r, others), 2 + (i % 3 > 0))
    expected = [[] for _ in range(len(r))]
    for k, other in enumerate(others.tolist()):
        expected[k % len(r)] += 3 * k, 3 * k + 2
        expected[other] += [3 * k + 1] * (k % 3 > 0)
    assert [sorted(row) for row in r.to_list()] == [sorted(row) for row in expected]
    r.free()
    h.check()
    assert h.occupancy().live_blocks == 0


def _append_on_eighteen_lines(i, r, out, other):
    a, b, k = i % len(r), other[i], 18 * i
    out[i] = r.append(a, k) + r.append(b, k + 1) + r.append(a, k + 2)
    out[i] += r.append(b, k + 3) + r.append(a, k + 4) + r.append(b, k + 5)
    out[i] += r.append(a, k + 6) + r.append(b, k + 7) + r.append(a, k + 8)
    out[i] += r.append(b, k + 9) + r.append(a, k + 10) + r.append(b, k + 11)
    if i % 2:
        out[i] += r.append(a, k + 12) + r.append(b, k + 13) + r.append(a, k + 14)
        out[i] += r.append(b, k + 15) + r.append(a, k + 16) + r.append(b, k + 17)


def test_so_many_appends_that_they_share_one_copy(h, crowd):
    r, i = ga.Ragged(h, SLAB_ROWS, np.int32), np.arange(crowd)
    others, counts = i % 3, 12 + 6 * (i % 2)
    assert np.array_equal(run(_append_on_eighteen_lines, r, others), counts)
    expected = [[] for _ in range(len(r))]
    for k in range(crowd):
        for line in range(counts[k]):
            expected[k % 3 if line % 2 else k % len(r)].append(18 * k + line)
    assert [sorted(row) for row in r.to_list()] == expected
    h.check()


def _add_on_many_lines(i, r, out, shared):
    w = r.writer(i + 5)
    for k in range(i % 23):
        if k % 2:
            out[i] += w.append(k) + w.append(-k) + r.append(0, 1) + r.append(shared[i], 2)
        else:
            out[i] += w.append(k) + w.append(k) + w.append(k)
        out[i] += r.append(2, 1) + r.append(3, 1) + r.append(shared[i], 2)
    w.close()


def test_so_many_appends_that_every_rare_path_is_shared(h, crowd):
    r = ga.Ragged(h, max(crowd + 5, SLAB_ROWS), np.int32)
    taken = run(_add_on_many_lines, r, 1 + 3 * (np.arange(crowd) % 2))
    rows = r.to_list()
    assert sum(map(len, rows)) == taken.sum() and r.dropped() == 0
    assert [set(row) for row in rows[:5]] == [{1}, {2}, {1}, {1}, {2}]
    for i in range(crowd):
        assert rows[i + 5] == [x for k in range(i % 23) for x in ([k, -k] if k % 2 else [k] * 3)]


def _write_then_append(i, r, out, lengths):
    w = r.writer(i)
    for k in range(lengths[i]):
        w.append(_ITEMS[k])
    w.close()
    for k in range(lengths[i], 2 * lengths[i] if i % 3 == 0 else 0):
        r.append(i, _ITEMS[k])


_ITEMS = np.arange(600) % 100


def _write_vectors(i, r, out, lengths):
    w = r.writer(i)
    for k in range(lengths[i]):
        w.append((k, i, 0))
    w.close()


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "3i4"])
def test_on_a_large_heap_few_rows_have_large_chunks_from_slabs(backend, strategy, dtype):
    with ga.heap.init(backend=backend) as h:
        h.grow("256MiB")  # while a slab waits for growth, other rows rightly take blocks instead
        for count in (31, 32, 100, 3000, 300_000)[: 3 if backend == "simulator" else 5]:
            lengths = (
                np.arange(count) * 7 % {"simulator": 9}.get(backend, 300 if count < 1e5 else 9)
            )
            r = ga.Ragged(h, count, dtype)
            run(_write_vectors if dtype == "3i4" else _write_then_append, r, lengths)
            lengths[::3] *= 1 if dtype == "3i4" else 2
            offsets, values = map(to_host, r.to_csr())
            places = np.arange(lengths.sum()) - np.repeat(offsets[:-1], lengths)
            assert np.array_equal(np.diff(offsets), lengths)
            assert np.array_equal(
                *((values[:, 0], places) if dtype == "3i4" else (values, places % 100))
            )
            assert count < 32 or h.occupancy().live_blocks < 1 + count // 4
            r.free()
            h.check()
            assert h.occupancy().live_blocks == 0
