"""What a user sees when the machine lacks something."""

import numpy as np
import pytest
from cuda.bindings import driver
from threads import python

from gpualloc import GpuAllocError, NoDeviceError, heap


def test_importing_touches_neither_the_driver_nor_a_gpu():
    done = python("-c", "import gpualloc; print('libcuda.so' in open('/proc/self/maps').read())")
    assert (done.stdout, done.stderr) == ("False\n", "")


def _no_library(flags):
    raise RuntimeError("Failed to dlopen libcuda.so.1")


@pytest.mark.parametrize(
    ("start_driver", "cause"),
    [
        (_no_library, "No NVIDIA driver"),
        (lambda flags: (driver.CUresult.CUDA_ERROR_NO_DEVICE,), "sees no GPU"),
        (lambda flags: (driver.CUresult.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,), "DRIVER_MISMATCH"),
    ],
)
def test_a_missing_gpu_names_the_cause_and_the_other_ways(monkeypatch, start_driver, cause):
    monkeypatch.setattr(driver, "cuInit", start_driver)
    with pytest.raises(NoDeviceError, match=f"{cause}.*backend='cpu'.*NUMBA_ENABLE_CUDASIM=1"):
        heap.init("1GiB")


def test_with_no_visible_gpu_the_real_driver_gives_that_error():
    done = python("-c", "import gpualloc; gpualloc.heap.init('1GiB')", CUDA_VISIBLE_DEVICES="")
    assert "NoDeviceError" in done.stderr.splitlines()[-1]


def test_a_numpy_that_numba_cuda_cannot_use_is_named(monkeypatch):
    monkeypatch.setattr("gpualloc._memory.gpu.count_devices", lambda: 1)
    monkeypatch.setattr("gpualloc._memory.driver._numba_cuda_version", lambda: (0, 30, 4))
    monkeypatch.setattr(np, "__version__", "2.5.0")
    monkeypatch.delattr(np, "row_stack")
    with pytest.raises(GpuAllocError, match=r"NumPy 2\.5\.0.*pip install 'numpy<2\.5'"):
        heap.init("1GiB")
