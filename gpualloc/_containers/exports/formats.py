"""Rows, from (offsets, values) to other libraries' types."""

import bisect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.optional import optional
from ..._compiler.values.gpu_arrays import gpu_array

Converter = Callable[[NDArray[np.int64], NDArray[Any]], Any]


def as_lists(offsets: NDArray[np.int64], values: NDArray[Any]) -> list[list[Any]]:
    items = values.tolist()
    return [items[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]


def arrow_converter(dtype: np.dtype[Any]) -> Converter:
    """Make the converter before the export, so that a missing pyarrow or bad dtype fails early."""
    pa = optional("pyarrow", "to_arrow()", "'gpualloc[arrow]'")

    def column(values: NDArray[Any]) -> Any:
        if values.ndim > 1:
            inner = values.reshape(len(values) * values.shape[1], *values.shape[2:])
            return pa.FixedSizeListArray.from_arrays(column(inner), values.shape[1])
        if names := values.dtype.names:
            return pa.StructArray.from_arrays([column(values[name]) for name in names], names)
        if values.dtype.kind == "c":  # Arrow has no complex numbers
            parts = column(values.real), column(values.imag)
            return pa.StructArray.from_arrays(parts, ["real", "imag"])
        if values.dtype.kind in "SU":  # from NumPy's own layout, Arrow would stop at the first NUL
            kind = pa.binary() if values.dtype.kind == "S" else pa.string()
            return pa.array(values.astype(object), kind)
        return pa.array(np.ascontiguousarray(values))

    try:
        column(np.empty(0, dtype))
    except pa.ArrowException as error:
        raise TypeError(f"Arrow cannot hold dtype {dtype}: {error}") from None
    return lambda offsets, values: pa.LargeListArray.from_arrays(offsets, column(values))


def text_converter(dtype: np.dtype[Any]) -> Converter:
    pa = optional("pyarrow", "to_arrow()", "'gpualloc[arrow]'")
    if dtype != np.uint8:
        raise TypeError(f"to_arrow(strings=True) needs a Ragged of uint8, not of {dtype}")

    def convert(offsets: NDArray[np.int64], values: NDArray[Any]) -> Any:
        rows, buffers = offsets.size - 1, (pa.py_buffer(offsets), pa.py_buffer(values))
        column = pa.LargeStringArray.from_buffers(rows, *buffers)

        def is_spoilt_by(row: int) -> bool:
            try:
                column[: row + 1].validate(full=True)
            except pa.ArrowInvalid:
                return True
            return False

        if is_spoilt_by(rows - 1):
            row = bisect.bisect_left(range(rows), True, key=is_spoilt_by)
            start = values[offsets[row] : offsets[row + 1]][:60].tobytes()
            raise ValueError(f"row {row} is not UTF-8 text: it starts with {start!r}")
        return column

    return convert


def awkward_converter() -> Converter:
    ak = optional("awkward", "to_awkward()", "'gpualloc[awkward]'")

    def column(values: NDArray[Any]) -> Any:
        if names := values.dtype.names:  # Awkward cannot read text from between other fields
            return ak.contents.RecordArray([column(values[name]) for name in names], [*names])
        return ak.from_numpy(np.ascontiguousarray(values), highlevel=False)

    return lambda offsets, values: ak.unflatten(column(values), np.diff(offsets))


def gpu_awkward_converter(dtype: np.dtype[Any], leaves: list[np.dtype[Any]]) -> Callable[..., Any]:
    """The converter takes the offsets, and an array for each of the dtype's `leaves`."""
    for leaf in leaves:
        if leaf.base.kind not in "biufc":
            raise TypeError(f"Awkward cannot hold {leaf} on a GPU; use backend='cpu'")
    ak = optional("awkward", "to_awkward()", "'gpualloc[awkward]'")
    cupy = optional("cupy", "to_awkward(backend='cuda')", "cupy-cuda13x")

    def content(kind: np.dtype[Any], arrays: Iterator[Any]) -> Any:
        if names := kind.names:
            return ak.contents.RecordArray([content(kind[name], arrays) for name in names], names)
        return ak.contents.NumpyArray(next(arrays))

    def for_cupy(array: Any) -> Any:
        """For a new device array, `asarray` would take a good part of the export's time."""
        if array.size == 0 or (found := gpu_array(array, "a column")) is None:
            return cupy.asarray(array)
        memory = cupy.cuda.UnownedMemory(found.address, array.nbytes, array)
        return cupy.ndarray(found.shape, found.dtype, cupy.cuda.MemoryPointer(memory, 0))

    def convert(*given: Any) -> Any:
        offsets = ak.index.Index64(next(arrays := map(for_cupy, given)))
        return ak.Array(ak.contents.ListOffsetArray(offsets, content(dtype, arrays)))

    return convert
