"""The host's side of the rounds that `extent.py` describes, as native functions.

A heap's own thread runs `serve`, and Python gives its orders through `obey`. Python never holds the
lock itself, since it could lose the GIL meanwhile to a thread that waits for a kernel.
"""

from .._compiler.link.native import native
from .._compiler.link.registry import device
from .._memory import backing, pieces, serving
from .._memory.pieces import LEAVING, LOAN, NEW, START, STOP
from .._primitives.atomics import load_system, store_system
from .._primitives.foreign import memmove, usleep
from .._primitives.lanes import milliseconds, sleep
from .._primitives.words import load, store
from . import mapping
from .extent import (
    DONE,
    LATE,
    OFFER,
    REFUSED,
    REQUEST,
    ROUND_MASK,
    STAMP_MASK,
    make_message,
    read_message,
)
from .layout import IN_REGION
from .mapping import (
    CAUSE,
    GRANTED,
    IS_FORBIDDEN,
    IS_SHRINKING,
    MAILBOX,
    NEWS,
    PAGE_COUNT,
    ROUND,
    SIZE,
    SPACE,
)

_NEW_PAGES, _NEW_TOP = 1, 2
"""The bits of NEWS: what kernels have yet to be offered."""
_IDLE_MICROSECONDS, _BUSY_MICROSECONDS, _BUSY_MILLISECONDS = 1000, 50, 20
"""A kernel cannot wake the host, so the thread looks, and sleeps in between. One request tends to
be followed by more, so for a while it then looks more often."""
_REFUSAL_MILLISECONDS = 100
"""How long kernels take a refusal for granted, since memory might come free."""

(
    RESTART, COPY_TABLE, SPARE_BYTES, MAKE_OFFER, GROW_TO, GROW_FOR, BORROW_FOR,
    BEGIN_TRIM, RETIRE, RETIRE_SLOT_BITS, END_TRIM, REPAY,
) = range(12)  # fmt: skip
"""The orders that `_carry_out` lists."""


@device
def _add_news(ledger: int, news: int) -> None:
    store(ledger + NEWS, load(ledger + NEWS) | news)
    store_system(load(ledger + MAILBOX) + REFUSED, 0)


@device
def _offer(ledger: int, first: int, end: int) -> None:
    store(ledger + ROUND, load(ledger + ROUND) + 1 & ROUND_MASK)
    store_system(load(ledger + MAILBOX) + OFFER, make_message(load(ledger + ROUND), first, end))


@device
def _new_piece(ledger: int) -> int:
    end = mapping.address_of(ledger, load(ledger + PAGE_COUNT))
    return pieces.first_marked(load(ledger + SPACE), mapping.address_of(ledger, 0), end, NEW, NEW)


@device
def _make_next_offer(ledger: int) -> None:
    news = load(ledger + NEWS)
    if news == 0 or load_system(load(ledger + MAILBOX) + DONE) != load(ledger + ROUND):
        return
    entry = _new_piece(ledger)
    if entry == 0:
        _offer(ledger, mapping.top(ledger), mapping.top(ledger))
        store(ledger + NEWS, 0)
        return
    start = stop = load(entry + START)
    while entry != 0 and load(entry + START) == stop:
        pieces.remark(load(ledger + SPACE), entry, NEW, 0)
        stop, entry = load(entry + STOP), _new_piece(ledger)
    _offer(ledger, mapping.page_at(ledger, start), mapping.page_at(ledger, stop))
    store(ledger + NEWS, news if entry != 0 else news & ~_NEW_PAGES)


@device
def _grow_for(ledger: int, length: int, shortfall: int, doubt: int, may_borrow: bool) -> int:
    outcome = mapping.grow_for(ledger, length, shortfall, doubt, may_borrow)
    store(ledger + SIZE, mapping.size(ledger))
    if outcome == GRANTED:
        _add_news(ledger, _NEW_PAGES)
    return outcome


@device
def _grant_or_refuse(ledger: int, length: int, shortfall: int) -> None:
    outcome = mapping.FORBIDDEN
    if load(ledger + IS_FORBIDDEN) == 0:
        backing.attach(load(load(ledger + SPACE) + pieces.BACKING))
        # A kernel counts the free pages at the top in whole regions.
        outcome = _grow_for(ledger, length, shortfall, IN_REGION, True)
    # A trim holds free pages, and makes an offer when it has done.
    if outcome != GRANTED and load(ledger + IS_SHRINKING) == 0:
        store(ledger + CAUSE, outcome)
        store_system(load(ledger + MAILBOX) + REFUSED, length)
        _offer(ledger, load(ledger + PAGE_COUNT) + 1 if mapping.is_whole(ledger) else length, 0)


@device
def answer(ledger: int) -> bool:
    """Answer a kernel's request, if there is one. Returns whether there was."""
    place = load(ledger + MAILBOX) + REQUEST
    if load_system(place) == 0:
        return False
    if pieces.try_to_lock(load(ledger + SPACE)):
        number, length, shortfall = read_message(load_system(place))
        store_system(place, 0)
        if length != 0 and number == load(ledger + ROUND) + 1 & ROUND_MASK:
            if load(ledger + NEWS) == 0:
                _grant_or_refuse(ledger, length, shortfall)
            _make_next_offer(ledger)
        pieces.unlock(load(ledger + SPACE))
    return True


@native
@device
def serve(server: int) -> int:
    ledger, asked_at = load(server + serving.ARGUMENT), milliseconds() - _REFUSAL_MILLISECONDS
    while not serving.is_stopping(server):
        if answer(ledger):
            asked_at = milliseconds()
        quiet = milliseconds() - asked_at & STAMP_MASK
        if quiet > _REFUSAL_MILLISECONDS and load_system(load(ledger + MAILBOX) + REFUSED) != 0:
            store_system(load(ledger + MAILBOX) + REFUSED, 0)
        usleep(_BUSY_MICROSECONDS if quiet < _BUSY_MILLISECONDS else _IDLE_MICROSECONDS)
    return 0


@device
def _restart(ledger: int) -> None:
    """Forget all requests and offers, for a heap whose mapped pages are all about to be opened."""
    mailbox = load(ledger + MAILBOX)
    pieces.remark_all(load(ledger + SPACE), NEW, 0)
    store(ledger + NEWS, 0)
    store_system(mailbox + DONE, load(ledger + ROUND))
    store_system(mailbox + OFFER, make_message(load(ledger + ROUND), 0, 0))
    store_system(mailbox + REQUEST, 0)
    store_system(mailbox + REFUSED, 0)
    store_system(mailbox + LATE, 0)


@device
def _carry_out(ledger: int, order: int, a: int, b: int) -> int:
    space = load(ledger + SPACE)
    if order == RESTART:
        _restart(ledger)
    elif order == COPY_TABLE:  # to `a`, which has room for `b` entries; returns their number
        count = load(space + pieces.COUNT)
        memmove(a, space + pieces.TABLE, pieces.ENTRY_BYTES * min(count, b))
        return count
    elif order == SPARE_BYTES:
        return backing.spare_bytes(load(space + pieces.BACKING))
    elif order == MAKE_OFFER:  # returns the latest
        _make_next_offer(ledger)
        return load_system(load(ledger + MAILBOX) + OFFER)
    elif order == GROW_TO:  # `a` bytes; a failure is a trim that has begun
        if not mapping.grow_to(ledger, a):
            store(ledger + IS_SHRINKING, 1)
            return mapping.NO_MEMORY
        _add_news(ledger, _NEW_PAGES)
    elif (order == GROW_FOR) | (order == BORROW_FOR):  # a run of `a` pages, which lacks `b`
        return _grow_for(ledger, a, b, 0, order == BORROW_FOR)
    elif order == BEGIN_TRIM:  # a round ends a refusal for good, which the held pages would worsen
        store(ledger + IS_SHRINKING, 1)
        _add_news(ledger, _NEW_TOP if mapping.is_whole(ledger) else 0)
    elif order == RETIRE:  # the piece at `a`, whose pages are held
        pieces.remark(space, pieces.entry_after(space, a), NEW, LEAVING)
    elif order == RETIRE_SLOT_BITS:
        mapping.retire_slot_bits(ledger)
    elif order == END_TRIM:  # returns the bytes by which the size fell
        before = mapping.size(ledger)
        pieces.forget_leaving(space)
        store(ledger + IS_SHRINKING, 0)
        _add_news(ledger, _NEW_TOP)
        return before - mapping.size(ledger)
    elif order == REPAY:  # the piece at `a` is now on the GPU
        pieces.remark(space, pieces.entry_after(space, a), LOAN, 0)
    return GRANTED


@native
@device
def obey(ledger: int, order: int, a: int, b: int) -> int:
    while not pieces.try_to_lock(load(ledger + SPACE)):
        sleep()
    result = _carry_out(ledger, order, a, b)
    store(ledger + SIZE, mapping.size(ledger))
    pieces.unlock(load(ledger + SPACE))
    return result
