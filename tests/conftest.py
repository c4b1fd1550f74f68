"""The `backend` fixture runs a test on each back end that is present, and `strategy` on both.

"mlir" is the GPU, with numba-cuda-mlir as the compiler of each kernel that `for_each` makes.
The simulator needs a process of its own, which test_simulator.py starts.
"""

import collections
import contextlib
import gc
import os
import threading
import warnings

import pytest
from numba import config
from threads import ROOT, why_no_gpu

from benchmarks.compilers import under_mlir
from gpualloc import HeapLeakWarning, heap

# The tests share one cache of compiled code, which is not the user's.
os.environ.setdefault("GPUALLOC_CACHE_DIR", str(ROOT / ".pytest_cache" / "gpualloc"))

BACKENDS = ["simulator"] if config.ENABLE_CUDASIM else ["cpu", "cuda", "mlir"]
KERNEL_TESTS = {"containers", "debug", "device", "growing", "mlir", "project", "scatter", "tables"}
"""The folders whose tests also run under numba-cuda-mlir."""
if config.ENABLE_CUDASIM:
    from numba.cuda.simulator.kernel import BlockThread

    # Its launcher polls this without a pause, which would take half of all the time.
    BlockThread.is_alive = lambda self: self.join(0.002) or threading.Thread.is_alive(self)
    # Its threads run one at a time, and change over faster on one core.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="explore many more schedules")


@pytest.fixture
def long(request):
    return request.config.getoption("--long")


def pytest_runtest_setup(item):
    if item.get_closest_marker("mlir"):
        pytest.importorskip("numba_cuda_mlir")
        if lacking := item.get_closest_marker("not_under_mlir"):
            pytest.skip(f"not under numba-cuda-mlir: {lacking.args[0]}")
    if any(map(item.get_closest_marker, ("cuda", "mlir"))) and why_no_gpu():
        pytest.skip(f"needs a GPU: {why_no_gpu()}")
    if item.get_closest_marker("alone") and hasattr(item.config, "workerinput"):
        pytest.skip("needs the GPU to itself: run pytest -m alone")
    # Compiled functions pile up, until a collection that walks them all takes over a second.
    gc.collect()
    gc.freeze()


@pytest.fixture(params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in BACKENDS])
def backend(request):
    with under_mlir() if request.param == "mlir" else contextlib.nullcontext():
        yield request.param.replace("mlir", "cuda")


def pytest_generate_tests(metafunc):
    if "strategy" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only")
        names = only.args if only else ("scatter", "circular")
        metafunc.parametrize("strategy", names)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Most of the time goes on compiling, so one worker takes all that share compiled code.

    The longest groups start first.
    """
    items[:] = [
        item
        for item in items
        if not item.get_closest_marker("mlir") or item.path.parent.name in KERNEL_TESTS
    ]
    for item in items:
        given = getattr(item, "callspec", None) and item.callspec.params
        if given and given.get("backend") == "cpu" and "strategy" in given:
            item.add_marker(pytest.mark.xdist_group(given["strategy"]))
    items.sort(key=lambda item: not item.get_closest_marker("xdist_group"))


@pytest.fixture
def crowd(backend):
    """As many threads as make a quick test, and not a whole number of warps."""
    return {"cuda": 50_021, "cpu": 10_007, "simulator": 101}[backend]


@pytest.fixture
def new_heap(backend, strategy):
    """Makes heaps on the back end, and closes them after the test."""
    heaps = []

    def make(size="64MiB", **options):
        heaps.append(heap.init(size, backend=backend, strategy=strategy, **options))
        return heaps[-1]

    yield make
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HeapLeakWarning)
        for each in heaps:
            each.close()


@pytest.fixture
def h(new_heap):
    return new_heap()


@pytest.fixture(params=[False, True], ids=["plain", "debug"])
def either_heap(request, new_heap):
    return new_heap(debug=request.param)


@pytest.fixture
def tiny(new_heap, backend):
    """A heap that a crowd can fill."""
    return new_heap("1MiB" if backend == "simulator" else "4MiB", page_size=4096)


def pytest_terminal_summary(terminalreporter):
    """Add up what the explorer's tests have counted."""
    totals = collections.Counter()
    for report in terminalreporter.stats.get("passed", []):
        totals.update(dict(report.user_properties))
    for name, total in sorted(totals.items()):
        terminalreporter.write_line(f"{name}: {total:,}")
