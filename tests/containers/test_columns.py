"""A `Ragged`'s exports as columns, with row numbers, into wider arrays, and with no wait."""

import numpy as np
import pytest
from threads import run, take_all_but

import gpualloc as ga
from benchmarks.launch import to_backend, to_host

pytestmark = pytest.mark.only("scatter")
INNER = np.dtype([("tag", np.int8), ("mass", np.float64)], align=True)
EVENT = np.dtype([("id", np.int16), ("p", np.float32, 3), ("inner", INNER)], align=True)
LENGTHS = np.array([3, 0, 700, 1, 0, 40, 600, 0])
OFFSETS, ROWS = np.cumsum([0, *LENGTHS]), np.repeat(np.arange(8), LENGTHS)
NUMBERS = np.arange(OFFSETS[-1], dtype=np.int32) - 500


def _events():
    events = np.zeros(NUMBERS.size, EVENT)
    events["id"], events["p"] = NUMBERS, NUMBERS[:, None] + [0.25, 0.5, 0.75]
    events["inner"]["tag"], events["inner"]["mass"] = NUMBERS % 100, NUMBERS / 3
    return events


def _filled(backend, shape, dtype):
    return to_backend(np.full(shape, 99, dtype), backend)


def test_records_come_as_columns_with_offsets_or_row_numbers(h):
    r = ga.Ragged.from_csr(h, OFFSETS, events := _events())
    for export, right in ((r.to_csr, OFFSETS), (r.to_coo, ROWS)):
        first, values = export(columns=True)
        assert to_host(first).tolist() == right.tolist() and list(values) == ["id", "p", "inner"]
        for name, column in values.items():
            assert np.array_equal(to_host(column), events[name])
        assert np.array_equal(to_host(export()[1]), events)
    r.clear()
    rows, values = r.to_coo(columns=True)
    assert (len(rows), values["p"].shape) == (0, (0, 3))


@pytest.mark.parametrize("waits", [True, False])
def test_out_takes_some_fields_and_wider_types(h, backend, waits):
    r, n = ga.Ragged.from_csr(h, OFFSETS, events := _events()), NUMBERS.size
    edges = _filled(backend, (2, n + 5), np.int64)
    out = edges[0], {"p": _filled(backend, (n + 5, 3), np.float64), "id": edges[1]}
    count = None if waits else _filled(backend, 1, np.int64)
    result = r.to_coo(columns=True, out=out, count=count)
    assert len(result[1]["id"]) == n if waits else result is None and to_host(count)[0] == n
    assert to_host(edges).tolist() == [[*ROWS, *[99] * 5], [*NUMBERS, *[99] * 5]]
    assert to_host(out[1]["p"]).tolist() == events["p"].tolist() + [[99] * 3] * 5
    h.check()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_what_does_not_fit_is_cut_off_and_reported(h, backend, dtype):
    r, count = ga.Ragged.from_csr(h, OFFSETS, NUMBERS), _filled(backend, 1, np.int64)
    for room in (0, 2, 3, 300, 520, 704, 720, 760, 1024, 1343):
        offsets, values = _filled(backend, 9, dtype), _filled(backend, 1400, dtype)
        r.to_csr(out=(offsets, values[:room]), count=count)
        assert to_host(offsets).tolist() == np.minimum(OFFSETS, room).tolist()
        assert to_host(values).tolist() == [*NUMBERS[:room], *[99] * (1400 - room)]
        assert to_host(count)[0] == room
        pytest.raises(ga.OutputTooShortError, h.check).match("needed a length of 1344")


def _append(i, r, out, lengths):
    for k in range(lengths[i]):
        r.append(i, k)


def test_lost_items_are_reported_with_the_length_that_was_needed(tiny, backend):
    r, count = ga.Ragged(tiny, 2, np.int64), _filled(backend, 1, np.int64)
    take_all_but(tiny, 1)
    run(_append, r, [600, 0])
    out = _filled(backend, 3, np.int64), _filled(backend, 600, np.int64)
    r.to_csr(out=out, count=count)
    assert to_host(count)[0] == to_host(out[0])[-1] == 600 - r.dropped() < 600
    pytest.raises(ga.HeapExhaustedError, tiny.check).match("needed a length of 600")
    r.to_csr(out=out, count=count, partial=True)
    tiny.check()


def _leave_open(i, r, out, unused):
    r.writer(i).append(1)


def test_lengths_go_into_out_and_an_open_writer_is_reported(h, backend):
    r, out = ga.Ragged.from_csr(h, OFFSETS, NUMBERS), _filled(backend, 9, np.int32)
    assert to_host(r.lengths(out=out)).tolist() == LENGTHS.tolist() and to_host(out)[8] == 99
    pytest.raises(ValueError, r.lengths, out=out[:7]).match("at least 8, not 7")
    h.check()
    run(_leave_open, r, 0)
    r.lengths(out=out)
    pytest.raises(ga.InvalidWriterError, h.check).match("row 0, whose writer was never closed")
    r.to_csr(out=(out, _filled(backend, 2000, np.int32)), count=_filled(backend, 1, np.int64))
    pytest.raises(ga.InvalidWriterError, h.check).match("never closed")


def test_wrong_columns_are_named(h, backend):
    r, offsets = ga.Ragged.from_csr(h, OFFSETS, _events()), _filled(backend, 9, np.int64)
    short = _filled(backend, 5, np.int16)
    for values, error, message in (
        ({"name": short}, ValueError, r"have 'name', but the fields are \('id'"),
        ({"id": short}, ValueError, r"values\['id'\] must have a length of at least 1344"),
        ({"p": short}, TypeError, r"values\['p'\] must be float32, not int16"),
        ({}, TypeError, "must be a dict with an array for some fields"),
        (short, TypeError, "must be a dict"),
    ):
        pytest.raises(error, r.to_csr, columns=True, out=(offsets, values)).match(message)
    pytest.raises(TypeError, ga.Ragged(h, 1, "i4").to_csr, columns=True).match("are records")
    pytest.raises(ValueError, r.to_awkward, backend="gpu").match("'cpu' or 'cuda'")


@pytest.mark.cuda
def test_columns_reach_cupy_pytorch_and_awkward_on_the_gpu():
    cupy, torch, ak = map(pytest.importorskip, ("cupy", "torch", "awkward"))
    r = ga.Ragged.from_csr(h := ga.heap.init(), OFFSETS, events := _events())
    values = r.to_csr(columns=True)[1]
    assert np.array_equal(cupy.asarray(values["p"]).get(), events["p"])
    assert torch.from_dlpack(values["id"]).tolist() == NUMBERS.tolist()
    for each in (r, ga.Ragged.from_csr(h, OFFSETS, NUMBERS), ga.Ragged(h, 2, EVENT)):
        array = each.to_awkward(backend="cuda")
        assert ak.backend(array) == "cuda"
        assert ak.to_backend(array, "cpu").to_list() == each.to_awkward().to_list()
