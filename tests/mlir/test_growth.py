"""A heap grows while numba-cuda-mlir's launcher, which holds the interpreter lock, has to wait."""

import threading
import time

import numba
import numpy as np
import pytest
from threads import assert_sound

import gpualloc as ga
from gpualloc._compiler.launch import to_backend, to_host
from gpualloc._memory import serving

if numba.config.ENABLE_CUDASIM:
    pytest.skip("the simulator compiles nothing", allow_module_level=True)
pytest.importorskip("numba_cuda_mlir")

from cuda.bindings import driver
from graphs import capturing
from numba_cuda_mlir import cuda

import gpualloc.mlir
from gpualloc._memory.driver import checked

pytestmark = [pytest.mark.mlir, pytest.mark.xdist_group("mlir growth")]
MIB = 1 << 20


@gpualloc.mlir.jit
def _allocate(h, out):
    out[cuda.grid(1)] = ga.heap_malloc(h, MIB)


def _count(counter):
    counter[0] += 1


@pytest.fixture
def counter():
    return to_backend(np.zeros(1, np.int64), "cuda")


@pytest.fixture
def start_a_waiting_kernel():
    """The host is kept from answering that kernel for a second. It must get all its blocks."""
    h, out = ga.heap.init("8MiB", max_size="512MiB"), to_backend(np.zeros(96, np.int64), "cuda")
    _allocate[1, 1](h, out)
    h.check()
    is_stalled = threading.Event()

    def stall():
        with serving._polling:
            is_stalled.set()
            time.sleep(1)

    def start():
        threading.Thread(target=stall).start()
        is_stalled.wait()
        _allocate[3, 32](h, out)

    yield start
    h.check()
    assert_sound(h, to_host(out), MIB)
    h.close()


def test_during_another_kernels_first_launch(start_a_waiting_kernel, counter):
    kernel = cuda.jit(_count)
    compile_it = kernel._compile_impl
    kernel._compile_impl = lambda *given: (compile_it(*given), start_a_waiting_kernel())[0]
    kernel[1, 1](counter)
    assert to_host(counter)[0] == 1


def test_during_more_launches_than_a_queue_holds(start_a_waiting_kernel, counter):
    launch = cuda.jit(_count)[1, 1]
    launch(counter)
    start_a_waiting_kernel()
    for _ in range(3000):
        launch(counter)
    assert to_host(counter)[0] == 3001


def test_a_graph_of_many_launches_can_still_be_captured(counter):
    stream = numba.cuda.stream()
    launch = gpualloc.mlir.jit(_count)[1, 1, int(stream)]
    own = cuda.as_cuda_array(counter, sync=False)
    with ga.heap.init():
        launch(own)
        with capturing(int(stream)) as graphs:
            for _ in range(300):
                launch(own)
    checked(driver.cuGraphLaunch(graphs[0], int(stream)))
    assert to_host(counter)[0] == 301
