"""What differs on machines that the tests do not run on, with their files and drivers faked."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import pytest
from cuda.bindings import driver

from gpualloc._memory import gpu_backings
from gpualloc._memory.driver import free_and_total_bytes
from gpualloc._memory.host import free_host_bytes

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
    assert free_host_bytes(tmp_path) == 8000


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


def test_a_growing_pool_is_open_to_the_gpus_that_can_reach_it(monkeypatch):
    granted = []

    def set_access(address, nbytes, accesses, count):
        granted.extend(access.location.id for access in accesses)
        return (driver.CUresult.CUDA_ERROR_TOO_MANY_PEERS if granted[-1] == 0 else _OK,)

    for name, result in (("count_devices", 4), ("mapping_granule", 2), ("when_collected", None)):
        monkeypatch.setattr(gpu_backings, name, mock.Mock(return_value=result))
    monkeypatch.setattr(gpu_backings, "free_and_total_bytes", lambda: (8, 8))
    _driver_returns(
        monkeypatch,
        cuDeviceCanAccessPeer=lambda peer, own: (_OK, peer != 2),
        cuMemAddressReserve=(64,),
        cuMemCreate=(1,),
        cuMemMap=(),
        cuMemRelease=(),
        cuMemSetAccess=set_access,
    )
    gpu = SimpleNamespace(number=1, current=contextlib.nullcontext)
    assert gpu_backings.DeviceRange(gpu).map(64, 2)
    assert granted == [1, 0, 3]
