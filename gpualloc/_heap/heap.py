"""The heap as the host sees it."""

import contextlib
import functools
import math
import warnings
import weakref
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._base import tables
from .._base.errors import GpuAllocError, HeapLeakWarning, InvalidFreeError
from .._base.interrupts import finish, locked, run_finalisers
from .._base.optional import optional
from .._base.sizes import format_size, integer, parse_size
from .._compiler.values.dtypes import array_form, element_dtype, item_dtype
from .._containers.exports.gather import gather
from .._containers.exports.inputs import on_the_host
from .._core import report
from .._core.occupancy import Occupancy, PageMap
from .._core.operations import INT64_MAX
from .._debug.keeper import DebugKeeper
from .._debug.leaks import Leaks
from .._engine.engine import Engine, HeapArgument
from .._engine.incidents import TALLIES
from .._engine.keepers import Shape, check_sizes
from .._engine.kinds import kind_name
from .._memory import choose_backend, source_for
from . import copies

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Heap(HeapArgument):
    """Memory that kernels allocate from. Pass it to them as an argument.

    With a `size` and no `max_size` the heap is fixed. Otherwise it grows whenever a request finds
    no room, also in the middle of a kernel, and no address ever moves.

    `heap.init(...)` is the same call. Each method first waits for the kernels in flight on every
    stream. Given a `stream` from Numba, CuPy, PyTorch or cuda.core, it waits for that stream alone
    and works on it, but a debug heap always waits for all. On the CPU back end nothing is waited
    for. After `close()`, the other methods raise `HeapClosedError`.

    Args:
        size: All the memory that the heap takes, bookkeeping included, and at least 1 MiB. Give
            bytes, text such as "512MiB" or "1.5 GB", or a share of the free memory such as "80%".
            A growing heap starts at this size, or at the least that holds its bookkeeping if that
            is more. By default it starts at 64 MiB.
        max_size: The most that the heap may grow to, in the same spellings. With no `size`, the
            default is all that the GPU has.
        backend: "cuda", "cpu" (for `@numba.njit` functions) or "simulator". The default is the
            simulator under NUMBA_ENABLE_CUDASIM=1, and the GPU otherwise.
        strategy: "scatter", which is fast and lock-free but rounds sizes up, or "circular", which
            is slower, rounds only to 16 bytes and cannot grow.
        page_size: The unit in which the heap divides its memory: a power of two from 4 KiB to
            4 MiB. By default it is chosen from `size`, or from `max_size`.
        debug: Whether to detect writes outside a block, writes after free and leaks, at a cost
            in time and memory.
        device: A GPU's number. The default is the current GPU.

    Raises:
        NoDeviceError: The back end is "cuda", and there is no GPU that gpualloc can use.
        HeapExhaustedError: Less than `size` is free.
        ValueError: An argument is out of range, or a size's text is unclear.
        TypeError: An argument has the wrong type.

    Example:
        with Heap() as h:
            kernel[blocks, 256](h, counts)
            h.check()  # raises if the kernel ran out of memory or freed wrongly
            print(h.occupancy())
    """

    def __init__(
        self,
        size: int | str | None = None,
        *,
        max_size: int | str | None = None,
        backend: str | None = None,
        strategy: str = "scatter",
        page_size: int | str | None = None,
        debug: bool = False,
        device: int | None = None,
    ) -> None:
        check_sizes(size, max_size)
        page_bytes = None if page_size is None else parse_size(page_size, "page_size")
        shape = Shape(size, max_size, strategy, page_bytes, debug)
        kind_name(strategy, debug, shape.grows)
        backend = choose_backend(backend)
        source = source_for(backend, device)
        self._engine = engine = Engine(shape, source, backend)
        weakref.finalize(self, engine.close, "dropped").atexit = False
        self._strategy, self._debug, self._device = strategy, bool(debug), source.device
        self._keeper, self._lock = engine.keeper, engine.lock
        super().__init__(backend, engine.argument._kind, engine.keeper.handle)

    @property
    def size(self) -> int:
        """The bytes that the heap takes now, bookkeeping included."""
        return self._engine.size

    @property
    def max_size(self) -> int:
        """The most bytes that the heap may take. On a fixed heap it is `size`."""
        return self._engine.max_size

    @property
    def backend(self) -> str:
        """Where the heap lives: "cuda", "cpu" or "simulator"."""
        return self._backend

    @property
    def strategy(self) -> str:
        """How the heap places its blocks: "scatter" or "circular"."""
        return self._strategy

    @property
    def page_size(self) -> int:
        """The bytes in a page. On a scatter heap, a block above half of this takes whole pages."""
        return self._keeper.page_size

    @property
    def device(self) -> int | None:
        """The number of the heap's GPU, or None on the CPU back end and in the simulator."""
        return self._device

    @property
    def debug(self) -> bool:
        """Whether the heap was made with `debug=True`."""
        return self._debug

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._engine.is_closed

    @locked
    def occupancy(self, *, stream: Any = None) -> Occupancy:
        """Count what the heap holds now.

        Args:
            stream: The only stream to wait for. The default is all of them.

        Returns:
            An `Occupancy`, which prints as a table.
        """
        with self._engine.access(stream) as memory:
            failures = self._engine.incidents.total(memory, report.FAILURES)
            return self._keeper.occupancy(memory, self.size, failures)

    def plot(self, *, stream: Any = None) -> "Figure":
        """Draw the heap's pages by block size and by fullness, and the bytes of each size class.

        On a debug heap, guards and freed blocks that are still in quarantine count as used.

        Args:
            stream: The only stream to wait for. The default is all of them.

        Returns:
            A matplotlib `Figure`.

        Raises:
            ModuleNotFoundError: matplotlib is missing. Install `gpualloc[plots]`.
        """
        optional("matplotlib", "Heap.plot()", "'gpualloc[plots]'")
        from .plot import draw

        return draw(self._page_map(stream), self.strategy + " debug" * self.debug, self.size)

    @locked
    def _page_map(self, stream: Any) -> PageMap:
        with self._engine.access(stream) as memory:
            return self._keeper.page_map(memory)

    @locked
    def capacity(self, nbytes: int | str, *, stream: Any = None) -> int:
        """Count the blocks of one size that are sure to be granted, however many threads ask.

        The promise holds while only that size is asked for and nothing is freed. A circular heap
        makes it only to one thread at a time.

        Args:
            nbytes: The size of each block, in bytes or as text such as "4KiB".
            stream: The only stream to wait for. The default is all of them.

        Returns:
            The number of blocks. It is exact on an empty heap, and a lower bound otherwise.

        Raises:
            ValueError: `nbytes` is negative, or its text is unclear.
        """
        nbytes = parse_size(nbytes, "nbytes")
        with self._engine.access(stream) as memory:
            return self._keeper.capacity(memory, nbytes)

    @locked
    def check(self, exhaustion: bool = True, *, stream: Any = None) -> None:
        """Raise an error for what has gone wrong in kernels, which cannot raise it themselves.

        The errors below are tried in order. Each states how many incidents there were and
        describes the first, and those incidents are not raised again. On a debug heap, no kernel
        may be using the heap during the call.

        Args:
            exhaustion: Whether to raise for requests that got no memory. Pass False if the
                kernels handle that themselves.
            stream: The only stream to wait for. The default is all of them.

        Raises:
            HeapCorruptionError: A debug heap found a write outside a block, or after its free.
            MisuseError: A kernel made a call wrongly. The error is the subclass that names the
                first misuse, such as `InvalidFreeError` or `InvalidIndexError`.
            HeapExhaustedError: A request got no memory. On a growing heap, the message says why it
                did not grow.
        """
        engine, tallies = self._engine, TALLIES if exhaustion else TALLIES[:-1]
        with engine.access(stream) as memory:
            self._keeper.inspect(memory)
            if not exhaustion:
                engine.incidents.acknowledge(memory)
            errors, totals = engine.incidents.find_new(
                memory, tallies, functools.partial(engine.why_it_ran_out, memory)
            )
        if errors:  # on one line, so that Ctrl-C cannot come between the two and lose the error
            engine.incidents.raised = totals; raise errors.pop()  # noqa: E702  # fmt: skip

    @locked
    def verify(self, *, stream: Any = None) -> None:
        """Check that the heap's bookkeeping agrees with itself. No kernel may be using the heap.

        Args:
            stream: The only stream to wait for. The default is all of them.

        Raises:
            HeapCorruptionError: The bookkeeping is damaged. The message names the first fault.
        """
        with self._engine.access(stream) as memory:
            self._keeper.verify(memory)

    @locked
    def leaks(self) -> Leaks:
        """List the live blocks of a debug heap.

        Returns:
            A `Leaks`, with each block's address, its size and the thread that asked for it.

        Raises:
            ValueError: The heap was not made with `debug=True`.
        """
        with self._engine.access(None) as memory:
            if not isinstance(self._keeper, DebugKeeper):
                raise ValueError("only a heap made with debug=True records who holds its blocks")
            return self._keeper.leaks(memory)

    @locked
    def malloc(self, nbytes: int | str, *, stream: Any = None) -> int:
        """Allocate a block from the host. On a GPU each call launches a kernel.

        Args:
            nbytes: The size, in bytes or as text such as "4KiB".
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            The block's address, which is never 0. Kernels may use the block and free it.

        Raises:
            HeapExhaustedError: The heap has no room, and cannot grow. This is not recorded for
                `check()`.
            ValueError: `nbytes` is negative, or its text is unclear.
        """
        return self._engine.allocate(parse_size(nbytes, "nbytes"), stream)

    @locked
    def free(self, p: int, *, stream: Any = None) -> None:
        """Free a block from the host. On a GPU each call launches a kernel.

        Args:
            p: The block's address. 0 is ignored.
            stream: The stream to wait for and work on. The default is to wait for all.

        Raises:
            InvalidFreeError: No live block starts at `p`. This is not recorded for `check()`.
        """
        p = integer(p, "p")
        with self._engine.access(stream) as memory:
            if p and not (0 < p <= INT64_MAX and self._engine.freeing(p).make(memory, self)):
                raise InvalidFreeError(f"cannot free {p:#x}: it is no live block of this heap")

    @locked
    def read(
        self, p: int, shape: int | tuple[int, ...], dtype: DTypeLike, *, stream: Any = None
    ) -> NDArray[Any]:
        """Copy an array from a block to the host.

        Args:
            p: The address of the first item, anywhere in a live block.
            shape: The array's shape.
            dtype: The items' dtype.
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            A new NumPy array.

        Raises:
            ValueError: The array does not lie inside one live block, or `p` is the address of a
                list, which `read_list` reads.
            TypeError: `dtype` holds Python objects, or has misaligned fields.
        """
        extents, element = array_form(shape, dtype)
        with self._engine.access(stream) as memory:
            return copies.read_array(memory, self._engine, p, extents, element)

    @locked
    def read_list(self, p: int, dtype: DTypeLike, *, stream: Any = None) -> NDArray[Any]:
        """Copy the items of a list that a kernel made to the host.

        Args:
            p: The list's `heap_address`. 0, the list that could not be made, has no items.
            dtype: The dtype that the list was made with.
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            A new 1-d NumPy array.

        Raises:
            InvalidListError: There is no live list at `p`, or it has another dtype. The error is
                also a `ValueError`, and is not recorded for `check()`.
            HeapExhaustedError: The list lost items, and nothing has reported that the heap ran out.
            TypeError: `p` is not an integer, or kernels cannot use `dtype`.

        Example:
            find_divisors[blocks, 256](h, addresses)  # stores each list's heap_address
            print(h.read_list(addresses[12], np.int32))
        """
        p, element = integer(p, "p"), item_dtype(dtype, "read_list")
        with self._engine.access(stream) as memory:
            return copies.read_list(memory, self._engine, p, element)

    @locked
    def write(self, p: int, array: ArrayLike, *, stream: Any = None) -> None:
        """Copy an array from the host into a block, in C order.

        Args:
            p: The address to write at, anywhere in a live block.
            array: A host array, anything that `np.asarray` takes, or `bytes`.
            stream: The stream to wait for and work on. The default is to wait for all.

        Raises:
            ValueError: The array would not land inside one live block, or has missing items.
            TypeError: Its dtype holds Python objects, has misaligned fields, or is big-endian.
        """
        data = (
            np.frombuffer(array, np.uint8)
            if isinstance(array, bytes)
            else on_the_host(array, "array")
        )
        if not element_dtype(data.dtype).isnative:
            raise TypeError(
                f"kernels would misread the byte order of {data.dtype}; pass array.tobytes() for "
                "these very bytes, or else array.astype(array.dtype.newbyteorder('='))"
            )
        with self._engine.access(stream) as memory:
            p = copies.inside_a_block(memory, self._engine, p, data.nbytes)
            memory.write(p, np.ascontiguousarray(data))

    @locked
    def gather(
        self, addresses: Any, counts: Any, dtype: DTypeLike, *, stream: Any = None
    ) -> tuple[Any, Any]:
        """Copy the first items of many blocks or lists into one array outside the heap.

        Args:
            addresses: A host or device array. Each entry is the start of a live block, or a list's
                `heap_address`, or is 0 and has a count of 0.
            counts: How many items to take from each block: such an array, or one integer for all.
            dtype: The items' dtype.
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            `(offsets, values)`, where block i's items are `values[offsets[i]:offsets[i + 1]]`.
            They are device arrays on the GPU, and NumPy arrays otherwise.

        Raises:
            ValueError: An address starts no live block, a count is negative or passes the end of
                its block or list, a list has another dtype, or the two arrays are not 1-d and of
                one length.
            TypeError: The arrays do not hold integers, or kernels cannot use `dtype`.
            HeapExhaustedError: The GPU has no room for the result, or a list lost items and
                nothing has reported that the heap ran out.
        """
        element = item_dtype(dtype, "gather")
        with self._engine.access(stream) as memory:
            return gather(memory, self._engine, addresses, counts, element)

    @locked
    def view(
        self, p: int, shape: int | tuple[int, ...], dtype: DTypeLike, *, stream: Any = None
    ) -> Any:
        """Use memory in a block as an array, without a copy.

        The array keeps the heap's memory mapped after `close()`, but does not keep the block from
        being freed.

        Args:
            p: The address of the first item, anywhere in a live block.
            shape: The array's shape.
            dtype: The items' dtype.
            stream: The only stream to wait for. The default is all of them.

        Returns:
            On the GPU, a Numba device array that CuPy and PyTorch take through the CUDA array
            interface or DLPack. On the other back ends, a NumPy array.

        Raises:
            ValueError: The array does not lie inside one live block, `p` is not aligned for
                `dtype`, or `p` is the address of a list.
            TypeError: `dtype` holds Python objects, or has misaligned fields.
        """
        extents, element = array_form(shape, dtype)
        with self._engine.access(stream) as memory:
            p = copies.inside_a_block(
                memory, self._engine, p, math.prod(extents) * element.itemsize, element
            )
            if p % element.alignment:
                raise ValueError(f"{p:#x} is not aligned to {element.alignment}, as {element} is")
            return self._engine.memory.view(p, extents, element)

    @locked
    def grow(self, size: int | str, *, stream: Any = None) -> None:
        """Make the heap take at least `size` now, so that no kernel has to wait for that memory.

        Args:
            size: In bytes, as text such as "4GiB", or as a share of the free memory such as "80%".
            stream: The stream to wait for and work on. The default is to wait for all.

        Raises:
            HeapExhaustedError: `size` is more than `max_size`, or than there is memory for. The
                heap is then as it was.
            ValueError: `size` is negative, or its text is unclear.
        """
        self._keep_mapped()
        share_of_free = source_for(self._backend, self._device).share_of_free
        self._engine.grow(parse_size(size, "size", share_of_free), stream)

    @locked
    def trim(self) -> int:
        """Give back the memory that the heap has grown by and does not use.

        It goes in pieces of 32 MiB or more, and a piece with a live block stays. A debug heap
        first empties its quarantine.

        Returns:
            The bytes by which `size` fell. On a fixed heap that is 0.
        """
        return self._engine.trim()

    @locked
    def reset(self, *, stream: Any = None) -> None:
        """Free every block at once, and forget the errors that kernels have recorded.

        Every list, `Ragged` and `Pool` in the heap loses its memory, and may not be used again.
        A growing heap keeps its size until `trim()`.

        Args:
            stream: The stream to wait for and work on. The default is to wait for all.

        Warns:
            RuntimeWarning: Nothing had reported one of those errors.
        """
        self._engine.warn_of_the_untold("reset", stream)
        finish(lambda: self._engine.reset(stream))

    def close(self) -> None:
        """Give the memory back, once kernels have finished and the last view is gone.

        Leaving a `with` block calls this, and a second call does nothing.

        Raises:
            GpuAllocError: A CUDA graph is being captured.

        Warns:
            HeapLeakWarning: A debug heap still had live blocks.
            RuntimeWarning: Kernels had recorded an error, and nothing had reported it. A heap that
                is dropped, or is still open at exit, warns of that too.
        """
        if leaks := self._close():
            warnings.warn(f"the heap was closed with {leaks}", HeapLeakWarning, stacklevel=2)

    @locked
    def _close(self) -> Leaks | None:
        leaks = None
        if not self.closed:
            self._engine.memory.require_closable()
            with contextlib.suppress(GpuAllocError):  # its context is lost
                leaks = self.leaks() if self.debug else None
        try:
            self._engine.close()
        finally:
            run_finalisers()
        return leaks

    def __enter__(self) -> "Heap":
        self._keep_mapped()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = f", max_size={format_size(self._engine.max_size)}" if self._engine.growing else ""
        state += ", strategy='circular'" * (self.strategy == "circular")
        state += ", debug=True" * self.debug + ", closed" * self.closed
        return f"<gpualloc.Heap of {format_size(self.size)}, backend={self._backend!r}{state}>"

    def _repr_html_(self) -> str:
        names = "backend", "device", "strategy", "debug", "closed"
        facts = {name: str(getattr(self, name)) for name in names}
        facts["page size"] = format_size(self.page_size)
        if self._engine.growing:
            facts["max size"] = format_size(self._engine.max_size)
        settings = tables.facts("gpualloc.Heap", facts.items())
        return settings + ("" if self.closed else self.occupancy()._repr_html_())

    def __reduce__(self) -> NoReturn:
        raise TypeError("a heap cannot be pickled or copied: its addresses belong to this process")

    def _require_usable(self) -> None:
        self._engine.require_usable_by_kernels()

    def _keep_mapped(self) -> object:
        return self._engine.memory


def require_gpu_heap(h: Heap, function_name: str) -> None:
    """Raise unless `h` is an open heap on the current GPU."""
    if not isinstance(h, Heap):
        raise TypeError(f"{function_name}() takes a heap, not {type(h).__name__}")
    if h.backend != "cuda":
        raise TypeError(f"{function_name}() needs a heap on a GPU, not backend={h.backend!r}")
    h._require_usable()
