"""The host's calls read an array from any library rightly, or say why they cannot."""

import numpy as np
import pytest

import gpualloc as ga
from benchmarks.launch import to_host

pytestmark = pytest.mark.only("scatter")
MISSING = {
    "masked": lambda: np.ma.array([0, 1, 1], mask=[False, True, False]),
    "arrow": lambda: pytest.importorskip("pyarrow").array([0, None, 1]),
    "chunked": lambda: pytest.importorskip("pyarrow").chunked_array([[0], [None, 1]]),
    "pandas": lambda: pytest.importorskip("pandas").Series([0, None, 1], dtype="Int64"),
}


@pytest.mark.parametrize("make", MISSING.values(), ids=MISSING)
def test_missing_items_are_refused_by_every_call(h, make):
    given, p = make(), h.malloc(64)
    for call in (
        lambda: ga.Ragged.from_csr(h, [0, 3], given),
        lambda: ga.Ragged.from_csr(h, given, [5]),
        lambda: h.gather([p] * 3, given, np.int8),
        lambda: h.gather(given, 0, np.int8),
        lambda: h.write(p, given),
        lambda: ga.Ragged(h, 2, np.int64).to_csr(out=(given, np.zeros(1, np.int64))),
    ):
        pytest.raises(ValueError, call).match("masked or null items")


def test_a_mask_that_hides_nothing_is_no_obstacle(h):
    records = np.ma.array([(1, 2), (3, 4)], "i4,i4", mask=False)
    assert ga.Ragged.from_csr(h, np.ma.array([0, 2]), records).to_list() == [[(1, 2), (3, 4)]]
    records.mask[1] = False, True
    pytest.raises(ValueError, ga.Ragged.from_csr, h, [0, 2], records).match("masked")


@pytest.mark.parametrize("dtype", [">i4", ">f8", ">i4,<f4"])
def test_another_byte_order_is_converted_or_named(h, dtype):
    values = np.array([1, 2, 3]).astype(dtype)
    r = ga.Ragged.from_csr(h, np.array([0, 3], ">i8"), values)
    assert r.dtype.isnative and r.to_list() == [values.tolist()]
    pytest.raises(TypeError, h.write, h.malloc(64), values).match("byte order")
    pytest.raises(TypeError, ga.Ragged, h, 1, dtype).match("byte order")


class _Lazy:
    """As an array of Dask's or h5py's does, it makes a NumPy array on demand."""

    def __array__(self, dtype=None, copy=None):
        return np.zeros(3, np.int64)


def test_an_out_that_cannot_be_filled_is_refused(h):
    r = ga.Ragged.from_csr(h, [0, 2, 3], np.array([7, 8, 9]))
    for out in ((np.zeros(3, np.int64), _Lazy()), (_Lazy(), np.zeros(3, np.int64))):
        pytest.raises(TypeError, r.to_csr, out=out).match("_Lazy gives only a copy")


@pytest.mark.cuda
@pytest.mark.parametrize("library", ["cupy", "torch", "numba"])
def test_a_device_array_may_have_a_stride_of_0(library):
    cupy, h = pytest.importorskip("cupy"), ga.heap.init()

    def thrice(x):
        array = cupy.broadcast_to(cupy.array([x, 0, 0])[0], (3,))
        if library == "torch":
            return pytest.importorskip("torch").tensor([x, 0, 0], device="cuda")[0].expand(3)
        return (
            array if library == "cupy" else pytest.importorskip("numba").cuda.as_cuda_array(array)
        )

    assert ga.Ragged.from_csr(h, [0, 2, 3], thrice(7)).to_list() == [[7, 7], [7]]
    assert ga.Ragged.from_csr(h, thrice(1), [5]).to_list() == [[], []]
    h.write(p := h.malloc(16), np.array([4, 5]))
    assert to_host(h.gather(thrice(p), thrice(2), np.int64)[1]).tolist() == [4, 5] * 3


@pytest.mark.cuda
def test_a_lazy_conjugate_is_refused():
    values = pytest.importorskip("torch").tensor([1j], device="cuda").conj()
    pytest.raises(ValueError, ga.Ragged.from_csr, ga.heap.init(), [0, 1], values).match("conj")


@pytest.mark.cuda
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_an_empty_result_goes_through_dlpack(library):
    from_dlpack, h = pytest.importorskip(library).from_dlpack, ga.heap.init()
    assert tuple(from_dlpack(ga.Ragged(h, 2, "f4").to_csr()[1]).shape) == (0,)
    assert tuple(from_dlpack(ga.Ragged(h, 2, "3f4").to_csr()[1]).shape) == (0, 3)
    assert tuple(from_dlpack(ga.Pool().empty((0, 2), "f4")).shape) == (0, 2)
