"""Copying items into *columns*: contiguous arrays that each take one part of every item.

A warp first lists some *runs* of consecutive items in its room, and then copies them together.

    run    | its first item's place in the columns |
           | its items (7) | its row (5) | its address (52) |

A column's *form* says what it takes of an item, as so many *units* of up to 8 bytes.

    form   | offset (16) | units (16) | a unit's bytes (8) | its bytes in the column (8) |
           | its alignment (8) | flags |
"""

from typing import NamedTuple

from ..._compiler.link.registry import device
from ..._core import report
from ..._primitives.floats import as_float, widen_float
from ..._primitives.instruction import I32
from ..._primitives.integers import divide, narrow, shift_right, smaller, wide_product
from ..._primitives.lanes import lane_number, warp_size
from ..._primitives.staging import read, read_pair, write32, write_pair
from ..._primitives.words import load_bytes, store, store_bytes

RUN_BYTES, AT_ONCE = 16, 6
RUNS_AT_ONCE, _BYTES_AT_ONCE, _ADDRESS_BITS = 32, 4096, 52
_ADDRESS_MASK = (1 << _ADDRESS_BITS) - 1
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
    room: int, k: I32, place: int, capacity: int, source: int, items: I32, row: I32
) -> None:
    """It has up to 64 items. Those that would pass the columns' capacity are left out."""
    items = narrow(max(min(items, capacity - place), 0))
    write_pair(room + narrow(RUN_BYTES * k), place, (items << 5 | row) << _ADDRESS_BITS | source)


@device
def _items_in(word: int) -> I32:
    return shift_right(word >> 32, _ADDRESS_BITS + 5 - 32)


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
    table: int, itemsize: I32, runs: I32, longest: I32, by_longest: I32, row: int, address: int,
    form: int, units: I32, width: I32,
) -> None:  # fmt: skip
    """Consecutive lanes take consecutive units. `width` is 0 unless they are copied as they are."""
    source_width = width if width != 0 else narrow(form >> 32 & 255)
    wider = width if width != 0 else target_bytes(form)
    k, by_units = lane_number(), _reciprocal(units)
    while k < narrow(runs * longest * units):
        slot = k if units == 1 else _quotient(k, by_units)
        run, part = _quotient(slot, by_longest), narrow(k - slot * units)
        item, (place, word) = (
            narrow(slot - run * longest),
            read_pair(table + narrow(RUN_BYTES * run)),
        )
        if item < _items_in(word):
            at = narrow((form & 0xFFFF) + item * itemsize + part * source_width)
            source = (word & _ADDRESS_MASK) + wide_product(at, 1)
            if width != 0:
                bits = load_bytes(source, width)
            else:
                bits = converted(source, form, row + (word >> _ADDRESS_BITS & 31))
            target = address + place * units * wider + wide_product(item * units + part, wider)
            store_bytes(target, wider, bits)
        k = narrow(k + warp_size())


@device
def _fetch(table: int, spare: int, itemsize: I32, runs: I32) -> None:
    """Bring runs into a GPU's nearest cache all at once, or each step of their copy would wait.

    The assembler drops a load that is not used, so the bytes go to a spare word.
    """
    if (lane_number() < runs) & (warp_size() > 1):
        word = read(table + RUN_BYTES * lane_number() + 8)
        source, nbytes = word & _ADDRESS_MASK, narrow(_items_in(word) * itemsize)
        if nbytes != 0:
            ends = load_bytes(source, 1) | load_bytes(source + nbytes - 1, 1)
            write32(
                spare + 4 * lane_number(), ends | load_bytes(source + shift_right(nbytes, 1), 1)
            )


@device
def copy_runs(
    table: int, spare: int, itemsize: I32, runs: I32, longest: I32, row: int, into: Columns
) -> None:
    """The runs' rows count from `row`. `spare` has a word in the room for each lane.

    All the columns take a few runs before the next, so that these are still in the cache.
    """
    if longest == 0:
        return
    most = max(smaller(divide(_BYTES_AT_ONCE, longest * itemsize), RUNS_AT_ONCE), 1)
    by_longest = _reciprocal(longest)
    while runs > 0:
        k, few = narrow(0), smaller(runs, most)
        _fetch(table, spare, itemsize, few)
        while k < into.number:
            address, form = column_of(into, k)
            units, width = narrow(form >> 16 & 0xFFFF), copied_bytes(form)
            common = table, itemsize, few, longest, by_longest, row, address, form
            # The usual forms have loops of their own, in which their sizes are constants.
            if (units == 1) & (width == 4):
                _copy_column(*common, 1, 4)
            elif (units == 1) & (width == 8):
                _copy_column(*common, 1, 8)
            elif (units == 1) & (width == 1):
                _copy_column(*common, 1, 1)
            elif width == 4:
                _copy_column(*common, units, 4)
            else:
                _copy_column(*common, units, 0)
            k = narrow(k + 1)
        table, runs = table + narrow(RUN_BYTES * few), narrow(runs - few)
