"""Rows of different lengths, filled by kernels and exported in one piece."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._base.errors import HeapClosedError, HeapExhaustedError, InvalidWriterError
from .._base.interrupts import finish, locked
from .._base.sizes import integer
from .._compiler.container_types import (
    Form,
    RaggedType,
    method,
    ragged_type,
    simulated_contents,
)
from .._compiler.dtypes import item_dtype, numba_item
from .._compiler.handle_type import ContainerArgument, KernelArgument
from .._compiler.row_type import row_method
from .._compiler.simulated_items import (
    simulated_copy,
    simulated_get,
)
from .._compiler.writer_type import opening_method
from .._containers import chunks, offsets, slabs
from .._containers.packing import pack
from .._containers.rows import Rows
from .._device.blocks import as_int64, selecting
from .._device.containers import Container
from .._device.rows import Row, Writer
from .._linked.kinds import KINDS
from .._memory import Access, Entry
from .._primitives.instruction import F
from . import csr, formats
from .heap import Heap

_OPEN = selecting(lambda kind: kind.writers.open)


def _compiled_as(work: Callable[[Rows], Any], form: Form = Form.PLAIN) -> Callable[[F], F]:
    return method(RaggedType, selecting(lambda kind: work(kind.rows)), form)


class Ragged(ContainerArgument, Container):
    """Rows of different lengths in a heap, which kernels fill and the host exports.

    Pass it to kernels as an argument. A thread that has a row to itself fills it through `writer`,
    and threads that share rows call `append`. Later kernels read through `row`. The methods whose
    description does not begin "In a kernel" are the host's, and wait for kernels as a heap's do.
    `len(r)` is the number of rows in both places.

    The rows last across launches. Their memory is held until `free()`, the end of a `with` block,
    or the heap's `reset()` or `close()`; garbage collection does not free it. Any use after that
    raises `HeapClosedError`.

    Args:
        h: The heap that holds the rows.
        rows: The number of rows, which start out empty.
        dtype: The items' dtype: a NumPy number type, a vector dtype such as
            `np.dtype((np.float32, 3))`, or a record dtype made with `align=True`.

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
        self._heap, self._engine = h, h._engine
        self._lock, self._epoch = self._engine.lock, self._engine.epoch
        before, after = slabs.book_bytes(self._rows)
        self._block_bytes = before + chunks.table_bytes(self._rows) + after

        def prepare(memory: Access, block: int) -> None:
            memory.zero(block, self._block_bytes)
            self._block, self._table = block, block + before
            self._freeing_the_block = self._engine.freeing(block)
            kind = ragged_type(h._numba_type_, numba_item(self._dtype, "Ragged"))
            ContainerArgument.__init__(self, h, (self._table, self._rows), kind)

        self._engine.allocate(self._block_bytes, None, prepare)

    @classmethod
    def from_csr(cls, h: Heap, offsets: Any, values: Any) -> "Ragged":
        """Make a `Ragged` from a copy of rows in compressed sparse row form.

        Args:
            h: The heap that holds the rows.
            offsets: Integers, one more than there are rows. Row i is
                `values[offsets[i]:offsets[i + 1]]`.
            values: The items, whose dtype the `Ragged` takes. Both can be host or device arrays.
                With more than one dimension, the items are vectors.

        Returns:
            The new `Ragged`.

        Raises:
            ValueError: An offset is negative, less than the one before, or past the values' end.
            HeapExhaustedError: The heap has no room. It is then left as it was.
            TypeError: The offsets are not integers, or kernels cannot use the values' dtype.
        """
        if not isinstance(h, Heap):
            raise TypeError(f"Ragged.from_csr() takes a heap first, not {type(h).__name__}")
        return _load(h, cls, offsets, values)

    @opening_method(_OPEN)
    def writer(self, row: int) -> Writer:
        """In a kernel: open one thread's fast way to add to the end of a row.

        No other thread may use the row until the writer is closed. The writer can be passed to
        device functions, but not returned from the function that opened it. It has:

        - `append(x)`, as `Ragged.append`, which returns False if the item was dropped.
        - `extend(items)`, which appends each item of a 1-d array or a `HeapList`, and returns
          False if any was dropped.
        - `len(w)`, the number of items that this writer has taken.
        - `close()`, after which the items are the row's. A second call does nothing.

        Args:
            row: The row's number, from 0.

        Returns:
            The writer. If the row does not exist or has an open writer, this one takes nothing.

        Raises:
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
            InvalidWriterError: Later, from `Heap.check()`, if the row had an open writer or an
                item came after `close()`. Also from the exports, if a writer was never closed.

        Example:
            w = r.writer(i)
            for d in range(1, i + 1):
                if i % d == 0:
                    w.append(d)
            w.close()
        """
        state = self._run(_OPEN, "writer", self._dtype.itemsize, as_int64(row, "writer(): row"))
        return Writer(self, self._own, self._dtype, state)

    @row_method
    def row(self, row: int) -> Row:
        """In a kernel: refer to what earlier launches put in a row, without a copy.

        The result supports `len(items)`, `if items:`, `for x in items`, `items[k]` as `get` and
        `items[k] = x` as `set`. Iteration is the fast way to read a whole row.

        Args:
            row: The row's number, from 0.

        Returns:
            The row. If there is no such row, it has no items.

        Raises:
            InvalidRowError: Later, from `Heap.check()`, if a row that does not exist was used.

        Example:
            for x in r.row(i):
                total += x
        """
        return Row(self, (*self._own, as_int64(row, "row(): row")), self._dtype)

    @_compiled_as(lambda rows: rows.append, Form.PUT)
    def append(self, row: int, x: Any) -> bool:
        """In a kernel: add an item at the end of a row.

        Any number of threads may append to one row at once. One thread's items keep their order.

        Args:
            row: The row's number, from 0.
            x: A number, a record or a vector, as for `HeapList.append`.

        Returns:
            True, or False if the item was dropped for want of memory or there is no such row.

        Raises:
            HeapExhaustedError: Later, from `Heap.check()` and the exports, if it was dropped.
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
        """
        return self._put("append", x, row=row)

    @_compiled_as(lambda rows: rows.extend, Form.EXTEND)
    def extend(self, row: int, items: Any) -> bool:
        """In a kernel: add all the items of an array or a list at the end of a row, or none.

        Any number of threads may extend and append to one row at once. The items stay together.

        Args:
            row: The row's number, from 0.
            items: A 1-d array or a `HeapList`. Each item is cast as by `append`.

        Returns:
            True, or False if the items were dropped for want of memory or there is no such row.

        Raises:
            HeapExhaustedError: Later, from `Heap.check()` and the exports, if they were dropped.
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
        """
        return self._extend(items, row=row)

    @_compiled_as(lambda rows: rows.pop, Form.COPY)
    def pop(self, row: int) -> Any:
        """In a kernel: remove a row's last item. No other thread may use the row during the call.

        Args:
            row: The row's number, from 0.

        Returns:
            The item, or zero if there is none. A record is a copy, as from `HeapList.pop`.

        Raises:
            EmptyPopError: Later, from `Heap.check()`, if the row was empty.
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
        """
        return simulated_copy(self._interpret("pop", row=row), self._dtype)

    @_compiled_as(lambda rows: rows.clear)
    def clear_row(self, row: int) -> None:
        """In a kernel: empty a row. No other thread may use the row during the call.

        Args:
            row: The row's number, from 0.

        Raises:
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
        """
        self._interpret("clear_row", row=row)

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
        given = self._checked(simulated_contents, items, "store(): items")
        return given is not None and bool(self._interpret("store", *given, row=row))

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
            x: A number, a record or a vector, as for `HeapList.append`.

        Returns:
            True, or False if there is no such item, in which case nothing is written.

        Raises:
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
            InvalidIndexError: Later, from `Heap.check()`, if `k` is outside the row.
        """
        return self._put("set", x, row=row, k=k)

    @_compiled_as(lambda rows: rows.row_count)
    def __len__(self) -> int:
        return self._rows

    @property
    def dtype(self) -> np.dtype[Any]:
        """The items' dtype."""
        return self._dtype

    @locked
    def dropped(self, *, stream: Any = None) -> int:
        """Count the items that were lost because the heap had no room for them.

        Args:
            stream: The only stream to wait for. The default is all of them.

        Returns:
            The number of items dropped since the `Ragged` was made or cleared.
        """
        with self._engine.access(stream) as memory:
            table = self._as_table()
            if not memory.read_words(self._table + chunks.DROPPED, 1)[0]:
                return 0
            self._engine.incidents.acknowledge_failures(memory)
            return offsets.add_up(memory, table).dropped

    @locked
    def lengths(self, *, stream: Any = None) -> Any:
        """Count the items in each row.

        Args:
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            An int64 array, of the kind that `to_csr` returns.

        Raises:
            InvalidWriterError: A writer was never closed.
        """
        with self._engine.access(stream) as memory:
            _require_closed(offsets.add_up(memory, self._as_table()))
            lengths = memory.new_result(self._rows, np.dtype(np.int64))
            memory.each(offsets.write_length, self._rows, *self._as_table()[1:], lengths.address)
            return lengths.array

    @locked
    def to_csr(
        self, *, partial: bool = False, stream: Any = None, out: tuple[Any, Any] | None = None
    ) -> tuple[Any, Any]:
        """Copy all the rows into one array outside the heap, in compressed sparse row form.

        Args:
            partial: Whether to export the remaining items if some were dropped.
            stream: The stream to wait for and work on. The default is to wait for all.
            out: Your own `(offsets, values)` to fill, as contiguous 1-d arrays of any library. The
                offsets are int64 or int32. The result is then these arrays, cut to size.

        Returns:
            `(offsets, values)`, where row i is `values[offsets[i]:offsets[i + 1]]` and `offsets`
            is int64. On the GPU they are device arrays, which CuPy and PyTorch take without a
            copy. On the other back ends they are NumPy arrays.

        Raises:
            HeapExhaustedError: Items were dropped and `partial` is False, or the GPU has no room
                for the result.
            InvalidWriterError: A writer was never closed. The other exports raise this too.
            ValueError: An array of `out` is too short. The message gives the length needed.
            TypeError: An array of `out` has another dtype.

        Example:
            offsets, values = r.to_csr()
            largest = cupy.asarray(values).max()
        """
        with self._engine.access(stream, Entry.AHEAD) as memory:
            table, require_fit = (
                self._as_table(),
                functools.partial(self._require_fit, memory, partial),
            )
            if out is None:
                return pack(memory, table, self._dtype, require_fit)
            require_fit(sums := offsets.add_up(memory, table))
            return csr.pack_into(memory, table, sums, self._dtype, out)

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

    def to_arrow(self, *, strings: bool = False, partial: bool = False, stream: Any = None) -> Any:
        """Copy the rows to the host, as an Arrow array.

        Args:
            strings: Whether each row is UTF-8 text. The dtype must then be uint8.
            partial: Whether to export the remaining items if some were dropped.
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            A pyarrow `LargeListArray`, or with `strings` a `LargeStringArray`. Records and complex
            numbers become structs.

        Raises:
            HeapExhaustedError: Items were dropped and `partial` is False, or the GPU has no room
                for the copy.
            ModuleNotFoundError: pyarrow is missing. Install `gpualloc[arrow]`.
            TypeError: Arrow cannot hold the dtype.
            ValueError: With `strings`, a row is not UTF-8. The message names the row.
        """
        convert = (formats.text_converter if strings else formats.arrow_converter)(self._dtype)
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

    @locked
    def clear(self, *, stream: Any = None) -> None:
        """Empty every row, free the items' memory, and set the count of dropped items to 0.

        Given a stream that is capturing a CUDA graph, it becomes part of the graph.

        Args:
            stream: The stream to wait for and work on. The default is to wait for all.
        """
        finish(lambda: self._clear(stream))

    def _clear(self, stream: Any) -> None:
        with self._engine.access(stream, Entry.CAPTURABLE) as memory:
            self._free_rows(memory)
            memory.zero(self._block, self._block_bytes)

    @locked
    def free(self, *, stream: Any = None) -> None:
        """Give all its memory back to the heap. Leaving a `with` block calls this.

        It does nothing if the `Ragged` has been freed, or its heap has been reset or closed.

        Args:
            stream: The stream to wait for and work on. The default is to wait for all.
        """
        finish(lambda: self._free(stream))

    def _free(self, stream: Any) -> None:
        if self._freeing_the_block.result is None and not self._engine.ended_since(self._epoch):
            with self._engine.access(stream) as memory:
                if self._table:
                    self._free_rows(memory)
                self._table = 0
                self._freeing_the_block.make(memory, self._heap)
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
        self._engine.require_usable_by_kernels()
        self._require_current()

    def _keep_mapped(self) -> object:
        return self._engine.memory

    def _require_current(self) -> None:
        if not self._table:
            raise HeapClosedError("the Ragged has been freed")
        if self._engine.ended_since(self._epoch) == "reset":
            raise HeapClosedError("the Ragged's memory went at its heap's reset(); make a new one")

    def _as_table(self) -> offsets.Table:
        self._require_current()
        return offsets.Table(self._handle.origin, self._table, self._rows, self._dtype.itemsize)

    def _free_rows(self, memory: Access) -> None:
        self._require_current()
        free_each, h = KINDS[self._kind].rows.free_each, self._heap
        for of_slabs, count in enumerate((self._rows, slabs.most_slabs(self._rows))):
            memory.each(free_each, count, h, self._table, self._rows, of_slabs)

    def _require_fit(self, memory: Access, partial: bool, sums: offsets.Sums) -> None:
        """Raise unless the rows are fit for an export."""
        _require_closed(sums)
        if sums.dropped:
            self._engine.incidents.acknowledge_failures(memory)
        if sums.dropped and not partial:
            raise HeapExhaustedError(
                f"the heap ran out, and the Ragged dropped {sums.dropped} of its items. "
                f"{self._engine.why_it_is_full()}. Pass partial=True to export the rest"
            )

    @locked
    def _on_the_host(self, partial: bool, stream: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        with self._engine.access(stream) as memory:
            self._require_fit(memory, partial, sums := offsets.add_up(memory, self._as_table()))
            out = np.empty(self._rows + 1, np.int64), np.empty(sums.total, self._dtype)
            return csr.pack_into(memory, self._as_table(), sums, self._dtype, out)


@locked
def _load(h: Heap, cls: type[Ragged], offsets: Any, values: Any) -> Ragged:
    r = None
    try:
        with h._engine.access(None) as memory:
            given = csr.source(memory, offsets, values)
            r = cls(h, given.offsets.array.size - 1, given.dtype)
            csr.load(memory, h._engine, r._as_table(), given)
        return r
    except BaseException:
        if r is not None:
            r.free()
        raise


def _require_closed(sums: offsets.Sums) -> None:
    if sums.open_rows:
        raise InvalidWriterError(
            f"a writer was never closed on {sums.open_rows} of the rows, such as row "
            f"{sums.an_open_row}; call w.close() on every path through the kernel"
        )
