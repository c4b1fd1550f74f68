"""What kernels see of a `Ragged`, of one of its rows, and of a writer."""
# mypy: disable-error-code="empty-body"

from collections.abc import Iterator

from ..._compiler.declare.iteration import runs
from ..._compiler.declare.methods import Effect, method
from ..._compiler.declare.references import Reference
from ..._compiler.declare.roles import Block, BufferedItem, EachItem, Item, ItemAt, ItemCopy, Items
from . import reading, rows, writers


class Row(Reference, title="row", words=2, holds=int):
    """One row of a `Ragged`, in place. `Ragged.row` describes it."""

    @method(rows.row_length)
    def __len__(self) -> int: ...
    @method(rows.row_item)
    def __getitem__(self, k: int) -> ItemAt: ...
    @method(rows.row_place, Effect.REPLACES)
    def __setitem__(self, k: int, x: Item) -> None: ...
    @runs(reading.row_run, reading.RING_WORDS)
    def __iter__(self) -> Iterator[ItemAt]: ...
    @method(rows.row_find)
    def _find(self, k: int) -> int: ...
    @method(rows.row_lose)
    def _lose(self, lost: int) -> None: ...


class Writer(Reference, title="row writer", words=2, holds=writers.State):
    """One thread's fast way to add to the end of a row. `Ragged.writer` describes it."""

    @method(writers.writer_append)
    def append(self, x: BufferedItem) -> bool: ...
    @method(writers.writer_append)
    def extend(self, items: EachItem) -> bool: ...
    @method(writers.writer_close)
    def close(self) -> None: ...
    @method(writers.writer_length)
    def __len__(self) -> int: ...
    @method(writers.writer_lose)
    def _lose(self, lost: int) -> None: ...


class RaggedReference(Reference, title="Ragged", words=2, is_owned=True):
    """Its words are the address of its table, and its number of rows."""

    @method(writers.writer_open)
    def writer(self, row: int) -> Writer:
        """In a kernel: open one thread's fast way to add to the end of a row.

        No other thread may use the row until the writer is closed. The writer can be passed to
        device functions, but not returned from the function that opened it. It has:

        - `append(x)`, as `Ragged.append`, which returns False if the item was dropped.
        - `extend(items)`, which appends each item of what `Ragged.extend` takes, and returns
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
                item came after `close()`. Also from the exports, if an item was refused or a
                writer was never closed.

        Example:
            w = r.writer(i)
            for d in range(1, i + 1):
                if i % d == 0:
                    w.append(d)
            w.close()
        """

    @method(None)
    def row(self, row: int) -> Row:
        """In a kernel: refer to what earlier launches put in a row, without a copy.

        The result supports `len(items)`, `if items:`, `for x in items`, `x in items`,
        `sum(items)`, `items[k]` as `get` and `items[k] = x` as `set`. Iteration is the fast way to
        read a whole row. A writer's items join the row when it closes.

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

    @method(rows.row_append)
    def append(self, row: int, x: Item) -> bool:
        """In a kernel: add an item at the end of a row.

        Any number of threads may append to one row at once. One thread's items keep their order.

        Args:
            row: The row's number, from 0.
            x: A number, a record or a vector, as for `HeapList.append`.

        Returns:
            True, or False if the item was dropped for want of memory or there is no such row.

        Raises:
            HeapExhaustedError: Later, from `Heap.check()` and the exports, if it was dropped.
            InvalidRowError: Later, from `Heap.check()` and the exports, if there is no such row.
        """

    @method(rows.row_extend)
    def extend(self, row: int, items: Items) -> bool:
        """In a kernel: add all of some items at the end of a row, or none.

        Any number of threads may extend and append to one row at once. The items stay together.

        Args:
            row: The row's number, from 0.
            items: A 1-d array, a tuple, a row or a `HeapList`. Each item is cast as by `append`.
                A list's failed appends count as dropped items.

        Returns:
            True, or False if the items were dropped for want of memory or there is no such row.

        Raises:
            HeapExhaustedError: Later, from `Heap.check()` and the exports, if they were dropped.
            InvalidRowError: Later, from `Heap.check()` and the exports, if there is no such row.
        """

    @method(rows.row_pop)
    def pop(self, row: int) -> ItemCopy:
        """In a kernel: remove a row's last item. No other thread may use the row during the call.

        Args:
            row: The row's number, from 0.

        Returns:
            The item, or zero if there is none. A record is a copy, as from `HeapList.pop`.

        Raises:
            EmptyPopError: Later, from `Heap.check()`, if the row was empty.
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
        """

    @method(rows.row_clear)
    def clear_row(self, row: int) -> None:
        """In a kernel: empty a row. No other thread may use the row during the call.

        Args:
            row: The row's number, from 0.

        Raises:
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
        """

    @method(rows.row_store)
    def store(self, row: int, items: Block) -> bool:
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
            InvalidRowError: Later, from `Heap.check()` and the exports, if there is no such row.
            InvalidStoreError: Later, from `Heap.check()` and the exports, if `items` was not live
                in this heap.
        """

    @method(rows.row_length)
    def length(self, row: int) -> int:
        """In a kernel: count the items that earlier launches put in a row.

        Args:
            row: The row's number, from 0.

        Returns:
            The number of items, or 0 if there is no such row.

        Raises:
            InvalidRowError: Later, from `Heap.check()`, if there is no such row.
        """

    @method(rows.row_item)
    def get(self, row: int, k: int) -> ItemAt:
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

    @method(rows.row_place, Effect.REPLACES)
    def set(self, row: int, k: int, x: Item) -> bool:
        """In a kernel: overwrite an item that an earlier launch put in a row.

        Args:
            row: The row's number, from 0.
            k: The item's index. A negative one counts from the end.
            x: A number, a record or a vector, as for `HeapList.append`.

        Returns:
            True, or False if there is no such item, in which case nothing is written.

        Raises:
            InvalidRowError: Later, from `Heap.check()` and the exports, if there is no such row.
            InvalidIndexError: Later, from `Heap.check()` and the exports, if there is no item `k`.
        """

    @method(rows.row_count)
    def __len__(self) -> int: ...
    @method(rows.row_find)
    def _find(self, row: int, k: int) -> int: ...
    @method(rows.rows_lose)
    def _lose(self, lost: int) -> None: ...
