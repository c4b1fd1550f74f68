"""Growable lists for kernels. The Python bodies are what the simulator runs."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._compiler.arrays import simulated_array
from .._compiler.container_types import Form, ListType, SimulatedList, method, shown
from .._compiler.dtypes import fingerprint, item_dtype
from .._compiler.handle_type import KernelArgument, interpreted_handle
from .._compiler.items import simulated_get, simulated_put, simulated_value
from .._compiler.references import list_function
from .._compiler.view_attribute import allow_view
from .._containers.lists import Lists
from .._linked.kinds import KINDS
from .._primitives.instruction import F
from .blocks import as_int64, selecting
from .containers import Container


def _compiled_as(work: Callable[[Lists], Any], form: Form = Form.PLAIN) -> Callable[[F], F]:
    return method(ListType, selecting(lambda kind: work(kind.lists)), form)


class HeapList(Container, SimulatedList):
    """A growable list in a heap, for one thread at a time. Every copy refers to the same list.

    A bad index or an empty `pop()` is recorded for `Heap.check()`, and reads as zero.
    """

    def __init__(self, h: KernelArgument, address: int, dtype: np.dtype[Any]) -> None:
        self._argument, self._own, self._dtype = h, (address,), dtype

    @_compiled_as(lambda lists: lists.append, Form.PUT)
    def append(self, x: Any) -> bool:
        """Add an item. When memory runs out it returns False, and the contents are intact."""
        value = simulated_value(x, self._dtype, "append(): x")
        return simulated_put(self._interpret("append"), value)

    @_compiled_as(lambda lists: lists.pop, Form.COPY)
    def pop(self) -> Any:
        """Remove the last item, and return it."""
        return simulated_get(self._interpret("pop"), self._dtype, copy=True)

    @_compiled_as(lambda lists: lists.clear)
    def clear(self) -> None:
        """Remove every item, and keep the room."""
        self._interpret("clear")

    @_compiled_as(lambda lists: lists.contents, Form.VIEW)
    def view(self) -> NDArray[Any]:
        """The items as an array, valid until the next `append`."""
        address, length = self._interpret("view")
        return simulated_array(address, (length,), self._dtype)

    @_compiled_as(lambda lists: lists.free)
    def free(self) -> None:
        """Give the list's memory back."""
        self._interpret("free")

    @_compiled_as(lambda lists: lists.length)
    def __len__(self) -> int:
        return int(self._interpret("__len__"))

    @_compiled_as(lambda lists: lists.has_items)
    def __bool__(self) -> bool:
        return bool(self._interpret("__bool__"))

    @_compiled_as(lambda lists: lists.item, Form.GET)
    def __getitem__(self, k: int) -> Any:
        return simulated_get(self._interpret("__getitem__", k=k), self._dtype)

    @_compiled_as(lambda lists: lists.item, Form.PUT)
    def __setitem__(self, k: int, x: Any) -> None:
        value = simulated_value(x, self._dtype, f"{shown('__setitem__')}: x")
        simulated_put(self._interpret("__setitem__", k=k), value)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in itertools.takewhile(lambda k: k < len(self), itertools.count()))


allow_view()


@list_function(selecting(lambda kind: kind.lists.new))
def heap_list(h: KernelArgument, dtype: DTypeLike) -> HeapList:
    """A new, empty list. If there is no memory its `heap_address` is 0, and it takes no items.

    It has `append(x)`, `pop()`, `clear()`, `view()`, `free()`, `len`, indexing and iteration.
    """
    handle, element = interpreted_handle(h, "heap_list"), item_dtype(dtype, "heap_list")
    return HeapList(h, KINDS[h._kind].lists.new(handle, fingerprint(element)), element)


@list_function(selecting(lambda kind: kind.lists.at))
def heap_list_at(h: KernelArgument, p: int, dtype: DTypeLike) -> HeapList:
    """The list whose `heap_address` is `p`, made by any thread of an earlier kernel.

    Where there is no live list of that dtype, it gives the list at 0, which is empty and takes
    no items. Unless `p` is 0, that is recorded for `Heap.check()`.
    """
    handle, element = interpreted_handle(h, "heap_list_at"), item_dtype(dtype, "heap_list_at")
    address = as_int64(p, "heap_list_at(): p")
    return HeapList(h, KINDS[h._kind].lists.at(handle, address, fingerprint(element)), element)
