"""Whatever the host does, a kernel on a growing heap ends, and a 0 is explained."""

import gc
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from full_card import full_card, set_free_host_bytes
from numba import cuda
from threads import assert_sound, default_backend, free, malloc, on_the_default_backend, python

import gpualloc as ga
from benchmarks.launch import for_each, to_host
from gpualloc._memory import pieces, source_for

MIB = 1 << 20
SIZES = np.full(96, MIB)
pytestmark = [pytest.mark.only("scatter"), pytest.mark.xdist_group("growing")]


@pytest.fixture
def impatient(new_heap, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(type(source_for(new_heap("1MiB").backend, None)), "patience", 0.2)
        return new_heap("8MiB", max_size="512MiB")


def _assert_unanswered(h, granted):
    assert np.count_nonzero(granted) < 8
    pytest.raises(ga.HeapExhaustedError, h.check).match(r"did not answer within.*h\.grow")
    h.verify()


def test_a_stalled_host_costs_some_requests_and_then_serves_again(impatient):
    h = impatient
    malloc(h, 16)  # compile first
    table = h._engine.growing.space.table
    table[pieces.LOCK] = 1
    granted, table[pieces.LOCK] = malloc(h, SIZES), 0
    _assert_unanswered(h, granted)
    h.reset()
    addresses = [h.malloc(MIB) for _ in range(20)]
    assert_sound(h, np.array(addresses), MIB)


def test_with_no_thread_to_answer_the_host_can_still_grow_it(impatient):
    impatient._engine.growing.space.server.close()
    _assert_unanswered(impatient, malloc(impatient, SIZES))
    impatient.grow("128MiB")
    assert_sound(impatient, malloc(impatient, SIZES), SIZES)


def test_when_memory_runs_out_it_says_so_and_grows_once_there_is_more(new_heap, tmp_path):
    h = new_heap("40MiB", max_size="512MiB")
    set_free_host_bytes(h, tmp_path, 0)
    with full_card(h):
        assert 24 < np.count_nonzero(malloc(h, SIZES)) < 40
        pytest.raises(ga.HeapExhaustedError, h.check).match("did not grow: .* is full")
    assert_sound(h, malloc(h, SIZES), SIZES)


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
from benchmarks.launch import for_each, to_backend, to_host

def allocate(i, h, out):
    out[i] = ga.heap_malloc(h, 2**16)

h = ga.heap.init(backend=sys.argv[1])
out = to_backend(np.zeros(4096, np.int64), h.backend)
launch = lambda: for_each(allocate, h.backend)(out.size, h, out)
"""
_WITH_NO_POOL = """
import numba
from threading import Thread
if h.backend == "cpu":  # a pool of threads refuses work at exit
    take = numba.njit(lambda h: ga.heap_malloc(h, 2**28), nogil=True)
    launch = lambda: take(h)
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
h._engine.growing.space.backing.words[ga._memory.backing.HOST_PROPERTIES] = 0  # as on old drivers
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


@on_the_default_backend()
@pytest.mark.parametrize(
    "ending",
    [
        "for _ in range(20): launch()",
        "launch(); Thread(target=lambda: [launch() for _ in range(9)], daemon=True).start()",
        "launch(); late.append(lambda: (launch(), h.check()))",
    ],
    ids=["kernels", "a daemon", "a late exit handler"],
)
def test_python_can_exit_while_it_grows(ending):
    first = "import atexit; atexit.register(lambda: [f() for f in late]); late = []"
    done = python("-W", "ignore", "-c", first + _START + _WITH_NO_POOL + ending, default_backend())
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.cpu
def test_a_closed_or_dropped_heap_leaves_no_thread():
    ga.heap.init(backend="cpu").close()
    gc.collect()
    heaps = [ga.heap.init(backend="cpu") for _ in range(10)]
    before = psutil.Process().num_threads()
    heaps[0].close()
    heaps.clear()
    time.sleep(0.1)  # for the helpers that did it
    assert psutil.Process().num_threads() <= before - 10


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
