"""Turning what kernels recorded into the errors that `Heap.check()` raises."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._base import errors
from .._base.errors import GpuAllocError
from .._base.sizes import format_size
from .._core import report
from .._core.occupancy import Occupancy
from .._memory import Access

_MISUSES = {
    report.BAD_FREE: (
        errors.InvalidFreeError,
        "heap_free of {0:#x}, which was no live block of this heap (a list needs its own free())",
    ),
    report.BAD_REALLOC: (
        errors.InvalidFreeError,
        "heap_realloc of {0:#x}, which was no live block of this heap",
    ),
    report.BAD_ALIGNMENT: (
        errors.InvalidAlignmentError,
        "alignment {1}, which is not a power of two from 1 to 4096",
    ),
    report.BAD_INDEX: (errors.InvalidIndexError, "index {1}, in a list or a row of length {2}"),
    report.EMPTY_POP: (errors.EmptyPopError, "pop() from an empty list"),
    report.BAD_LIST: (
        errors.InvalidListError,
        "heap_list_at of {0:#x}, where this heap had no live list of that dtype",
    ),
    report.BAD_ROW: (errors.InvalidRowError, "row {1}, in a Ragged of {2} rows"),
    report.BAD_STORE: (
        errors.InvalidStoreError,
        "store() of {0:#x}, which was no live list or array of this heap",
    ),
    report.BUSY_ROW: (
        errors.InvalidWriterError,
        "a change to row {1} while another writer had it open",
    ),
    report.CLOSED_WRITER: (
        errors.InvalidWriterError,
        "an append to row {1} through a closed writer",
    ),
    report.EMPTY_ROW: (errors.EmptyPopError, "pop() from row {1}, which was empty"),
    report.WRONG_SHAPE: (
        errors.InvalidShapeError,
        "an array with an extent of {1}, for a vector of {2}",
    ),
    report.WRONG_KIND: (
        errors.WrongHeapError,
        "from C++ that was linked for another strategy or debug setting, or for fixed heaps",
    ),
    report.SHORT_OUT: (
        errors.OutputTooShortError,
        "an export whose out= needed a length of {1}, but had room for {2} items",
    ),
    report.BAD_ROW_COUNT: (
        errors.OutputTooShortError,
        "collect with n = {1}, where out= has room for 0 to {2} rows",
    ),
    report.OPEN_WRITER: (
        errors.InvalidWriterError,
        "an export of row {1}, whose writer was never closed",
    ),
    report.BAD_KEY: (
        errors.InvalidKeyError,
        "a new key that its table's dtype cannot hold exactly, or that has the wrong shape",
    ),
    report.STALLED: (
        GpuAllocError,
        "a call on a table that gave up waiting for another thread, which had stopped",
    ),
    report.RAISED: (errors.MisuseError, "an exception that a collected function raised in row {1}"),
    report.LONG_ROW: (
        errors.MisuseError,
        "a row of over 4 GiB, which collect cannot hold, among the 32 from row {1}",
    ),
}
_REFUSALS = {
    report.BAD_ROW: "items for a row that it does not have",
    report.BAD_INDEX: "an item for an index outside its row",
    report.BAD_STORE: "to store what was no live list or array",
    report.BUSY_ROW: "a change to a row that another thread or a writer was using",
    report.CLOSED_WRITER: "items from a writer that was closed",
    report.WRONG_SHAPE: "items of the wrong shape",
}
_STRAY_WRITES = {
    report.UNDERRUN: "before the start of the block at {0:#x}, of {1} bytes",
    report.OVERRUN: "past the end of the block at {0:#x}, of {1} bytes",
    report.WRITE_AFTER_FREE: "to the block at {0:#x}, of {1} bytes, after it was freed",
    report.HEADER: "so far before the block at about {0:#x} that its size was overwritten",
}


Raised = dict[int, report.Tally]
TALLIES = report.CORRUPTION, report.MISUSE, report.FAILURES
_NONE = report.Tally(0, 0, 0, 0)


class Incidents:
    """A reader of one heap's report."""

    def __init__(self, origin: int) -> None:
        self._origin = origin
        self.raised: Raised = {}
        """Each tally as it stood when its error was last raised."""
        self._erased: Raised = {}
        """Each tally as it stood when its details were last erased."""
        self._told = dict[int, int]()
        """For each tally, how many of its incidents the user has learnt of in another way."""

    def acknowledge(self, memory: Access, tally: int = report.FAILURES) -> None:
        self._told[tally] = self.total(memory, tally)

    def require_told(self, memory: Access, count: int, kind: int) -> None:
        """Raise for a `Ragged`'s refusal, unless `check()` has raised `count` misuses already."""
        old = self.raised.get(report.MISUSE, _NONE)
        if count > old.total:
            found = report.parse(self._record(memory), report.MISUSE)
            self._told[report.MISUSE] = found.total
            raise _MISUSES[kind][0](
                f"the Ragged refused {_REFUSALS[kind]}. The heap has recorded "
                f"{_misuse(found.total - old.total, *found[1:])}. "
                "Pass partial=True to export the rest"
            )

    def has_untold_failures(self, memory: Access) -> bool:
        return self.total(memory, report.FAILURES) > self._known(report.FAILURES)

    def _known(self, tally: int) -> int:
        """How many of its incidents the user has learnt of in any way."""
        return max(self.raised.get(tally, _NONE).total, self._told.get(tally, 0))

    def take_untold(self, memory: Access, explain: Callable[[int], str]) -> list[GpuAllocError]:
        """An error for each tally with incidents that nothing has reported."""
        record, untold = self._record(memory), []
        for tally in TALLIES:
            found, old = report.parse(record, tally), self.raised.get(tally, _NONE)
            if found.total > self._known(tally):
                untold.append(_error(tally, found, old, explain))
                self._told[tally] = found.total
        return untold

    def total(self, memory: Access, tally: int) -> int:
        return report.parse(self._record(memory), tally).total

    def find_new(
        self, memory: Access, tallies: tuple[int, ...], explain: Callable[[int], str]
    ) -> tuple[list[GpuAllocError], Raised]:
        """An error for the first of these tallies that has new incidents, if any does.

        Also returns what `raised` becomes as that error is raised. `explain` gives advice on a size
        that was refused.
        """
        record = self._record(memory)
        for tally in tallies:
            found, old = report.parse(record, tally), self.raised.get(tally, _NONE)
            if found.total != old.total:
                if found.kind == 0 and tally in self._erased:  # an interrupt came after the erasing
                    found = self._erased[tally]._replace(total=found.total)
                error, self._erased[tally] = _error(tally, found, old, explain), found
                memory.zero(report.flag_address(self._origin, tally), 8)
                return [error], self.raised | {tally: found}
        return [], self.raised

    def _record(self, memory: Access) -> NDArray[np.uint8]:
        return memory.read(self._origin - report.BYTES, report.BYTES)


def _error(
    tally: int, found: report.Tally, old: report.Tally, explain: Callable[[int], str]
) -> GpuAllocError:
    count = found.total - old.total
    if found.kind == report.LOST_ITEMS:
        return errors.HeapExhaustedError(
            f"the heap ran out, and an export whose out= needed a length of {found.value} "
            f"lost items{explain(0)}"
        )
    if tally == report.FAILURES:
        return _failures(count, found.value, found.size - old.size, explain)
    return (_misuse if tally == report.MISUSE else _corruption)(count, *found[1:])


def _corruption(count: int, kind: int, address: int, size: int) -> GpuAllocError:
    first = _STRAY_WRITES.get(kind, "not noted").format(address, size)
    return errors.HeapCorruptionError(f"{_counted(count, 'stray write')}; the first was {first}")


def _misuse(count: int, kind: int, value: int, size: int) -> GpuAllocError:
    return misuse_of(kind, value, size, f"{_counted(count, 'invalid call')}; the first was")


def misuse_of(kind: int, value: int, size: int, opening: str = "there was") -> GpuAllocError:
    error, text = _MISUSES.get(kind, (errors.MisuseError, "not noted"))
    return error(f"{opening} {text.format(value % (1 << 64), value, size)}")


def _failures(count: int, first: int, refused: int, explain: Callable[[int], str]) -> GpuAllocError:
    in_all = f", and {format_size(refused)} were refused in all" if count > 1 and refused else ""
    return errors.HeapExhaustedError(
        f"{_counted(count, 'allocation')} failed; the first asked for {first} bytes"
        + in_all
        + explain(first)
    )


def advice(nbytes: int, why_it_did_not_grow: str, now: Occupancy | None, grows: bool) -> str:
    """Sentences to add to the error for a request of `nbytes` that got no memory."""
    text = f". The heap did not grow: {why_it_did_not_grow}" if why_it_did_not_grow else ""
    if now and now.largest_free_block < nbytes < now.size and now.free_slot_bytes >= now.size // 10:
        cure = "a smaller page_size"
        cure = cure if grows else f"a larger heap, {cure}, or strategy='circular'"
        text += (
            f". {format_size(now.free_slot_bytes)} of the free memory lies in pages that smaller "
            f"blocks still hold. Free those blocks, or use {cure}"
        )
    return text


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
