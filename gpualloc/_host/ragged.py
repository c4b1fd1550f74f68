"""Rows of different lengths, filled by kernels and exported in one piece."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._base.errors import HeapClosedError, HeapExhaustedError
from .._base.sizes import integer
from .._compiler.arrays import host_address
from .._compiler.container_types import (
    Form,
    RaggedType,
    method,
    ragged_type,
    require_simulated_contents,
)
from .._compiler.dtypes import item_dtype, numba_item
from .._compiler.handle_type import ContainerArgument, KernelArgument
from .._compiler.items import simulated_get, simulated_put, simulated_value
from .._compiler.launch import to_host
from .._containers import chunks
from .._containers.packing import pack
from .._containers.rows import Rows
from .._device.blocks import selecting
from .._device.containers import Container
from .._device.lists import HeapList
from .._linked.kinds import KINDS
from .._memory import Access
from .._primitives.instruction import F
from . import formats
from .heap import Heap, Tenancy


def _compiled_as(work: Callable[[Rows], Any], form: Form = Form.PLAIN) -> Callable[[F], F]:
    return method(RaggedType, selecting(lambda kind: work(kind.rows)), form)


class Ragged(ContainerArgument, Container):
    """Rows of different lengths in a heap, which kernels fill and the host exports.

    Pass it to kernels as an argument. They call `append`, `store`, `length`, `get` and `set`, and
    the host calls the other methods, which wait for kernels as a heap's do. `len(r)` is the number
    of rows in both places.

    The rows last across launches. Their memory is held until `free()`, the end of a `with` block,
    or the heap's `reset()` or `close()`; garbage collection does not free it. Any use after that
    raises `HeapClosedError`.

    Args:
        h: The heap that holds the rows.
        rows: The number of rows, which start out empty.
        dtype: The items' dtype: a NumPy number type, or a record dtype made with `align=True`.

    Raises:
        HeapExhaustedError: The heap has no room for the table of rows, at 16 bytes a row.
        ValueError: `rows` is negative, or an item takes more than 32 KiB.
        TypeError: `h` is not a heap, or kernels cannot use `dtype`.

    Example:
        @cuda.jit
        def group(r, keys):
            i = cuda.grid(1)
            if i < keys.size:
                r.append(keys[i], i)

        with Ragged(h, 10, np.int32) as r:
            group[4, 32](r, np.arange(100) % 10)
            groups = r.to_list()
    """

    _FROM_PYTHON = "an export, such as r.to_list() or r.to_csr()"

    def __init__(self, h: Heap, rows: int, dtype: DTypeLike) -> None:
        if not isinstance(h, Heap):
            raise TypeError(f"Ragged() takes a heap first, not {type(h).__name__}")
        self._rows, self._dtype = integer(rows, "rows"), item_dtype(dtype, "Ragged")
        if self._rows < 0:
            raise ValueError(f"rows cannot be negative, but is {rows}")
        if self._dtype.itemsize > chunks.MAX_ITEMSIZE:
            raise ValueError(
                f"an item takes at most {chunks.MAX_ITEMSIZE} bytes, "
                f"but one of this dtype takes {self._dtype.itemsize}"
            )
        self._tenancy = Tenancy(h)
        with self._tenancy.access(None) as memory:
            self._table = h.malloc(chunks.table_bytes(self._rows))
            memory.zero(self._table, chunks.table_bytes(self._rows))
        kind = ragged_type(h._numba_type_, numba_item(self._dtype, "Ragged"))
        super().__init__(h, (self._table, self._rows), kind)

    @_compiled_as(lambda rows: rows.append, Form.PUT)
    def append(self, row: int, x: Any) -> bool:
        """In a kernel: add an item at the end of a row.

        Any number of threads may append to one row at once. One thread's items keep their order.

        Args:
            row: The row's number, from 0.
            x: A number, which is cast to the rows' dtype, or a record or a tuple of its fields.

        Returns:
            True, or False if the item was dropped for want of memory or there is no such row.

        Raises:
            HeapExhaustedError: Later, from `Heap.check()` and the exports, if it was dropped.
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
        """
        value = simulated_value(x, self._dtype, "append(): x")
        return simulated_put(self._interpret("append", row=row), value)

    @_compiled_as(lambda rows: rows.store, Form.GIVE)
    def store(self, row: int, items: Any) -> bool:
        """In a kernel: replace a row with a list or an array from the same heap, without a copy.

        The row then owns that memory, so do not use or free `items` again. No other thread may
        use the row during the call.

        Args:
            row: The row's number, from 0.
            items: A `HeapList`, or a 1-d heap array or the front of one, with the rows' dtype.

        Returns:
            True, or False if the call was invalid or items were lost. A list's failed appends
            count as dropped items. A list or an array that could not be made counts as one, and
            leaves the row as it was.

        Raises:
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
            InvalidStoreError: Later, from `Heap.check()`, if `items` was not live in this heap.
        """
        is_list = isinstance(items, HeapList)
        require_simulated_contents(items, self._dtype, "store(): items")
        given = (items._own[0], 0) if is_list else (host_address(items), len(items))
        return bool(self._interpret("store", is_list, *given, row=row))

    @_compiled_as(lambda rows: rows.length)
    def length(self, row: int) -> int:
        """In a kernel: count the items that earlier launches put in a row.

        Args:
            row: The row's number, from 0.

        Returns:
            The number of items, or 0 if there is no such row.

        Raises:
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
        """
        return int(self._interpret("length", row=row))

    @_compiled_as(lambda rows: rows.item, Form.GET)
    def get(self, row: int, k: int) -> Any:
        """In a kernel: read an item that an earlier launch put in a row.

        Args:
            row: The row's number, from 0.
            k: The item's index. A negative one counts from the end.

        Returns:
            The item, or zero if there is none. A record is a reference into the row.

        Raises:
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
            InvalidIndexError: Later, from `Heap.check()`, if `k` is outside the row.
        """
        return simulated_get(self._interpret("get", row=row, k=k), self._dtype)

    @_compiled_as(lambda rows: rows.item, Form.PUT)
    def set(self, row: int, k: int, x: Any) -> bool:
        """In a kernel: overwrite an item that an earlier launch put in a row.

        Args:
            row: The row's number, from 0.
            k: The item's index. A negative one counts from the end.
            x: A number, which is cast to the rows' dtype, or a record or a tuple of its fields.

        Returns:
            True, or False if there is no such item, in which case nothing is written.

        Raises:
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
            InvalidIndexError: Later, from `Heap.check()`, if `k` is outside the row.
        """
        value = simulated_value(x, self._dtype, "set(): x")
        return simulated_put(self._interpret("set", row=row, k=k), value)

    @_compiled_as(lambda rows: rows.row_count)
    def __len__(self) -> int:
        return self._rows

    @property
    def dtype(self) -> np.dtype[Any]:
        """The items' dtype."""
        return self._dtype

    def dropped(self, *, stream: Any = None) -> int:
        """Count the items that were lost because the heap had no room for them.

        Args:
            stream: The only stream to wait for. The default is all of them.

        Returns:
            The number of items dropped since the `Ragged` was made or cleared.
        """
        with self._tenancy.access(stream) as memory:
            return self._count_dropped(memory)

    def to_csr(self, *, partial: bool = False, stream: Any = None) -> tuple[Any, Any]:
        """Copy all the rows into one array outside the heap, in compressed sparse row form.

        Args:
            partial: Whether to export the remaining items if some were dropped.
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            `(offsets, values)`, where row i is `values[offsets[i]:offsets[i + 1]]` and `offsets`
            is int64. On the GPU they are device arrays, which CuPy and PyTorch take without a
            copy. On the other back ends they are NumPy arrays.

        Raises:
            HeapExhaustedError: Items were dropped and `partial` is False, or the GPU has no room
                for the result.

        Example:
            offsets, values = r.to_csr()
            lengths = cupy.diff(cupy.asarray(offsets))
        """
        with self._tenancy.access(stream) as memory:
            if (dropped := self._count_dropped(memory)) and not partial:
                raise HeapExhaustedError(
                    f"the heap ran out, and the Ragged dropped {dropped} of its items; "
                    "use a larger heap, or partial=True to export the rest"
                )
            return pack(memory, self._handle.origin, self._table, self._rows, self._dtype)

    def to_list(self, *, partial: bool = False, stream: Any = None) -> list[list[Any]]:
        """Copy the rows to the host, as Python lists.

        Args:
            partial: Whether to export the remaining items if some were dropped.
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            A list for each row. A record becomes a tuple.

        Raises:
            HeapExhaustedError: Items were dropped and `partial` is False, or the GPU has no room
                for the copy.
        """
        return formats.as_lists(*self._on_the_host(partial, stream))

    def to_arrow(self, *, partial: bool = False, stream: Any = None) -> Any:
        """Copy the rows to the host, as an Arrow array.

        Args:
            partial: Whether to export the remaining items if some were dropped.
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            A pyarrow `LargeListArray`. Records and complex numbers become structs.

        Raises:
            HeapExhaustedError: Items were dropped and `partial` is False, or the GPU has no room
                for the copy.
            ModuleNotFoundError: pyarrow is missing. Install `gpualloc[arrow]`.
            TypeError: Arrow cannot hold the dtype.
        """
        convert = formats.arrow_converter(self._dtype)
        return convert(*self._on_the_host(partial, stream))

    def to_awkward(self, *, partial: bool = False, stream: Any = None) -> Any:
        """Copy the rows to the host, as an Awkward array.

        Args:
            partial: Whether to export the remaining items if some were dropped.
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            An `awkward.Array` with a list for each row.

        Raises:
            HeapExhaustedError: Items were dropped and `partial` is False, or the GPU has no room
                for the copy.
            ModuleNotFoundError: awkward is missing. Install `gpualloc[awkward]`.
        """
        convert = formats.awkward_converter()
        return convert(*self._on_the_host(partial, stream))

    def clear(self, *, stream: Any = None) -> None:
        """Empty every row, free the items' memory, and set the count of dropped items to 0.

        Args:
            stream: The stream to wait for and work on. The default is to wait for all.
        """
        with self._tenancy.access(stream) as memory:
            self._require_current()
            clear_each = KINDS[self._kind].rows.clear_each
            memory.each(clear_each, self._rows, self._tenancy.heap, self._table, self._rows)
            memory.zero(self._table + chunks.DROPPED, 8)

    def free(self, *, stream: Any = None) -> None:
        """Give all its memory back to the heap. Leaving a `with` block calls this.

        It does nothing if the `Ragged` has been freed, or its heap has been reset or closed.

        Args:
            stream: The stream to wait for and work on. The default is to wait for all.
        """
        with self._tenancy.lock:
            if self._table and not self._tenancy.ended_by():
                self.clear(stream=stream)
                self._tenancy.heap.free(self._table, stream=stream)
            self._table = 0

    def __enter__(self) -> "Ragged":
        self._require_current()
        return self

    def __exit__(self, *error: object) -> None:
        self.free()

    def __repr__(self) -> str:
        state = "" if self._table else ", freed"
        return f"<gpualloc.Ragged of {self._rows} rows of {self._dtype}{state}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Ragged cannot be pickled or copied; export it, with r.to_csr()")

    @property
    def _argument(self) -> KernelArgument:  # type: ignore[override]
        return self

    def _require_usable(self) -> None:
        self._tenancy.require_usable_by_kernels()
        self._require_current()

    def _require_current(self) -> None:
        if not self._table:
            raise HeapClosedError("the Ragged has been freed")
        if self._tenancy.ended_by() == "reset":
            raise HeapClosedError("the Ragged's memory went at its heap's reset(); make a new one")

    def _count_dropped(self, memory: Access) -> int:
        self._require_current()
        return int(memory.read(self._table + chunks.DROPPED, 8).view(np.int64)[0])

    def _on_the_host(self, partial: bool, stream: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        offsets, values = self.to_csr(partial=partial, stream=stream)
        return to_host(offsets), to_host(values)
