"""The table of the *pieces* of memory that are mapped in a space, for native functions.

A piece was mapped at once, and can only be given back whole. The table is sorted by address.
Whoever uses it holds its lock, and never waits for a kernel or for the GIL meanwhile.
"""

from .._compiler.link.registry import device
from .._primitives.atomics import exchange_acq_rel, store_release
from .._primitives.foreign import memmove
from .._primitives.words import load, store
from . import backing

LOCK, BACKING, GRANULE, NBYTES, BORROWED, LOANS, CAPACITY, COUNT, TABLE = range(0, 72, 8)
"""NBYTES is all that is mapped, and BORROWED the host's part of it. LOANS only ever grows."""
START, STOP, MARKS, ENTRY_BYTES = range(0, 32, 8)

FIRST, LOAN, NEW, LEAVING, TRIAL = 1, 2, 4, 8, 16
"""A piece's marks. It is kept until the space closes; it is borrowed; kernels have not been told of
it; it is being given back; or it stays only if the others that are being mapped with it do."""


@device
def try_to_lock(space: int) -> bool:
    return exchange_acq_rel(space + LOCK, 1) == 0


@device
def unlock(space: int) -> None:
    store_release(space + LOCK, 0)


@device
def end_of(space: int) -> int:
    """The address after the last entry."""
    return space + TABLE + ENTRY_BYTES * load(space + COUNT)


@device
def entry_after(space: int, address: int) -> int:
    """The first entry whose piece ends above an address, or `end_of`."""
    entry = space + TABLE
    while entry < end_of(space) and load(entry + STOP) <= address:
        entry += ENTRY_BYTES
    return entry


@device
def first_gap(space: int, start: int, stop: int) -> tuple[int, int]:
    """The lowest of these addresses that have no memory. Both are `stop` if there are none."""
    entry = entry_after(space, start)
    while entry < end_of(space) and load(entry + START) <= start:
        start, entry = load(entry + STOP), entry + ENTRY_BYTES
    return min(start, stop), min(load(entry + START), stop) if entry < end_of(space) else stop


@device
def first_marked(space: int, start: int, stop: int, mark: int, value: int) -> int:
    """The lowest entry that overlaps these addresses and whose `mark` has this value, or 0."""
    entry = entry_after(space, start)
    while entry < end_of(space) and load(entry + START) < stop:
        if load(entry + MARKS) & mark == value:
            return entry
        entry += ENTRY_BYTES
    return 0


@device
def _count(space: int, entry: int, sign: int) -> None:
    nbytes = sign * (load(entry + STOP) - load(entry + START))
    store(space + NBYTES, load(space + NBYTES) + nbytes)
    if load(entry + MARKS) & LOAN:
        store(space + BORROWED, load(space + BORROWED) + nbytes)


@device
def cover(space: int, start: int, stop: int, marks: int) -> bool:
    """Map a piece wherever these addresses have none. After a failure, some may have been."""
    granule = load(space + GRANULE)
    start, stop = start & -granule, stop + granule - 1 & -granule
    while True:
        start, end = first_gap(space, start, stop)
        if start == end:
            return True
        if load(space + COUNT) == load(space + CAPACITY):
            return False
        if not backing.map_memory(load(space + BACKING), start, end - start, marks & LOAN != 0):
            return False
        entry = entry_after(space, start)
        memmove(entry + ENTRY_BYTES, entry, end_of(space) - entry)
        store(entry + START, start)
        store(entry + STOP, end)
        store(entry + MARKS, marks)
        store(space + COUNT, load(space + COUNT) + 1)
        store(space + LOANS, load(space + LOANS) + (marks & LOAN != 0))
        _count(space, entry, 1)


@device
def remark(space: int, entry: int, old: int, new: int) -> None:
    _count(space, entry, -1)
    store(entry + MARKS, load(entry + MARKS) & ~old | new)
    _count(space, entry, 1)


@device
def remark_all(space: int, old: int, new: int) -> None:
    for entry in range(space + TABLE, end_of(space), ENTRY_BYTES):
        if load(entry + MARKS) & old:
            remark(space, entry, old, new)


@device
def forget_leaving(space: int) -> None:
    """Remove the entries whose pieces have been given back."""
    for entry in range(end_of(space) - ENTRY_BYTES, space + TABLE - 1, -ENTRY_BYTES):
        if load(entry + MARKS) & LEAVING:
            _count(space, entry, -1)
            store(space + COUNT, load(space + COUNT) - 1)
            memmove(entry, entry + ENTRY_BYTES, end_of(space) - entry)
