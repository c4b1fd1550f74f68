"""The one allocation behind a heap, on the GPU or on the host, and how the host reaches it."""

import functools
from collections.abc import Callable
from fractions import Fraction
from typing import Any, Protocol

import numpy as np
from numba import config
from numpy.typing import NDArray

from .._base.sizes import integer
from .._compiler.handle_type import KernelArgument

DEFAULT_STREAM = 0
"""The number of the stream that every thread uses unless it names another."""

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


class Access(Protocol):
    """Reads, writes and calls, in order.

    `zero` and `each` may still be running when they return, but not after the access has ended.
    """

    lanes: int
    """How many consecutive indices of `each` run together as a warp."""

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]: ...
    def read_words(self, address: int, count: int) -> list[int]:
        """A few 64-bit words."""

    def write(self, address: int, data: NDArray[Any]) -> None: ...
    def zero(self, address: int, nbytes: int) -> None: ...
    def repeat(self, address: int, stride: int, count: int, word: int) -> None:
        """Write one 64-bit word, which is not negative, at each of `count` addresses."""

    def call(self, function: Work, heap: KernelArgument, value: int, by_warp: bool = False) -> int:
        """Run a task once, on one lane or on all of a warp's. It needs no free memory."""

    def map(self, function: Work, heap: KernelArgument, values: Ints) -> Ints:
        """As `call` for each value, in any order or at once."""

    def each(self, task: Callable[..., None], n: int, *args: int | KernelArgument) -> None:
        """Start the task `task(i, *args)` for every i below n. A heap is passed as its handle."""

    def wait(self) -> None: ...
    def new_bytes(self, nbytes: int) -> tuple[Any, int]:
        """Memory outside the heap, where the heap lives: what keeps it, and its address."""

    def scratch(self, nbytes: int) -> int:
        """The address of such memory, which lasts until the next call of this."""

    def new_result(self, length: int, dtype: np.dtype[Any]) -> Located:
        """A 1-d array there, to be given to the user."""

    def locate(self, given: Any) -> Located:
        """An array, or a copy of it, where the heap's tasks can read it."""

    def reaches(self, given: Any) -> bool:
        """Whether `locate` needs no copy for this array."""


class Memory(Protocol):
    """An allocation, given back when the last reference to it goes."""

    address: int

    def access(self, stream: Any, ahead: bool = False) -> Any:
        """A context manager that waits for work in flight, and yields an `Access`.

        With `ahead` the GPU may do that waiting, so that the host can queue its work meanwhile.
        """

    def require_usable_by_kernels(self) -> None: ...
    def view(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any: ...


class Source(Protocol):
    """Where allocations come from."""

    device: int | None

    def share_of_free(self, share: Fraction) -> int: ...
    def reserve(self, nbytes: int) -> Memory: ...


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
