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
    """`rows` lists of `dtype` in the heap `h`, which last across launches. Pass it to kernels.

    Kernels call `append`, `store`, `length`, `get` and `set`, and the host calls the rest. A bad
    row or index is recorded for `Heap.check()`. Like any block it holds its memory until it is
    freed, by `free()`, by `with`, or with its heap.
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
        """In a kernel: add an item to a row. Returns False if it was dropped for want of memory.

        Any number of threads may append to one row at once. One thread's items keep their order.
        """
        value = simulated_value(x, self._dtype, "append(): x")
        return simulated_put(self._interpret("append", row=row), value)

    @_compiled_as(lambda rows: rows.store, Form.GIVE)
    def store(self, row: int, items: Any) -> bool:
        """In a kernel: replace a row with a heap list or a heap array, which it then owns.

        No other thread may use the row meanwhile. Returns False if items were lost: the list
        had dropped some, or the argument could not be made, which leaves the row as it was.
        """
        is_list = isinstance(items, HeapList)
        require_simulated_contents(items, self._dtype, "store(): items")
        given = (items._own[0], 0) if is_list else (host_address(items), len(items))
        return bool(self._interpret("store", is_list, *given, row=row))

    @_compiled_as(lambda rows: rows.length)
    def length(self, row: int) -> int:
        """In a kernel: the number of items that earlier launches put in a row."""
        return int(self._interpret("length", row=row))

    @_compiled_as(lambda rows: rows.item, Form.GET)
    def get(self, row: int, k: int) -> Any:
        """In a kernel: an item that an earlier launch put in a row."""
        return simulated_get(self._interpret("get", row=row, k=k), self._dtype)

    @_compiled_as(lambda rows: rows.item, Form.PUT)
    def set(self, row: int, k: int, x: Any) -> bool:
        """In a kernel: overwrite an item that an earlier launch put in a row, if there is one."""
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
        """The items that got no memory, since it was made or cleared."""
        with self._tenancy.access(stream) as memory:
            return self._count_dropped(memory)

    def to_csr(self, *, partial: bool = False, stream: Any = None) -> tuple[Any, Any]:
        """`(offsets, values)`, outside the heap: row i is `values[offsets[i]:offsets[i + 1]]`.

        On the GPU they are device arrays, which CuPy and PyTorch take without a copy. Every
        export raises `HeapExhaustedError` if items were dropped, unless `partial` is True.
        """
        with self._tenancy.access(stream) as memory:
            if (dropped := self._count_dropped(memory)) and not partial:
                raise HeapExhaustedError(
                    f"the heap ran out, and the Ragged dropped {dropped} of its items; "
                    "use a larger heap, or partial=True to export the rest"
                )
            return pack(memory, self._handle.origin, self._table, self._rows, self._dtype)

    def to_list(self, *, partial: bool = False, stream: Any = None) -> list[list[Any]]:
        """The rows as Python lists. A record is a tuple."""
        return formats.as_lists(*self._on_the_host(partial, stream))

    def to_arrow(self, *, partial: bool = False, stream: Any = None) -> Any:
        """The rows as a pyarrow `LargeListArray`, on the host. It needs `gpualloc[arrow]`."""
        convert = formats.arrow_converter(self._dtype)
        return convert(*self._on_the_host(partial, stream))

    def to_awkward(self, *, partial: bool = False, stream: Any = None) -> Any:
        """The rows as an `awkward.Array`, on the host. It needs `gpualloc[awkward]`."""
        convert = formats.awkward_converter()
        return convert(*self._on_the_host(partial, stream))

    def clear(self, *, stream: Any = None) -> None:
        """Empty every row, give back the items' memory, and forget what was dropped."""
        with self._tenancy.access(stream) as memory:
            self._require_current()
            clear_each = KINDS[self._kind].rows.clear_each
            memory.each(clear_each, self._rows, self._tenancy.heap, self._table, self._rows)
            memory.zero(self._table + chunks.DROPPED, 8)

    def free(self, *, stream: Any = None) -> None:
        """Give all its memory back. It does nothing once that is done, or the heap is reset."""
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
