"""The one allocation behind a heap, on the GPU or on the host, and how the host reaches it."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import config
from numpy.typing import NDArray

from .._base.sizes import integer
from .._compiler.handle_type import KernelArgument

DEFAULT_STREAM = 0
"""The number of the stream that every thread uses unless it names another."""

Work = Callable[[Any, int], int]
"""A device function of a handle and a value."""
Ints = NDArray[np.int64]


class Csr(NamedTuple):
    offsets: Any
    values: Any
    offsets_address: int
    values_address: int


class Access(Protocol):
    """Reads, writes and calls, in order. Each is finished when it returns, but for `each`
    and `new_csr`."""

    lanes: int
    """How many threads of `each` can gain by sharing one copy."""

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]: ...
    def write(self, address: int, data: NDArray[Any]) -> None: ...
    def zero(self, address: int, nbytes: int) -> None: ...
    def repeat(self, address: int, stride: int, count: int, word: int) -> None:
        """Write one 64-bit word, which is not negative, at each of `count` addresses."""

    def call(self, function: Work, heap: KernelArgument, value: int, spare: int) -> int:
        """Run a device function once. It needs no memory but the word at `spare`."""

    def map(self, function: Work, heap: KernelArgument, values: Ints) -> Ints:
        """As `call` for each value, in any order or at once."""

    def each(self, body: Callable[..., None], n: int, *args: Any) -> None:
        """Start `body(i, *args)` for every i below n."""

    def wait(self) -> None: ...
    def new_bytes(self, nbytes: int) -> tuple[Any, int]:
        """Memory outside the heap, where the heap lives: what keeps it, and its address."""

    def new_csr(
        self, length: Callable[..., int], rows: int, dtype: np.dtype[Any], *args: int
    ) -> Csr:
        """Offsets and room for values there. `length(row, *args)` is a device function."""

    def adopt(self, given: Any) -> Any:
        """A Numba device array where `each` can use it as one, else a NumPy array."""


class Memory(Protocol):
    """An allocation, given back when the last reference to it goes."""

    address: int

    def access(self, stream: Any) -> Any:
        """A context manager that waits for work in flight, and yields an `Access`."""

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
