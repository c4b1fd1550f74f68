"""Whatever the host does, a kernel on a growing heap ends, and a 0 is explained."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda
from threads import assert_sound, default_backend, free, malloc, on_the_default_backend, python

import gpualloc as ga
from gpualloc._compiler.launch import for_each, to_host
from gpualloc._memory import serving
from gpualloc._scatter import growing_keeper

MIB = 1 << 20
SIZES = np.full(96, MIB)
pytestmark = [pytest.mark.only("scatter"), pytest.mark.xdist_group("growing")]


@pytest.fixture
def impatient(new_heap, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(growing_keeper, "PATIENCE_SECONDS", 0.2)
        return new_heap("8MiB", max_size="512MiB")


def _assert_unanswered(h):
    assert np.count_nonzero(malloc(h, SIZES)) < 8
    pytest.raises(ga.HeapExhaustedError, h.check).match(r"did not answer within.*h\.grow")
    h.verify()


def test_a_stalled_host_costs_some_requests_and_then_serves_again(impatient):
    h = impatient
    malloc(h, 16)  # compile first
    with serving._polling:
        _assert_unanswered(h)
    h.reset()
    addresses = [h.malloc(MIB) for _ in range(20)]
    assert_sound(h, np.array(addresses), MIB)


def test_with_no_thread_to_answer_the_host_can_still_grow_it(impatient):
    serving.remove(impatient._growing.answer)
    _assert_unanswered(impatient)
    impatient.grow("128MiB")
    assert_sound(impatient, malloc(impatient, SIZES), SIZES)


def test_when_memory_runs_out_it_says_so_and_grows_once_there_is_more(new_heap, monkeypatch):
    h = new_heap("8MiB", max_size="512MiB")
    with monkeypatch.context() as patch:
        patch.setattr(h._growing._space, "available", lambda: 40 * MIB - h.size)
        assert 24 < np.count_nonzero(malloc(h, SIZES)) < 40
        pytest.raises(ga.HeapExhaustedError, h.check).match("did not grow: .* is full")
    assert_sound(h, malloc(h, SIZES), SIZES)


@pytest.mark.not_under_mlir("a launch holds the interpreter lock behind another thread's copy")
def test_several_heaps_grow_at_once_while_python_is_busy(new_heap, backend):
    if backend == "simulator":
        pytest.skip("the simulator runs one kernel at a time")
    heaps = [new_heap("8MiB", max_size="512MiB") for _ in range(3)]
    malloc(heaps[0], 16)
    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(malloc, h, SIZES) for h in heaps]
        while not all(result.done() for result in results):
            pass
    for h, result in zip(heaps, results, strict=True):
        h.check()
        assert_sound(h, result.result(), SIZES)


def _allocate(i, h, out):
    out[i] = ga.heap_malloc(h, 4000)


@pytest.mark.cuda
def test_kernels_on_several_streams_share_the_growth():
    h, outs = ga.heap.init(), [cuda.device_array(50_000, np.int64) for _ in range(6)]
    for out in outs:
        for_each(_allocate, "cuda")(out.size, h, out, stream=cuda.stream())
    h.check()
    assert_sound(h, np.concatenate([to_host(out) for out in outs]), 4000)


@pytest.mark.cuda
def test_a_replayed_graph_makes_it_grow():
    from cuda.bindings import driver
    from graphs import capturing

    from gpualloc._memory.driver import checked

    h, out, stream = ga.heap.init(), cuda.device_array(50_000, np.int64), cuda.stream()
    for_each(_allocate, "cuda")(0, h, out)
    with capturing(int(stream)) as graphs:
        for_each(_allocate, "cuda")(out.size, h, out, stream=stream)
    for _ in range(5):
        checked(driver.cuGraphLaunch(graphs[0], int(stream)))
    h.check()
    assert h.occupancy().live_blocks == 250_000
    free(h, to_host(out))
    h.verify()


@pytest.mark.cuda
def test_close_waits_for_a_kernel_that_is_making_it_grow():
    h, out = ga.heap.init(), cuda.device_array(500_000, np.int64)
    for_each(_allocate, "cuda")(out.size, h, out, stream=cuda.stream())
    h.close()
    addresses = np.sort(to_host(out))
    assert addresses[0] != 0 and np.diff(addresses).min() >= 4000


_START = """
import os, sys, numpy as np, gpualloc as ga
from gpualloc._compiler.launch import for_each, to_backend, to_host

def allocate(i, h, out):
    out[i] = ga.heap_malloc(h, 2**16)

h = ga.heap.init(backend=sys.argv[1])
out = to_backend(np.zeros(4096, np.int64), h.backend)
launch = lambda: for_each(allocate, h.backend)(out.size, h, out)
"""
_FORK = """
launch()
if (child := os.fork()) == 0:
    if h.backend == "cpu":  # CUDA does not work in a forked child
        launch()
    os._exit(int(h.backend == "cpu" and not out.all()))
launch()
assert os.waitpid(child, 0)[1] == 0
h.check()
assert h.occupancy().live_blocks == 8192
"""
_FULL_CARD = """
from numba import cuda
for_each(allocate, "cuda")(0, h, out)
h.check()
hog = cuda.device_array(cuda.current_context().get_memory_info().free - 2**27, "u1")
launch()
try:
    h.check()
except ga.HeapExhaustedError as error:
    print(error)
h.verify()
del hog
cuda.current_context().deallocations.clear()
launch()
h.check()
"""
_REPORT = """
launch()
try:
    h.check()
    print("all granted")
except ga.HeapExhaustedError as error:
    print(error)
"""


@on_the_default_backend()
def test_it_grows_on_both_sides_of_a_fork():
    done = python("-c", _START + _FORK, default_backend())
    assert done.returncode == 0, done.stderr


@pytest.mark.cuda
def test_python_can_exit_while_it_grows():
    done = python("-W", "ignore", "-c", _START + "for _ in range(20): launch()", "cuda")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.cuda
@pytest.mark.alone
def test_a_full_card_is_named():
    done = python("-c", _START + _FULL_CARD, "cuda")
    assert done.returncode == 0 and "is full" in done.stdout, done.stderr


@pytest.mark.cuda
@pytest.mark.parametrize(
    "tool",
    ["compute-sanitizer --report-api-errors no --error-exitcode 1", "ncu -k regex:for_each"],
)
def test_under_a_tool_it_grows_or_says_why_not(tool):
    if not shutil.which(tool.split()[0]):
        pytest.skip(f"needs {tool.split()[0]}")
    done = python("-c", _START + _REPORT, "cuda", under=tool.split())
    print(done.stdout, done.stderr)
    assert "all granted" in done.stdout or "call h.grow(size)" in done.stdout.lower()
    assert done.returncode == 0 or "ERR_NVGPUCTRPERM" in done.stdout, done.stdout
