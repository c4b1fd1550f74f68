"""A table's rows into a destination, with a wait for their lengths or with none."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._memory import Access
from . import offsets as running
from . import packing, splitting
from .columns import RUNS_AT_ONCE
from .destinations import ROWS, Destination, NewArrays, Part, UsersArrays
from .offsets import Sums, Table

Check = Callable[[Sums], None]


def to_new_arrays(
    memory: Access, table: Table, parts: list[Part], require_fit: Check = lambda sums: None
) -> list[Any]:
    """The result has offsets, unless its first part is ROWS."""
    to = NewArrays(memory, parts, table.itemsize, None if parts[0] is ROWS else table.rows)
    sums = running.add_up(memory, table, offsets := _wide_offsets(memory, table, to))
    require_fit(sums)
    to.reserve(sums.total)
    _fill(memory, table, to, offsets, sums.total, sums.has_long_rows != 0)
    return to.arrays(table.rows, sums.total)


def to_users_arrays(memory: Access, table: Table, to: UsersArrays, sums: Sums) -> list[Any]:
    """They are left alone if they are too short."""
    to.require_items(sums.total)
    running.write(memory, table, offsets := _wide_offsets(memory, table, to), sums.scratch)
    _fill(memory, table, to, offsets, sums.total, sums.has_long_rows != 0)
    return to.arrays(table.rows, sums.total)


def queue(memory: Access, table: Table, to: UsersArrays, count: int, is_partial: bool) -> None:
    """`count` is the address of the user's."""
    offsets, scratch = memory.new_bytes(8 * (table.rows + 1)), running.start(memory, table)
    running.write(memory, table, offsets, scratch)
    _fill(memory, table, to, offsets, to.capacity, True)
    total = offsets + 8 * table.rows
    memory.each(running.conclude, 1, table.origin, scratch, total, count, to.capacity, is_partial)


def _wide_offsets(memory: Access, table: Table, to: Destination) -> int:
    is_own = to.offsets and to.offset_bytes == 8
    return to.offsets if is_own else memory.new_bytes(8 * (table.rows + 1))


def _fill(
    memory: Access, table: Table, to: Destination, offsets: int, most: int, has_long_rows: bool
) -> None:
    """Start copying the items, but no more than `most`."""
    if to.offsets not in (0, offsets):
        narrowing = offsets, to.offsets, to.offset_bytes, most
        memory.each(running.write_offset, table.rows + 1, *narrowing)
    words, lanes, itemsize = to.words, memory.lanes, table.itemsize
    if to.has_rows:
        threads, width = -(-most // splitting.ROW_NUMBERS_A_WARP) * lanes, to.row_bytes
        memory.each(splitting.write_rows, threads, offsets, table.rows, most, words[0], width)
        words = words[2:]
    if len(words) == 2 and to.takes_whole_items:
        packing.copy(memory, table, offsets, words[0], most, has_long_rows)
    elif words:
        packed, total = memory.new_bytes(most * itemsize), offsets + 8 * table.rows
        packing.copy(memory, table, offsets, packed, most, has_long_rows)
        threads = -(-most // (RUNS_AT_ONCE * splitting.run_items(itemsize))) * lanes
        for into in to.launches(words):
            memory.each(splitting.split, threads, packed, itemsize, total, most, into)


def whole(dtype: np.dtype[Any]) -> list[Part]:
    return [Part("values", dtype, 0)]


def fields_of(dtype: np.dtype[Any], chosen: Any = None) -> dict[str, Part]:
    """All of a record's, or those that the user's dict names."""
    if dtype.fields is None:
        raise TypeError(f"columns=True needs items that are records, but they are {dtype}")
    if chosen is not None and not (isinstance(chosen, Mapping) and chosen):
        raise TypeError(
            "with columns=True, out's values must be a dict with an array for some fields"
        )
    for name in chosen or ():
        if name not in dtype.fields:
            raise ValueError(f"out's values have {name!r}, but the fields are {dtype.names}")
    names = chosen or dtype.names or ()
    return {name: Part(f"values[{name!r}]", *dtype.fields[name][:2]) for name in names}


def leaves_of(part: Part) -> list[Part]:
    """Its fields' own fields too, in order, down to those that are no records."""
    if part.dtype.fields is None:
        return [part]
    inner = (
        each._replace(offset=part.offset + each.offset) for each in fields_of(part.dtype).values()
    )
    return [leaf for each in inner for leaf in leaves_of(each)]
