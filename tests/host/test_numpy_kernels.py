"""heap_jit. Numba's runtime is turned on for a whole process, so GPU cases get their own."""

import numpy as np
import pytest
from numba import cuda
from threads import ROOT, python

import gpualloc as ga

_USE = """
import warnings, numpy as np, pytest, gpualloc as ga
from numba import cuda
warnings.simplefilter("ignore")

@cuda.jit(device=True)
def ramp(n):
    made = np.empty(n, np.int64)
    for k in range(n):
        made[k] = k
    return made

def total(counts, out):
    i = cuda.grid(1)
    grid, line = np.zeros((counts[i], 2), np.int32), ramp(counts[i])
    for k in range(counts[i]):
        grid[k, 0] += line[k]
    out[i] = 0
    for value in grid.flat:
        out[i] += value

def launch(kernel, counts):
    out = np.full(counts.size, -1)
    kernel[counts.size // 128, 128](counts, out)
    return out

ga.heap.init("1MiB").malloc(16)
h, other, counts = ga.heap.init("256MiB"), ga.heap.init("8MiB", debug=True), np.arange(65536) % 70
kernel, checked = ga.heap_jit(h, lto=lto)(total), ga.heap_jit(other, lto=lto)(total)
for each, heap, some in ((kernel, h, counts), (kernel, h, counts), (checked, other, counts[:512])):
    assert np.array_equal(launch(each, some), some * (some - 1) // 2)
    heap.check()
    assert heap.occupancy().live_blocks == 0

huge = np.where(np.arange(128) == 5, 2**26, 3)
assert launch(kernel, huge).tolist() == [3] * 5 + [-1] + [3] * 122
other.check()
pytest.raises(ga.HeapExhaustedError, h.check).match("^1 allocation failed")
assert (launch(kernel, np.full(128, 3)) == 3).all()
h.verify()
h.close()
pytest.raises(ga.HeapClosedError, launch, kernel, counts)
"""

_TOO_LATE = """
import gpualloc, numba.cuda
h = gpualloc.heap.init("1MiB")
numba.cuda.jit(lambda x: None)[1, 1](0)
gpualloc.heap_jit(h)
"""

_LINK_OFFLINE = """
import re, numpy as np, offline, pytest, gpualloc as ga
from numba import cuda, types
from gpualloc._compiler.link import nrt, tasks, units
from gpualloc._core import operations
from gpualloc._compiler.values.handles import KernelArgument

def kernel(out):
    out[0] = np.zeros(out[1], np.int64)[out[2]]

# The package's own kernels do not make it too late.
tasks.for_gpu(units.version_of(operations.host_free, "scatter"), (9, 0))
nrt.enable()
h = KernelArgument("cuda", "scatter", ga.heap.init("1MiB", backend="cpu")._handle)
with offline.device((9, 0)):
    ours = nrt.jit(kernel, h, operations.malloc, operations.free, {"lto": True})
for each, is_built_in in ((cuda.jit(kernel, lto=True), True), (ours, False)):
    linked = offline.linked_ptx(each, (types.int64[::1],))
    has_fence = "fence.sc.gpu" in linked or "fence.gpu.sc" in linked  # as CUDA 12 spells it
    assert (") malloc" in linked, has_fence) == (is_built_in, is_built_in)
    assert ("match.any" in linked) != is_built_in
assert re.search(r"st\\S*\\.v(2\\..64|4\\..32)", offline.nameless_ptx(kernel, (types.int64[::1],)))
cuda.config.CUDA_ENABLE_NRT = False
offline.compile_kernel(lambda out: None, (types.int64[::1],))
pytest.raises(ga.GpuAllocError, nrt.enable).match("already been compiled")
"""


@pytest.mark.cuda
@pytest.mark.parametrize("lto", [True, False])
def test_numpy_allocates_from_the_heap_and_survives_its_exhaustion(lto):
    done = python("-c", f"{lto = }{_USE}")
    assert done.returncode == 0, done.stderr


@pytest.mark.cuda
def test_turning_the_runtime_on_too_late_is_refused_with_the_cure():
    assert "set NUMBA_CUDA_ENABLE_NRT=1" in python("-c", _TOO_LATE).stderr


def test_the_heaps_functions_replace_cudas_own_at_the_link():
    done = python("-c", _LINK_OFFLINE, cwd=ROOT / "tests")
    assert done.returncode == 0, done.stderr


def test_what_cannot_work_is_named(h, backend):
    pytest.raises(TypeError, ga.heap_jit, lambda out: None).match(r"@heap_jit\(h\)")
    if backend == "cpu":
        pytest.raises(TypeError, ga.heap_jit, h).match("backend='cpu'")
    else:
        pytest.raises(ValueError, ga.heap_jit, h, cache=True).match("cache=True")
    h.close()
    pytest.raises(ga.HeapClosedError, ga.heap_jit, h)


def test_the_same_kernel_runs_in_the_simulator(h, backend):
    if backend != "simulator":
        pytest.skip("it is about the simulator")

    @ga.heap_jit(h)
    def kernel(out):
        out[cuda.grid(1)] = np.ones(cuda.grid(1)).sum()

    out = np.zeros(4)
    kernel[1, 4](out)
    assert out.tolist() == [0, 1, 2, 3]
    pytest.raises(TypeError, ga.heap_jit(h), lambda: None).match("needs an argument")
