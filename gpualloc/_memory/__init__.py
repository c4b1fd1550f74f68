"""The memory behind a heap, on the GPU or on the host, and how the host reaches it."""

import enum
import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from fractions import Fraction
from typing import Any, Protocol, TypeVar

import numpy as np
from numba import config
from numpy.typing import NDArray

from .._base.interrupts import finish
from .._base.sizes import integer
from .._compiler.link.tasks import Argument
from .._compiler.values.handles import KernelArgument
from .space import Space

T = TypeVar("T")
DEFAULT_STREAM = 0
"""The number of the stream that every thread uses unless it names another."""

PATIENCE_SECONDS = 5.0
"""How long a kernel waits for the host to grow its heap."""

Work = Callable[[Any, int], int]
"""A task of a handle and a value."""
Ints = NDArray[np.int64]


class Located:
    """An array and its address. The array's object is made late, while the GPU is at work."""

    def __init__(self, make_array: Callable[[], Any], address: int) -> None:
        self._make_array, self.address = make_array, address

    @functools.cached_property
    def array(self) -> Any:
        """It has a NumPy array's shape, strides and dtype. Either this or it keeps the memory."""
        return self._make_array()


SMALLEST_ROOM = 1 << 16


class Room(Protocol):
    """Memory for a result, which lasts as long as this or an array over it."""

    address: int
    size: int

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any: ...


class Access(Protocol):
    """Reads, writes and calls, in order.

    `zero` and `each` may still be running when they return, but not after the access has ended.
    """

    lanes: int
    """How many consecutive indices of `each` run together as a warp."""
    tray: Any
    """At least that many words, and at least 8, which both the host and tasks can reach."""
    tray_address: int
    processors: int
    """The GPU's multiprocessors, or 1."""
    device: int | None
    is_queued: bool
    """Whether the work is left to run after the access has ended, so that nothing can be read."""

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]: ...
    def read_words(self, address: int, count: int) -> list[int]:
        """A few 64-bit words."""

    def write(self, address: int, data: NDArray[Any]) -> None: ...
    def zero(self, address: int, nbytes: int) -> None: ...
    def repeat(self, address: int, stride: int, count: int, word: int) -> None:
        """Write one 64-bit word, which is not negative, at each of `count` addresses."""

    def map(self, function: Work, heap: KernelArgument, values: Ints) -> Ints:
        """Run a task on each value, in any order or at once."""

    def map_tray(self, function: Work, heap: KernelArgument, count: int) -> None:
        """Start a task that replaces the tray's first words. It needs no free memory."""

    def each(self, task: Callable[..., None], n: int, *args: Argument) -> None:
        """Start the task `task(i, *args)` for every i below n. A heap is passed as its handle."""

    def wait(self) -> None: ...
    def uninterrupted(self, work: Callable[[], T]) -> T:
        """As the function of that name, for work that uses this access."""

    def new_bytes(self, nbytes: int) -> int:
        """The address of memory outside the heap, where the heap lives, until the access ends."""

    def scratch(self, nbytes: int) -> int:
        """As `new_bytes`, but quicker, for a few bytes that last until the next call of this."""

    def drop_spares(self) -> None:
        """Give back the memory that is kept for later results."""

    def empty_idle_caches(self) -> None:
        """Make room where the heap lives, also in other libraries. It waits for all streams."""

    def new_room(self, nbytes: int, only_if_idle: bool = False) -> Room | None:
        """With `only_if_idle`, it is None unless such memory is at hand, or is small."""

    def new_result(self, length: int, dtype: np.dtype[Any]) -> Located:
        """A 1-d array there, to be given to the user."""

    def locate(self, given: Any) -> Located:
        """An array where the heap's tasks can read it, or a copy that lasts as `new_bytes` do."""

    def wait_for_array(self, given: Any) -> None:
        """With a stream of its own, wait also for the one that a GPU's array names, if any."""

    def reaches(self, given: Any) -> bool:
        """Whether the array lies where the heap does."""


class Call:
    """One run of a task on a value, which is made at most once however often it is interrupted.

    The task must never return the value itself.
    """

    def __init__(self, function: Work, value: int, by_warp: bool = False) -> None:
        self._function, self._value, self._by_warp = function, value, by_warp
        self.result: int | None = None

    def make(self, memory: Access, heap: KernelArgument) -> int:
        if self.result is None:
            words, lanes = memory.tray, memory.lanes if self._by_warp else 1
            words[:lanes] = [self._value] * lanes
            try:
                memory.map_tray(self._function, heap, lanes)
                memory.wait()
                self.result = words[0]
            except BaseException:
                finish(memory.wait)
                self.result = None if words[0] == self._value else words[0]
                raise
        return self.result


class Entry(enum.Enum):
    """How an access waits for the work in flight, which is on the given stream or else on all."""

    PLAIN = enum.auto()
    AHEAD = enum.auto()
    """The GPU may do the waiting, so that the host can queue its work meanwhile."""
    CAPTURABLE = enum.auto()
    """If the stream is capturing a graph, nothing is waited for and the work is captured."""
    QUEUED = enum.auto()
    """Nothing is waited for, before or after, and the work can be captured."""
    QUEUED_LAST = enum.auto()
    """As QUEUED, but unless it is captured, the GPU starts the work after all that is in flight."""


def current_stream_of(array: Any) -> Any:
    """The stream on which the array's own library would work now."""
    library = type(array).__module__.partition(".")[0]
    if library == "cupy":
        return sys.modules[library].cuda.get_current_stream().ptr
    if library == "torch" and array.is_cuda:
        return sys.modules[library].cuda.current_stream(array.device).cuda_stream
    return getattr(array, "stream", None) or DEFAULT_STREAM


class Memory(Protocol):
    """An allocation, given back when the last reference to it goes."""

    address: int

    def access(
        self,
        stream: Any,
        entry: Entry = Entry.PLAIN,
        all_streams: bool = False,
        afterwards: Callable[[], None] = ...,
    ) -> AbstractContextManager[Access]:
        """Wait for work in flight. `afterwards` is called if the access ends well, and waited."""

    def can_wait(self, seconds: float | None = None) -> bool:
        """Whether waiting for all streams would spoil no capture, and take no longer than this."""

    def require_closable(self) -> None: ...
    def require_usable_by_kernels(self) -> None: ...
    def view(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any: ...


class Source(Protocol):
    """Where allocations come from."""

    device: int | None

    @property
    def patience(self) -> float:
        """The seconds that a kernel may wait for the host."""

    def share_of_free(self, share: Fraction) -> int: ...
    def empty_idle_caches(self) -> None: ...
    def why_it_cannot_grow(self) -> str:
        """It is empty where a heap can."""

    def largest_size(self) -> int:
        """The most that a heap could ever get here."""

    def reserve(self, nbytes: int) -> Memory: ...
    def reserve_space(self, nbytes: int) -> tuple[Memory, Space]:
        """Addresses with no memory behind them yet. The space is closed when the memory goes."""


def choose_backend(backend: str | None) -> str:
    simulating = bool(config.ENABLE_CUDASIM)
    if backend is None:
        return "simulator" if simulating else "cuda"
    if backend not in ("cuda", "cpu", "simulator"):
        raise ValueError(f"backend must be 'cuda', 'cpu' or 'simulator', not {backend!r}")
    if backend == "simulator" and not simulating:
        raise ValueError("backend='simulator' needs NUMBA_ENABLE_CUDASIM=1 before Numba's import")
    if backend == "cuda" and simulating:
        raise ValueError("backend='cuda' cannot be used while NUMBA_ENABLE_CUDASIM=1 is set")
    return backend


def source_for(backend: str, device: int | None) -> Source:
    if device is not None:
        device = integer(device, "device")
    if backend == "cuda":
        from .gpu import Card

        return Card(device)
    if device is not None and (backend == "cpu" or device != 0):
        raise ValueError(f"device={device} has no meaning with backend={backend!r}")
    from .host import HostSource

    return HostSource(compiled=backend == "cpu")
