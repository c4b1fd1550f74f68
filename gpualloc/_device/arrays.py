"""Arrays and records for kernels. The Python bodies are what the simulator runs."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._compiler import references
from .._compiler.arrays import (
    allocating_function,
    host_address,
    is_simulated_array,
    require_an_axis,
    simulated_array,
)
from .._compiler.dtypes import RECORD_KIND, item_dtype
from .._compiler.handle_type import KernelArgument, Select, interpreted_handle
from .._compiler.items import simulated_get
from .._core.operations import times
from .._linked.kinds import KINDS
from .blocks import as_int64, selecting
from .lists import HeapList

_MALLOC = selecting(lambda kind: kind.operations.malloc)
_CALLOC = selecting(lambda kind: kind.operations.calloc)


def _allocate(name: str, select: Select, h: KernelArgument, shape: Any, dtype: DTypeLike) -> Any:
    handle, element = interpreted_handle(h, name), item_dtype(dtype, name)
    given = shape if isinstance(shape, tuple) else (shape,)
    require_an_axis(len(given), name)
    extents = tuple(as_int64(extent, f"{name}(): shape") for extent in given)
    address = select(h._kind)(handle, functools.reduce(times, extents, element.itemsize))
    return simulated_array(address, extents if address else (0,) * len(extents), element)


@allocating_function(_MALLOC, times)
def heap_empty(h: KernelArgument, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """A new C-contiguous array, whose shape is known at run time. `heap_free` takes it.

    When memory runs out, every dimension is 0 and so is its `heap_address`. An array
    that was asked to have no items has a real address.
    """
    return _allocate("heap_empty", _MALLOC, h, shape, dtype)  # type: ignore[no-any-return]


@allocating_function(_CALLOC, times)
def heap_zeros(h: KernelArgument, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """As `heap_empty`, zeroed by the calling thread."""
    return _allocate("heap_zeros", _CALLOC, h, shape, dtype)  # type: ignore[no-any-return]


@references.new_record_function(_CALLOC)
def heap_new(h: KernelArgument, dtype: DTypeLike) -> Any:
    """The address of one new, zeroed record, or 0."""
    handle, record = interpreted_handle(h, "heap_new"), item_dtype(dtype, "heap_new", RECORD_KIND)
    return np.int64(KINDS[h._kind].operations.calloc(handle, record.itemsize))


@references.record_function
def heap_record(p: int, dtype: DTypeLike) -> Any:
    """The record at an address, to read and write in place. At 0 it is a zeroed spare."""
    element = item_dtype(dtype, "heap_record", RECORD_KIND)
    return simulated_get(as_int64(p, "heap_record(): p"), element)


@references.address_function
def heap_address(x: Any) -> Any:
    """The address of an array or a heap list. It is 0 for one that could not be made."""
    if not (isinstance(x, HeapList) or is_simulated_array(x)):
        raise references.not_addressable("heap_address", type(x).__name__)
    return np.int64(x._own[0] if isinstance(x, HeapList) else host_address(x))
