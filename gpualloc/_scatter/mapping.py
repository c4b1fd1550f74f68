"""Which pages of a growing heap have memory behind them, and which should get it next.

These are native functions of the heap's *ledger*, the host's words about it. Callers hold the lock
of its table of pieces. A *gap* is a span of pages with no memory.
"""

from .._compiler.link.registry import device
from .._memory import backing, pieces
from .._memory.pieces import ENTRY_BYTES, FIRST, LEAVING, LOAN, MARKS, NEW, START, STOP, TRIAL
from .._primitives.words import load

(
    SPACE, ORIGIN, BITS, PAGE_SHIFT, BITS_SHIFT, PAGE_COUNT, UNIT, ROW, PIECE, MAX_SIZE, UNCOUNTED,
    SIZE, MAILBOX, ROUND, NEWS, IS_SHRINKING, CAUSE, IS_FORBIDDEN, LEDGER_BYTES,
) = range(0, 152, 8)  # fmt: skip
"""Memory is mapped in whole UNITs of pages, and a ROW has a region in each column. `answering` uses
the words of the second line."""
GRANTED, AT_THE_LIMIT, NO_MEMORY, FORBIDDEN = range(4)
"""How an attempt to grow ended."""

_DOUBLING_BYTES = 256 << 20
"""A heap doubles until its steps are this large, and later grows by a quarter."""
_PIECE_SHARE = 16
"""Only whole pieces can be given back, and each takes time to map. So a piece is a small share of
all that lies below it, or PIECE pages if that is more."""
_LARGEST_LOAN_BYTES = 256 << 20
"""The host's memory is slow to map, and one round must not outlast a kernel's patience."""


@device
def address_of(ledger: int, page: int) -> int:
    return load(ledger + ORIGIN) + (page << load(ledger + PAGE_SHIFT))


@device
def page_at(ledger: int, address: int) -> int:
    return address - load(ledger + ORIGIN) >> load(ledger + PAGE_SHIFT)


@device
def _bits_of(ledger: int, page: int) -> int:
    return load(ledger + BITS) + (page << load(ledger + BITS_SHIFT))


@device
def _pages_served(ledger: int, entry: int) -> tuple[int, int]:
    """The whole units of pages that have any of their slot bits in an entry's piece."""
    bits, shift, unit = load(ledger + BITS), load(ledger + BITS_SHIFT), load(ledger + UNIT)
    first, last = load(entry + START) - bits >> shift, load(entry + STOP) - 1 - bits >> shift
    return first & -unit, (last | unit - 1) + 1


@device
def _round_up(count: int, step: int) -> int:
    return count + step - 1 & -step


@device
def _pages_in(ledger: int, nbytes: int) -> int:
    return nbytes // ((1 << load(ledger + PAGE_SHIFT)) + (1 << load(ledger + BITS_SHIFT)))


@device
def top(ledger: int) -> int:
    return page_at(ledger, load(pieces.end_of(load(ledger + SPACE)) - ENTRY_BYTES + STOP))


@device
def is_whole(ledger: int) -> bool:
    end = address_of(ledger, load(ledger + PAGE_COUNT))
    return pieces.first_gap(load(ledger + SPACE), address_of(ledger, 0), end)[0] == end


@device
def size(ledger: int) -> int:
    """As on a fixed heap, it includes the few bytes that are too few to make a page."""
    nbytes = load(load(ledger + SPACE) + pieces.NBYTES) + load(ledger + UNCOUNTED)
    return load(ledger + MAX_SIZE) if is_whole(ledger) else min(nbytes, load(ledger + MAX_SIZE))


@device
def _gap_from(ledger: int, page: int) -> tuple[int, int]:
    """The next gap, or two equal pages. It leaves out pages whose slot bits are being unmapped."""
    space, limit = load(ledger + SPACE), address_of(ledger, load(ledger + PAGE_COUNT))
    while True:
        start, stop = pieces.first_gap(space, address_of(ledger, page), limit)
        first, end = page_at(ledger, start), page_at(ledger, stop)
        bits, bits_end = _bits_of(ledger, first), _bits_of(ledger, end)
        leaving = pieces.first_marked(space, bits, bits_end, LEAVING, LEAVING)
        if leaving == 0 or first == end:
            return first, end
        blocked, page = _pages_served(ledger, leaving)
        if blocked > first:
            return first, blocked


@device
def _place_for(ledger: int, length: int, shortfall: int, doubt: int) -> tuple[int, int, int]:
    """A gap's first page and its length, and the fewest of its first pages that will help."""
    first, end = _gap_from(ledger, 0)
    while first < end:
        if first == top(ledger) and end - first + doubt >= shortfall:
            return first, end - first, min(shortfall, end - first)
        if end - first >= length:
            return first, end - first, length
        first, end = _gap_from(ledger, end)
    first, end = _gap_from(ledger, 0)
    count = end - first if first < top(ledger) else 0  # filling it may join two free spans
    return first, count, count


@device
def _map(ledger: int, first: int, count: int, marks: int) -> int:
    """Map the first pages of a gap, and their slot bits. Returns how many got memory."""
    space, unit, page = load(ledger + SPACE), load(ledger + UNIT), first
    end = first + _round_up(count, unit)
    if not pieces.cover(space, _bits_of(ledger, first), _bits_of(ledger, end), marks):
        return 0
    while page < end:
        length = max(page // _PIECE_SHARE, load(ledger + PIECE))
        stop = min(page + _round_up(length, unit), end)
        if not pieces.cover(space, address_of(ledger, page), address_of(ledger, stop), marks):
            break
        page = stop
    return page - first


@device
def grow_for(ledger: int, length: int, shortfall: int, doubt: int, may_borrow: bool) -> int:
    """Map pages for a run of `length`, of which all but `shortfall` are free at the top.

    The shortfall may be too high by `doubt`. Even GRANTED may bring only some of the pages, and the
    caller then asks again.
    """
    first, most, needed = _place_for(ledger, length, shortfall, doubt)
    if most == 0:
        return AT_THE_LIMIT
    space, shift, now = load(ledger + SPACE), load(ledger + PAGE_SHIFT), size(ledger)
    step = max(now // 4, min(now, _DOUBLING_BYTES)) >> shift
    end = first + max(step, needed)
    if 2 * step > load(ledger + ROW):  # whole rows of regions keep the columns equal
        end = _round_up(end, load(ledger + ROW))
    wanted, source = min(end - first, most), load(space + pieces.BACKING)
    spare = _pages_in(ledger, backing.spare_bytes(source))
    count = min(wanted, max(spare // 2, needed))  # the rest is for other libraries
    while needed <= spare:
        if _map(ledger, first, count, NEW) != 0:
            return GRANTED
        if count == needed:
            break
        count = max(count // 2, needed)
    if may_borrow:
        nbytes = backing.credit_bytes(source, load(space + pieces.BORROWED))
        credit = _pages_in(ledger, nbytes - load(space + pieces.GRANULE)) & -load(ledger + UNIT)
        count = min(wanted, credit, _LARGEST_LOAN_BYTES >> shift)
        if count > 0 and needed <= spare + credit and _map(ledger, first, count, NEW | LOAN) != 0:
            return GRANTED
    return NO_MEMORY


@device
def grow_to(ledger: int, wanted: int) -> bool:
    """Map the lowest pages that bring the heap to this size. On failure they are all LEAVING."""
    space, shift = load(ledger + SPACE), load(ledger + PAGE_SHIFT)
    unmapped, first, end = 0, 0, -1
    while first != end:
        first, end = _gap_from(ledger, max(end, 0))
        unmapped += end - first
    missing = min(_round_up(-(size(ledger) - wanted >> shift), load(ledger + UNIT)), unmapped)
    is_granted = missing <= _pages_in(ledger, backing.spare_bytes(load(space + pieces.BACKING)))
    while is_granted and missing > 0:
        first, end = _gap_from(ledger, 0)
        count = min(missing, end - first)
        is_granted, missing = _map(ledger, first, count, TRIAL) == count, missing - count
    pieces.remark_all(space, TRIAL, NEW if is_granted else LEAVING)
    return is_granted


@device
def retire_slot_bits(ledger: int) -> None:
    """Mark as LEAVING the pieces of slot bits that serve no page which stays."""
    space = load(ledger + SPACE)
    for entry in range(space + pieces.TABLE, pieces.end_of(space), ENTRY_BYTES):
        if load(entry + START) < load(ledger + ORIGIN) and load(entry + MARKS) & FIRST == 0:
            first, end = _pages_served(ledger, entry)
            start, stop = address_of(ledger, first), address_of(ledger, end)
            if pieces.first_marked(space, start, stop, LEAVING, 0) == 0:
                pieces.remark(space, entry, 0, LEAVING)
