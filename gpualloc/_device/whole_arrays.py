"""Copying and sorting in kernels. The Python bodies are what the simulator runs."""

from typing import Any

from .._compiler.values.arrays import unwrapped
from .._compiler.values.simulated_items import simulated_type
from .._compiler.values.whole_arrays import (
    copying_function,
    require_copy_types,
    require_sort_types,
    sorting_function,
    swap_items,
)


@copying_function
def copy_array(target: Any, source: Any) -> bool:
    """In a kernel: copy one array into another, as `target[:] = source` cannot on a GPU.

    The calling thread does all the work. The arrays can be any that a kernel has, in any layout.
    Arrays of one dtype may overlap, as `a` and `a[::-1]` do.

    Args:
        target: The array to write.
        source: The array to read. Its items are cast as by a list's `append`.

    Returns:
        True, or False if the shapes differ. Nothing is then copied.
    """
    require_copy_types(*(simulated_type(each, "copy_array") for each in (target, source)))
    target, source = unwrapped(target), unwrapped(source)
    if is_equal := bool(target.shape == source.shape):
        target[...] = source.copy()
    return is_equal


def _heapsort(keys: Any, values: Any, end: int) -> None:
    """The keys may be part of the values. So they are read before a swap, and written after."""
    start = end >> 1
    while end > 1:
        if start > 0:  # the first half of the work puts each parent above its children
            start -= 1
        else:  # and the second moves the largest key to the end
            end -= 1
            largest, last = keys[0], keys[end]
            swap_items(values, 0, end)
            keys[0], keys[end] = last, largest
        parent, child, key = start, 2 * start + 1, keys[start]
        while child < end:
            larger = keys[child]
            other = keys[child + 1] if child + 1 < end else larger
            if (larger < other) | ((other != other) & (larger == larger)):  # NaN is the largest
                child, larger = child + 1, other
            if (key >= larger) | (key != key):
                break
            swap_items(values, parent, child)
            keys[parent], keys[child] = larger, key
            parent, child = child, 2 * child + 1


@sorting_function(_heapsort)
def sort_array(keys: Any, values: Any = None) -> bool:
    """In a kernel: sort an array, a list or a row in place, as `keys.sort()` cannot on a GPU.

    The calling thread does all the work, in n log n steps and with no memory. Equal keys may
    change their order.

    Args:
        keys: A 1-d array, a list or a row of real numbers. They end up rising, with any NaN last.
        values: An array, a list or a row with an item for each key, which moves with its key. The
            keys may be a field or a column of it.

    Returns:
        True, or False if `values` has another length. Nothing is then changed.
    """
    require_sort_types(*(simulated_type(each, "sort_array") for each in (keys, values)))
    if is_equal := values is None or len(values) == len(keys):
        _heapsort(unwrapped(keys), unwrapped(values), len(keys))
    return is_equal
