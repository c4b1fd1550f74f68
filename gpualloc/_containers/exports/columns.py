"""Copying items into *columns*: contiguous arrays that each take one part of every item.

A warp first lists some *runs* of consecutive items in its room, and then copies them together.

    run    | its first item's place in the columns |
           | its offset (32) | its row (8) | its items (24) |

A column's *form* says what it takes of an item, as so many *units* of up to 8 bytes.

    form   | offset (16) | units (16) | a unit's bytes (8) | its bytes in the column (8) |
           | its alignment (8) | flags |
"""

from typing import NamedTuple

from ..._compiler.link.registry import device
from ..._core import report
from ..._primitives.floats import as_float, widen_float
from ..._primitives.instruction import I32
from ..._primitives.integers import divide, narrow, shift_right, wide_product
from ..._primitives.lanes import lane_number, warp_size
from ..._primitives.staging import read_pair, write_pair
from ..._primitives.words import load_bytes, store, store_bytes

RUN_BYTES, AT_ONCE = 16, 6
IS_SIGNED, IS_FLOAT, TO_FLOAT, IS_ROW = 1, 2, 4, 8
"""The flags of a form. A column with IS_ROW takes each item's row number."""


class Columns(NamedTuple):
    """As many as one launch takes."""

    number: int
    has_rows: int
    address0: int
    form0: int
    address1: int
    form1: int
    address2: int
    form2: int
    address3: int
    form3: int
    address4: int
    form4: int
    address5: int
    form5: int


def make_form(offset: int, units: int, width: int, wider: int, alignment: int, flags: int) -> int:
    return offset | units << 16 | width << 32 | wider << 40 | alignment << 48 | flags << 56


@device
def target_bytes(form: int) -> I32:
    return form >> 40 & 255


@device
def copied_bytes(form: int) -> I32:
    """A unit's, if it is copied as it is, and else 0."""
    width = narrow(form >> 32 & 255)
    return width if narrow(form >> 40) == narrow(width * 0x101) else narrow(0)


@device
def column_of(c: Columns, k: I32) -> tuple[int, int]:
    if k < 2:
        return (c.address0, c.form0) if k == 0 else (c.address1, c.form1)
    if k < 4:
        return (c.address2, c.form2) if k == 2 else (c.address3, c.form3)
    return (c.address4, c.form4) if k == 4 else (c.address5, c.form5)


@device
def note_count(origin: int, count: int, total: int, capacity: int) -> None:
    """End an export that does not wait."""
    store(count, min(total, capacity))
    if total > capacity:
        report.note(origin, report.MISUSE, report.SHORT_OUT, total, capacity)


@device
def store_index(array: int, width: I32, k: int, value: int) -> None:
    """In an array of int64 or int32."""
    if width == 8:
        store(array + 8 * k, value)
    else:
        store_bytes(array + 4 * k, 4, value)


@device
def set_run(
    room: int, k: I32, place: int, capacity: int, offset: I32, items: I32, row: I32
) -> None:
    """Items that would pass the columns' capacity are left out."""
    items = narrow(max(min(items, capacity - place), 0))
    write_pair(room + RUN_BYTES * k, place, (items << 8 | row) << 32 | offset)


@device
def converted(source: int, form: int, row: int) -> int:
    """The bits that a column takes for the unit at an address."""
    width, wider, step = narrow(form >> 32 & 255), target_bytes(form), narrow(form >> 48 & 255)
    flags, bits, at = narrow(form >> 56), 0, narrow(0)
    if flags & IS_ROW:
        return row
    while at < width:
        bits |= load_bytes(source + at, step) << 8 * at
        at = narrow(at + step)
    if flags & IS_FLOAT:
        return widen_float(bits)
    if flags & IS_SIGNED:
        bits = (bits ^ 1 << 8 * width - 1) - (1 << 8 * width - 1)
    if flags & TO_FLOAT:
        return as_float(bits, wider)
    return bits if wider == 8 else bits & (1 << 8 * wider) - 1


@device
def _reciprocal(divisor: I32) -> I32:
    """For `_quotient`, which is exact while the dividend times the divisor is below 2^31."""
    return narrow(divide(0x7FFF_FFFF, divisor) + 1)


@device
def _quotient(dividend: I32, reciprocal: I32) -> I32:
    return wide_product(2 * dividend, reciprocal) >> 32


@device
def _copy_column(
    room: int, source: int, itemsize: I32, runs: I32, longest: I32, row: int, address: int,
    form: int, units: I32, width: I32,
) -> None:  # fmt: skip
    """Consecutive lanes take consecutive units. `width` is 0 unless they are copied as they are."""
    source_width = width if width != 0 else narrow(form >> 32 & 255)
    wider = width if width != 0 else target_bytes(form)
    in_a_run, k = narrow(longest * units), lane_number()
    by_run, by_units = _reciprocal(in_a_run), _reciprocal(units)
    while k < narrow(runs * in_a_run):
        run = _quotient(k, by_run)
        unit = narrow(k - run * in_a_run)
        item = unit if units == 1 else _quotient(unit, by_units)
        place, word = read_pair(room + narrow(RUN_BYTES * run))
        if item < shift_right(word >> 32, 8):
            at = narrow(
                (word & 0xFFFF_FFFF) + item * itemsize + (unit - item * units) * source_width
            )
            if width != 0:
                bits = load_bytes(source + wide_product(at, 1), width)
            else:
                bits = converted(source + wide_product(at, 1), form, row + (word >> 32 & 255))
            store_bytes(address + (place * units + wide_product(unit, 1)) * wider, wider, bits)
        k = narrow(k + warp_size())


@device
def copy_runs(
    room: int, source: int, itemsize: I32, runs: I32, longest: I32, row: int, into: Columns
) -> None:
    """The runs' offsets count from `source`, and their rows from `row`."""
    k = narrow(0)
    while (k < into.number) & (longest != 0):
        address, form = column_of(into, k)
        start, units = source + (form & 0xFFFF), narrow(form >> 16 & 0xFFFF)
        width = copied_bytes(form)
        # The usual forms have loops of their own, in which their sizes are constants.
        if (units == 1) & (width == 4):
            _copy_column(room, start, itemsize, runs, longest, row, address, form, 1, 4)
        elif (units == 1) & (width == 8):
            _copy_column(room, start, itemsize, runs, longest, row, address, form, 1, 8)
        elif (units == 1) & (width == 1):
            _copy_column(room, start, itemsize, runs, longest, row, address, form, 1, 1)
        elif width == 4:
            _copy_column(room, start, itemsize, runs, longest, row, address, form, units, 4)
        else:
            _copy_column(room, start, itemsize, runs, longest, row, address, form, units, 0)
        k = narrow(k + 1)
