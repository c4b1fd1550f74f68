"""heap_view, and the kinds of function that a heap can be passed to."""

import shutil

import numba
import numpy as np
import pytest
from numba import cuda
from threads import NODE, PACKED, ROOT, assert_sound, malloc, python, run

from benchmarks.launch import for_each, to_backend, to_host
from gpualloc import HeapClosedError, heap, heap_free, heap_malloc, heap_view


def _write_cube(i, h, out, addresses, rows):
    cube = heap_view(addresses[i], (rows[i], 3, 2), np.float32)
    for y in range(cube.shape[0]):
        for x in range(cube.shape[1]):
            cube[y, x, 0], cube[y, x, 1] = y, x


def test_a_view_that_is_only_written_keeps_its_data(h):
    addresses = malloc(h, [96, 120])
    run(_write_cube, h, addresses, [4, 5])
    expected = np.stack(np.indices((5, 3)), axis=-1)
    assert np.array_equal(h.read(addresses[1], (5, 3, 2), np.float32), expected)


def _write_pitched(i, h, out, addresses):
    image = heap_view(addresses[i], (3, 5), np.int16, 512)
    for y in range(3):
        for x in range(5):
            image[y, x] = y + 1


def _fill_pitched(i, h, out, addresses):
    image = heap_view(addresses[i], (3, 5), np.int16, 512)
    for y in range(3):
        image[y, :] = y + 1


_FILLS_SLICES = pytest.mark.not_under_mlir("it cannot assign to a slice in a tuple of indices")


@pytest.mark.parametrize("body", [_write_pitched, pytest.param(_fill_pitched, marks=_FILLS_SLICES)])
def test_a_pitched_view_steps_by_its_pitch(h, body):
    p = h.malloc(1536)
    h.write(p, bytes(1536))
    run(body, h, p)
    expected = np.zeros((3, 256), np.int16)
    expected[:, :5] = [[1], [2], [3]]
    assert np.array_equal(h.read(p, (3, 256), np.int16), expected)


def _write_nodes(i, h, out, addresses):
    nodes = heap_view(addresses[i], 2, NODE)
    nodes[1]["tag"], nodes[1].weight, nodes[1]["next"] = 7, 0.5, addresses[i]


def test_records_can_be_viewed(h):
    p = h.malloc(2 * NODE.itemsize)
    run(_write_nodes, h, p)
    assert h.read(p, 2, NODE)[1].tolist() == (7, 0.5, p)


def _view_packed(i, h, out, addresses):
    heap_view(addresses[i], 1, PACKED)[0]["tag"] = 1


def test_a_packed_record_is_refused_with_the_cure(h):
    with pytest.raises(TypeError, match=r"'weight'.*align=True"):
        run(_view_packed, h, h.malloc(16))


def _write_in_a_closure(i, h, out, addresses):
    def put(k):
        heap_view(addresses[i], 4, np.int64)[k] = k + 10

    row = heap_view(addresses[i], 4, np.int64)
    row[0], row[1] = 10, 11
    put(2)
    put(3)


def test_stores_survive_in_a_function_with_a_closure(h):
    p = h.malloc(32)
    run(_write_in_a_closure, h, p)
    assert h.read(p, 4, np.int64).tolist() == [10, 11, 12, 13]


def test_stores_survive_prange_and_inlining():
    @numba.njit(inline="always")
    def put(p, value):
        heap_view(p, 2, np.int64)[1] = value

    @numba.njit(parallel=True)
    def write_rows(h, addresses):
        for i in numba.prange(addresses.size):
            p = heap_malloc(h, 16)
            row = heap_view(p, 2, np.int64)
            row[0] = i
            put(p, -i)
            addresses[i] = p

    h, addresses = heap.init("4MiB", backend="cpu"), np.zeros(5000, np.int64)
    write_rows(h, addresses)
    assert_sound(h, addresses, 16)
    assert [h.read(addresses[i], 2, np.int64).tolist() for i in (1, 4999)] == [
        [1, -1],
        [4999, -4999],
    ]


def _one_each(h, out):
    x, y, z = cuda.grid(3)
    out[x, y, z] = heap_malloc(h, 16 + 16 * (y % 2))


def _free_each(h, out):
    x, y, z = cuda.grid(3)
    heap_free(h, out[x, y, z])


@pytest.mark.parametrize("block", [(7, 3, 5), (1, 1, 1), (33, 1, 1), (1, 17, 2)])
def test_any_block_shape_works(h, backend, block):
    if backend == "cpu":
        pytest.skip("the CPU has no thread blocks")
    grid = (2, 1, 2)
    out = to_backend(np.zeros(np.multiply(grid, block), np.int64), backend)
    cuda.jit(_one_each)[grid, block](h, out)
    assert_sound(h, to_host(out).ravel(), 16)
    cuda.jit(_free_each)[grid, block](h, out)
    h.check()
    assert h.occupancy().live_blocks == 0


def test_a_captured_heap_is_refused(h, backend):
    def capture(i, out):
        out[i] = heap_malloc(h, 16)

    with pytest.raises(TypeError, match="pass it as an argument"):
        for_each(capture, backend)(1, to_backend(np.zeros(1, np.int64), backend))


def _ask_for_a_float(i, h, out, sizes):
    out[i] = heap_malloc(h, sizes[i] / 2)


def test_a_size_that_is_no_integer_is_refused(h):
    with pytest.raises(TypeError, match="nbytes must be an integer"):
        run(_ask_for_a_float, h, 64)


def test_a_heap_is_refused_by_the_wrong_kind_of_function(h, backend):
    if backend != "simulator":
        with pytest.raises(TypeError, match=r"h\.malloc\(\)"):
            heap_malloc(h, 16)
    if backend != "cpu":
        with pytest.raises(TypeError, match=r"belongs in a @cuda.jit kernel"):
            numba.njit(lambda h: heap_malloc(h, 16))(h)
        with pytest.raises(TypeError, match=r"belongs in a @numba.njit function"):
            out = to_backend(np.zeros((1, 1, 1), np.int64), backend)
            cuda.jit(_one_each)[1, 1](heap.init("1MiB", backend="cpu"), out)


def test_a_closed_heap_cannot_be_launched_with(h):
    malloc(h, 16)
    h.close()
    with pytest.raises(HeapClosedError):
        malloc(h, 16)


_CACHED = """
import sys, numba, numpy as np
from numba import cuda
from gpualloc import heap, heap_malloc, heap_block_size
backend, size = sys.argv[1:]

def usable(h, out):
    out[0] = heap_block_size(h, heap_malloc(h, 10_000))

compiled = (cuda.jit if backend == "cuda" else numba.njit)(cache=True)(usable)
out = np.zeros(1, np.int64)
(compiled[1, 1] if backend == "cuda" else compiled)(heap.init(size, backend=backend), out)
print(out[0], sum(compiled.stats.cache_hits.values()))
"""


def test_cached_code_serves_other_heaps_but_not_another_version(backend, tmp_path):
    if backend == "simulator":
        pytest.skip("the simulator compiles nothing")
    shutil.copytree(ROOT / "gpualloc", tmp_path / "gpualloc")
    (tmp_path / "program.py").write_text(_CACHED)

    def usable_and_hits(size):
        done = python("program.py", backend, size, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    assert usable_and_hits("1MiB") == ["12288", "0"]
    assert usable_and_hits("1GiB") == ["10240", "1"]
    with (tmp_path / "gpualloc/_scatter/layout.py").open("a") as source:
        source.write("# another version\n")
    assert usable_and_hits("1GiB") == ["10240", "0"]
