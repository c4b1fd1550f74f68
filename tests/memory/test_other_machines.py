"""What differs on machines that the tests do not run on, with their files and drivers faked."""

import contextlib
import ctypes
from types import SimpleNamespace
from unittest import mock

import numba
import numpy as np
import pytest
from cuda.bindings import driver
from threads import malloc

if numba.config.ENABLE_CUDASIM:
    pytest.skip("the simulator has no driver", allow_module_level=True)

import gpualloc as ga
from gpualloc._memory import gauges, gpu, gpu_backings, host
from gpualloc._memory.driver import free_and_total_bytes
from gpualloc._memory.gauges import free_host_bytes
from gpualloc._pool.gpu import MappedLocation

_OK = driver.CUresult.CUDA_SUCCESS
_V2 = {"memory.max": "9000", "memory.stat": "anon 1000\nfile 5000\n"}
_V1 = {"memory.limit_in_bytes": "9000", "memory.stat": "rss 7\ntotal_rss 1000\n"}


@pytest.mark.parametrize(
    ("groups", "folder", "files"),
    [
        ("0::/", "", _V2),
        ("0::/jobs/7/step", "jobs/7", _V2),
        ("5:cpu,cpuacct:/x\n4:memory:/docker/abc", "memory", _V1),
        ("4:memory:/slurm/job_7/step\n0::/", "memory/slurm/job_7", _V1),
    ],
)
def test_a_containers_or_a_jobs_memory_limit_is_kept(tmp_path, groups, folder, files):
    files = {f"sys/fs/cgroup/{folder}/{name}": text for name, text in files.items()}
    assert free_host_bytes(tmp_path) > 1 << 20
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    native = gauges.new_gauges(tmp_path)
    assert free_host_bytes(tmp_path) == gauges.read_gauges(native.address) == 8000


def _driver_returns(monkeypatch, **results):
    for name, result in results.items():
        answer = result if callable(result) else lambda *_, result=result: (_OK, *result)
        monkeypatch.setattr(driver, name, answer)


@pytest.mark.parametrize(("is_integrated", "free"), [(0, 1000), (1, 6000)])
def test_an_integrated_gpu_counts_what_the_host_can_reclaim(monkeypatch, is_integrated, free):
    monkeypatch.setattr("gpualloc._memory.driver.free_host_bytes", lambda: 6000)
    _driver_returns(
        monkeypatch,
        cuMemGetInfo=(1000, 8000),
        cuCtxGetDevice=(0,),
        cuDeviceGetAttribute=(is_integrated,),
    )
    assert free_and_total_bytes() == (free, 8000)


def _attributes(monkeypatch, **values):
    """Any other is 1."""
    known = {
        getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{n}"): v for n, v in values.items()
    }
    _driver_returns(
        monkeypatch,
        cuCtxGetDevice=(0,),
        cuDeviceGetAttribute=lambda which, _: (_OK, known.get(which, 1)),
    )


def test_mapped_memory_is_aligned_and_open_to_the_gpus_that_can_reach_it(monkeypatch):
    granted, function = [], ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)

    def set_access(address, nbytes, access, count, _):
        granted.append(ctypes.c_int32.from_address(access + 4).value)
        return int(driver.CUresult.CUDA_ERROR_TOO_MANY_PEERS if granted[-1] == 0 else _OK)

    functions = {b"cuMemSetAccess": function(set_access), None: function(lambda *_: 0)}

    def address_of(name, version, flags):
        return _OK, ctypes.cast(functions.get(name, functions[None]), ctypes.c_void_p).value, 0

    for name, result in (("count_devices", 4), ("mapping_granule", 32), ("when_collected", None)):
        monkeypatch.setattr(gpu_backings, name, mock.Mock(return_value=result))
    monkeypatch.setattr(gpu_backings, "free_and_total_bytes", lambda: (8, 8))
    _attributes(monkeypatch)
    _driver_returns(
        monkeypatch,
        cuDeviceCanAccessPeer=lambda peer, own: (_OK, peer != 2),
        cuMemAddressReserve=lambda nbytes, alignment, *_: (_OK, 3 * (alignment or 8)),
        cuDriverGetVersion=(12040,),
        cuGetProcAddress=address_of,
    )
    card = SimpleNamespace(number=1, handle=0, current=contextlib.nullcontext)
    memory = gpu_backings.DeviceRange(card)
    assert memory.addresses.start % 32 == 0 and memory.map(96, 32)
    assert granted == [1, 0, 3]


@pytest.fixture
def card():
    made = object.__new__(gpu.Card)
    made.device, made._on_the_card = 0, lambda work: work()
    return made


def test_under_a_displays_watchdog_both_waits_end_before_it_fires(monkeypatch, card):
    _attributes(monkeypatch, KERNEL_EXEC_TIMEOUT=0)
    assert card.patience == 5
    _attributes(monkeypatch, KERNEL_EXEC_TIMEOUT=1)
    assert 0 < 2 * card.patience < 2


@pytest.mark.cpu
@pytest.mark.parametrize(("sizes", "size"), [({}, 96 << 20), ({"max_size": "8MiB"}, 8 << 20)])
def test_a_gpu_that_cannot_map_memory_gets_a_fixed_heap_that_says_so(
    monkeypatch, card, sizes, size
):
    _attributes(monkeypatch)
    assert not card.why_it_cannot_grow()
    _attributes(monkeypatch, VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED=0)
    monkeypatch.setattr(host.HostSource, "why_it_cannot_grow", lambda _: card.why_it_cannot_grow())
    monkeypatch.setattr(host, "free_host_bytes", lambda: 192 << 20)
    with pytest.warns(RuntimeWarning, match="cannot map memory.*is fixed at"):
        h = ga.heap.init(backend="cpu", **sizes)
    assert h.size == h.max_size == size and malloc(h, [64, size]).astype(bool).tolist() == [1, 0]
    for call in (h.check, lambda: h.malloc(size), lambda: h.grow(2 * size)):
        pytest.raises(ga.HeapExhaustedError, call).match("vGPU")


@pytest.mark.parametrize("is_shared", [0, 1])
def test_the_host_zeroes_managed_memory_only_where_kernels_cannot_forbid_it(monkeypatch, is_shared):
    calls, data = [], np.ones(8, np.uint8)
    _attributes(monkeypatch, CONCURRENT_MANAGED_ACCESS=is_shared)
    _driver_returns(
        monkeypatch,
        cuStreamIsCapturing=(driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE,),
        cuMemsetD8Async=lambda *_: calls.append("zero") or (_OK,),
        cuStreamSynchronize=lambda _: calls.append("wait") or (_OK,),
    )
    place, place_gpu = object.__new__(MappedLocation), object.__new__(gpu.Gpu)
    place_gpu.current, place_gpu.has_one_default_stream = contextlib.nullcontext, True
    place._memory, place.gpu = "managed", place_gpu
    place.zero(data.ctypes.data, data.nbytes, None)
    assert (calls, data.any()) == (([], False) if is_shared else (["zero", "wait"], True))
