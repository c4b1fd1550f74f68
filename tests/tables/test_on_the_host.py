"""A table's calls for whole arrays, its arguments, and its place among other libraries."""

import pickle

import numpy as np
import pytest
from calls import add, as_dict, over_keys
from interrupting import at_each_line
from numba import cuda
from threads import NODE, exhaust

import gpualloc as ga
from benchmarks.launch import to_backend, to_host

pytestmark = [
    pytest.mark.only("scatter"),
    pytest.mark.not_under_mlir("it has no kernel of its own"),
]


def test_whole_arrays_go_in_and_come_out(h, backend, crowd):
    keys, d = np.arange(crowd, dtype=np.int32) * 3, ga.Dict(h, np.int64, np.float32)
    assert as_dict(d) == {} and to_host(d.lookup([], 0)).size == 0
    d.update(to_backend(keys, backend), (keys / 2).astype(">f8"))
    found = to_host(d.lookup(np.arange(9, dtype=np.int32), np.nan))
    np.testing.assert_equal(found, np.float32([0, np.nan, np.nan] * 3) + np.arange(9) / 2)
    assert found.dtype == np.float32 and as_dict(d) == {k: k / 2 for k in keys.tolist()}
    assert np.array_equal(to_host(d.keys()), to_host(d.items()[0]))


def test_sets_and_indexes_take_vectors_and_bytes(h, backend):
    s, index = ga.Set(h, (np.int32, 3)), ga.Index(h, bytes)
    s.update([(1, 2, 3), (3, 2, 1), (1, 2, 3)])
    assert to_host(s.contains([(3, 2, 1), (3, 2, 2**32 + 1)])).tolist() == [True, False]
    assert sorted(to_host(s.keys()).tolist()) == [[1, 2, 3], [3, 2, 1]]

    words = [b"", b"to", b"be" * 20, b"to"]
    numbers = to_host(index.update(words)).tolist()
    assert sorted(set(numbers)) == [0, 1, 2] and numbers[1] == numbers[3]
    assert to_host(index.lookup(index.keys())).tolist() == [0, 1, 2]
    assert to_host(index.lookup([b"be", words[2]])).tolist() == [-1, numbers[2]]


def test_nested_records_become_tuples(h):
    dtype = np.dtype([("node", NODE), ("cell", "i2", (2, 2)), ("name", "S3")], align=True)
    key, d = ((1, 0.5, 2), ((3, 4), (5, 6)), b"ab"), ga.Dict(h, dtype, np.int32)
    d.update(np.array([key], dtype), [7])
    assert as_dict(d) == {key: 7}


def test_an_update_that_loses_keys_says_so_and_a_full_heap_can_be_read(new_heap, backend):
    if backend == "simulator":
        pytest.skip("a full table takes too long to simulate")
    h, keys = new_heap("1MiB", page_size=4096), np.arange(3000, dtype=np.int32)
    index = ga.Index(h, np.int16)
    pytest.raises(ga.InvalidKeyError, index.update, keys + 32767).match("int16 cannot hold")
    index.clear()
    exhaust(h)
    pytest.raises(ga.HeapExhaustedError, index.update, keys).match("dropped .* partial=True")
    numbers = to_host(index.update(keys, partial=True))
    assert 1500 < (numbers >= 0).sum() == len(index) and index.dropped() > 0
    assert np.array_equal(to_host(index.update(keys[numbers >= 0])), numbers[numbers >= 0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda h, d: ga.Dict(h, "i8", "i2"), TypeError, "value must be an integer or a float"),
        (lambda h, d: ga.Dict(h, "i8", None), TypeError, "value.* must be a NumPy dtype"),
        (lambda h, d: ga.Set(h, str), TypeError, "key.* must be a number"),
        (lambda h, d: ga.Set(h, "9i8"), TypeError, "key can take at most 64 bytes"),
        (lambda h, d: ga.Index(None, "i8"), TypeError, "takes a heap first"),
        (lambda h, d: ga.Set(h, "i8", capacity=-1), ValueError, "capacity cannot be negative"),
        (lambda h, d: ga.Set(h, "i8", capacity=10**8), ga.HeapExhaustedError, "no room"),
        (lambda h, d: d.reserve(2**40), ValueError, "room for at most"),
        (lambda h, d: d.update([0.5], [1]), TypeError, "keys must fit int64"),
        (lambda h, d: d.update([1], [0.5]), TypeError, "values must fit int64"),
        (lambda h, d: d.update([1, 2], [1]), ValueError, "2 keys, but 1 values"),
        (lambda h, d: d.lookup([[1]], 0), TypeError, r"keys must have the shape \(n,\)"),
        (lambda h, d: d.lookup([1], 0.5), TypeError, "default must fit int64"),
        (lambda h, d: d.lookup(np.ma.masked_all(1, int), 0), ValueError, "masked or null"),
        (lambda h, d: ga.Set(h, bytes).update(["text"]), TypeError, "a list of bytes"),
        (lambda h, d: ga.Set(h, bytes).update(([0, 9], np.uint8([1]))), ValueError, "past the end"),
        (lambda h, d: pickle.dumps(d), TypeError, "cannot be pickled"),
        (lambda h, d: d[1], TypeError, "d.get"),
    ],
)
def test_a_wrong_argument_is_named_and_loses_nothing(h, call, error, message):
    with ga.Dict(h, np.int64, np.int64) as d:
        pytest.raises(error, call, h, d).match(message)
        assert len(d) == 0
    pytest.raises(ga.HeapClosedError, len, d)
    h.check()


def test_ctrl_c_loses_no_memory(h, backend):
    if backend == "simulator":
        pytest.skip("it takes too long to simulate")
    held = []

    def use():
        held.append(s := ga.Set(h, bytes, capacity=2000))
        s.update([b"long" * 9, b"short"])
        s.keys()
        s.clear()
        s.update([b"long" * 9])
        s.free()

    def check():
        while held:
            held.pop().free()
        assert h.occupancy().live_blocks == 0
        h.check()

    at_each_line(lambda: use, check, 100)


@ga.collect(np.int64)
def _first_sights(i, out, seen, keys):
    if seen.add(keys[i]):
        out.append(keys[i])


def test_a_collected_function_can_use_a_table(h, crowd):
    keys = np.arange(crowd) // 3
    found = _first_sights.flat(crowd, ga.Set(h, np.int64), keys, heap=h)
    assert np.array_equal(to_host(found), np.unique(keys))


@pytest.mark.cuda
def test_it_takes_and_gives_the_arrays_of_cupy_and_pytorch():
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    keys, d = torch.arange(10**6, device="cuda"), ga.Dict(ga.heap.default(), np.int64, np.int32)
    d.update(keys[::2], cupy.arange(500_000), stream=torch.cuda.current_stream())
    found = torch.from_dlpack(d.lookup(keys, -1))
    assert torch.equal(found, torch.where(keys % 2 == 0, keys // 2, -1).int())
    assert (cupy.asarray(d.items()[0]) == 2 * cupy.asarray(d.items()[1])).all()


@pytest.mark.cuda
def test_a_graph_clears_and_fills_a_table_that_grows_meanwhile():
    cupy, h = pytest.importorskip("cupy"), ga.heap.init()
    d, keys = ga.Dict(h, np.int64, np.int64), cuda.to_device(np.zeros(1 << 20, np.int64))
    count = cuda.jit(lambda d, keys: d.add(keys[cuda.grid(1)], 1))
    over_keys(add, d, [5], 1)
    stream = cupy.cuda.Stream(non_blocking=True)
    launch = count[4096, 256, cuda.external_stream(stream.ptr)]
    launch(d, keys)
    stream.synchronize()
    stream.begin_capture()
    d.clear(stream=stream)
    launch(d, keys)
    graph = stream.end_capture()
    for different in (4, 1 << 19, 64):
        keys.copy_to_device(np.arange(1 << 20) % different)
        graph.launch(stream)
        assert as_dict(d) == dict.fromkeys(range(different), (1 << 20) // different)
