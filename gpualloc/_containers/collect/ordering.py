"""Where each group's items start in the result.

A warp adds up each span of groups, and the last to finish adds up the spans.
"""

from ..._compiler.link.registry import device
from ..._compiler.link.tasks import task
from ..._core import report
from ..._core.together import from_lane, running_sum
from ..._primitives.atomics import fetch_add_acq_rel, load_relaxed, store_relaxed
from ..._primitives.instruction import I32
from ..._primitives.integers import log2, shift_left, smaller
from ..._primitives.lanes import WHOLE_WARP, lane_number, sync_lanes, warp_size
from ..._primitives.words import load, store
from . import books
from .books import ENTRY_BYTES, Job, Shape

_TEAM_BYTES_SHIFT, _LARGEST_TEAM_SHIFT = 12, 8


@device
def spans_of(groups: int) -> int:
    return (max(groups - 1, 0) >> books.span_shift(groups)) + 1


@device
def team_size(total: int, itemsize: int, groups: int) -> I32:
    """A *team* of warps packs each group. It is larger the more bytes a group has on average."""
    shift = log2(total * itemsize >> _TEAM_BYTES_SHIFT + log2(groups))
    return shift_left(1, smaller(shift, _LARGEST_TEAM_SHIFT))


@device
def _items_at(job: Job, shape: Shape, group: int) -> int:
    """The address of the group's number of items, or 0 if it has no entry."""
    entry = books.entry_address(job.books, shape.shards_shift, group)
    return entry + 8 if entry != ENTRY_BYTES * (group >> shape.shards_shift) else 0


@task
@device
def add_up(thread: int, job: Job, itemsize: int, tray: int) -> None:
    """If `tray` is not 0, it gets the total, the trouble and its culprit."""
    asked, span = books.rows_asked(job), thread // warp_size()
    shape = books.shape_of(job, asked)
    spans, shift = spans_of(shape.groups), books.span_shift(shape.groups)
    if span >= spans:
        return
    share, own = shift_left(1, shift) // warp_size(), 0
    first = (span << shift) + lane_number() * share
    for group in range(first, min(first + share, shape.groups)):
        place = _items_at(job, shape, group)
        own += load(place) if place != 0 else 0
    before, total = running_sum(own)
    before -= own
    for group in range(first, min(first + share, shape.groups)):
        place = _items_at(job, shape, group)
        if place != 0:
            items = load(place)
            store(place, before)
            before += items
    done = 0
    if lane_number() == 0:
        store_relaxed(job.books + books.SPAN_SUMS + 8 * span, total)
        # The warp that counts the last span has then seen every other's sum.
        done = fetch_add_acq_rel(job.books + books.SPANS_DONE, 1) if spans > 1 else 0
    sync_lanes(WHOLE_WARP)
    if from_lane(WHOLE_WARP, done, 0) == spans - 1:
        total = _add_up_spans(job.books, spans)
        if lane_number() == 0:
            _conclude(job, shape, asked, total, itemsize, tray)


@device
def _add_up_spans(header: int, spans: int) -> int:
    share, own = (spans - 1) // warp_size() + 1, 0
    first = lane_number() * share
    for span in range(first, min(first + share, spans)):
        own += load(header + books.SPAN_SUMS + 8 * span)
    before, total = running_sum(own)
    before -= own
    for span in range(first, min(first + share, spans)):
        store(header + books.SPAN_STARTS + 8 * span, before)
        before += load(header + books.SPAN_SUMS + 8 * span)
    return total


@device
def _conclude(job: Job, shape: Shape, asked: int, total: int, itemsize: int, tray: int) -> None:
    if asked != shape.rows:
        books.spoil(job.books, report.BAD_ROW_COUNT, asked)
    total += load(job.books + books.LOST)
    store(job.books + books.TOTAL, total)
    store(job.books + books.ROWS, asked)
    store(
        job.books + books.TEAM, team_size(total, itemsize, shape.groups) if warp_size() > 1 else 1
    )
    if tray != 0:
        store(tray, total)
        store(tray + 8, load_relaxed(job.books + books.TROUBLE))
        store(tray + 16, load_relaxed(job.books + books.CULPRIT))
