"""Arrays and records for kernels. The Python bodies are what the simulator runs."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._compiler.values import addresses
from .._compiler.values.arrays import allocating_function, require_an_axis, simulated_array
from .._compiler.values.dtypes import RECORD_KIND, item_dtype
from .._compiler.values.handles import KernelArgument, as_int64, interpreted_handle
from .._compiler.values.simulated_items import simulated_address, simulated_get
from .._containers.lists.reference import HeapList
from .._core import operations
from .._core.operations import times


def _allocate(name: str, work: Any, h: KernelArgument, shape: Any, dtype: DTypeLike) -> Any:
    handle, element = interpreted_handle(h, name), item_dtype(dtype, name)
    given = shape if isinstance(shape, tuple) else (shape,)
    require_an_axis(len(given), name)
    extents = tuple(as_int64(extent, f"{name}(): shape") for extent in given)
    address = work(handle, functools.reduce(times, extents, element.itemsize))
    extents += element.shape
    return simulated_array(address, extents if address else (0,) * len(extents), element.base)


@allocating_function(operations.malloc, times)
def heap_empty(h: KernelArgument, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """In a kernel: allocate an array, without initialising it. Free it with `heap_free`.

    Args:
        h: The heap.
        shape: An integer or a tuple of integers, which need not be known until run time.
        dtype: A NumPy number type, or a record dtype made with `align=True`.

    Returns:
        A C-contiguous array. If the heap has no room, or an extent is negative, every dimension
        is 0 and so is its `heap_address`. An array that was asked to have no items has a real
        address, and must be freed too.

    Raises:
        HeapExhaustedError: Later, from `h.check()`, if the array could not be made.

    Example:
        scratch = heap_empty(h, (n, n), np.float32)
        if heap_address(scratch) == 0:
            return
        scratch[0, 0] = 1
        heap_free(h, scratch)
    """
    return _allocate("heap_empty", operations.malloc, h, shape, dtype)  # type: ignore[no-any-return]


@allocating_function(operations.calloc, times)
def heap_zeros(h: KernelArgument, shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """In a kernel: allocate an array, which the calling thread zeroes. Free it with `heap_free`.

    Args:
        h: The heap.
        shape: An integer or a tuple of integers, which need not be known until run time.
        dtype: A NumPy number type, or a record dtype made with `align=True`.

    Returns:
        A C-contiguous array. If the heap has no room, or an extent is negative, every dimension
        is 0 and so is its `heap_address`.

    Raises:
        HeapExhaustedError: Later, from `h.check()`, if the array could not be made.
    """
    return _allocate("heap_zeros", operations.calloc, h, shape, dtype)  # type: ignore[no-any-return]


@addresses.new_record_function(operations.calloc)
def heap_new(h: KernelArgument, dtype: DTypeLike) -> Any:
    """In a kernel: allocate one zeroed record, such as a node of a tree.

    Args:
        h: The heap.
        dtype: A record dtype made with `align=True`.

    Returns:
        The record's address, for `heap_record` and `heap_free`, or 0 if the heap has no room.

    Raises:
        HeapExhaustedError: Later, from `h.check()`, if the result was 0.
    """
    handle, record = interpreted_handle(h, "heap_new"), item_dtype(dtype, "heap_new", RECORD_KIND)
    return np.int64(operations.calloc(handle, record.itemsize))


@addresses.record_function
def heap_record(p: int, dtype: DTypeLike) -> Any:
    """In a kernel: use the memory at an address as a record, to read and write in place.

    Args:
        p: The record's address, as from `heap_new`. It is not checked against the heap.
        dtype: A record dtype made with `align=True`.

    Returns:
        A reference to the record. If `p` is 0 it refers to a zeroed spare record, so that a
        failed `heap_new` does not lead to a write through a null pointer.
    """
    element = item_dtype(dtype, "heap_record", RECORD_KIND)
    return simulated_get(as_int64(p, "heap_record(): p"), element)


@addresses.address_function
def heap_address(x: Any) -> Any:
    """In a kernel: find the address of an array, a record or a list, to keep it or test it.

    Args:
        x: An array, a record or a `HeapList`.

    Returns:
        The address as an int64, or 0 for one that could not be made.
    """
    address = x._own[0] if isinstance(x, HeapList) else simulated_address(x)
    if address is None:
        raise addresses.not_addressable("heap_address", type(x).__name__)
    return np.int64(address)
