"""A call's *books*, which lie outside the heap, and how its rows are divided.

Consecutive rows form a *group*, which one warp runs. The groups are dealt to *shards*, so that
warps seldom queue at one word. Each shard has its own memory, and a *directory* of its groups.

    | shard ... | shard | the header | spans' sums | spans' starts | each shard's slabs |
                        ^ the books' address

    directory entry   | the record's offset (37) | last window (11) | flags | tails' items (12) |
                      | the group's items, and later those before it in its span       |
"""

from typing import NamedTuple

from ..._compiler.link.registry import device
from ..._core.handle import GRANULE
from ..._primitives.atomics import cas_relaxed, store_relaxed
from ..._primitives.instruction import I32
from ..._primitives.integers import (
    divide,
    highest_bit,
    log2,
    narrow,
    scramble,
    shift_left,
    smaller,
    wide_product,
)
from ..._primitives.lanes import warp_size
from ..._primitives.words import load

GROUP_SHIFT = 5
GROUP_ROWS = 1 << GROUP_SHIFT
"""The most in a group. With few rows groups are smaller, so that more warps share the work."""
_SHARD_GROUPS_SHIFT = 6
"""On a GPU, a shard has at least 2 to this power of groups."""
GPU_SHARDS_SHIFT, SPANS_SHIFT, MOST_SLABS = 4, 10, 512
_LEAST_SPAN_SHIFT = GROUP_SHIFT + 2

TROUBLE, CULPRIT, LOST, TOTAL, SPANS_DONE, ROWS, TEAM = range(0, 56, 8)
"""The header. TROUBLE is the code of the first incident that spoilt the call, and CULPRIT its
value. LOST counts the items of the groups that are in no directory."""
HEADER_BYTES = 128
SPAN_SUMS = HEADER_BYTES
SPAN_STARTS = SPAN_SUMS + (8 << SPANS_SHIFT)
_SLAB_TABLES = SPAN_STARTS + (8 << SPANS_SHIFT)

# A shard. The words that many warps change each have a cache line of their own.
TICKETS, CURSOR, UNFINISHED = 0, 128, 256
DIRECTORY, IS_FULL, SLAB_TABLE, SLABS, TAKEN, GROUPS, USUAL_SLAB = range(384, 440, 8)
_SHARD_BYTES = 512

ENTRY_BYTES, OFFSET_SHIFT = 16, 27
TAILS_MASK, HAS_COUNTS, HAS_SPILLED = (1 << 12) - 1, 1 << 12, 1 << 13
WINDOW_CHUNKS = 7 * GROUP_ROWS
"""How many of a group's chunks one warp packs at a time."""
_WINDOW_SHIFT, _LAST_WINDOW = 16, (1 << 11) - 1


class Job(NamedTuple):
    books: int
    rows: int
    """If `rows_address` is not 0, the most that the word there may hold."""
    rows_address: int
    slab_bytes: int
    keeps_rows: int
    """Whether the result says which row each item is from."""
    most_shards_shift: int
    fewest_groups_shift: int
    """Groups are made smaller, until there are 2 to this power of them."""
    shard: int
    """On the CPU, the shard that this thread runs."""


class Shape(NamedTuple):
    rows: int
    groups: int
    group_shift: I32
    shards_shift: I32


def cleared_bytes(most_shards_shift: int) -> tuple[int, int]:
    """What must start as zeros, before the books' address and after it."""
    return _SHARD_BYTES << most_shards_shift, HEADER_BYTES


def bytes_after(most_shards_shift: int) -> int:
    return _SLAB_TABLES + (8 * MOST_SLABS << most_shards_shift)


def most_groups(job: Job) -> int:
    """For the host, which may not know the number of rows."""
    return min(job.rows, max(2 << job.fewest_groups_shift, (job.rows >> GROUP_SHIFT) + 1))


def most_spans(groups: int) -> int:
    return min((groups >> _LEAST_SPAN_SHIFT) + 1, 1 << SPANS_SHIFT)


@device
def shard_address(books: int, number: I32) -> int:
    return books - wide_product(number + 1, _SHARD_BYTES)


@device
def slab_table(books: int, number: I32) -> int:
    return books + _SLAB_TABLES + wide_product(number, 8 * MOST_SLABS)


@device
def rows_asked(job: Job) -> int:
    return load(job.rows_address) if job.rows_address != 0 else job.rows


@device
def shape_of(job: Job, rows: int) -> Shape:
    """A number of rows that is not allowed counts as 0."""
    rows = rows if 0 <= rows <= job.rows else 0
    shift = smaller(log2(rows >> job.fewest_groups_shift), GROUP_SHIFT)
    groups = rows + shift_left(1, shift) - 1 >> shift
    shards_shift = log2(groups >> _SHARD_GROUPS_SHIFT if warp_size() > 1 else groups)
    return Shape(rows, groups, shift, smaller(shards_shift, job.most_shards_shift))


@device
def group_of(shards_shift: I32, shard: I32, index: int) -> int:
    """A shard's group at this index. Rounds are turned, so that no period favours one shard."""
    turned = narrow(shard - scramble(index) & shift_left(1, shards_shift) - 1)
    return index << shards_shift | wide_product(turned, 1)


@device
def groups_in(shape: Shape, shard: I32) -> int:
    rounds = shape.groups >> shape.shards_shift
    return rounds + (group_of(shape.shards_shift, shard, rounds) < shape.groups)


@device
def entry_address(books: int, shards_shift: I32, group: int) -> int:
    """For a later launch than the one that ran the rows, if that had no trouble."""
    index = group >> shards_shift
    shard = narrow(group + scramble(index) & shift_left(1, shards_shift) - 1)
    return load(shard_address(books, shard) + DIRECTORY) + ENTRY_BYTES * index


@device
def as_offset(origin: int, address: int) -> int:
    return address - origin << OFFSET_SHIFT - highest_bit(GRANULE)


@device
def address_in(origin: int, word: int) -> int:
    return origin + (word >> OFFSET_SHIFT & (1 << 64 - OFFSET_SHIFT) - 1) * GRANULE


@device
def window_bits(chunks: int) -> int:
    """For an entry: the number of the group's last window, or less if that is very large."""
    return smaller(divide(max(chunks - 1, 0), WINDOW_CHUNKS), _LAST_WINDOW) << _WINDOW_SHIFT


@device
def last_window(word: int) -> I32:
    return word >> _WINDOW_SHIFT & _LAST_WINDOW


@device
def span_shift(groups: int) -> I32:
    """The groups are added up in *spans* of 2 to this power."""
    return max(log2(max(groups - 1, 0)) + 1 - SPANS_SHIFT, _LEAST_SPAN_SHIFT)


@device
def spoil(books: int, code: int, value: int) -> None:
    if cas_relaxed(books + TROUBLE, 0, code) == 0:
        store_relaxed(books + CULPRIT, value)
