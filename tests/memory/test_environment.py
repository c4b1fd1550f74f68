"""What a user sees when the machine lacks something."""

import json
import sys

import numpy as np
import pytest
from cuda.bindings import driver
from threads import python

import gpualloc.cupy
from gpualloc import NoDeviceError, Pool, heap
from gpualloc._cli import info
from gpualloc._cli.command import main


def test_importing_touches_neither_the_driver_nor_a_gpu():
    loaded = "print('libcuda.so' in open('/proc/self/maps').read())"
    done = python("-c", "import gpualloc.cupy, gpualloc.numba; gpualloc.numba.install(); " + loaded)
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
    with pytest.raises(NoDeviceError, match=f"{cause}.*memory='host'"):
        Pool()
    found = info.collect("")
    assert (found["cards"], found["backends"]) == ([], ["cpu", "simulator"])
    assert cause in info.as_text(found)


def test_with_no_visible_gpu_the_real_driver_gives_that_error():
    done = python("-c", "import gpualloc; gpualloc.heap.init('1GiB')", CUDA_VISIBLE_DEVICES="")
    assert "NoDeviceError" in done.stderr.splitlines()[-1]


_WITHOUT_ROW_STACK = """
import numpy as np, numba.np.arrayobj
vars(np).pop("row_stack", None)
np.__all__ = [name for name in np.__all__ if name != "row_stack"]
import gpualloc
from numba import cuda, types
assert not hasattr(np, "row_stack")
print(cuda.compile_ptx(lambda a: None, (types.int64[::1],), cc=(9, 0))[0])
"""


def test_numba_cuda_compiles_with_a_numpy_that_has_no_row_stack():
    done = python("-c", _WITHOUT_ROW_STACK, NUMBA_ENABLE_CUDASIM="0")
    assert ".visible .entry" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("versions", "causes"),
    [
        (
            {
                "CUDA driver": "13.0",
                "cuda-bindings": "13.5.1",
                "NVRTC": "13.0",
                "nvJitLink": "13.1",
            },
            [],
        ),
        ({"CUDA driver": "12.8", "cuda-bindings": "13.0.1"}, ["gpualloc[cu12]"]),
        ({"NVRTC": "12.10", "nvJitLink": "12.9"}, ["nvidia-nvjitlink>=12.10"]),
    ],
)
def test_parts_of_cuda_that_clash_are_named_with_the_cure(versions, causes):
    for cause, problem in zip(causes, info.clashes(versions), strict=True):
        assert cause in problem


def test_info_without_a_gpu_says_what_is_missing(monkeypatch, capsys):
    monkeypatch.setattr(driver, "cuInit", _no_library)
    assert main(["info", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["versions"]["numpy"] == np.__version__
    assert found["problems"] == ["No NVIDIA driver was found"]


@pytest.mark.cuda
@pytest.mark.alone
def test_info_gives_each_cards_memory_and_a_heap_that_fits(capsys):
    assert main(["info", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    card = found["cards"][0]
    assert (found["backends"][0], found["problems"]) == ("cuda", [])
    assert card["total_bytes"] > card["free_bytes"] > card["largest_heap_bytes"]
    assert card["context_bytes"] > card["granularity_bytes"] > card["smallest_allocation_bytes"] > 0
    assert card["name"] in info.as_text(found)
    heap.init(card["largest_heap_bytes"]).close()


def test_the_cupy_allocator_names_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    pytest.raises(ModuleNotFoundError, gpualloc.cupy.allocator).match("pip install cupy-cuda13x")
    pytest.raises(ValueError, gpualloc.cupy.allocator, Pool(memory="host")).match("GPU can reach")


_WITH_AN_OLD_LINKER = """
import sys
from cuda.bindings import nvjitlink
from gpualloc._cli.command import main
from gpualloc._compiler.link import gpu_units

def refuse(*_, **__):
    raise nvjitlink.nvJitLinkError(nvjitlink.Result.ERROR_OUTDATED_LIBRARY)

gpu_units.Linker, nvjitlink.version = refuse, lambda: (12, 8)
main(["info"])
sys.exit(main(["warm", "--backend", "cuda", "--capability", "9.0"]))
"""


def test_a_compiler_that_is_newer_than_the_linker_is_named_with_the_cure(tmp_path):
    variables = {"NUMBA_ENABLE_CUDASIM": "0", "GPUALLOC_CACHE_DIR": str(tmp_path)}
    done = python("-c", _WITH_AN_OLD_LINKER, **variables)
    for text in (done.stdout, done.stderr):
        assert "newer than the linker, nvJitLink 12.8" in text and "pip install 'nvidia-" in text
