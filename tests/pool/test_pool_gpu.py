"""A pool on a real GPU: streams, graphs, pinned memory, copies and other libraries."""

import threading

import numpy as np
import pytest
from cuda.bindings import driver
from graphs import capturing
from numba import cuda
from test_pool import MIB, address
from threads import NODE, python

import gpualloc.cupy
import gpualloc.numba
from gpualloc import GpuAllocError, HeapExhaustedError, InvalidFreeError, Pool
from gpualloc._memory.driver import checked

pytestmark = pytest.mark.cuda


@cuda.jit
def fill_late(array, value, milliseconds):
    for _ in range(2 * milliseconds):
        cuda.nanosleep(500_000)
    for i in range(cuda.grid(1), array.size, cuda.gridsize(1)):
        array[i] = value


@pytest.fixture
def new_stream():
    """Streams that not even the default stream orders. The kernel is loaded beforehand."""
    fill_late[1, 1](cuda.device_array(1, np.int32), 0, 0)
    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    return lambda: cuda.external_stream(int(checked(driver.cuStreamCreate(flags))))


def is_busy(stream):
    return driver.cuStreamQuery(int(stream))[0] == driver.CUresult.CUDA_ERROR_NOT_READY


def test_a_stream_has_its_own_block_again_at_once(new_stream):
    pool, stream = Pool("2MiB"), new_stream()
    old = pool.empty(MIB // 2, np.int32, stream)
    fill_late[1, 256, stream](old, 1, 1500)
    del old
    new = pool.zeros(1000, np.int32, stream)
    assert is_busy(stream)
    assert not new.copy_to_host().any()


@pytest.mark.parametrize("size", [None, "2MiB"])
@pytest.mark.parametrize("how", ["its own", "recorded", "destroyed"])
def test_no_stream_gets_blocks_that_another_works_on_even_once_they_merge(new_stream, size, how):
    pool, slow, fast = Pool(size), new_stream(), new_stream()
    halves = [pool.empty(MIB // 4, np.int32, fast if how == "recorded" else slow) for _ in "ab"]
    fill_late[1, 256, slow](halves[1], 1, 300)
    if how == "recorded":
        pool.record_stream(halves[1], slow)
    elif how == "destroyed":
        checked(driver.cuStreamDestroy(int(slow)))
        fast = new_stream()  # it may have the handle of the one that was destroyed
    halves.clear()
    whole = pool.zeros(MIB // 2, np.int32, fast)
    cuda.synchronize()
    assert not whole.copy_to_host().any()
    assert pool.stats().used_bytes == 2 * MIB


def test_an_event_frees_a_block_for_other_streams_while_the_gpu_is_still_busy(new_stream):
    pool, first, second = Pool(), new_stream(), new_stream()
    old = pool.empty(MIB // 2, np.int32, first)
    place = address(old)
    fill_late[1, 256, first](old, 1, 500)
    del old
    held = pool.empty(MIB // 2, np.int32, second)
    first.synchronize()
    fill_late[1, 256, second](held, 1, 1500)
    assert address(pool.empty(MIB // 2, np.int32, second)) == place != address(held)
    assert is_busy(second)


def test_each_threads_default_stream_is_its_own():
    pool, per_thread, places = Pool("4MiB"), 2, []
    for _ in range(2):
        work = lambda: places.append(address(pool.empty(9, stream=per_thread)))  # noqa: E731
        (thread := threading.Thread(target=work)).start()
        thread.join()
    assert places[0] != places[1]


def test_allocating_on_a_stream_that_captures_is_refused_and_the_capture_goes_on(new_stream):
    pool, stream = Pool(), new_stream()
    kept, dropped = pool.zeros(9, np.int32, stream), pool.empty(9, np.int32, stream)
    with capturing(int(stream)) as graphs:
        del dropped
        with pytest.raises(GpuAllocError, match="CUDA graph is being captured"):
            pool.empty(9, np.int32, stream)
        checked(driver.cuMemsetD32Async(address(kept), 7, 9, int(stream)))
    checked(driver.cuGraphLaunch(graphs[0], int(stream)))
    stream.synchronize()
    assert kept.copy_to_host().tolist() == [7] * 9


def test_pinned_arrays_are_numpys_and_wait_for_kernels_before_reuse(new_stream):
    pool, stream = Pool("1MiB", memory="pinned"), new_stream()
    old = pool.zeros(MIB // 4, np.int32, stream)
    assert isinstance(old, np.ndarray) and not cuda.is_cuda_array(old + 1)
    fill_late[1, 256, stream](old[5:9], 3, 0)
    stream.synchronize()
    assert old[4:10].tolist() == [0, 3, 3, 3, 3, 0]
    fill_late[1, 256, stream](old, 1, 300)
    del old
    new = pool.zeros(MIB // 4, np.int32, stream)
    cuda.synchronize()
    assert not new.any()


def _weigh(nodes):
    nodes[cuda.blockIdx.x, cuda.threadIdx.x].weight = cuda.grid(1)


@pytest.mark.parametrize("memory", ["device", "pinned"])
def test_kernels_take_pitched_records(memory):
    nodes = Pool(memory=memory).empty_pitched((3, 5), NODE)
    cuda.jit(_weigh)[3, 5](nodes)
    cuda.synchronize()
    assert np.asarray(nodes)["weight"].ravel().tolist() == list(range(15))


def test_pitched_arrays_copy_to_and_from_every_layout():
    pool, stream = Pool(), cuda.stream()
    values = np.arange(24 * 70, dtype=np.float32).reshape(24, 70)
    image = pool.empty_pitched((12, 35), np.float32)
    for source in (values[:12, :35], values[::2, ::2], np.asfortranarray(values[12:, 35:])):
        image.copy_to_device(source)
        assert np.array_equal(image.copy_to_host(), source)
        assert np.array_equal(image.copy_to_host(np.zeros_like(values)[::2, ::2]), source)
        assert np.array_equal(image[2:9, 5:].copy_to_host(), source[2:9, 5:])
    packed, pinned = pool.empty((12, 35), np.float32), Pool(memory="pinned")
    image.copy_to_device(cuda.to_device(values[:12, :35].copy()))
    packed.copy_to_device(image, stream)
    padded = packed.copy_to_host(pinned.empty_pitched((12, 35), np.float32), stream)
    stream.synchronize()
    assert np.array_equal(padded, values[:12, :35])
    with pytest.raises(ValueError, match=r"shapes \(12, 35\) and \(24, 70\)"):
        image.copy_to_device(values)
    with pytest.raises(TypeError, match="dtypes float32 and float64"):
        image.copy_to_host(np.zeros((12, 35)))


def test_a_freed_array_and_its_slices_are_refused(new_stream):
    pool = Pool()
    array = pool.empty(9, np.int32)
    part = array[2:]
    fill_late[1, 1](part, 0, 0)
    pool.free(array)
    for use in (array.copy_to_host, lambda: fill_late[1, 1](part, 0, 0)):
        with pytest.raises(InvalidFreeError, match="has been freed"):
            use()


@pytest.mark.parametrize("framework", ["cupy", "torch"])
@pytest.mark.parametrize("protocol", ["array interface", "dlpack"])
def test_other_frameworks_take_a_pitched_array_and_keep_its_block(framework, protocol):
    module, pool = pytest.importorskip(framework), Pool()
    as_array = module.asarray if framework == "cupy" else lambda v: module.as_tensor(v, device=0)
    image = pool.empty_pitched((3, 4), np.float32)
    image.copy_to_device(np.ones((3, 4), np.float32))
    taken = (module.from_dlpack if protocol == "dlpack" else as_array)(image)
    taken[1:] *= 2
    assert image.copy_to_host().sum() == 20
    del image
    assert pool.stats().live_arrays == 1
    del taken
    assert pool.stats().live_arrays == 0


def test_cupy_takes_its_arrays_from_a_pool():
    cupy, pool = pytest.importorskip("cupy"), Pool("8MiB")
    with cupy.cuda.using_allocator(gpualloc.cupy.allocator(pool)):
        with cupy.cuda.Stream(non_blocking=True):
            squares = cupy.arange(1000) ** 2
            assert int(squares.sum()) == 332_833_500 and cupy.empty(0).size == 0
        assert pool.stats().live_arrays == 1
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="largest free block") as error:
            cupy.empty(9 * MIB, np.uint8)
        assert isinstance(error.value, HeapExhaustedError)
        del squares
        assert not cupy.zeros(8 * MIB, np.uint8).get().any()


_WITH_NUMBA = """
import numpy as np, pytest, gpualloc.numba
from numba import cuda
from test_pool_gpu import fill_late
{}
slow, fast = cuda.stream(), cuda.stream()
old = cuda.device_array(2**19, np.int32, stream=slow)
assert gpualloc.numba.current_pool().stats().used_bytes == 2**21
fill_late[1, 256, slow](old, 1, 300)
del old
new = cuda.to_device(np.zeros(2**19, np.int32), stream=fast)[1:]
cuda.synchronize()
assert not new.copy_to_host().any() and new.get_ipc_handle()
pytest.raises(cuda.cudadrv.driver.CudaAPIError, cuda.device_array, 2**42).match("bytes")
pool = gpualloc.numba.current_pool()
cuda.close()
assert pool.closed
"""


@pytest.mark.parametrize("by_variable", [False, True])
def test_numba_takes_its_arrays_from_a_pool(by_variable):
    program = "import sys; sys.path += ['tests', 'tests/pool']" + _WITH_NUMBA.format(
        "" if by_variable else "gpualloc.numba.install()"
    )
    manager = "gpualloc.numba" if by_variable else "default"
    done = python("-c", program, NUMBA_CUDA_MEMORY_MANAGER=manager, PYTHONWARNINGS="ignore")
    assert (done.returncode, done.stderr) == (0, "")


def test_installing_too_late_is_an_error():
    cuda.current_context()
    pytest.raises(GpuAllocError, gpualloc.numba.install).match("already used a GPU")
    pytest.raises(GpuAllocError, gpualloc.numba.current_pool).match("not using a pool")


_AFTER_CLOSE = """
import pytest
from numba import cuda
from cuda.bindings import driver
from gpualloc import HeapClosedError, Pool
from gpualloc._memory.driver import checked
pools = Pool(), Pool("4MiB"), Pool(memory="pinned")
arrays = [pool.zeros(9) for pool in pools]
cuda.close()
checked(driver.cuCtxPushCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))
successor = checked(driver.cuMemAlloc(4 << 20))  # it may have the address of what went
for pool, array in zip(pools, arrays):
    for use in (lambda: pool.empty(9), pool.trim, lambda: array.__cuda_array_interface__):
        pytest.raises(HeapClosedError, use).match("cuda.close")
    pool.close()
del arrays, array
checked(driver.cuMemsetD8(successor, 0, 4 << 20))
"""


def test_use_after_cuda_close_is_a_clear_error():
    done = python("-c", _AFTER_CLOSE)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.alone
def test_a_growing_pool_can_take_the_whole_card_and_gives_it_back():
    def free():
        return checked(driver.cuMemGetInfo())[0]

    with Pool() as pool:
        before, held = free(), []
        with pytest.raises(HeapExhaustedError, match="GPU 0 has"):
            while True:
                held.append(pool.empty(1000 * MIB, np.uint8))
        assert free() < 1000 * MIB
        del held[::2]
        assert pool.zeros(len(held) * 900 * MIB, np.uint8)[-1] == 0  # the holes are unmapped first
        held.clear()
    assert free() > before - 64 * MIB
