"""The running sums of a table's row lengths, which are the offsets of an export.

The rows are cut into *spans*, one for each warp, and the spans into *groups*. One pass adds up
each span and each group. In a second, a warp starts from the groups and the spans before its own.
"""

from typing import NamedTuple

import numpy as np

from .._compiler.registry import device
from .._compiler.tasks import task
from .._memory import Access
from .._primitives.atomics import fetch_add_relaxed
from .._primitives.instruction import I32
from .._primitives.integers import narrow
from .._primitives.lanes import shuffle
from .._primitives.words import load, store
from . import chunks

_GROUPS, _SPANS_IN_A_GROUP = 64, 128
_SPANS, _SPAN_SUMS = _GROUPS * _SPANS_IN_A_GROUP, 8 * _GROUPS
_ALL_LANES = -1


class Sums(NamedTuple):
    total: int
    threads: int
    arguments: tuple[int, ...]


def add_up(memory: Access, origin: int, table: int, rows: int, itemsize: int) -> Sums:
    lanes, sums = memory.lanes, memory.scratch(_SPAN_SUMS + 8 * _SPANS)
    span = -(-max(rows, 1) // (_SPANS * lanes)) * lanes
    threads = -(-max(rows, 1) // span) * lanes
    arguments = origin, table, rows, itemsize, lanes, span, sums
    memory.zero(sums, _SPAN_SUMS)
    memory.each(_sum_span, threads, *arguments)
    return Sums(int(memory.read(sums, _SPAN_SUMS).view(np.int64).sum()), threads, arguments)


def write(memory: Access, sums: Sums, offsets: int) -> None:
    memory.each(_scan_span, sums.threads, *sums.arguments, offsets)


@device
def _from_lane(value: int, lane: I32) -> int:
    high = shuffle(_ALL_LANES, narrow(value >> 32), lane)
    return high << 32 | shuffle(_ALL_LANES, narrow(value), lane) & 0xFFFF_FFFF


@device
def _scan_warp(value: int, lane: int, lanes: int) -> tuple[int, int]:
    """The sum of the warp's values up to the caller's, and of them all."""
    distance = 1
    while distance < lanes:
        lower = _from_lane(value, max(lane - distance, 0))
        value += lower if lane >= distance else 0
        distance *= 2
    return value, _from_lane(value, lanes - 1)


@task
@device
def _sum_span(
    thread: int, origin: int, table: int, rows: int, itemsize: int, lanes: int, span: int, sums: int
) -> None:
    number, lane, own = thread // lanes, thread % lanes, 0
    for row in range(number * span + lane, min((number + 1) * span, rows), lanes):
        own += chunks.length_at_rest(row, origin, table, rows, itemsize)
    total = _scan_warp(own, lane, lanes)[1]
    if lane == 0:
        store(sums + _SPAN_SUMS + 8 * number, total)
        fetch_add_relaxed(sums + 8 * (number // _SPANS_IN_A_GROUP), total)


@task
@device
def _scan_span(
    thread: int,
    origin: int,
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
    before = _scan_warp(own, lane, lanes)[1]
    if thread == 0:
        store(offsets, 0)
    for row in range(number * span + lane, (number + 1) * span, lanes):
        length = chunks.length_at_rest(row, origin, table, rows, itemsize) if row < rows else 0
        own, total = _scan_warp(length, lane, lanes)
        if row < rows:
            store(offsets + 8 * (row + 1), before + own)
        before += total
