"""The running sums of a table's row lengths, which are the offsets of an export.

The rows are cut into *spans*, one for each warp, and the spans into *groups*. One pass adds up
each span and each group. In a second, a warp starts from the groups and the spans before its own.
"""

from typing import NamedTuple

from ..._compiler.link.registry import device
from ..._compiler.link.tasks import task
from ..._core import report
from ..._core.together import running_sum
from ..._memory import Access
from ..._primitives.atomics import fetch_add_relaxed, store_relaxed
from ..._primitives.words import load, store
from ..ragged import chunks, slabs
from .columns import note_count, store_index

_GROUPS, _SPANS_IN_A_GROUP = 64, 128
_SPANS = _GROUPS * _SPANS_IN_A_GROUP
# The scratch memory has each group's sum, these five words, and each span's sum.
_DROPPED, _REFUSAL, _OPEN_ROWS, _AN_OPEN_ROW, _HAS_LONG_ROWS, _SPAN_SUMS = range(
    8 * _GROUPS, 8 * _GROUPS + 48, 8
)
LONG_ROW_BYTES = 2048


class Table(NamedTuple):
    origin: int
    address: int
    rows: int
    itemsize: int


class Sums(NamedTuple):
    total: int
    dropped: int
    refusal: int
    """The table's word, as `refusals` writes it."""
    open_rows: int
    """How many rows have a writer that is not closed."""
    an_open_row: int
    has_long_rows: int
    """Whether any row has more than LONG_ROW_BYTES."""
    scratch: int


def _spans(memory: Access, table: Table, scratch: int) -> tuple[int, ...]:
    """The threads of either pass, and their first arguments."""
    lanes, rows = memory.lanes, max(table.rows, 1)
    span = -(-rows // (_SPANS * lanes)) * lanes
    return -(-rows // span) * lanes, *table[1:], lanes, span, scratch


def start(memory: Access, table: Table) -> int:
    """Start the first pass, and return the address of its scratch memory."""
    memory.zero(scratch := memory.scratch(_SPAN_SUMS + 8 * _SPANS), _SPAN_SUMS)
    memory.each(_sum_span, *_spans(memory, table, scratch))
    return scratch


def write(memory: Access, table: Table, offsets: int, scratch: int) -> None:
    memory.each(_scan_span, *_spans(memory, table, scratch), offsets)


def add_up(memory: Access, table: Table, offsets: int = 0) -> Sums:
    """Given an address, it queues the offsets' pass too, so the GPU works while the host reads."""
    scratch = start(memory, table)
    if offsets:
        write(memory, table, offsets, scratch)
    words = memory.read_words(scratch, _SPAN_SUMS // 8)
    return Sums._make([sum(words[:_GROUPS]), *words[_GROUPS:], scratch])


@task
@device
def conclude(
    _: int, origin: int, scratch: int, total: int, count: int, capacity: int, is_partial: int
) -> None:
    """End an export that does not wait. `total` is an address."""
    if load(scratch + _OPEN_ROWS) != 0:
        report.note(origin, report.MISUSE, report.OPEN_WRITER, load(scratch + _AN_OPEN_ROW), 0)
    if (load(scratch + _DROPPED) != 0) & (is_partial == 0):
        report.note_lost_items(origin, load(total) + load(scratch + _DROPPED))
    note_count(origin, count, load(total), capacity)


@task
@device
def write_length(row: int, table: Table, lengths: int, width: int) -> None:
    length = chunks.length_at_rest(table.address, table.rows, table.itemsize, row)
    store_index(lengths, width, row, length)
    if load(chunks.tip_address(table.address, row)) & chunks.OPEN:
        report.note(table.origin, report.MISUSE, report.OPEN_WRITER, row, 0)


@task
@device
def write_offset(k: int, offsets: int, target: int, width: int, most: int) -> None:
    store_index(target, width, k, min(load(offsets + 8 * k), most))


@task
@device
def _sum_span(
    thread: int, table: int, rows: int, itemsize: int, lanes: int, span: int, sums: int
) -> None:
    number, lane, own, flags, longest = thread // lanes, thread % lanes, 0, 0, 0
    for row in range(number * span + lane, min((number + 1) * span, rows), lanes):
        length = chunks.length_at_rest(table, rows, itemsize, row)
        own, longest = own + length, max(longest, length)
        flags |= load(chunks.tip_address(table, row))
    if flags & chunks.OPEN:  # a loop of its own, so that the first has no stores between its loads
        for row in range(number * span + lane, min((number + 1) * span, rows), lanes):
            if load(chunks.tip_address(table, row)) & chunks.OPEN:
                fetch_add_relaxed(sums + _OPEN_ROWS, 1)
                store_relaxed(sums + _AN_OPEN_ROW, row)
    if longest * itemsize > LONG_ROW_BYTES:
        store_relaxed(sums + _HAS_LONG_ROWS, 1)
    if thread == 0:
        store(sums + _DROPPED, slabs.all_dropped(table, rows))
        store(sums + _REFUSAL, load(table + chunks.REFUSAL))
    total = running_sum(own)[1]
    if lane == 0:
        store(sums + _SPAN_SUMS + 8 * number, total)
        fetch_add_relaxed(sums + 8 * (number // _SPANS_IN_A_GROUP), total)


@task
@device
def _scan_span(
    thread: int,
    table: int,
    rows: int,
    itemsize: int,
    lanes: int,
    span: int,
    sums: int,
    offsets: int,
) -> None:
    number, lane, own = thread // lanes, thread % lanes, 0
    group = number // _SPANS_IN_A_GROUP
    for k in range(lane, group, lanes):
        own += load(sums + 8 * k)
    for k in range(group * _SPANS_IN_A_GROUP + lane, number, lanes):
        own += load(sums + _SPAN_SUMS + 8 * k)
    before = running_sum(own)[1]
    if thread == 0:
        store(offsets, 0)
    for row in range(number * span + lane, (number + 1) * span, lanes):
        length = chunks.length_at_rest(table, rows, itemsize, row) if row < rows else 0
        own, total = running_sum(length)
        if row < rows:
            store(offsets + 8 * (row + 1), before + own)
        before += total
