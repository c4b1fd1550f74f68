"""Turning what kernels recorded into the errors that `Heap.check()` raises."""

from .._base.errors import (
    EmptyPopError,
    HeapCorruptionError,
    HeapExhaustedError,
    InvalidAlignmentError,
    InvalidFreeError,
    InvalidIndexError,
    InvalidListError,
    InvalidRowError,
    InvalidStoreError,
    InvalidWriterError,
    WrongHeapError,
)
from .._core import report
from .._memory import Access

_MISUSES = {
    report.BAD_FREE: (
        InvalidFreeError,
        "heap_free of {0:#x}, which was no live block of this heap",
    ),
    report.BAD_REALLOC: (
        InvalidFreeError,
        "heap_realloc of {0:#x}, which was no live block of this heap",
    ),
    report.BAD_ALIGNMENT: (
        InvalidAlignmentError,
        "alignment {1}, which is not a power of two from 1 to 4096",
    ),
    report.BAD_INDEX: (InvalidIndexError, "index {1}, in a list or a row of length {2}"),
    report.EMPTY_POP: (EmptyPopError, "pop() from an empty list"),
    report.BAD_LIST: (
        InvalidListError,
        "heap_list_at of {0:#x}, where this heap had no live list of that dtype",
    ),
    report.BAD_ROW: (InvalidRowError, "row {1}, in a Ragged of {2} rows"),
    report.BAD_STORE: (
        InvalidStoreError,
        "store() of {0:#x}, which was no live list or array of this heap",
    ),
    report.BUSY_ROW: (InvalidWriterError, "a change to row {1} while another writer had it open"),
    report.CLOSED_WRITER: (InvalidWriterError, "an append to row {1} through a closed writer"),
    report.EMPTY_ROW: (EmptyPopError, "pop() from row {1}, which was empty"),
    report.WRONG_KIND: (
        WrongHeapError,
        "from C++ that was linked for another strategy or debug setting",
    ),
}
_STRAY_WRITES = {
    report.UNDERRUN: "before the start of the block at {0:#x}, of {1} bytes",
    report.OVERRUN: "past the end of the block at {0:#x}, of {1} bytes",
    report.WRITE_AFTER_FREE: "to the block at {0:#x}, of {1} bytes, after it was freed",
    report.HEADER: "so far before the block at about {0:#x} that its size was overwritten",
}


class Incidents:
    """A reader of one heap's report, which remembers what it has already raised."""

    def __init__(self, origin: int) -> None:
        self._origin = origin
        self._raised: dict[int, int] = {}

    def total(self, memory: Access, tally: int) -> int:
        return self._read(memory, tally).total

    def raise_corruption(self, memory: Access) -> None:
        count, kind, address, size = self._take(memory, report.CORRUPTION)
        if count:
            first = _STRAY_WRITES.get(kind, "not noted").format(address, size)
            raise HeapCorruptionError(f"{_counted(count, 'stray write')}; the first was {first}")

    def raise_misuse(self, memory: Access) -> None:
        count, kind, value, size = self._take(memory, report.MISUSE)
        if count:
            error, text = _MISUSES.get(kind, (InvalidFreeError, "not noted"))
            first = text.format(value % (1 << 64), value, size)
            raise error(f"{_counted(count, 'invalid call')}; the first was {first}")

    def raise_failures(self, memory: Access) -> None:
        count, _, value, _ = self._take(memory, report.FAILURES)
        if count:
            raise HeapExhaustedError(
                f"{_counted(count, 'allocation')} failed; the first asked for {value} bytes"
            )

    def _read(self, memory: Access, tally: int) -> report.Tally:
        return report.parse(memory.read(self._origin - report.BYTES, report.BYTES), tally)

    def _take(self, memory: Access, tally: int) -> report.Tally:
        """Return a tally with only its new incidents counted, and remember them as raised."""
        found = self._read(memory, tally)
        new = found.total - self._raised.get(tally, 0)
        if new:
            self._raised[tally] = found.total
            for address in report.flag_addresses(self._origin, tally):
                memory.zero(address, 8)
        return found._replace(total=new)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
