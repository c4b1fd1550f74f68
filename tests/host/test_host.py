"""The heap's methods, and its arguments."""

import copy
import dataclasses
import gc
import json

import numpy as np
import pytest
from threads import assert_like_new, block_size, free, malloc, python

import gpualloc
from gpualloc import HeapClosedError, HeapExhaustedError, InvalidFreeError, heap


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("512MiB", 512 << 20),
        (" 512 mib ", 512 << 20),
        ("1.5 GB", 1_500_000_000),
        ("2G", 2 << 30),
        ("2_000_000", 2_000_000),
        ("2e6", 2_000_000),
        ("1100kB", 1_100_000),
        (np.int32(1 << 20), 1 << 20),
    ],
)
def test_sizes_are_read_as_people_type_them(text, nbytes):
    assert heap.init(text, backend="cpu").size == nbytes


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"size": "1,5GB"}, ValueError, "comma"),
        ({"size": ""}, ValueError, "empty"),
        ({"size": "-1GB"}, ValueError, "negative"),
        ({"size": -1}, ValueError, "negative"),
        ({"size": "1 gigs"}, ValueError, "unknown unit 'gigs'"),
        ({"size": "1.5"}, ValueError, "unit missing"),
        ({"size": "1GB 2MB"}, ValueError, "one number"),
        ({"size": "0%"}, ValueError, "above 0%"),
        ({"size": "101%"}, ValueError, "at most 100%"),
        ({"size": 2**20 - 1}, ValueError, "at least 1 MiB"),
        ({"size": 1e9}, TypeError, "integer, not float"),
        ({"size": True}, TypeError, "integer, not bool"),
        ({"size": [1]}, TypeError, "integer, not list"),
        ({"page_size": 5000}, ValueError, "power of two"),
        ({"page_size": 2048}, ValueError, "from 4 KiB"),
        ({"page_size": "4MiB"}, ValueError, "too large"),
        ({"strategy": "buddy"}, ValueError, "'buddy'"),
        ({"backend": "gpu"}, ValueError, "'cuda', 'cpu' or 'simulator'"),
        ({"backend": "simulator"}, ValueError, "NUMBA_ENABLE_CUDASIM=1"),
        ({"device": 0}, ValueError, "no meaning"),
        ({"debug": "no"}, TypeError, "True or False"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, cause):
    with pytest.raises(error, match=cause):
        heap.init(**{"size": "2MiB", "backend": "cpu"} | arguments)


def test_a_share_of_free_memory_is_a_size(new_heap):
    assert new_heap("2%").size == pytest.approx(2 * new_heap("1%").size, rel=0.5)


@pytest.mark.parametrize("size", ["100TiB", 2**70])
def test_a_heap_that_does_not_fit_says_how_much_is_free(new_heap, size):
    with pytest.raises(HeapExhaustedError, match=r"\d [MGT]iB (of host memory is )?free"):
        new_heap(size)


@pytest.mark.only("scatter")
def test_occupancy_counts_blocks_by_size(new_heap):
    h = new_heap("8MiB", page_size=16384)
    empty = h.occupancy()
    malloc(h, [10, 16, 40, 20_000, 20_000, -1])
    now = h.occupancy()
    assert (now.size, now.live_blocks, now.failed_allocations) == (8 << 20, 5, 1)
    assert now.used_bytes == 16 + 16 + 48 + 2 * 32768
    rows = [(row.block_size, row.live_blocks, row.reserved_bytes) for row in now.classes]
    assert rows == [(16, 2, 16384), (48, 1, 16384), (32768, 2, 65536)]
    assert empty.free_bytes - now.free_bytes == now.used_bytes + 16384 % 48
    assert json.loads(json.dumps(now.to_dict()))["classes"][1]["used_bytes"] == 48
    assert "5 live blocks" in str(now) and "32.00 KiB" in str(now)
    with pytest.raises(dataclasses.FrozenInstanceError):
        now.size = 0


def test_the_largest_free_block_is_the_largest_that_is_granted(either_heap):
    h = either_heap
    free(h, malloc(h, [100, 300_000, 5000, 2_000_000])[1:3])
    largest = h.occupancy().largest_free_block
    assert malloc(h, largest + 1)[0] == 0
    assert malloc(h, largest)[0] != 0


def test_the_host_and_kernels_share_one_heap(either_heap):
    h = either_heap
    p, q = h.malloc("1KiB"), malloc(h, 50)[0]
    assert block_size(h, p)[0] == 1024
    free(h, p)
    h.free(q)
    h.free(0)
    assert_like_new(h)


def test_host_calls_raise_at_once_and_record_nothing(either_heap):
    h = either_heap
    for size in (h.size, 2**70):
        with pytest.raises(HeapExhaustedError, match="largest free block"):
            h.malloc(size)
    with pytest.raises(ValueError, match="negative"):
        h.malloc(-1)
    p = h.malloc(64)
    for wrong in (p + 16, -p, p + 2**64):
        with pytest.raises(InvalidFreeError, match="no live block"):
            h.free(wrong)
    h.check()
    assert (h.occupancy().live_blocks, h.occupancy().failed_allocations) == (1, 0)


@pytest.mark.parametrize("size", [96, 3 * 32768])
def test_copies_are_confined_to_one_live_block(either_heap, size):
    h = either_heap
    p, _ = h.malloc(size), h.malloc(size)
    data = np.arange(12, dtype=np.int32).reshape(3, 4).T
    h.write(p + size - 48, data)
    assert np.array_equal(h.read(p + size - 48, (4, 3), np.int32), data)
    assert h.read(p, 0, np.int32).size == 0
    for access in (
        lambda at: h.write(at, data),
        lambda at: h.read(at, 12, np.int32),
        lambda at: h.view(at, 12, np.int32),
    ):
        with pytest.raises(ValueError, match="pass the end of its block"):
            access(p + size - 44)
        with pytest.raises(ValueError, match="not inside a live block"):
            access(0)
    with pytest.raises(TypeError, match="Python objects"):
        h.write(p, [None])
    h.free(p)
    with pytest.raises(ValueError, match="not inside a live block"):
        h.read(p, 1, np.uint8)


def test_a_view_shares_memory_and_outlives_the_heap(h, backend):
    p = h.malloc(24)
    view = h.view(p, (2, 3), np.float32)
    h.write(p, np.ones(6, np.float32))
    view[1, 2] = 5
    assert h.read(p, 6, np.float32).tolist() == [1, 1, 1, 1, 1, 5]
    h.close()
    gc.collect()
    assert (view.copy_to_host() if backend == "cuda" else view).sum() == 10


def test_reset_frees_everything_and_forgets_errors(either_heap):
    h = either_heap
    addresses = malloc(h, [16, 5000, 1_000_000, -1])
    free(h, [addresses[0], 8])
    h.reset()
    h.check()
    assert not block_size(h, addresses).any()
    assert h.occupancy().failed_allocations == 0
    assert_like_new(h)


def test_heaps_are_independent(new_heap):
    first, second = new_heap("1MiB"), new_heap("3MiB")
    malloc(first, [16] * 3)
    second.reset()
    assert (first.occupancy().live_blocks, second.occupancy().live_blocks) == (3, 0)


def test_every_use_of_a_closed_heap_raises(new_heap):
    with new_heap() as h:
        assert not h.closed
    h.close()
    assert h.closed
    for use in (h.occupancy, h.check, h.verify, h.reset, h.leaks, h.__enter__):
        pytest.raises(HeapClosedError, use)
    for use in (h.capacity, h.malloc, h.free):
        pytest.raises(HeapClosedError, use, 16)
    pytest.raises(HeapClosedError, h.read, 16, 1, np.uint8)
    pytest.raises(HeapClosedError, h.view, 16, 1, np.uint8)
    pytest.raises(HeapClosedError, h.write, 16, b"a")


def test_a_heap_cannot_be_copied():
    with pytest.raises(TypeError, match="cannot be pickled or copied"):
        copy.copy(heap.init("1MiB", backend="cpu"))


def test_all_errors_share_one_base():
    errors = [getattr(gpualloc, name) for name in gpualloc.__all__ if name.endswith("Error")]
    assert len(errors) == 18
    assert all(issubclass(error, gpualloc.GpuAllocError) for error in errors)


def test_every_misuse_is_a_misuse_error_and_a_bad_index_an_index_error():
    assert issubclass(gpualloc.InvalidFreeError, gpualloc.MisuseError)
    indices = gpualloc.InvalidIndexError, gpualloc.InvalidRowError, gpualloc.EmptyPopError
    others = gpualloc.InvalidAlignmentError, gpualloc.InvalidListError, gpualloc.InvalidStoreError
    for error in (*indices, *others, gpualloc.InvalidWriterError, gpualloc.WrongHeapError):
        assert issubclass(error, gpualloc.MisuseError)
        assert not issubclass(error, gpualloc.InvalidFreeError)
        assert issubclass(error, IndexError) == (error in indices)


def test_errors_keep_their_type_and_text_between_processes():
    tblib = pytest.importorskip("tblib.pickling_support")  # which Dask installs
    for name in (name for name in gpualloc.__all__ if name.endswith("Error")):
        error = getattr(gpualloc, name)("the cause")
        plain = copy.copy(error)
        tblib.install(error)
        for same in (plain, copy.copy(error)):
            assert (type(same), str(same), vars(same)) == (type(error), str(error), vars(error))


def test_the_interpreter_exits_silently_with_heaps_and_views_alive(backend):
    program = f"import gpualloc; h = gpualloc.Heap('1MiB', backend={backend!r})"
    done = python("-c", f"{program}; v = h.view(h.malloc(8), 1, 'i8')")
    assert (done.returncode, done.stderr) == (0, "")
