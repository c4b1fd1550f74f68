"""A call's last launch, which frees its slabs, and for one that does not wait says how it went."""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device
from ..._compiler.link.tasks import THREADS_PER_BLOCK, task
from ..._core import report
from ..._core.handle import Handle
from ..._core.operations import free
from ..._primitives.lanes import sync_block
from ..._primitives.words import load, store
from ..exports.columns import Columns, note_count
from . import books
from .books import Job
from .ordering import add_up
from .packing import pack
from .windows import Target

THREADS_A_SHARD = 64


@task
@generic
def end_call(thread: int, h: Handle, job: Job, fewest: int, most: int, count: int) -> None:
    """It does nothing if the items wait to be packed again, as their total is out of this range.

    Nor does it free anything twice, so the host can repeat it after an interrupt. If `count` is not
    0, it is the address of the user's, and `most` is the room for items.
    """
    trouble, total = load(job.books + books.TROUBLE), load(job.books + books.TOTAL)
    if (thread == 0) & (count != 0):
        _tell(h.origin, job, trouble, total)
        note_count(h.origin, count, total if trouble == 0 else 0, most)
    if (trouble == 0) & (count == 0) & (not fewest <= total <= most):
        return
    number, first = thread // THREADS_A_SHARD, thread % THREADS_A_SHARD
    table = books.slab_table(job.books, number)
    for k in range(
        first, load(books.shard_address(job.books, number) + books.SLABS), THREADS_A_SHARD
    ):
        free(h, load(table + 8 * k))
        store(table + 8 * k, 0)


@task
@generic
def finish_in_one_block(
    thread: int, h: Handle, job: Job, tray: int, to: Target, into: Columns, count: int
) -> None:
    """On a GPU, the last three launches of a call with few groups and one shard."""
    add_up(thread, job, to.itemsize, tray)
    sync_block()
    pack(thread, THREADS_PER_BLOCK, 1, h.origin, job, to, into)
    sync_block()
    if thread < THREADS_A_SHARD:
        end_call(thread, h, job, to.fewest, to.capacity if count != 0 else to.most, count)


@device
def _tell(origin: int, job: Job, trouble: int, total: int) -> None:
    """A list's losses and a wrong shape are in the report already."""
    if trouble == report.LOST_ITEMS:
        report.note_lost_items(origin, total)
    elif (trouble != 0) & (trouble != report.NO_MEMORY) & (trouble != report.LOST_SHAPE):
        report.note(origin, report.MISUSE, trouble, load(job.books + books.CULPRIT), job.rows)
