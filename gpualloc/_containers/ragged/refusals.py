"""Recording a misuse that leaves a `Ragged` without what was meant for it, so that exports raise.

The table's word has the misuse's code in its low byte, and above that the heap's count of misuses
at the time. From that the host knows whether `Heap.check()` has told the user since.
"""

from ..._compiler.link.registry import device, pinned
from ..._core import report
from ..._primitives.atomics import add_relaxed, load_relaxed, store_relaxed, store_release
from ..._primitives.lanes import fence_acq_rel
from . import chains, chunks

CODE_BITS = 8


@device
def mark(origin: int, table: int, code: int) -> None:
    """For a misuse that the heap's report has already."""
    origin, table = pinned((origin, table))
    store_relaxed(table + chunks.REFUSAL, report.misuses(origin) << CODE_BITS | code)


@device
def refuse(origin: int, table: int, code: int, value: int, size: int) -> None:
    report.note(origin, report.MISUSE, code, value, size)
    mark(origin, table, code)


@device
def takes_items(origin: int, table: int, rows: int, row: int) -> bool:
    """Whether the row exists. If not, what was meant for it is refused."""
    if 0 <= row < rows:
        return True
    refuse(origin, table, report.BAD_ROW, row, rows)
    return False


@device
def inherit(origin: int, table: int, lost: int) -> None:
    """Take on the losses of a list."""
    add_relaxed(table + chunks.DROPPED, lost & ~report.MISSHAPEN)
    if lost & report.MISSHAPEN:
        mark(origin, table, report.WRONG_SHAPE)


@device
def is_settled(origin: int, table: int, rows: int, row: int, tip: int) -> bool:
    """For a thread that has set OPEN in this tip: whether the base has caught up with it.

    If not, an append is under way. The thread is then refused, and the row is released.
    """
    fence_acq_rel()  # acquire: the row's last user has finished
    base = load_relaxed(chunks.base_address(table, rows, row))
    lacks_flag = (chunks.code_in(tip) >= chunks.OWN) & (base & chunks.HAS_BLOCKS == 0)
    if (
        base & chunks.LENGTH_MASK == chains.base_under(origin, table, rows, row, tip)
        and not lacks_flag
    ):
        return True
    store_release(chunks.tip_address(table, row), tip)
    refuse(origin, table, report.BUSY_ROW, row, 0)
    return False
