"""Moving rows between a table and the user's own arrays, in compressed sparse row form."""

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
from .offsets import Sums, Table
from .packing import OFFSETS_DTYPE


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
    packing.copy(memory, table, sums, offsets, values, into_rows=True)


def pack_into(
    memory: Access, table: Table, sums: Sums, dtype: np.dtype[Any], out: Any
) -> tuple[Any, Any]:
    """As `packing.pack`, into the user's pair of arrays. Returns them cut to size."""
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError(f"out must be a pair of arrays (offsets, values), not {type(out).__name__}")
    offsets = _Target(
        memory, out[0], "offsets", table.rows + 1, [OFFSETS_DTYPE, np.dtype(np.int32)]
    )
    values = _Target(memory, out[1], "values", sums.total, [dtype])
    if sums.total > np.iinfo(offsets.dtype).max:
        raise ValueError(f"out's offsets are {offsets.dtype}, too narrow for {sums.total} items")
    if max(offsets.bytes.start, values.bytes.start) < min(offsets.bytes.stop, values.bytes.stop):
        raise ValueError("out's offsets and values overlap in memory")

    is_narrow = offsets.dtype != OFFSETS_DTYPE
    wide = memory.new_bytes(8 * (table.rows + 1)) if is_narrow else offsets.address
    running.write(memory, sums, wide)
    packing.copy(memory, table, sums, wide, values.address)
    if is_narrow:
        memory.each(running.write_narrow_offset, table.rows + 1, wide, offsets.address)
    return offsets.finish(), values.finish()


class _Target:
    """One of the user's arrays. A host array for a GPU's heap is filled through a copy."""

    def __init__(
        self, memory: Access, given: Any, name: str, length: int, dtypes: list[np.dtype[Any]]
    ) -> None:
        if not any(hasattr(given, each) for each in ("__array__", "__cuda_array_interface__")):
            raise TypeError(f"out's {name} must be an array, not {type(given).__name__}")
        array = as_array(memory, given, f"out's {name}")
        inner, bases = dtypes[0].shape, [dtype.base for dtype in dtypes]
        if array.dtype not in bases:
            raise TypeError(
                f"out's {name} must be {' or '.join(map(str, bases))}, not {array.dtype}"
            )
        if array.ndim == 0 or array.shape[1:] != inner or _has_gaps(array):
            form = f"the shape (n, {', '.join(map(str, inner))})" if inner else "one dimension"
            raise ValueError(f"out's {name} must have {form}, with no gaps between the items")
        if len(array) < length:
            raise ValueError(
                f"out's {name} must have a length of at least {length}, not {len(array)}"
            )
        interface = getattr(given, "__cuda_array_interface__", None)
        if not interface and array.size and not np.may_share_memory(array, np.asarray(given)):
            raise TypeError(
                f"out's {name} cannot be filled: {type(given).__name__} gives only a copy"
            )
        interface = interface or array.__array_interface__
        address, is_read_only = interface["data"]
        if isinstance(array, np.ndarray) and array.size and array.ctypes.data != address:
            raise TypeError(f"out's {name} are on a GPU, but the heap is in host memory")
        if is_read_only:
            raise ValueError(f"out's {name} are read-only")
        self._memory, self._given, self._array, self._length = memory, given, array, length
        self.dtype: np.dtype[Any] = np.dtype((array.dtype, inner))
        self.bytes = range(address, address + length * self.dtype.itemsize)
        self.address = address if memory.reaches(array) else memory.new_bytes(len(self.bytes))

    def finish(self) -> Any:
        if not self._memory.reaches(self._array):
            data = self._memory.read(self.address, len(self.bytes))
            self._array[: self._length] = np.ndarray(self._length, self.dtype, data)
        return self._given[: self._length]
