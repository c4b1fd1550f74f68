"""A table's calls for whole arrays: kernels that make one call for each key.

They are compiled and launched as `collect`'s are, but gather nothing, and so work on a full heap.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..._compiler.declare.keys import require_items_of
from ..._compiler.declare.references import Reference
from ..._compiler.declare.row_kernels import RowKernel, Steps
from ..._compiler.link.generic import generic
from ..._compiler.link.tasks import room_of
from ..._compiler.link.units import KERNELS_CALL
from ..._compiler.values.gpu_arrays import gpu_array
from ..._compiler.values.keys import TEXT_DTYPE
from ..._core.handle import Handle
from ..._engine.engine import HeapArgument
from ..._memory import Access
from ..._primitives.integers import log2
from ..._primitives.lanes import grid_threads, thread_number
from ..collect.books import Job
from ..collect.running import RUNNERS, plan_for
from ..exports import sources
from ..exports.inputs import on_the_host

SET, GET, ENTER, CONTAINS, NUMBER, GET_NUMBER = range(6)
_ENDED = -1


class _Stride(NamedTuple):
    row: int
    end: int
    step: int


class _NoOut(Reference, title="place in an array", holds=_Stride):
    pass


@generic
def _begin(h: Handle, job: Job, itemsize: int, room: int) -> _Stride:
    """A GPU's threads interleave, and each of the CPU's shards has a stretch."""
    row, end, step = thread_number(), job.rows, grid_threads()
    if step == 0:
        shift = min(job.most_shards_shift, log2(job.rows))
        row, end, step = job.shard * end >> shift, min((job.shard + 1) * end >> shift, end), 1
    return _Stride(row if row < end else _ENDED, end, step)


@generic
def _advance(h: Handle, job: Job, itemsize: int, at: _Stride, has_raised: bool) -> _Stride:
    return _Stride(at.row + at.step if at.row + at.step < at.end else _ENDED, at.end, at.step)


_STEPS = Steps(_NoOut, room_of(16), _begin, _advance, _ENDED)
KERNELS_CALL.update((_begin, _advance))


@functools.cache
def _kernel(call: int, is_text: bool) -> RowKernel:
    """The compiler keeps only the branches whose constants hold."""
    sets, gets, enters, finds, numbers, gets_number = (call == each for each in range(6))

    def each_key(i: int, _: Any, table: Any, keys: Any, ends: Any, x: Any, results: Any) -> None:
        key = keys[ends[i] : ends[i + 1]] if is_text else keys[i]
        if sets:
            table[key] = x[i]
        if gets:
            results[i] = table.get(key, x)
        if enters:
            table.add(key)
        if finds:
            results[i] = key in table
        if numbers:
            results[i] = table.add(key)
        if gets_number:
            results[i] = table.get(key)

    return RowKernel(each_key, _STEPS, (np.dtype(np.int64),), False, False)  # type: ignore[arg-type]


def checked(given: Any, column: np.dtype[Any], name: str) -> Any:
    """An array on the GPU or on the host, each of whose items can stand for one of the column."""
    facts: Any = gpu_array(given, name)
    if facts is None:
        array = on_the_host(given, name)
        if array.shape == (0,) and not hasattr(given, "dtype"):
            return np.empty(0, column)
        given = facts = array.astype(array.dtype.newbyteorder("="), copy=False)
    require_items_of(facts.dtype, facts.shape, column, name)
    return given


class Keys(NamedTuple):
    length: int
    array: Any
    ends: Any = 0
    """For `bytes`, the offsets in the array."""


def keys_of(memory: Access, given: Any, dtype: np.dtype[Any], name: str) -> Keys:
    if dtype != TEXT_DTYPE:
        return Keys(len(array := checked(given, dtype, name)), array)
    if isinstance(given, list | tuple) and all(isinstance(each, bytes) for each in given):
        given = np.cumsum([0, *map(len, given)]), np.frombuffer(b"".join(given), np.uint8)
    if not (isinstance(given, tuple) and len(given) == 2):
        raise TypeError(f"{name} must be a list of bytes, or a pair of arrays (offsets, values)")
    offsets, data, kind, _ = sources.source(memory, *given)
    if kind != np.uint8:
        raise TypeError(f"{name} must have values of uint8, not of {kind}")
    return Keys(len(offsets.array) - 1, data.array, offsets.array)


def run(
    memory: Access, h: HeapArgument, call: int, table: Any, keys: Keys, x: Any, results: Any
) -> None:
    if keys.length:
        kernel = _kernel(call, table._columns[0] == TEXT_DTYPE)
        names, given = (
            ["table", "keys", "keys", "values", "results"],
            (table, *keys[1:], x, results),
        )
        plan = plan_for(h._backend, h._engine.max_size, memory.processors)
        RUNNERS[h._backend](kernel, memory, h, names, given).run(
            Job(0, keys.length, 0, 0, 0, *plan[1:], 0)
        )
