"""Filling a table's rows from the user's own arrays, in compressed sparse row form."""

from typing import Any, NamedTuple

import numpy as np

from ..._base.errors import HeapExhaustedError
from ..._compiler.values.dtypes import item_dtype, packed_strides
from ..._engine.engine import Engine
from ..._memory import Access, Located
from ..ragged import loading
from . import offsets as running
from . import packing
from .gather import as_words, integers
from .inputs import as_array
from .offsets import Table


class Source(NamedTuple):
    """A CSR that has been checked, where the heap's tasks can read it."""

    offsets: Located
    values: Located
    dtype: np.dtype[Any]
    first: int
    """The first offset."""


def source(memory: Access, offsets: Any, values: Any) -> Source:
    offsets, values = integers(memory, offsets, "offsets"), as_array(memory, values, "values")
    if offsets.array.size == 0:
        raise ValueError("offsets is empty, but needs one entry more than there are rows")
    if values.ndim == 0:
        raise ValueError("values must have one dimension, or more for vectors, but has none")
    if not values.dtype.isnative and isinstance(values, np.ndarray):
        values = values.astype(values.dtype.newbyteorder("="))
    # This comes before any copy, which would corrupt Python objects.
    dtype, count = item_dtype(np.dtype((values.dtype, values.shape[1:])), "from_csr"), len(values)
    if values.ndim > 1 and isinstance(values, np.ndarray):
        values = np.ascontiguousarray(values)
    if _has_gaps(values, first_axis=1):
        raise ValueError(
            "values is on the GPU, and has gaps inside its vectors; pass a C-order copy"
        )
    findings = memory.scratch(loading.FINDINGS_BYTES)
    memory.zero(findings, loading.FINDINGS_BYTES)
    memory.each(loading.check_offset, offsets.array.size, *as_words(offsets), count, findings)
    words = memory.read_words(findings, loading.FINDINGS_BYTES // 8)
    faults, k, offset, previous, first = words
    if faults:
        offset = offset % (1 << 64) if offsets.array.dtype.kind == "u" else offset
        cause = f"less than the {previous} before it" if offset >= 0 else "negative"
        if offset > count:
            cause = f"past the end of the {count} values"
        raise ValueError(f"offsets[{k}] is {offset}, which is {cause}")
    return Source(offsets, _without_gaps(memory, memory.locate(values), dtype), dtype, first)


def _has_gaps(array: Any, first_axis: int = 0) -> bool:
    packed = packed_strides(array.shape, array.dtype.itemsize)
    return array.size > 0 and any(
        array.shape[k] > 1 and array.strides[k] != packed[k] for k in range(first_axis, array.ndim)
    )


def _without_gaps(memory: Access, values: Located, dtype: np.dtype[Any]) -> Located:
    array = values.array
    if not _has_gaps(array):
        return values
    copy = memory.new_result(len(array), dtype)
    addresses = copy.address, values.address
    memory.each(loading.close_up, len(array), *addresses, array.strides[0], dtype.itemsize)
    memory.wait()  # until then `values` must stay
    return copy


def load(memory: Access, engine: Engine, table: Table, given: Source) -> None:
    """Fill a table of empty rows."""
    memory.each(
        loading.reserve_row, table.rows, engine.argument, *table[1:], *as_words(given.offsets)
    )
    offsets = memory.new_bytes(8 * (table.rows + 1))
    sums = running.add_up(memory, table, offsets)
    if sums.dropped:
        raise HeapExhaustedError(
            f"the heap has no room for {sums.dropped} of the {sums.dropped + sums.total} values. "
            + engine.why_it_is_full()
        )
    values = given.values.address + given.first * table.itemsize
    packing.copy(memory, table, offsets, values, sums.total, sums.has_long_rows != 0, True)
