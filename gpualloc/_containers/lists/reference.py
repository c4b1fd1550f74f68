"""What kernels see of a list."""
# mypy: disable-error-code="empty-body"

from collections.abc import Iterator

from numpy.typing import DTypeLike

from ..._compiler.declare import following  # noqa: F401 - it installs its rewrite
from ..._compiler.declare.iteration import runs
from ..._compiler.declare.methods import Effect, constructor, method
from ..._compiler.declare.references import Reference
from ..._compiler.declare.roles import Item, ItemAt, ItemCopy, Items, View
from ..._compiler.values.handles import KernelArgument
from . import work


class HeapList(Reference, title="heap list", words=1):
    """A growable list in a heap, for one thread at a time. Kernels get one from `heap_list`.

    It is a reference, so every copy refers to the same list. Besides its methods it supports
    `len(items)`, `if items:`, iteration, `x in items`, `sum(items)`, `items[k]` and `items[k] = x`.
    A record, a vector or a view that was taken from it follows the items when they move.

    A negative index counts from the end. An index outside the list reads as zero and writes
    nothing, and `Heap.check()` later raises `InvalidIndexError`.
    """

    @method(work.list_append, Effect.GROWS)
    def append(self, x: Item) -> bool:
        """Add an item at the end. A full list moves its items to a larger block.

        Args:
            x: A number, which is cast to the list's dtype, a record or a tuple of its fields, or a
                vector as a tuple or an array.

        Returns:
            True, or False if there was no memory for the item. The list's items are then intact.

        Raises:
            HeapExhaustedError: Later, from `Heap.check()`, if the result was False.
        """

    @method(work.list_extend, Effect.GROWS)
    def extend(self, items: Items) -> bool:
        """Add all of some items at the end, or none of them.

        Args:
            items: A 1-d array, a tuple, a row or a `HeapList`, which may be this list or a slice of
                its `view()`. Each item is cast as by `append`.

        Returns:
            True, or False if there was no memory for them. The list is then as it was.

        Raises:
            HeapExhaustedError: Later, from `Heap.check()`, if the result was False.
        """

    @method(work.list_insert, Effect.GROWS)
    def insert(self, k: int, x: Item) -> bool:
        """Add an item before the one at index `k`, and move the later ones up.

        Args:
            k: As in Python, an index beyond either end means that end.
            x: As for `append`.

        Returns:
            True, or False if there was no memory for the item. The list is then as it was.

        Raises:
            HeapExhaustedError: Later, from `Heap.check()`, if the result was False.
        """

    @method(work.list_pop, Effect.SHRINKS | Effect.REPLACES)
    def pop(self, k: int = -1) -> ItemCopy:
        """Remove an item, and move the later ones down.

        Args:
            k: The item's index. The default is the last item.

        Returns:
            The item, or zero if there was none. A record is a copy, which lasts until the calling
            function returns. Returning it from that function is a `TypeError` at compile time.
            A vector comes as a tuple.

        Raises:
            EmptyPopError: Later, from `Heap.check()`, if the list was empty.
            InvalidIndexError: Later, from `Heap.check()`, if `k` was outside the list.
        """

    @method(work.list_swap)
    def swap(self, i: int, j: int) -> None:
        """Exchange two items.

        Args:
            i: One item's index.
            j: The other's.

        Raises:
            InvalidIndexError: Later, from `Heap.check()`, if either was outside the list. Nothing
                is then changed.
        """

    @method(work.list_clear, Effect.SHRINKS)
    def clear(self) -> None:
        """Remove every item, and keep the memory for later ones."""

    @method(work.list_contents)
    def view(self) -> View:
        """Return the items that it has now as an array, without a copy."""

    @method(work.list_free, Effect.FREES)
    def free(self) -> None:
        """Give the list's memory back to the heap. The list may not be used again.

        Raises:
            InvalidFreeError: Later, from `Heap.check()`, if the list had already been freed.
        """

    @method(work.list_length)
    def __len__(self) -> int: ...
    @method(work.list_item)
    def __getitem__(self, k: int) -> ItemAt: ...
    @method(work.list_item, Effect.REPLACES)
    def __setitem__(self, k: int, x: Item) -> None: ...
    @runs(work.list_run)
    def __iter__(self) -> Iterator[ItemAt]: ...
    @method(work.list_find)
    def _find(self, k: int) -> int: ...
    @method(work.list_lose)
    def _lose(self, lost: int) -> None: ...
    @method(work.list_lost)
    def _lost(self) -> int:
        """How many items it has refused for want of memory, with the flag MISSHAPEN."""


@constructor(work.new_list, work.new_list_with_room)
def heap_list(h: KernelArgument, dtype: DTypeLike, capacity: int = 0) -> HeapList:
    """In a kernel: make an empty, growable list, which lasts until its `free()` is called.

    Args:
        h: The heap.
        dtype: The items' dtype: a NumPy number type, a vector dtype such as
            `np.dtype((np.float32, 3))`, or a record dtype made with `align=True`.
        capacity: How many items the list is sure to take without growing.

    Returns:
        A `HeapList`. If the heap has no room, or `capacity` is negative, its `heap_address` is 0
        and it takes no items.

    Raises:
        HeapExhaustedError: Later, from `h.check()`, if the list could not be made.

    Example:
        divisors = heap_list(h, np.int32)
        for d in range(1, n + 1):
            if n % d == 0:
                divisors.append(d)
        counts[i] = len(divisors)
        divisors.free()
    """


@constructor(work.list_at)
def heap_list_at(h: KernelArgument, p: int, dtype: DTypeLike) -> HeapList:
    """In a kernel: use a list that any thread of an earlier kernel made.

    Args:
        h: The heap that holds the list.
        p: The list's `heap_address`.
        dtype: The dtype that the list was made with.

    Returns:
        The `HeapList`. If `p` holds no live list of that dtype, the result has address 0, is
        empty and takes no items.

    Raises:
        InvalidListError: Later, from `h.check()`, if there was no such list and `p` was not 0.
    """
