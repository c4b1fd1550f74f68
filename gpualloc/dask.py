"""A heap on each Dask worker: `client.register_plugin(HeapPlugin())`."""

import asyncio
import inspect
from typing import Any

from ._base.errors import GpuAllocError
from ._base.optional import optional
from ._core.occupancy import Occupancy
from ._engine.keepers import check_sizes
from ._heap.heap import Heap
from ._memory.driver import make_current

__all__ = ["HeapPlugin", "occupancy", "worker_heap"]

_distributed = optional("distributed", "gpualloc.dask", "'gpualloc[dask]'")


class HeapPlugin(_distributed.WorkerPlugin):  # type: ignore[name-defined,misc]
    """A plugin that gives each Dask worker a heap, even a worker that joins or restarts later.

    Pass it to `client.register_plugin`, and call `worker_heap()` in tasks. Registering another
    closes the heaps of the first, and so does `client.unregister_worker_plugin("gpualloc")`.

    Args:
        size: The size of each worker's heap, as `Heap` takes it. A share such as "80%" is of the
            memory that is free on that worker. With none, each heap grows as it needs to.
        **init_arguments: The other arguments of `Heap`. Their values are checked on the workers.

    Raises:
        TypeError: `Heap` has no such argument, or `size` has the wrong type.
        ValueError: `size` is negative, or its text is unclear.
    """

    name = "gpualloc"

    def __init__(self, size: int | str | None = None, **init_arguments: Any) -> None:
        # Check the arguments here, since the cluster may not yet have a worker to refuse them.
        inspect.signature(Heap).bind(size, **init_arguments)
        check_sizes(size, init_arguments.get("max_size"))
        self._size, self._arguments = size, init_arguments
        self._heap: Heap | None = None

    def setup(self, worker: Any) -> None:
        """Make the heap. Dask calls this on each `worker`'s own copy of the plugin."""
        self._heap = Heap(self._size, **self._arguments)

    def teardown(self, worker: Any) -> None:
        """Close the heap. Dask calls this when `worker` closes or the plugin is removed."""
        if self._heap is not None:
            self._heap.close()


def worker_heap() -> Heap:
    """Inside a task, find the heap of the worker that runs it, and make that heap's GPU current.

    Return copies from a task: an address means nothing in another process, and a restart empties
    the heap.

    Returns:
        The `Heap`, which all the worker's tasks share.

    Raises:
        GpuAllocError: The caller is not a task on a Dask worker, or the worker has no heap.
    """
    try:
        worker = _distributed.get_worker()
    except ValueError:
        raise GpuAllocError("worker_heap() works only in a task on a Dask worker") from None
    heap = _heap_of(worker)
    if heap.device is not None:
        make_current(heap.device)  # each of the worker's threads has its own current GPU
    return heap


def occupancy(client: Any = None) -> dict[str, Occupancy]:
    """Count what each worker's heap holds now.

    Args:
        client: A `distributed.Client`. The default is the current one. If it is asynchronous,
            await the result.

    Returns:
        A dict from each worker's address to its heap's `Occupancy`.

    Raises:
        GpuAllocError: A worker has no heap.
    """
    found: dict[str, Occupancy] = (client or _distributed.get_client()).run(_occupancy_of)
    return found


async def _occupancy_of(dask_worker: Any) -> Occupancy:
    """Run in a thread, so that waiting for kernels does not block the worker's event loop."""
    return await asyncio.to_thread(_heap_of(dask_worker).occupancy)


def _heap_of(worker: Any) -> Heap:
    plugins = (plugin for plugin in worker.plugins.values() if isinstance(plugin, HeapPlugin))
    for plugin in plugins:
        if plugin._heap is not None:
            return plugin._heap
    raise GpuAllocError(
        f"the worker at {worker.address} has no heap. Call "
        "client.register_plugin(HeapPlugin()), or see the worker's log for why that failed"
    )
