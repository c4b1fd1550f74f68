"""Copying a table's keys and values into arrays.

First a list is made of the live slots, in the order of the result. That takes running sums, and so
do the offsets of `bytes` keys. For both, each warp adds up a *span*, and in a second pass starts
from the spans before its own.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._compiler.link.registry import device
from ..._compiler.link.tasks import task
from ..._compiler.values.keys import NARROW, TEXT
from ..._core.together import running_sum
from ..._memory import Access
from ..._primitives.lanes import lane_number, warp_size
from ..._primitives.words import load, load_bytes, store, store_bytes
from . import text
from .slots import HASH_BITS, KEY, LIVE, VALUE, Slots, hash_at, slot_address, unmix

_SPANS_A_PROCESSOR = 32


class _Pass(NamedTuple):
    end: int
    span: int
    sums: int
    listed: int
    """The list, whose keys' lengths are summed. With 0, the live slots are counted instead."""


@device
def _weight(slots: Slots, p: _Pass, k: int) -> int:
    if k >= p.end:
        return 0
    if p.listed == 0:
        return 1 if load(slot_address(slots, k)) & ~HASH_BITS == LIVE else 0
    return text.length_in(load(slot_address(slots, load(p.listed + 8 * k)) + KEY + 8))


@task
@device
def _add_up(thread: int, slots: Slots, p: _Pass) -> None:
    number, own = thread // warp_size(), 0
    for k in range(number * p.span + lane_number(), (number + 1) * p.span, warp_size()):
        own += _weight(slots, p, k)
    total = running_sum(own)[1]
    if lane_number() == 0:
        store(p.sums + 8 * number, total)


@task
@device
def _run_through(
    thread: int, slots: Slots, p: _Pass, target: int, room: int, is_index: int
) -> None:
    number, own = thread // warp_size(), 0
    for k in range(lane_number(), number, warp_size()):
        own += load(p.sums + 8 * k)
    before = running_sum(own)[1]
    for k in range(number * p.span + lane_number(), (number + 1) * p.span, warp_size()):
        weight = _weight(slots, p, k)
        through, total = running_sum(weight)
        if (p.listed != 0) & (k < p.end):
            store(target + 8 * k + 8, before + through)
        elif weight != 0:
            place = load(slot_address(slots, k) + VALUE) if is_index else before + through - 1
            if place < room:
                store(target + 8 * place, k)
        before += total


@task
@device
def _write_key(k: int, slots: Slots, listed: int, seed: int, target: int, nbytes: int) -> None:
    index, unit = load(listed + 8 * k), min(nbytes & -nbytes, 8)
    slot = slot_address(slots, index)
    key = unmix(hash_at(slots.shift, index, load(slot))) ^ seed
    for at in range(0, nbytes, unit):
        if slots.width == NARROW:
            piece = key >> 8 * at & (-1 if unit == 8 else (1 << 8 * unit) - 1)
        else:
            piece = load_bytes(slot + KEY + at, unit)
        store_bytes(target + k * nbytes + at, unit, piece)


@task
@device
def _write_text(k: int, slots: Slots, listed: int, offsets: int, target: int) -> None:
    source, start = slot_address(slots, load(listed + 8 * k)) + KEY, load(offsets + 8 * k)
    if text.is_long(load(source + 8)):
        source = load(source)
    for at in range(load(offsets + 8 * k + 8) - start):
        store_bytes(target + start + at, 1, load_bytes(source + at, 1))


@task
@device
def _write_value(k: int, slots: Slots, listed: int, target: int, nbytes: int) -> None:
    value = load_bytes(slot_address(slots, load(listed + 8 * k)) + VALUE, nbytes)
    store_bytes(target + k * nbytes, nbytes, value)


class Listing:
    """For one access, during which no kernel uses the table. It has `length` keys."""

    def __init__(self, memory: Access, slots: Slots, length: int, is_index: bool) -> None:
        self._memory, self._slots, self._length = memory, slots, length
        self._listed = memory.new_bytes(8 * length + 8)
        self._sum(1 << slots.shift, 0, self._listed, is_index)

    def _sum(self, count: int, listed: int, target: int, is_index: bool = False) -> None:
        memory, lanes = self._memory, self._memory.lanes
        span = (count // (_SPANS_A_PROCESSOR * memory.processors * lanes) + 1) * lanes
        spans = -(-count // span)
        given = self._slots, _Pass(count, span, memory.new_bytes(8 * spans + 8), listed)
        memory.each(_add_up, spans * lanes, *given)
        memory.each(_run_through, spans * lanes, *given, target, self._length, int(is_index))

    def _column(self, write: Any, dtype: np.dtype[Any], *more: int) -> Any:
        result = self._memory.new_result(self._length, dtype)
        given: Any = self._slots, self._listed, *more, result.address, dtype.itemsize
        self._memory.each(write, self._length, *given)
        return result.array

    def keys(self, dtype: np.dtype[Any], seed: int) -> Any:
        memory, n = self._memory, self._length
        if self._slots.width != TEXT:
            return self._column(_write_key, dtype, seed)
        offsets = memory.new_result(n + 1, np.dtype(np.int64))
        memory.zero(offsets.address, 8)
        self._sum(n, self._listed, offsets.address)
        (total,) = memory.read_words(offsets.address + 8 * n, 1)
        data = memory.new_result(total, np.dtype(np.uint8))
        memory.each(_write_text, n, self._slots, self._listed, offsets.address, data.address)
        return offsets.array, data.array

    def values(self, dtype: np.dtype[Any]) -> Any:
        return self._column(_write_value, dtype)
