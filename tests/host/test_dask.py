"""A heap on each Dask worker."""

import importlib
import pickle
import sys

import distributed
import numpy as np
import pytest
from scipy import sparse
from threads import default_backend, on_the_default_backend

import gpualloc.dask
from gpualloc import GpuAllocError, HeapClosedError, heap
from gpualloc.dask import HeapPlugin, worker_heap
from kernels import partitioned_product, sparse_product

BACKEND = default_backend()
pytestmark = on_the_default_backend()


def _cluster(**options):
    return distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None, **options)


@pytest.fixture
def client():
    with _cluster(processes=False) as client:
        yield client


@pytest.mark.slow
@pytest.mark.xdist_group("examples")
def test_a_partitioned_program_matches_one_process_though_a_worker_restarts_midway():
    a = sparse_product.skewed_matrix(3000)
    with heap.init("64MiB", backend=BACKEND) as h:
        expected = sparse_product.multiply_matrices(h, a, a)
    tasks = partitioned_product.tasks(a, a, 8)
    with _cluster() as client:
        client.register_plugin(HeapPlugin("64MiB", backend=BACKEND))
        doomed, other = gpualloc.dask.occupancy(client)
        early = client.compute(tasks[:2], workers=doomed, allow_other_workers=True)
        early += client.compute(tasks[2:4], workers=other)
        distributed.wait(early)
        assert client.has_what([doomed])[doomed]
        client.restart_workers([doomed])
        (restarted,) = set(gpualloc.dask.occupancy(client)) - {other}
        late = client.compute(tasks[4:], workers=restarted)
        found = sparse.vstack(client.gather(early + late), "csr")
        assert restarted != doomed
        assert [now.live_blocks for now in gpualloc.dask.occupancy().values()] == [0, 0]
    for part in ("indptr", "indices", "data"):
        assert np.array_equal(getattr(found, part), getattr(expected, part))


def _allocate(nbytes):
    worker_heap().malloc(nbytes)
    return worker_heap().strategy


def test_each_worker_has_a_heap_of_its_own_also_one_that_joins_later(client):
    client.register_plugin(HeapPlugin("4MiB", backend=BACKEND, strategy="circular"))
    client.cluster.scale(3)
    client.wait_for_workers(3)
    sizes = dict(zip(client.nthreads(), (16, 32, 48), strict=True))
    for address, nbytes in sizes.items():
        assert client.submit(_allocate, nbytes, workers=address).result() == "circular"
    assert {at: now.used_bytes for at, now in gpualloc.dask.occupancy(client).items()} == sizes


def test_a_workers_heap_needs_no_size(client):
    client.register_plugin(HeapPlugin(backend=BACKEND))
    client.submit(_allocate, 100 << 20).result()
    small, large = sorted(now.size for now in gpualloc.dask.occupancy(client).values())
    assert small <= 64 << 20 < 100 << 20 < large


def test_a_new_plugin_closes_the_old_heaps_and_none_is_a_clear_error(client):
    held = []
    for size in ("2MiB", "3MiB"):
        client.register_plugin(HeapPlugin(size, backend=BACKEND))
        held += map(gpualloc.dask._heap_of, client.cluster.workers.values())
    assert [(h.size >> 20, h.closed) for h in held] == [(2, True)] * 2 + [(3, False)] * 2
    client.unregister_worker_plugin("gpualloc")
    pytest.raises(HeapClosedError, held[-1].occupancy)
    for use in (client.submit(_allocate, 16).result, gpualloc.dask.occupancy):
        pytest.raises(GpuAllocError, use).match(r"has no heap.*register_plugin")


def test_bad_arguments_and_a_call_outside_a_task_are_named(client):
    pytest.raises(ValueError, HeapPlugin, "1,5GB").match("comma")
    pytest.raises(TypeError, HeapPlugin, "1GiB", stratgy="circular").match("stratgy")
    plugin = HeapPlugin("1KiB", backend=BACKEND)
    pytest.raises(ValueError, client.register_plugin, plugin).match("at least 1 MiB")
    pytest.raises(GpuAllocError, worker_heap).match("only in a task")


def _raise(error):
    raise error("the cause")


def test_every_error_reaches_the_client_as_itself(client):
    for error in GpuAllocError.__subclasses__():
        pytest.raises(error, client.submit(_raise, error).result).match("^the cause$")


def test_a_heap_cannot_travel(client):
    with heap.init("1MiB", backend=BACKEND) as h:
        pytest.raises(TypeError, pickle.dumps, h).match("cannot be pickled")
        with pytest.raises(TypeError) as error:
            client.submit(repr, h).result()
    assert "cannot be pickled" in str(error.getrepr(style="short"))


def test_a_missing_dask_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "gpualloc.dask")
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'gpualloc\[dask\]'"):
        importlib.import_module("gpualloc.dask")
