"""What only a real GPU has: streams, other frameworks, contexts and very large heaps."""

import shutil

import numpy as np
import pytest
from numba import cuda
from threads import (
    assert_like_new,
    assert_painted,
    assert_sound,
    block_size,
    free,
    malloc,
    paint,
    python,
)

from gpualloc import Ragged, heap, heap_free, heap_list, heap_malloc
from gpualloc._compiler.runtime import free_numbas_garbage
from kernels import neighbours

pytestmark = pytest.mark.cuda
GIB = 1 << 30


def free_bytes():
    return cuda.current_context().get_memory_info().free


def large_heap(gib, strategy):
    if free_bytes() < (gib + 1) * GIB:
        pytest.skip(f"needs {gib + 1} GiB of free GPU memory")
    return heap.init(gib * GIB + 12345, strategy=strategy)


def test_blocks_and_offsets_beyond_4_gib(strategy):
    with large_heap(14, strategy) as h:
        sizes = np.array([5 * GIB, 4 * GIB + 1, 3 * GIB, 16, 1050])
        addresses = np.concatenate([malloc(h, size) for size in sizes])
        assert_sound(h, addresses, sizes)
        assert h.occupancy().used_bytes == block_size(h, addresses).sum() > 12 * GIB
        paint(h, addresses + sizes - 16, 16, np.arange(1, 6))
        for k in range(5):
            assert h.read(addresses[k] + sizes[k] - 1, 1, np.uint8)[0] == k + 1
        free(h, addresses)
        assert_like_new(h)


def test_small_blocks_fill_a_heap_beyond_4_gib(strategy):
    with large_heap(9, strategy) as h:
        addresses = malloc(h, np.full(h.capacity(5000), 5000))
        assert_sound(h, addresses, 5000)
        highest = np.sort(addresses)[-100:]
        assert highest[0] - addresses.min() > 8 * GIB
        paint(h, highest, 5000, np.arange(100))
        assert_painted(h, highest, 5000, np.arange(100))
        free(h, addresses)
        assert_like_new(h)


_WHOLE_CARD = """
from numba import cuda
from gpualloc import heap
free = lambda: cuda.current_context().get_memory_info().free
before = free()
with heap.init("100%") as h:
    assert free() < 2**28
    h.free(h.malloc(h.occupancy().largest_free_block))
    h.verify()
assert free() > before - 2**28
cuda.device_array(before // 10, "u1")  # dropped, but Numba has yet to free it
heap.init(before - 2**29).close()
"""


@pytest.mark.alone
def test_a_heap_can_take_the_whole_card_and_gives_it_back():
    done = python("-c", _WHOLE_CARD)
    assert done.returncode == 0, done.stderr


@pytest.mark.alone
@pytest.mark.parametrize("tool", ["memcheck", "initcheck"])
def test_a_heap_of_all_free_memory_starts_under_compute_sanitizer(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    program = "import gpualloc; h = gpualloc.heap.init('100%'); print(h.size, h.malloc(64) > 0)"
    under = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no"]
    done = python("-c", program, under=under)
    size, is_granted = next(s for s in done.stdout.splitlines() if s[:1].isdigit()).split()
    assert (done.returncode, is_granted) == (0, "True")
    assert int(size) > free_bytes() / 3


def _slowly_allocate(h, out):
    for _ in range(200):
        cuda.nanosleep(500_000)
    out[cuda.grid(1)] = heap_malloc(h, 64)


def _free_all(h, out):
    heap_free(h, out[cuda.grid(1)])


def test_host_calls_wait_for_every_stream_or_for_the_one_given():
    h, streams = heap.init("64MiB"), [cuda.stream() for _ in range(3)]
    outs = [cuda.device_array(256, np.int64) for _ in streams]
    allocate, release = cuda.jit(_slowly_allocate), cuda.jit(_free_all)
    for stream, out in zip(streams, outs, strict=True):
        allocate[2, 128, stream](h, out)
    assert h.occupancy().live_blocks == 768
    for stream, out in zip(streams, reversed(outs), strict=True):
        release[2, 128, stream](h, out)
    h.check()
    allocate[2, 128, streams[0]](h, outs[0])
    assert h.occupancy(stream=streams[0]).live_blocks == 256
    h.free(h.malloc(100, stream=streams[1]), stream=streams[1])
    with pytest.raises(TypeError, match="stream must be a CUDA stream"):
        h.check(stream="default")


@pytest.mark.parametrize("framework", ["cupy", "torch"])
@pytest.mark.parametrize("protocol", ["array interface", "dlpack"])
def test_other_frameworks_take_a_view_without_a_copy(framework, protocol):
    module = pytest.importorskip(framework)
    h = heap.init("4MiB")
    p = h.malloc(48)
    h.write(p, np.arange(12, dtype=np.float32))
    view = h.view(p, (3, 4), np.float32)
    as_array = module.asarray if framework == "cupy" else lambda v: module.as_tensor(v, device=0)
    array = module.from_dlpack(view) if protocol == "dlpack" else as_array(view)
    array *= 2
    assert h.read(p, 12, np.float32).tolist() == list(range(0, 24, 2))
    del view
    h.close()
    assert float(array.sum()) == 132


def test_a_device_is_chosen_by_number():
    assert heap.init("1MiB", device=0).device == 0
    with pytest.raises(ValueError, match="device=99 does not exist"):
        heap.init("1MiB", device=99)


def test_a_launch_on_another_gpu_is_a_clear_error(monkeypatch):
    h, out = heap.init("1MiB"), cuda.to_device(np.zeros(1, np.int64))
    monkeypatch.setattr(h._engine.memory, "_context", 1)
    with pytest.raises(ValueError, match=r"on GPU 0, .* launched on another"):
        cuda.jit(_free_all)[1, 1](h, out)
    monkeypatch.undo()  # dropping the heap uses its context


_AFTER_CLOSE = """
from numba import cuda
import gpualloc
h = gpualloc.heap.init("1MiB")
cuda.close()
for use in (h.occupancy, h.reset, lambda: list(h.value)):  # what a launch reads
    try:
        use()
    except gpualloc.HeapClosedError as error:
        print(error)
h.close()
"""


def test_use_after_cuda_close_is_a_clear_error():
    done = python("-c", _AFTER_CLOSE)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("cuda.close()") == 3


@pytest.mark.parametrize("options", [{"lineinfo": True}, {"debug": True, "opt": False}])
def test_kernels_compiled_for_a_debugger_work(options, strategy):
    def allocate(h, out):
        out[cuda.grid(1)] = heap_malloc(h, 16 * (cuda.grid(1) % 5))

    h, out = heap.init("4MiB", strategy=strategy), cuda.device_array(300, np.int64)
    cuda.jit(allocate, **options)[3, 100](h, out)
    assert_sound(h, out.copy_to_host(), 0)


def _append_own_number(r):
    r.append(cuda.grid(1) % len(r), cuda.grid(1))


@pytest.mark.parametrize("framework", ["cupy", "torch"])
def test_other_frameworks_take_exports_without_a_copy_and_give_gather_its_arguments(framework):
    module = pytest.importorskip(framework)
    as_array = module.asarray if framework == "cupy" else lambda v: module.as_tensor(v, device=0)
    h, stream = heap.init("64MiB"), cuda.stream()
    r = Ragged(h, 300_001, np.int64)
    assert [as_array(array).tolist()[:1] for array in r.to_csr()] == [[0], []]
    cuda.jit(_append_own_number)[4000, 256, stream](r)
    offsets, values = r.to_csr(stream=stream)
    p = h.malloc(16)
    h.write(p, np.array([4, 5]))
    assert h.gather(as_array([p, p]), as_array([1, 2]), np.int64)[1].copy_to_host().tolist() == [
        4,
        4,
        5,
    ]
    h.close()
    assert np.array_equal(
        np.diff(offsets.copy_to_host()), np.bincount(np.arange(1_024_000) % 300_001)
    )
    taken = as_array(values), module.from_dlpack(values)
    taken[0][:] += 1
    del offsets, values
    free_numbas_garbage()
    assert int(taken[1].sum()) == 1_024_000 * 1_024_001 // 2


def _append_many(r, times):
    for _ in range(times):
        r.append(0, cuda.grid(1))


def test_one_row_takes_ten_million_items_in_little_more_than_their_bytes():
    r = Ragged(heap.init("64MiB"), 1, np.int32)
    cuda.jit(_append_many)[3907, 256](r, 10)
    assert (np.bincount(r.to_csr()[1].copy_to_host()) == 10).all()


@pytest.mark.timeout(120)
@pytest.mark.parametrize("barrier", ["warp", "block", "each step", "each step, bare"])
def test_a_barrier_can_follow_frees_in_a_divergent_loop(barrier, strategy):
    """A lane left waiting inside `free` goes unnoticed until something waits for that lane."""
    whole_block, each_step = barrier == "block", barrier.startswith("each step")
    with_own_lane = int(barrier == "each step")

    def collect(h, counts, points, cells, spans):
        i = cuda.grid(1)
        found = heap_list(h, np.int32)
        for k in range(9):
            together = cuda.activemask() | with_own_lane << cuda.laneid
            for j in range(spans[cells[i], k, 0], spans[cells[i], k, 1]):
                stepping = cuda.activemask() | with_own_lane << cuda.laneid if each_step else 0
                if neighbours.is_near(points, points[0, i], points[1, i], points[2, i], j, 1.3):
                    found.append(j)
                if each_step:
                    cuda.syncwarp(stepping)
            if whole_block:
                cuda.syncthreads()
            else:
                cuda.syncwarp(together)
        counts[i] = len(found)

    grid = neighbours.sort_into_cells(neighbours.clustered_points(4096), 1.3)
    h, counts = heap.init("32MiB", strategy=strategy), np.zeros(4096, np.int64)
    cuda.jit(collect)[32, 128](h, counts, *grid)
    tree = neighbours.cKDTree(grid[0].T)
    assert np.array_equal(counts, tree.query_ball_point(tree.data, 1.3, return_length=True))
