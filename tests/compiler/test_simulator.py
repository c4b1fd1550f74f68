import _thread
import signal
import threading
import time

import numpy as np
import pytest
from numba import config, cuda
from threads import python

import gpualloc as ga

_PARTS = "not circular", "circular"


@pytest.mark.slow
@pytest.mark.parametrize(
    "part",
    [pytest.param(k, marks=pytest.mark.xdist_group(f"simulator, {k}")) for k in _PARTS],
)
def test_every_back_end_test_passes_in_the_simulator(part):
    """A test that hangs must show its stack before the whole run is stopped."""
    options = "-q", "-m", "simulator", "-k", part, "-p", "no:cacheprovider", "--timeout", "200"
    done = python("-m", "pytest", *options, NUMBA_ENABLE_CUDASIM="1")
    assert done.returncode == 0, done.stdout[-6000:]


def _in_a_kernel(step, steps, h):
    @cuda.jit
    def kernel(h):
        for _ in range(steps // 2):
            ga.heap_free(h, 0)
            step()

    kernel[1, 2](h)


def _before_barriers(step, steps, h):
    @cuda.jit
    def kernel(h):
        ga.heap_free(h, 0)
        for _ in range(steps // 2):
            step()
            cuda.syncthreads()

    kernel[1, 2](h)


def _in_empty_rows(step, steps, h):
    ga.collect(np.int32)(lambda i, out: step()).flat(steps, heap=h)


def _raise():
    raise KeyError("no")


def _interrupt():
    time.sleep(0.05)  # by now the launch is polling its threads
    _thread.interrupt_main()


@pytest.fixture
def ctrl_c_raises():
    """A process that was started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.simulator
@pytest.mark.usefixtures("ctrl_c_raises")
@pytest.mark.skipif(not config.ENABLE_CUDASIM, reason="it runs in the simulator's own process")
@pytest.mark.parametrize("launch", [_in_a_kernel, _before_barriers, _in_empty_rows])
@pytest.mark.parametrize(
    ("fail", "error", "steps"), [(_raise, KeyError, 8), (_interrupt, KeyboardInterrupt, 200)]
)
def test_no_thread_outlives_a_launch_that_fails(launch, fail, error, steps):
    """Numba may notice an exception only once the other threads have ended, but Ctrl-C at once."""
    takers, failing = [], threading.Lock()

    def step():
        takers.append(threading.current_thread())
        if len(set(takers)) > 1 and failing.acquire(blocking=False):
            fail()
        time.sleep(0.2)

    with ga.heap.init("16MiB") as h:
        pytest.raises(error, launch, step, steps, h)
        assert not set(takers) & set(threading.enumerate())
        assert error is KeyError or len(takers) < steps // 2
        assert h.occupancy().live_blocks == 0
        h.verify()
