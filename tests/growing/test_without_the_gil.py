"""A heap grows whatever Python is doing."""

import ctypes
import threading

import numba
import numpy as np
import pytest
from threads import assert_sound, python

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host

MIB = 1 << 20
pytestmark = pytest.mark.xdist_group("growing")


@pytest.mark.cpu
def test_for_a_thread_while_another_keeps_the_gil():
    @numba.njit(nogil=True)
    def allocate(h, out, flags):
        while not ga.atomic.load(flags, 0):
            pass
        for i in range(out.size):
            out[i] = ga.heap_malloc(h, MIB)
        ga.atomic.store(flags, 1, 1)

    @numba.njit
    def keep_the_gil(flags):
        while not ga.atomic.load(flags, 2):
            pass
        ga.atomic.store(flags, 0, 1)
        while not ga.atomic.load(flags, 1):
            pass

    with ga.heap.init(backend="cpu") as h:
        out, flags = np.zeros(300, np.int64), np.ones(3, np.int64)
        allocate(h, out[:0], flags), keep_the_gil(flags)
        flags[:2] = 0
        (thread := threading.Thread(target=allocate, args=(h, out, flags))).start()
        thread.join(0.2)  # it has let go of the GIL by now
        keep_the_gil(flags)
        thread.join()
        h.check()
        assert_sound(h, out, MIB)


def _allocate(i, h, out):
    out[i] = ga.heap_malloc(h, MIB)


def _count(i, counter):
    counter[0] += 1


def _wait_with_the_gil(counter):
    ctypes.PyDLL("libcuda.so.1").cuCtxSynchronize()


def _launch_more_than_a_queue_holds(counter):
    for _ in range(3000):
        for_each(_count, "cuda")(1, counter)


@pytest.mark.only("scatter")
@pytest.mark.parametrize("meanwhile", [_wait_with_the_gil, _launch_more_than_a_queue_holds])
def test_for_a_kernel_while_python_waits_for_it(backend, meanwhile):
    if backend != "cuda":
        pytest.skip("needs a GPU's queue")
    out, counter = (to_backend(np.zeros(n, np.int64), backend) for n in (3000, 1))
    with ga.heap.init() as h:
        for_each(_count, "cuda")(1, counter)
        for_each(_allocate, backend)(out.size, h, out)
        meanwhile(counter)
        h.check()
        assert_sound(h, to_host(out), MIB)


_BESIDE_OTHER_LIBRARIES = """
import contextlib, io, sys, cupy, cupy.random, torch, numpy as np, gpualloc as ga
from numba import cuda
from benchmarks.compilers import under_mlir
from benchmarks.launch import for_each
from gpualloc._primitives.lanes import sleep

def allocate(i, h, out):
    for _ in range(2000):
        sleep()  # so that Python is well into its call
    out[i] = ga.heap_malloc(h, 2**20)

def nothing(i, out):
    pass

def free_a_cache():
    torch.empty(2**28, device="cuda")
    torch.cuda.empty_cache()

scores = torch.rand(1000, device="cuda")
best, out = scores.argmax(), cuda.device_array(512, np.int64)
CALLS = {
    "a tensor as an index": lambda: scores[best],
    "random numbers": lambda: (cupy.random.seed(0), cupy.random.rand(10)),
    "torch.save": lambda: torch.save(scores, io.BytesIO()),
    "a first stream": torch.cuda.Stream,
    "a first matrix product": lambda: scores @ scores,
    "cudaFree": free_a_cache,
    "pinning memory": lambda: torch.empty(2**24, pin_memory=True),
    "a copy to the host": out.copy_to_host,
    "another heap": lambda: ga.heap.init().close(),
    "a first launch": lambda: for_each(nothing, "cuda")(1, out),
}
with under_mlir() if sys.argv[1] == "mlir" else contextlib.nullcontext():
    for name, call in CALLS.items():
        with ga.heap.init() as h:
            for_each(allocate, "cuda")(out.size, h, out)
            call()
            print(name, flush=True)
            h.check()
"""


@pytest.mark.cuda
@pytest.mark.parametrize("blocking", ["0", "1"])
@pytest.mark.parametrize("compiler", ["numba-cuda", pytest.param("mlir", marks=pytest.mark.mlir)])
def test_beside_pytorch_and_cupy(compiler, blocking):
    pytest.importorskip("torch"), pytest.importorskip("cupy")
    done = python("-c", _BESIDE_OTHER_LIBRARIES, compiler, CUDA_LAUNCH_BLOCKING=blocking)
    assert done.returncode == 0, done.stdout + done.stderr
