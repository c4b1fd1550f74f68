"""Rows of different lengths, filled by kernels and exported in one piece."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._base.errors import HeapExhaustedError, InvalidWriterError
from ..._base.interrupts import finish, locked
from ..._base.sizes import integer
from ..._compiler.values.dtypes import item_dtype
from ..._compiler.values.handles import KernelArgument
from ..._engine.engine import Engine, HeapArgument, require_heap
from ..._memory import Access, Entry
from ..._primitives.simulator import in_simulated_kernel
from ..exports import exporting, formats, offsets, sources
from ..exports.destinations import INDEX, ROWS, Part, Target, UsersArrays, count_array, entry_for
from ..owner import Owner
from . import chunks, slabs
from .reference import RaggedReference
from .refusals import CODE_BITS
from .rows import free_each


class Ragged(Owner, RaggedReference):
    """Rows of different lengths in a heap, which kernels fill and the host exports.

    Pass it to kernels as an argument. A thread that has a row to itself fills it through `writer`,
    and threads that share rows call `append`. Later kernels read through `row`. The methods whose
    description does not begin "In a kernel" are the host's, and wait for kernels as a heap's do.
    `len(r)` is the number of rows in both places.

    The rows last across launches. Their memory is held until `free()`, the end of a `with` block,
    or the heap's `reset()` or `close()`, and any use after that raises `HeapClosedError`. If the
    `Ragged` is dropped first, the heap takes its memory back when it next waits for all streams.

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

    def __init__(self, h: HeapArgument, rows: int, dtype: DTypeLike) -> None:
        require_heap(h, "Ragged")
        self._rows, element = integer(rows, "rows"), item_dtype(dtype, "Ragged")
        if self._rows < 0:
            raise ValueError(f"rows cannot be negative, but is {rows}")
        if element.itemsize > chunks.MAX_ITEMSIZE:
            raise ValueError(
                f"an item takes at most {chunks.MAX_ITEMSIZE} bytes, "
                f"but one of this dtype takes {element.itemsize}"
            )
        before, after = slabs.book_bytes(self._rows)
        self._block_bytes = before + chunks.table_bytes(self._rows) + after
        super().__init__(h, (element,), self._block_bytes, self._rows, skipped=before)

    @classmethod
    def from_csr(cls, h: HeapArgument, offsets: Any, values: Any) -> "Ragged":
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
        require_heap(h, "Ragged.from_csr")
        return _load(h._engine, h, cls, offsets, values)

    def __len__(self) -> int:
        return super().__len__() if in_simulated_kernel() else self._rows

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
            if not memory.read_words(table.address + chunks.DROPPED, 1)[0]:
                return 0
            self._engine.incidents.acknowledge(memory)
            return offsets.add_up(memory, table).dropped

    @locked
    def lengths(self, *, stream: Any = None, out: Any = None) -> Any:
        """Count the items in each row.

        Args:
            stream: The stream to wait for and work on. The default is to wait for all.
            out: Your own int64 or int32 array to fill, where the heap lives. The call then waits
                for nothing, and can be captured in a CUDA graph.

        Returns:
            An int64 array, of the kind that `to_csr` returns, or else `out`, cut to size.

        Raises:
            InvalidWriterError: A writer was never closed. With `out`, `Heap.check()` raises that.
        """
        with self._engine.access(*entry_for(stream, out, out)) as memory:
            table = self._as_table()
            if out is None:
                _require_closed(offsets.add_up(memory, table))
                lengths = memory.new_result(self._rows, INDEX)
                memory.each(offsets.write_length, self._rows, table, lengths.address, 8)
                return lengths.array
            (target := Target(memory, out, "out's lengths", None)).require_length(self._rows)
            width = target.base.itemsize
            memory.each(offsets.write_length, self._rows, table, target.address, width)
            return target.finish(self._rows)

    def to_csr(
        self, *, partial: bool = False, stream: Any = None, out: Any = None, count: Any = None,
        columns: bool = False,
    ) -> Any:  # fmt: skip
        """Copy all the rows into one array outside the heap, in compressed sparse row form.

        Args:
            partial: Whether to export the remaining items if some were dropped or refused.
            stream: The stream to wait for and work on. The default is to wait for all.
            out: Your own `(offsets, values)` to fill, as contiguous arrays of any library. The
                offsets are int64 or int32, and the values may be wider integers or floats than the
                items. The result is then these arrays, cut to size.
            count: With `out`, an array of one int64 where the heap lives, which receives the number
                of items stored. The call then waits for nothing, returns nothing, and can be
                captured in a CUDA graph. `Heap.check()` raises what the call would have.
            columns: For records, whether `values` is a dict with a contiguous array for each
                field. In `out` it may then have only some of the fields.

        Returns:
            `(offsets, values)`, where row i is `values[offsets[i]:offsets[i + 1]]` and `offsets`
            is int64. On the GPU they are device arrays, which CuPy and PyTorch take without a
            copy. They take records only as `columns`. On the other back ends they are NumPy arrays.

        Raises:
            HeapExhaustedError: Items were dropped and `partial` is False, or the GPU has no room
                for the result.
            InvalidWriterError: A writer was never closed. The other exports raise this too.
            MisuseError: Items were refused, as for a row that does not exist, `partial` is False,
                and `Heap.check()` has not raised that. The other exports raise this too.
            ValueError: An array of `out` is too short. The message gives the length needed.
            TypeError: An array of `out` has a dtype that cannot hold the items.

        Example:
            offsets, values = r.to_csr()
            largest = cupy.asarray(values).max()
        """
        return self._export([], partial, stream, out, count, columns)

    def to_coo(
        self, *, partial: bool = False, stream: Any = None, out: Any = None, count: Any = None,
        columns: bool = False,
    ) -> Any:  # fmt: skip
        """As `to_csr`, with each item's row number in place of the offsets.

        Returns:
            `(rows, values)`, where `rows` is int64.
        """
        return self._export([ROWS], partial, stream, out, count, columns)

    @locked
    def _export(
        self, rows: list[Part], partial: bool, stream: Any, out: Any, count: Any, columns: bool
    ) -> Any:
        if out is not None and not (isinstance(out, tuple | list) and len(out) == 2):
            first = "rows" if rows else "offsets"
            raise TypeError(
                f"out must be a pair of arrays ({first}, values), not {type(out).__name__}"
            )
        fields = None
        if columns or (out is not None and isinstance(out[1], Mapping)):
            fields = exporting.fields_of(self._dtype, None if out is None else out[1])
        parts = rows + (exporting.whole(self._dtype) if fields is None else [*fields.values()])
        with self._engine.access(*entry_for(stream, out, count)) as memory:
            table = self._as_table()
            require_fit = functools.partial(self._require_fit, memory, partial)
            if out is None:
                first, *values = exporting.to_new_arrays(memory, table, parts, require_fit)
            else:
                given = [out[0], *([out[1]] if fields is None else out[1].values())]
                to = UsersArrays(memory, parts, table.itemsize, given, has_offsets=not rows)
                if count is not None:
                    to.require_rows(self._rows, count := count_array(memory, count, "count"))
                    return exporting.queue(memory, table, to, count.address, partial)
                to.require_rows(self._rows)
                require_fit(sums := offsets.add_up(memory, table))
                first, *values = exporting.to_users_arrays(memory, table, to, sums)
        return first, values[0] if fields is None else dict(zip(fields, values, strict=True))

    def to_list(self, *, partial: bool = False, stream: Any = None) -> list[list[Any]]:
        """Copy the rows to the host, as Python lists.

        Args:
            partial: Whether to export the remaining items if some were dropped or refused.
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
            partial: Whether to export the remaining items if some were dropped or refused.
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

    def to_awkward(self, *, backend: str = "cpu", partial: bool = False, stream: Any = None) -> Any:
        """Copy the rows into an Awkward array.

        Args:
            backend: Where the array lies: "cpu", or "cuda", for which a GPU's rows stay on the GPU.
            partial: Whether to export the remaining items if some were dropped or refused.
            stream: The stream to wait for and work on. The default is to wait for all.

        Returns:
            An `awkward.Array` with a list for each row.

        Raises:
            HeapExhaustedError: Items were dropped and `partial` is False, or the GPU has no room
                for the copy.
            ModuleNotFoundError: awkward is missing. Install `gpualloc[awkward]`. "cuda" also needs
                CuPy.
            TypeError: With "cuda", the items have text, times or arrays of records.
        """
        if backend not in ("cpu", "cuda"):
            raise ValueError(f"backend must be 'cpu' or 'cuda', not {backend!r}")
        if backend == "cpu":
            return formats.awkward_converter()(*self._on_the_host(partial, stream))
        leaves = exporting.leaves_of(*exporting.whole(self._dtype))
        convert = formats.gpu_awkward_converter(self._dtype, [leaf.dtype for leaf in leaves])
        return convert(*self._new_arrays(leaves, partial, stream))

    @locked
    def _new_arrays(self, parts: list[Part], partial: bool, stream: Any) -> list[Any]:
        with self._engine.access(stream, Entry.AHEAD) as memory:
            require_fit = functools.partial(self._require_fit, memory, partial)
            return exporting.to_new_arrays(memory, self._as_table(), parts, require_fit)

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
            self._require_current()
            self._free_contents(memory, self._heap, *self._own)
            memory.zero(self._holding.block, self._block_bytes)

    @staticmethod
    def _free_contents(memory: Access, h: KernelArgument, *own: int) -> None:
        for of_slabs, count in enumerate((own[1], slabs.most_slabs(own[1]))):
            memory.each(free_each, count, h, *own, of_slabs)

    def __repr__(self) -> str:
        state = ", freed" * self._holding.is_freed
        return f"<gpualloc.Ragged of {self._rows} rows of {self._dtype}{state}>"

    def _as_table(self) -> offsets.Table:
        self._require_current()
        return offsets.Table(self._handle.origin, self._own[0], self._rows, self._dtype.itemsize)

    def _require_fit(self, memory: Access, partial: bool, sums: offsets.Sums) -> None:
        """Raise unless the rows are fit for an export."""
        _require_closed(sums)
        if sums.refusal and not partial:
            self._engine.incidents.require_told(memory, *divmod(sums.refusal, 1 << CODE_BITS))
        if sums.dropped:
            self._engine.incidents.acknowledge(memory)
        if sums.dropped and not partial:
            raise HeapExhaustedError(
                f"the heap ran out, and the Ragged dropped {sums.dropped} of its items. "
                f"{self._engine.why_it_is_full()}. Pass partial=True to export the rest"
            )

    @locked
    def _on_the_host(self, partial: bool, stream: Any) -> list[NDArray[Any]]:
        with self._engine.access(stream) as memory:
            table, parts = self._as_table(), exporting.whole(self._dtype)
            self._require_fit(memory, partial, sums := offsets.add_up(memory, table))
            out = np.empty(self._rows + 1, INDEX), np.empty(sums.total, self._dtype)
            to = UsersArrays(memory, parts, table.itemsize, out, has_offsets=True)
            return exporting.to_users_arrays(memory, table, to, sums)


@locked
def _load(engine: Engine, h: HeapArgument, cls: type[Ragged], offsets: Any, values: Any) -> Ragged:
    r = None
    try:
        with engine.access(None) as memory:
            given = sources.source(memory, offsets, values)
            r = cls(h, given.offsets.array.size - 1, given.dtype)
            sources.load(memory, engine, r._as_table(), given)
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
