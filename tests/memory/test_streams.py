"""Streams and CUDA graphs: a call waits for no more than it says, and spoils no capture."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from busy_streams import independent_stream, kept_busy
from cuda.bindings import driver
from graphs import capturing
from numba import cuda
from threads import python

import gpualloc as ga
from gpualloc._memory.capture import relax
from gpualloc._memory.driver import checked, make_current

pytestmark = pytest.mark.cuda
MIB = 1 << 20


@pytest.fixture
def backend():
    return "cuda"


@cuda.jit
def _write_rows(r, addresses, h):
    i = cuda.grid(1)
    w = r.writer(i)
    for k in range(i % 50):
        w.append(k)
    w.close()
    if i == 0 and addresses.size:
        addresses[0] = ga.heap_address(ga.heap_list(h, np.int32))


@ga.collect(np.int32)
def _numbers(i, out):
    out.append(i)


def calls_with_a_stream(h):
    """Every method that takes `stream=`, as a function of it, and a list for their results."""
    r, p, lists = ga.Ragged(h, 4096, np.int32), h.malloc(4096), np.zeros(1, np.int64)
    _write_rows[16, 256](r, lists, h)
    blocks, others = cuda.to_device(np.array([p])), [ga.Ragged(h, 9, np.int8) for _ in range(40)]
    out = np.empty(4097, np.int32), np.empty(1 << 17, np.int32)
    return {
        "occupancy": lambda s: h.occupancy(stream=s),
        "capacity": lambda s: h.capacity(64, stream=s),
        "check": lambda s: h.check(stream=s),
        "verify": lambda s: h.verify(stream=s),
        "malloc and free": lambda s: h.free(h.malloc(64, stream=s), stream=s),
        "a long malloc": lambda s: h.free(h.malloc(MIB, stream=s), stream=s),
        "write": lambda s: h.write(p, np.arange(9), stream=s),
        "read": lambda s: h.read(p, 9, np.int64, stream=s),
        "read_list": lambda s: h.read_list(lists[0], np.int32, stream=s),
        "view": lambda s: h.view(p, 9, np.int64, stream=s),
        "gather": lambda s: h.gather([p], [9], np.int64, stream=s),
        "gather from the device": lambda s: h.gather(blocks, 9, np.int64, stream=s),
        "dropped": lambda s: r.dropped(stream=s),
        "lengths": lambda s: r.lengths(stream=s),
        "to_csr": lambda s: r.to_csr(stream=s),
        "to_csr into": lambda s: r.to_csr(stream=s, out=out),
        "to_coo": lambda s: r.to_coo(stream=s),
        "collect": lambda s: _numbers.csr(5000, heap=h, stream=s),
        "to_list": lambda s: r.to_list(stream=s),
        "clear": lambda s: r.clear(stream=s),
        "free": lambda s: others.pop().free(stream=s),
    }


def test_a_call_with_a_stream_does_not_wait_for_the_default_one(h):
    stream, calls, results, waited = independent_stream(), calls_with_a_stream(h), [], []
    calls["reset"] = lambda s: h.reset(stream=s)
    for name, call in calls.items():
        call(stream)  # the driver may wait while it loads a kernel
        with kept_busy(cuda.legacy_default_stream()) as is_busy:
            results += [call(stream) for _ in range(20)]
            waited += [name] * (not is_busy())
    assert not waited


@cuda.jit
def _sum_rows(r, sums):
    for x in r.row(cuda.grid(1)):
        sums[cuda.grid(1)] += x


@pytest.mark.only("scatter")
def test_a_whole_step_with_its_clear_can_be_captured_and_replayed(either_heap):
    h, stream = either_heap, independent_stream()
    r, sums = ga.Ragged(h, 4096, np.int32), cuda.to_device(np.zeros(4096, np.int64))
    none, table = cuda.device_array(0, np.int64), h.occupancy().used_bytes
    _write_rows[16, 256](r, none, h)
    _sum_rows[16, 256](r, sums)
    cuda.synchronize()
    with capturing(int(stream)) as graphs:
        r.clear(stream=stream)
        _write_rows[16, 256, stream](r, none, h)
        _sum_rows[16, 256, stream](r, sums)
    for _ in range(9):
        checked(driver.cuGraphLaunch(graphs[0], int(stream)))
    h.check()
    lengths = np.arange(4096) % 50
    assert np.array_equal(sums.copy_to_host(), 10 * lengths * (lengths - 1) // 2)
    r.clear()
    assert h.occupancy().used_bytes == table


@pytest.mark.only("scatter")
def test_dropping_a_ragged_waits_for_nothing_and_frees_nothing_under_a_kernel(h):
    busy, other, none = independent_stream(), independent_stream(), cuda.device_array(0, np.int64)
    first, second = (ga.Ragged(h, 4096, np.int32) for _ in range(2))
    _write_rows[16, 256](second, none, h)
    second.clear()
    with capturing(int(other)):
        del second
    tables = h.occupancy().live_blocks
    with kept_busy(busy) as is_busy:
        _write_rows[16, 256, busy](first, none, h)
        del first
        assert h.occupancy(stream=other).live_blocks == tables == 1 and is_busy()
    assert h.occupancy().live_blocks == 0
    h.check()


@pytest.mark.only("scatter")
def test_every_other_call_refuses_a_capturing_stream_and_leaves_it_intact(either_heap):
    stream, calls = independent_stream(), calls_with_a_stream(either_heap)
    calls["reset"] = lambda s: either_heap.reset(stream=s)
    del calls["clear"]
    with capturing(int(stream)):
        for call in calls.values():
            pytest.raises(ga.GpuAllocError, call, stream).match("CUDA graph is being captured")
    assert calls["dropped"](None) == 0


@contextlib.contextmanager
def _current_stream(library):
    module = pytest.importorskip(library)
    if library == "numba":
        stream = cuda.stream()
        yield int(stream)
    elif library == "cupy":
        with module.cuda.Stream(non_blocking=True) as stream:
            yield stream.ptr
    else:
        with module.cuda.stream(stream := module.cuda.Stream()):
            yield stream.cuda_stream


@pytest.mark.only("scatter")
@pytest.mark.parametrize("library", ["numba", "cupy", "torch"])
def test_a_call_that_waits_for_all_streams_refuses_during_a_capture(h, library):
    calls, pool = calls_with_a_stream(h), ga.Pool()
    others = (
        h.close,
        pool.trim,
        pool.close,
        lambda: ga.heap.init("1MiB"),
        lambda: ga.Ragged(h, 1, "i4"),
    )
    with _current_stream(library) as handle, capturing(handle):
        for call in calls.values():
            pytest.raises(ga.GpuAllocError, call, None).match("CUDA graph is being captured")
        for call in others:
            pytest.raises(ga.GpuAllocError, call).match("CUDA graph is being captured")
    assert not (h.closed or pool.closed) and calls["to_list"](None)[3] == [0, 1, 2]


@pytest.mark.parametrize("size", [None, "8MiB"])
@pytest.mark.parametrize("library", ["numba", "cupy", "torch"])
def test_a_pool_leaves_another_threads_capture_alone(library, size):
    module = pytest.importorskip(library)
    streams = [None, *(cuda.stream() if library == "numba" else module.cuda.Stream() for _ in "ab")]
    pool, captured = ga.Pool(size), independent_stream()

    def work():
        make_current(0)
        for k in range(60):
            array = pool.zeros(MIB + k * 4096, np.int32, streams[k % 3])
            if k % 7 == 0:
                pool.record_stream(array, streams[1])
            del array
            if k % 10 == 9:  # On a busy GPU, no block would otherwise be ready for reuse.
                undo = relax()
                checked(driver.cuStreamSynchronize(0))
                for stream in streams[1:]:
                    stream.synchronize()
                undo()

    with capturing(int(captured)), ThreadPoolExecutor(1) as other:
        other.submit(work).result()
    assert pool.stats().peak_reserved_bytes < 60 * MIB


@pytest.mark.parametrize("how", ["its own", "recorded"])
def test_a_kept_streams_blocks_are_withheld_until_its_work_is_done(how):
    cupy, pool = pytest.importorskip("cupy"), ga.Pool()
    slow, fast = (cupy.cuda.Stream(non_blocking=True) for _ in "ab")
    old = pool.empty(MIB // 2, np.int32, fast if how == "recorded" else slow)
    pool.record_stream(old, slow)
    assert pool._location.gpu.keeps_every_stream
    place = old.__cuda_array_interface__["data"]
    with kept_busy(cuda.external_stream(slow.ptr), old[:9]):
        del old
        held = [pool.empty(MIB // 2, np.int32, fast) for _ in range(3)]
        assert place not in [each.__cuda_array_interface__["data"] for each in held]
    cuda.synchronize()
    assert pool.empty(MIB // 2, np.int32, fast).__cuda_array_interface__["data"] == place


def test_a_stream_of_another_context_is_waited_for():
    """A second context on this GPU stands in for another GPU."""
    pool, flag = ga.Pool(), cuda.mapped_array(1, np.int32, portable=True)
    try:
        other = checked(driver.cuCtxCreate(None, 0, 0))
    except TypeError:
        other = checked(driver.cuCtxCreate(0, 0))
    stream, flag[0] = int(checked(driver.cuStreamCreate(1))), 0
    checked(driver.cuStreamWaitValue32(stream, flag.ctypes.data, 1, 0))
    checked(driver.cuCtxPopCurrent())
    (release := threading.Timer(20, flag.fill, [1])).start()
    try:
        old = pool.empty(MIB // 2, np.int32)
        place = old.__cuda_array_interface__["data"]
        pool.record_stream(old, stream)
        del old
        held = pool.empty(MIB // 2, np.int32)
        assert held.__cuda_array_interface__["data"] != place
    finally:
        flag[0] = 1
        release.cancel()
    checked(driver.cuStreamSynchronize(stream))
    assert pool._location.gpu.other_contexts == {int(other)}
    assert pool.empty(MIB // 2, np.int32).__cuda_array_interface__["data"] == place


def test_a_pools_array_names_the_stream_on_which_its_work_is_pending():
    pool, stream = ga.Pool(), independent_stream()
    for array, handle in ((pool.zeros(9), 1), (pool.zeros(9, stream=stream), int(stream))):
        assert [a.__cuda_array_interface__["stream"] for a in (array, array[2:])] == [handle] * 2


_DEFERRED = """
import numpy as np, gpualloc.numba
from numba import cuda
from test_streams import independent_stream, kept_busy
pool = gpualloc.numba.current_pool()
with kept_busy(independent_stream()) as is_busy, cuda.defer_cleanup():
    for _ in range(40):
        cuda.device_array(2**26, np.uint8)
    assert is_busy() and pool.stats().reserved_bytes > 40 * 2**26
cuda.device_array(2**26, np.uint8)
assert pool.stats().reserved_bytes < 41 * 2**26
"""


def test_numbas_pool_waits_for_nothing_while_cleanup_is_deferred():
    program = "import sys; sys.path += ['tests', 'tests/memory']" + _DEFERRED
    done = python("-c", program, NUMBA_CUDA_MEMORY_MANAGER="gpualloc.numba")
    assert done.returncode == 0, done.stderr


def test_making_a_gpu_current_again_and_again_stacks_no_contexts():
    def depth_after_many_calls():
        for _ in range(5):
            make_current(0)
        assert cuda.current_context().device.id == 0
        checked(driver.cuCtxPopCurrent())
        return int(checked(driver.cuCtxGetCurrent()))

    cuda.current_context()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(depth_after_many_calls).result() == 0


@pytest.mark.only("scatter")
def test_a_step_with_its_export_replays_as_one_graph(either_heap):
    h, stream, lengths = either_heap, independent_stream(), np.arange(4096) % 50
    r, none = ga.Ragged(h, 4096, np.int32), cuda.device_array(0, np.int64)
    rows, values, sizes, count = (
        cuda.device_array(n, np.int64) for n in (1 << 17, 1 << 17, 4096, 1)
    )
    _write_rows[16, 256](r, none, h)
    cuda.synchronize()
    with capturing(int(stream)) as graphs:
        r.clear(stream=stream)
        _write_rows[16, 256, stream](r, none, h)
        r.to_coo(out=(rows, values), count=count, stream=stream)
        r.lengths(out=sizes, stream=stream)
    for _ in range(3):
        checked(driver.cuGraphLaunch(graphs[0], int(stream)))
    h.check()
    total = count[0]
    assert np.array_equal(sizes.copy_to_host(), lengths) and total == lengths.sum()
    assert np.array_equal(rows[:total].copy_to_host(), np.repeat(np.arange(4096), lengths))
    assert values[:total].copy_to_host().tolist() == [k for n in lengths for k in range(n)]


@pytest.mark.only("scatter")
@pytest.mark.parametrize("kind", ["view", "pool"])
def test_dlpack_makes_the_consumers_stream_wait_and_not_the_host(h, kind):
    cupy, producer = pytest.importorskip("cupy"), independent_stream()
    with ga.Pool() as pool, cupy.cuda.Stream(non_blocking=True) as consumer:
        array = h.view(h.malloc(64), 16, np.int32)
        array = array if kind == "view" else pool.empty(16, np.int32, stream=producer)
        cupy.from_dlpack(array).fill(0)
        copy = cupy.from_dlpack(array).copy()
        consumer.synchronize()
        with kept_busy(producer, array) as is_busy:
            copy[:] = cupy.from_dlpack(array)
            assert is_busy()
        assert copy.tolist() == [1] * 16
        consumer.begin_capture()
        cupy.from_dlpack(array).fill(2)
        consumer.end_capture().launch(consumer)
        assert cupy.from_dlpack(array).tolist() == [2] * 16
