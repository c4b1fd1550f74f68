"""Taking an array from any library without misreading it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._compiler.values.gpu_arrays import has_missing_items
from ..._memory import Access


def as_array(memory: Access, given: Any, name: str) -> Any:
    """A host or device array with a NumPy array's attributes, if possible in the same memory."""
    if not hasattr(given, "__cuda_array_interface__"):
        return on_the_host(given, name)
    if given.__cuda_array_interface__.get("mask") is not None:
        raise has_missing_items(name)
    if any(getattr(given, flag, bool)() for flag in ("is_conj", "is_neg")):
        raise ValueError(f"{name} is a lazy conjugate; call its resolve_conj() and resolve_neg()")
    return memory.locate(given).array


def on_the_host(given: Any, name: str) -> NDArray[Any]:
    """NumPy would turn a missing item into a NaN, or show the value that a mask hides."""
    nulls = getattr(given, "null_count", 0)  # Arrow's is a number, and Polars' a method
    is_nullable = hasattr(getattr(given, "dtype", None), "na_value")  # as some of pandas' are
    if np.any(nulls() if callable(nulls) else nulls) or (is_nullable and given.isna().any()):
        raise has_missing_items(name)
    array = np.asanyarray(given)
    if True in np.ma.getmask(array).tobytes():  # a record's mask has a byte for each field
        raise has_missing_items(name)
    return np.asarray(array)
