"""Giving each row a block of its own, for `Ragged.from_csr` to copy into."""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device
from ..._compiler.link.tasks import task
from ..._compiler.values.bulk import shared_copy
from ..._core.handle import GRANULE, Handle
from ..._core.strategy import try_malloc
from ..._primitives.atomics import fetch_add_relaxed
from ..._primitives.words import store
from ..exports.gathering import integer_at
from . import chunks

_FAULTS, _INDEX, _OFFSET, _PREVIOUS, _FIRST, FINDINGS_BYTES = range(0, 48, 8)
"""What `check_offset` finds: a count of bad offsets, the details of one, and the first offset."""
_copy_bytes = shared_copy(1)


@task
@device
def check_offset(k: int, offsets: int, stride: int, width: int, items: int, findings: int) -> None:
    offset = integer_at(offsets + k * stride, width)
    previous = integer_at(offsets + (k - 1) * stride, width) if k > 0 else 0
    if k == 0:
        store(findings + _FIRST, offset)
    if (offset < max(previous, 0) or offset > items) and fetch_add_relaxed(
        findings + _FAULTS, 1
    ) == 0:
        store(findings + _INDEX, k)
        store(findings + _OFFSET, offset)
        store(findings + _PREVIOUS, previous)


@task
@device
def close_up(k: int, target: int, source: int, stride: int, itemsize: int) -> None:
    """Copy an array that has gaps between its items to one that has none."""
    _copy_bytes(target + k * itemsize, source + k * stride, itemsize, 0, 1)


@task
@generic
def reserve_row(
    row: int, h: Handle, table: int, rows: int, itemsize: int, offsets: int, stride: int, width: int
) -> None:
    start = integer_at(offsets + row * stride, width)
    length = integer_at(offsets + (row + 1) * stride, width) - start
    if length == 0:
        return
    block = try_malloc(h, length * itemsize, GRANULE)
    if block == 0:
        fetch_add_relaxed(table + chunks.DROPPED, length)
    else:
        store(chunks.tip_address(table, row), chunks.make_link(h.origin, block, 0))
        store(chunks.base_address(table, rows, row), length | chunks.HAS_BLOCKS)
