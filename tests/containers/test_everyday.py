"""What people write with Python's lists works with a heap's lists and rows."""

import numpy as np
import pytest
from threads import assert_refused, run

import gpualloc as ga
from benchmarks.launch import for_each, to_backend

pytestmark = pytest.mark.only("scatter")
CELL = np.dtype([("open", np.bool_, (2,)), ("id", np.int32)], align=True)


def _look(i, r, h, out):
    seen = ga.heap_list(h, np.int8)
    seen.extend(r.row(0))
    seen.extend((4, True))
    out[0], out[1], out[2], out[3] = 4 in seen, 260 in seen, 9.0 in r.row(0), 9 not in r.row(1)
    out[4], out[5], out[6] = sum(seen), sum(r.row(1)), sum(r.row(0), 0.5)


def test_in_and_sum(h):
    r, out = ga.Ragged.from_csr(h, [0, 2, 2], [5, 9]), to_backend(np.ones(7), h.backend)
    for_each(_look, h.backend)(1, r, h, out)
    assert list(out) == [1, 0, 1, 1, 19, 0, 14.5]


def test_in_names_what_it_cannot_compare(h):
    assert_refused(lambda i, r: 1 in r.row(0), ga.Ragged(h, 1, CELL), "takes numbers, not records")


def _fill(i, keys, places, numbers):
    for k in range(i * 40):
        keys.append(i, numbers[k])
        places.append(i, (k, numbers[k]))


def _sort(i, keys, places, h, out):
    copy = ga.heap_list(h, np.float64)
    copy.extend(keys.row(i))
    out[i] = ga.sort_array(copy) and ga.sort_array(keys.row(i), places.row(i))
    for k in range(len(copy)):
        out[i] &= copy[k] == keys.get(i, k)


def test_rows_and_lists_are_sorted_in_place(h):
    numbers, out = np.random.default_rng(0).random(80), to_backend(np.zeros(3, int), h.backend)
    keys, places = ga.Ragged(h, 3, np.float64), ga.Ragged(h, 3, "2f8")
    for_each(_fill, h.backend)(3, keys, places, to_backend(numbers, h.backend))
    for_each(_sort, h.backend)(3, keys, places, h, out)
    orders = [np.argsort(numbers[:n]) for n in (0, 40, 80)]
    assert list(out) == [1] * 3 and keys.to_list() == [numbers[o].tolist() for o in orders]
    assert places.to_list() == [np.c_[o, numbers[o]].tolist() for o in orders]


def _use_bools(i, r, h):
    cells = ga.heap_list(h, CELL)
    cells.append(((False, True), 3))
    cells[0]["open"][0] = cells[0]["open"][1]
    r.extend(0, cells)
    r.append(0, ((r.get(0, 0)["open"][0], False), 4))


def test_a_record_can_have_an_array_of_bools(h):
    for_each(_use_bools, h.backend)(1, r := ga.Ragged(h, 1, CELL), h)
    assert [(list(flags), n) for flags, n in r.to_list()[0]] == [([1, 1], 3), ([1, 0], 4)]


def _use_many_registers(i, h, ids, distances):
    found, u, v = ga.heap_list(h, np.int32), ids.writer(i), distances.writer(i)
    for k in range(i % 50):
        found.append(k)
        v.append(k / 2)
    u.extend(found)
    u.close()
    v.close()


def test_a_block_of_1024_threads_is_launched_or_the_largest_is_named(h, backend, request):
    if backend != "cuda":
        pytest.skip("only a GPU has registers to run out of")
    ids, distances = ga.Ragged(h, 2048, np.int32), ga.Ragged(h, 2048, np.float32)
    (launch := for_each(_use_many_registers, backend))(2048, h, ids, distances)
    assert min(launch.kernel.get_regs_per_thread().values()) > 64
    if request.node.get_closest_marker("mlir"):
        with pytest.raises(ga.GpuAllocError, match=r"at most \d+ threads"):
            launch.kernel[2, 1024](2048, (h, ids, distances))
        return
    launch.kernel[2, 1024](2048, (h, ids, distances))
    assert ids.to_list() == [list(range(i % 50)) * 2 for i in range(2048)]
    assert distances.to_list() == [[k / 2 for k in range(i % 50)] * 2 for i in range(2048)]


def _sort_by_own_part(i, h, out, keys):
    if i == 0:
        hits, table = ga.heap_list(h, CELL), ga.heap_empty(h, (len(keys), 2), np.int64)
        for k in range(len(keys)):
            hits.append(((keys[k] % 2 == 1, False), keys[k]))
            table[k, 0], table[k, 1] = -keys[k], keys[k]
        ids = ga.heap_view(ga.heap_address(hits.view()) + 4, len(keys), np.int32, pitch=8)
        ga.sort_array(ids, hits.view())
        ga.sort_array(table[:, 1], table)
        ga.sort_array(keys, keys)
        for k in range(len(keys)):
            out[k] = 1000 * keys[k] + 100 * hits[k]["id"] + 10 * hits[k]["open"][0] - table[k, 0]


def test_items_are_sorted_by_a_part_of_themselves(h):
    assert run(_sort_by_own_part, h, [3, 1, 5, 2, 4]).tolist() == [1111, 2202, 3313, 4404, 5515]
