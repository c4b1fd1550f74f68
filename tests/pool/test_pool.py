"""A pool on each back end: host memory for the CPU, and device memory for the other two."""

import copy
import gc
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threads import NODE, PACKED, assert_like_new, python

from benchmarks.launch import for_each, to_host
from gpualloc import GpuAllocError, HeapClosedError, HeapExhaustedError, InvalidFreeError, Pool
from gpualloc._pool.free_list import FreeList
from gpualloc._pool.lease import lease_of

MIB = 1 << 20


@pytest.fixture
def memory(backend):
    return "host" if backend == "cpu" else "device"


@pytest.fixture
def pool(memory):
    with Pool(memory=memory) as pool:
        yield pool


def address(array):
    return lease_of(array).claim.block[2]


def write(array, values):
    if isinstance(array, np.ndarray):
        array[...] = values
    else:
        array.copy_to_device(values)


def _number_pixels(i, image):
    y, x = divmod(i, image.shape[1])
    for channel in range(3):
        image[y, x, channel] += 3 * i + channel


@pytest.mark.parametrize("method", ["empty", "empty_pitched"])
def test_kernels_take_an_array_as_it_is_and_copies_go_both_ways(pool, backend, method):
    image = getattr(pool, method)((5, 7, 3), np.float32)
    pitch = 512 if method == "empty_pitched" else 84
    assert (tuple(image.shape), image.strides, image.dtype) == ((5, 7, 3), (pitch, 12, 4), "f4")
    start = np.random.default_rng(0).integers(99, size=(5, 7, 3)).astype(np.float32)
    write(image, start)
    for_each(_number_pixels, backend)(35, image)
    expected = start + np.arange(105).reshape(5, 7, 3)
    assert np.array_equal(to_host(image), expected)
    assert np.array_equal(to_host(image[1:4]), expected[1:4])


@pytest.mark.parametrize("dtype", [np.uint8, np.complex128, NODE])
def test_blocks_and_pitches_are_aligned_for_textures(pool, dtype):
    images = [pool.empty_pitched((3, width), dtype) for width in (1, 21, 22, 511, 512, 513)]
    for image in images:
        assert address(image) % 512 == image.strides[0] % 512 == 0
        assert image.strides[0] % image.dtype.itemsize == 0
        assert image.strides[0] >= image.shape[1] * image.dtype.itemsize


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [(3, "i2"), ([2, np.int64(3)], [("a", "f4")]), ((), float), ((4, 0), bool), (2, ("f4", 3))],
)
def test_shapes_and_dtypes_mean_what_they_do_in_numpy(pool, shape, dtype):
    array, expected = to_host(pool.zeros(shape, dtype)), np.zeros(shape, dtype)
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
    assert np.array_equal(array, expected)


def test_zeros_are_zero_in_recycled_memory(pool):
    old = pool.empty(1000, np.int32)
    write(old, np.full(1000, -1, np.int32))
    place = address(old)
    del old
    new = pool.zeros(1000, np.int32)
    assert address(new) == place and not to_host(new).any()


def test_a_block_returns_when_its_last_view_is_dropped(pool):
    array = pool.empty((8, 128), np.int32)
    write(array, np.arange(1024, dtype=np.int32).reshape(8, 128))
    view = array.reshape(1024)[512:][3:]
    del array
    pool.zeros((8, 128), np.int32)
    assert (pool.stats().live_arrays, pool.stats().used_bytes) == (1, 4096)
    assert to_host(view).tolist() == list(range(515, 1024))
    del view
    assert (pool.stats().live_arrays, pool.stats().used_bytes) == (0, 0)


def test_a_wrong_free_changes_nothing(pool, memory):
    array = pool.empty(100)
    for wrong, cause in (
        (array[1:], "a part of an array"),
        (np.zeros(3), "ndarray is no array of this pool"),
        (Pool(memory=memory).empty(100), "no array of this pool"),
        (None, "NoneType is no array"),
    ):
        with pytest.raises(InvalidFreeError, match=cause):
            pool.free(wrong)
    assert pool.stats().live_arrays == 1
    pool.free(array)
    successor = pool.empty(100)
    with pytest.raises(InvalidFreeError, match="has been freed"):
        pool.free(array)
    del array
    assert address(pool.empty(100)) != address(successor)


def test_memory_of_small_arrays_serves_a_large_one_once_they_are_dropped(pool):
    small = [pool.empty(512, np.uint8) for _ in range(16384)]
    assert sorted(map(address, small)) == list(
        range(address(small[0]), address(small[-1]) + 1, 512)
    )
    before = pool.stats()
    assert before.reserved_bytes == before.used_bytes == 8 * MIB
    small.clear()
    assert not to_host(pool.zeros(8 * MIB, np.uint8)).any()
    assert pool.stats().reservations == before.reservations


def test_work_that_is_repeated_reserves_nothing_more(pool):
    def frame():
        rng, live = np.random.default_rng(0), {}
        for _ in range(300):
            live[rng.integers(9)] = pool.empty(int(rng.integers(1, 3 * MIB)), np.uint8)
        return pool.stats().reservations

    assert frame() == frame() == frame()


def test_trim_gives_back_all_that_no_array_holds(pool):
    arrays = [pool.empty(4 * MIB, np.uint8) for _ in range(5)]
    kept = arrays[1::2]
    for k, array in enumerate(kept):
        write(array, np.full(4 * MIB, k + 1, np.uint8))
    arrays.clear()
    assert (pool.trim(), pool.trim(), pool.stats().reserved_bytes) == (12 * MIB, 0, 8 * MIB)
    refilled = [pool.zeros(size * MIB, np.uint8) for size in (3, 4, 9)]
    assert [set(to_host(array)[::999].tolist()) for array in kept] == [{1}, {2}]
    del array, kept, refilled
    pool.trim()
    assert pool.stats().reserved_bytes == 0


def test_running_out_says_what_is_left_and_the_pool_works_on(memory):
    pool = Pool("4MiB", memory=memory)
    arrays = [pool.empty(MIB, np.uint8) for _ in range(4)]
    del arrays[::2]
    with pytest.raises(HeapExhaustedError, match=r"1048577 bytes: 2\.00 MiB .* free.* 1\.00 MiB"):
        pool.empty(MIB + 1, np.uint8)
    del arrays[0]
    assert pool.empty(3 * MIB, np.uint8).size == 3 * MIB
    assert (pool.trim(), pool.stats().reserved_bytes, pool.stats().reservations) == (0, 4 * MIB, 1)


def test_what_the_machine_cannot_give_is_refused(pool, memory):
    for nbytes in (1 << 42, 1 << 70):
        with pytest.raises(HeapExhaustedError, match=rf"{nbytes} bytes.*; .* has .*B free"):
            pool.empty(nbytes, np.uint8)
        with pytest.raises(HeapExhaustedError, match=r"cannot reserve a pool of .* has .*B free"):
            Pool(nbytes, memory=memory)
    assert pool.zeros(5).size == 5


def test_overflow_spills_until_the_pool_has_room_again(backend):
    if backend == "cpu":
        pytest.skip("host memory has nowhere to spill")
    pool = Pool("1MiB", overflow="pinned")
    first, spilled = pool.empty(MIB, np.uint8), pool.zeros((5, 7, 3), np.float32)
    for_each(_number_pixels, backend)(35, spilled)
    assert to_host(spilled).ravel().tolist() == list(range(105))
    stats = pool.stats()
    assert (stats.live_arrays, stats.used_bytes, stats.overflow_used_bytes) == (2, MIB, 512)
    del first, spilled
    kept = pool.empty(100)
    assert pool.trim() == stats.overflow_reserved_bytes > 0
    assert (pool.stats().used_bytes, pool.stats().overflow_used_bytes) == (1024, 0)
    assert kept.size == 100


@pytest.mark.parametrize("size", [None, "50%", 1536])
def test_a_pool_draws_from_a_heap_and_gives_back(h, size):
    with Pool(size, heap=h) as pool:
        arrays = [pool.zeros(100, np.int32) for _ in range(3)]
        assert h.occupancy().used_bytes >= pool.stats().reserved_bytes >= 1536
        for array in arrays:
            assert address(array) % 512 == 0
            write(array, np.arange(100, dtype=np.int32))
            assert h.read(address(array), 100, np.int32).tolist() == list(range(100))
        with pytest.raises(HeapExhaustedError, match=str(h.size)):
            pool.empty(h.size, np.uint8)
    assert h.occupancy().live_blocks == 1
    del arrays, array
    gc.collect()
    assert_like_new(h)


def test_blocks_from_a_debug_heap_are_aligned_too(new_heap):
    h = new_heap(debug=True)
    with Pool(heap=h) as pool:
        assert address(pool.zeros(h.page_size, np.uint8)) % 512 == 0
    h.check()
    assert not h.leaks()


@pytest.mark.parametrize("ending", ["reset", "close"])
def test_a_pool_ends_with_its_heaps_blocks(h, ending):
    pool = Pool(heap=h)
    array = pool.empty(10)
    getattr(h, ending)()
    with pytest.raises(HeapClosedError, match=f"its heap was {ending}"):
        pool.empty(10)
    if ending == "reset":
        successor = h.malloc(h.page_size)
        pool.close()
        del array
        gc.collect()
        h.free(successor)


def test_arrays_outlive_their_closed_pool(pool):
    array = pool.zeros(1000)
    pool.close()
    pool.close()
    assert pool.closed and "closed" in repr(pool) and not to_host(array).any()
    for use in (lambda: pool.empty(1), pool.stats, pool.trim, pool.__enter__):
        with pytest.raises(HeapClosedError, match="pool has been closed"):
            use()
    pool.free(array)


def test_threads_never_share_a_block(pool):
    owners = {}

    def work(thread):
        rng, held = np.random.default_rng(thread), {}
        for size, place in rng.integers([1, 0], [4, 3], (1500, 2)).tolist():
            if place in held:
                for granule in held[place][1]:
                    assert owners.pop(granule) == thread
                del held[place]
            array = pool.empty(512 * size, np.uint8)
            held[place] = array, range(address(array), address(array) + 512 * size, 512)
            del array
            for granule in held[place][1]:
                assert granule not in owners
                owners[granule] = thread
        return held

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            kept = list(threads.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert pool.stats().used_bytes == 512 * len(owners)
    kept.clear()
    assert pool.stats().largest_free_block == pool.stats().reserved_bytes


@pytest.mark.timeout(60)
@pytest.mark.parametrize("step", ["add", "remove", "_insert"])
def test_the_garbage_collector_can_free_inside_an_allocation(pool, monkeypatch, step):
    refusals = []

    class Cycle:
        def __init__(self):
            self.itself, self.dropped, self.freed = self, pool.empty(100), pool.empty(200)

        def __del__(self):
            pool.free(self.freed)
            try:
                pool.empty(12345)
            except GpuAllocError as error:
                refusals.append(str(error))

    cycles, original = [Cycle() for _ in range(3)], getattr(FreeList, step)

    def collecting(*arguments):
        if cycles:
            cycles.pop()
            gc.collect()
        return original(*arguments)

    monkeypatch.setattr(FreeList, step, collecting)
    kept = [pool.empty(size, np.uint8) for size in (3 * MIB, 512, 5 * MIB, 512)]
    assert len(refusals) == 3 and "finaliser" in refusals[0]
    assert pool.stats().used_bytes == 8 * MIB + 1024
    kept.clear()
    assert pool.stats().largest_free_block == pool.stats().reserved_bytes


def test_arrays_and_pools_left_at_exit_are_silent(memory):
    program = f"""
import gpualloc
pools = [gpualloc.Pool(size, memory={memory!r}) for size in (None, "4MiB")]
cycle = [pool.zeros(9)[1:] for pool in pools]
cycle.append(cycle)
pools[1].close()
"""
    # With NumPy 2.5, numba-cuda's own import gives that warning.
    done = python("-X", "dev", "-W", "ignore:The 'generic' unit", "-c", program)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_stats_print_and_go_to_json(pool):
    pool.empty(MIB, np.uint8)
    assert json.loads(json.dumps(pool.stats().to_dict()))["peak_used_bytes"] == MIB
    assert ["peak", "used", "1.00", "MiB"] in map(str.split, str(pool.stats()).splitlines())


def test_bad_arrays_are_refused_by_name(pool):
    for call, error, cause in (
        (lambda: pool.empty((2, -1)), ValueError, "shape cannot be negative"),
        (lambda: pool.empty(2.5), TypeError, "shape must be an integer"),
        (lambda: pool.empty(2, object), TypeError, "Python objects"),
        (lambda: pool.empty(2, PACKED), TypeError, "align=True"),
        (lambda: pool.empty(2, "S"), TypeError, "has no size"),
        (lambda: pool.empty_pitched(2), ValueError, "two or more dimensions"),
        (lambda: pickle.dumps(pool), TypeError, "cannot be pickled"),
        (lambda: copy.copy(lease_of(pool.empty(1))), TypeError, "cannot be pickled"),
    ):
        with pytest.raises(error, match=cause):
            call()
    assert pool.stats().live_arrays == 0


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"size": "1,5GB"}, ValueError, "comma"),
        ({"size": 0}, ValueError, "Give None"),
        ({"memory": "gpu"}, ValueError, "memory must be 'device'"),
        ({"overflow": True}, ValueError, "overflow must be None or 'pinned'"),
        ({"memory": "host", "overflow": "pinned"}, ValueError, "not for host memory"),
        ({"heap": "1GiB"}, TypeError, "heap must be a gpualloc.Heap"),
    ],
)
def test_bad_pools_are_refused_before_a_gpu_is_looked_for(arguments, error, cause):
    with pytest.raises(error, match=cause):
        Pool(**arguments)


def test_a_heap_has_one_kind_of_memory(h):
    with pytest.raises(ValueError, match="memory='pinned' cannot come from"):
        Pool(memory="pinned", heap=h)
