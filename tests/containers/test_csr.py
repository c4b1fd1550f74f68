"""`Ragged.from_csr`, `to_csr` with `out=`, and `lengths`. None of them compiles a user's kernel."""

from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda
from row_steps import APPEND, EXTEND, POP, WRITE, Rows
from threads import NODE, assert_like_new

import gpualloc as ga
from benchmarks.launch import to_host

pytestmark = pytest.mark.only("scatter")
both_strategies = pytest.mark.only("scatter", "circular")
OFFSETS, VALUES = np.array([0, 2, 2, 5]), np.array([1, 2, 3, 4, 5], np.int32)
LISTS = [[1, 2], [], [3, 4, 5]]


@pytest.fixture(params=["numpy", "numba", "cupy", "torch"])
def library(request, backend):
    """How to `make` one of a library's arrays from NumPy's, and to `read` it back."""
    if request.param == "numpy":
        return SimpleNamespace(make=np.array, read=np.asarray)
    if backend == "cpu" or (backend == "simulator" and request.param != "numba"):
        pytest.skip("its arrays need a GPU")
    if request.param == "numba":
        return SimpleNamespace(make=lambda a: cuda.to_device(np.array(a)), read=to_host)
    module = pytest.importorskip(request.param)
    if request.param == "cupy":
        return SimpleNamespace(make=module.array, read=module.asnumpy)
    return SimpleNamespace(
        make=lambda a: module.tensor(a, device="cuda"), read=lambda a: a.cpu().numpy()
    )


def _random_items(rng, count, itemsize):
    dtype = np.dtype([("bytes", np.uint8, (itemsize,))])
    return rng.integers(0, 256, count * itemsize, np.uint8).view(dtype)


@pytest.mark.parametrize("itemsize", [1, 2, 3, 4, 6, 8, 12, 16, 40, 2048, 3001])
def test_skewed_rows_of_any_item_size_go_in_and_come_out(h, backend, itemsize):
    """A row of over 2048 bytes is copied in tiles. The mean length sets the lanes for the rest."""
    rng, edge = np.random.default_rng(itemsize), 2048 // itemsize
    long = [0, edge, edge + 1, 0, 0, 2 * edge, 1, 2 * edge + 1, 40 * edge + 7, edge + 2, 0]
    short = rng.integers(0, 4, 30 if backend == "simulator" else 1000)
    for lengths in (short, 9 * short[:50], np.r_[long, short], np.r_[short, long[::-1], 3 * edge]):
        offsets = np.r_[0, lengths.cumsum()]
        values = _random_items(rng, offsets[-1], itemsize)
        with ga.Ragged.from_csr(h, offsets, values) as r:
            assert (len(r), r.dtype) == (lengths.size, values.dtype)
            found = [to_host(array) for array in (r.lengths(), *r.to_csr())]
        assert [array.dtype for array in found] == [np.int64, np.int64, values.dtype]
        assert np.array_equal(found[0], lengths) and np.array_equal(found[1], offsets)
        assert found[2].tobytes() == values.tobytes()
    assert h.occupancy().live_blocks == 0


def test_offsets_are_summed_over_more_rows_than_one_pass_has_warps(h, backend):
    count = 9001 if backend == "simulator" else 600_001
    offsets = np.r_[0, (np.random.default_rng(5).random(count) < 0.02).cumsum()]
    found = ga.Ragged.from_csr(h, offsets, np.arange(offsets[-1])).to_csr()
    assert np.array_equal(to_host(found[0]), offsets)
    assert np.array_equal(to_host(found[1]), np.arange(offsets[-1]))


def test_from_csr_copies_any_librarys_arrays_with_or_without_gaps(h, library):
    for width in (np.int64, np.int32, np.uint8):
        for step in (1, 3):
            given = [library.make(np.repeat(a, step)) for a in (OFFSETS.astype(width), VALUES)]
            r = ga.Ragged.from_csr(h, *(array[::step] for array in given))
            assert (r.to_list(), r.dtype) == (LISTS, np.int32)


def test_from_csr_takes_lists_reversed_arrays_and_a_part_of_the_values(h):
    for offsets, values, expected in (
        ([0, 1, 3], [0.5, 1.5, 2.5], [[0.5], [1.5, 2.5]]),
        ([2, 3, 4], VALUES, [[3], [4]]),
        (OFFSETS, VALUES[::-1], [[5, 4], [], [3, 2, 1]]),
        (OFFSETS.astype(">i2"), np.broadcast_to(True, 5), [[True] * 2, [], [True] * 3]),
        ([5, 5], VALUES, [[]]),
        ([0], VALUES[:0], []),
    ):
        r = ga.Ragged.from_csr(h, offsets, values)
        assert r.to_list() == expected
        assert to_host(r.lengths()).tolist() == [len(row) for row in expected]


def test_records_keep_their_fields_through_exported_arrays(h):
    records = np.array([(k, k / 2, -k) for k in range(5)], NODE)
    expected = [records[:2].tolist(), [], records[2:].tolist()]
    exported = ga.Ragged.from_csr(h, OFFSETS, records).to_csr()
    r = ga.Ragged.from_csr(h, *exported)
    assert (r.dtype, r.to_list()) == (NODE, expected)
    assert ga.Ragged.from_csr(h, [0, 3], exported[1][::2]).to_list() == [records[::2].tolist()]
    values = ga.Ragged.from_csr(h, OFFSETS, records[::-1]).to_csr(out=exported)[1]
    assert to_host(values).tolist() == records[::-1].tolist()


@both_strategies
def test_loaded_rows_can_be_changed_like_any_others(h):
    rows = Rows(h, 3)
    rows.r.free()
    rows.r, rows.lists = ga.Ragged.from_csr(h, OFFSETS, VALUES), [list(row) for row in LISTS]
    rows.change([[(WRITE, 0, 20)], [(APPEND, 1, 20)], [(POP, 2, 2), (EXTEND, 2, 20)]])
    rows.assert_agree()
    rows.r.free()
    assert_like_new(h)


def test_from_csr_names_a_bad_offset(h, library):
    for offsets, message in (
        ([0, 3, 2, 5], r"offsets\[2\] is 2, which is less than the 3 before it"),
        ([0, 2, 6], r"offsets\[2\] is 6, which is past the end of the 5 values"),
        ([-1, 2], r"offsets\[0\] is -1, which is negative"),
    ):
        with pytest.raises(ValueError, match=message):
            ga.Ragged.from_csr(h, library.make(np.array(offsets, np.int32)), library.make(VALUES))
    assert h.occupancy().live_blocks == 0


def test_from_csr_names_any_other_wrong_argument(h):
    objects = np.array([{}, {}, {}, {}], object)
    for arguments, error, message in (
        ((None, OFFSETS, VALUES), TypeError, r"from_csr\(\) takes a heap first"),
        ((h, [], VALUES), ValueError, "offsets is empty"),
        ((h, [[0, 1]], VALUES), ValueError, "offsets must have one dimension"),
        ((h, [0.0, 1.0], VALUES), TypeError, "offsets must be integers"),
        ((h, [0, 1], 1), ValueError, "values must have one dimension"),
        ((h, [0, 1], objects[::2]), TypeError, r"from_csr\(\): dtype must be a number, a vector"),
    ):
        with pytest.raises(error, match=message):
            ga.Ragged.from_csr(*arguments)
    assert h.occupancy().live_blocks == 0


@both_strategies
def test_from_csr_without_room_leaves_the_heap_as_it_was(tiny):
    kept = ga.Ragged.from_csr(tiny, OFFSETS, VALUES)
    before, values = tiny.occupancy(), np.zeros(2 * tiny.size, np.uint8)
    for offsets, message in (
        (np.linspace(0, values.size, 41, dtype=int), f"no room for .* of the {values.size} values"),
        ([0, 1, values.size], f"no room for {values.size - 1} of"),
    ):
        with pytest.raises(ga.HeapExhaustedError, match=message):
            ga.Ragged.from_csr(tiny, offsets, values)
        assert (tiny.occupancy().live_blocks, tiny.occupancy().used_bytes) == (
            before.live_blocks,
            before.used_bytes,
        )
    tiny.check()
    assert kept.to_list() == LISTS
    kept.free()
    assert_like_new(tiny)


@pytest.mark.parametrize("width", [np.int64, np.int32])
def test_out_is_filled_and_returned_cut_to_size(h, library, width):
    r = ga.Ragged.from_csr(h, OFFSETS, VALUES)
    out = library.make(np.full(7, -1, width)), library.make(np.full(8, -1, np.int32))
    offsets, values = r.to_csr(out=(out[0][1:], out[1][1:]))  # less aligned than a new array
    assert (type(offsets), type(values)) == (type(out[0]), type(out[1]))
    assert [library.read(a).tolist() for a in (offsets, values)] == [[0, 2, 2, 5], [1, 2, 3, 4, 5]]
    assert library.read(out[0]).tolist() == [-1, 0, 2, 2, 5, -1, -1]
    assert library.read(out[1]).tolist() == [-1, 1, 2, 3, 4, 5, -1, -1]

    r.clear()
    offsets, values = r.to_csr(out=list(out))
    assert (library.read(offsets).tolist(), tuple(values.shape)) == ([0, 0, 0, 0], (0,))


def test_a_wrong_out_is_named_and_left_as_it_was(h, library):
    r = ga.Ragged.from_csr(h, OFFSETS, VALUES)
    offsets, values = library.make(np.full(8, -1)), library.make(np.full(10, -1, np.int32))
    floats, square = library.make(np.zeros(9, np.float32)), library.make(np.zeros((5, 5), np.int32))
    for out, error, message in (
        ((offsets[:3], values), ValueError, "offsets must have a length of at least 4, not 3"),
        ((offsets, values[:4]), ValueError, "values must have a length of at least 5, not 4"),
        ((floats, values), TypeError, "offsets must be int64 or int32, not float32"),
        ((offsets, floats), TypeError, "values must be int32, not float32"),
        ((offsets, values[::2]), ValueError, "values must have one dimension, with no gaps"),
        ((offsets, square), ValueError, "values must have one dimension"),
        ((values, values[3:]), ValueError, "offsets and values overlap"),
        ((offsets, [0] * 5), TypeError, "values must be an array, not list"),
        (values, TypeError, "out must be a pair of arrays"),
    ):
        with pytest.raises(error, match=message):
            r.to_csr(out=out)
    assert (library.read(offsets) == -1).all() and (library.read(values) == -1).all()


def test_a_read_only_out_is_refused(h):
    values = np.frombuffer(bytes(20), np.int32)
    with pytest.raises(ValueError, match="values are read-only"):
        ga.Ragged.from_csr(h, OFFSETS, VALUES).to_csr(out=(np.zeros(4, np.int64), values))


class _OnAGpu:
    """Like Numba's device array, it gives NumPy a copy of itself."""

    def __init__(self, array):
        self._array, self.__cuda_array_interface__ = array, array.__array_interface__

    def __array__(self, dtype=None, copy=None):
        return self._array.copy()


@pytest.mark.cpu
def test_a_heap_on_the_host_reads_a_gpus_array_but_does_not_write_to_one():
    with ga.heap.init("1MiB", backend="cpu") as h:
        r = ga.Ragged.from_csr(h, _OnAGpu(OFFSETS), _OnAGpu(VALUES))
        assert r.to_list() == LISTS
        with pytest.raises(TypeError, match="values are on a GPU, but the heap is in host memory"):
            r.to_csr(out=(np.zeros(4, np.int64), _OnAGpu(np.zeros(5, np.int32))))


@pytest.mark.only("scatter")
@pytest.mark.parametrize(
    ("library", "export"), [("pyarrow", "to_arrow"), ("awkward", "to_awkward")]
)
def test_text_fields_keep_the_nuls_inside_them(h, library, export):
    pytest.importorskip(library)
    values = np.array([(b"a\0b", "x\0y"), (b"", "é")], np.dtype("S4,U3", align=True))
    exported = getattr(ga.Ragged.from_csr(h, [0, 2], values), export)()
    rows = exported.to_pylist() if library == "pyarrow" else exported.to_list()
    assert rows == [[{"f0": b"a\0b", "f1": "x\0y"}, {"f0": b"", "f1": "é"}]]


@pytest.mark.only("scatter")
def test_an_array_in_place_of_an_integer_is_refused_by_name(h):
    p, array = h.malloc(64), np.arange(2)
    for name, call in {
        "rows": lambda: ga.Ragged(h, array, np.int8),
        "nbytes": lambda: h.malloc(array),
        "p": lambda: h.free(array),
        "shape": lambda: h.read(p, array, np.int8),
        "size": lambda: ga.Pool(array, memory="host"),
    }.items():
        pytest.raises(TypeError, call).match(rf"^{name} must be an integer, not an array of shape")
