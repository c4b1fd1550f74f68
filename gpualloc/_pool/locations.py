"""A pool's *location*: the object that does whatever differs between a GPU and the host."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, Protocol

from numba import cuda

from .._heap.heap import Heap
from .._memory import choose_backend
from .arena import Work
from .forms import Form
from .host import HostLocation
from .lease import Lease
from .reserves import Reserve

_MEMORIES = ("device", "pinned", "managed", "host")


class Location(Protocol):
    device: int | None
    default_stream: int | None
    """The default stream's number, or None if each thread has its own default stream."""
    require_usable: Callable[[], None]

    def new_reserve(self, memory: str, joined: bool) -> Reserve:
        """Make an empty reserve. With `joined`, its pieces lie side by side if that is possible."""

    def expect_any_stream(self) -> None:
        """Say that streams of which the pool is not told may work on its memory."""

    def empty_idle_caches(self) -> None: ...
    def new_work(self) -> Work: ...
    def share_of_free(self, share: Fraction) -> int: ...
    def number_of(self, stream: Any) -> int: ...
    def wrap(self, form: Form, lease: Lease, stream: Any) -> Any: ...
    def zero(self, address: int, nbytes: int, stream: Any) -> None: ...


def settle_memory(memory: str, overflow: str | None, heap: Heap | None) -> str:
    """Check that a pool's arguments go together, and return the memory that it will use."""
    if memory not in _MEMORIES:
        raise ValueError(f"memory must be 'device', 'pinned', 'managed' or 'host', not {memory!r}")
    if overflow not in (None, "pinned"):
        raise ValueError(f"overflow must be None or 'pinned', not {overflow!r}")
    if heap is not None:
        if not isinstance(heap, Heap):
            raise TypeError(f"heap must be a gpualloc.Heap, not {type(heap).__name__}")
        if memory != "device" and (memory != "host" or heap.backend == "cuda"):
            raise ValueError(f"memory={memory!r} cannot come from a {heap.backend!r} heap")
        memory = "host" if heap.backend == "cpu" else memory
    if overflow and memory in ("pinned", "host"):
        raise ValueError(f"overflow='pinned' is for a GPU's memory, not for {memory} memory")
    return memory


def location_for(memory: str, heap: Heap | None) -> Location:
    if memory == "host" or choose_backend(None) == "simulator":
        return HostLocation(as_device_arrays=memory == "device")
    from .gpu import GpuLocation, MappedLocation

    if heap is not None:
        with cuda.gpus[heap.device]:
            return GpuLocation()
    return GpuLocation() if memory == "device" else MappedLocation(memory)
