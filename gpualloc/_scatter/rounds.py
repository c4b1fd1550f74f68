"""What a kernel's threads do when a growing heap has no room. `extent.py` has the words.

One thread moves the state from IDLE to ASKED, and sends the request. Whoever sees the host's offer
moves the state to OPENING, and all who wait then open the new pages, a chunk each. The last to
finish begins the next round, and everyone searches again.

No wait outlasts the heap's patience, which counts from the start of the phase. So once it has run
out, later requests look for the offer once and do not wait at all.
"""

from .._compiler.link.registry import device, pinned
from .._compiler.link.tasks import task
from .._primitives.atomics import (
    cas_acq_rel,
    fetch_add_acq_rel,
    fetch_add_acquire,
    load_acquire,
    load_cached,
    load_relaxed,
    load_system,
    store32_relaxed,
    store_relaxed,
    store_release,
    store_system,
)
from .._primitives.instruction import I32
from .._primitives.integers import divide, narrow, smaller
from .._primitives.lanes import milliseconds, sleep
from .._primitives.words import store_pair
from . import spans
from .extent import (
    ASKED,
    DONE,
    IDLE,
    LATE,
    LEFT,
    MAILBOX,
    OFFER,
    OPENING,
    PATIENCE,
    REFUSED,
    REQUEST,
    ROUND_MASK,
    STAMP_MASK,
    STATE,
    WORK,
    extent_in,
    is_at_the_limit,
    make_message,
    make_state,
    next_round,
    phase_in,
    read_message,
    round_in,
    stamp_in,
    top_in,
)
from .layout import Layout, bits_address, cursor_address, growth_address
from .states import RUN_TAIL, TAIL_STATE

CHUNK_PAGES = 32


@device
def wait_for_more(h: Layout, extent: I32, length: I32, shortfall: I32) -> bool:
    """Return whether to search again, after a search of this extent found no `length` pages.

    A turn of the loop never waits for another thread, so lanes of one warp cannot block each other.
    """
    has_asked = False
    while True:
        state = load_acquire(growth_address(h) + STATE)
        if extent_in(state) != extent:
            is_answer = (phase_in(state) == IDLE) & (round_in(state) == next_round(extent))
            return not (is_answer and _refuses(stamp_in(state), length))
        if phase_in(state) == IDLE:
            if _refuses(load_system(_mailbox(h) + REFUSED), length):
                # The host may have refused another request, after a round that came meanwhile.
                return extent_in(load_acquire(growth_address(h) + STATE)) != extent
            has_asked = _begin(h, state, ASKED)
            continue
        is_late = _is_late(h, stamp_in(state))
        if (phase_in(state) == ASKED) & (has_asked | is_late):
            # It is sent again each time, since a slow thread of an earlier round can overwrite it.
            store_system(_mailbox(h) + REQUEST, make_message(next_round(extent), length, shortfall))
            if _take_offer(h, state):
                continue
        if _open_a_chunk(h):
            continue
        if is_late:
            store_system(_mailbox(h) + LATE, 1)
            return False
        sleep()


@device
def may_bring(h: Layout, length: I32) -> bool:
    """A quick guess at whether asking for this many pages is worth it."""
    state = load_cached(growth_address(h) + STATE)
    mailbox = load_cached(growth_address(h) + MAILBOX)
    if is_at_the_limit(state, h.page_count) | (mailbox == 0):
        return False
    if phase_in(state) == IDLE:
        return not _refuses(load_cached(mailbox + REFUSED), length)
    has_answered = load_cached(mailbox + OFFER) & ROUND_MASK == next_round(state)
    return has_answered or not _is_late(h, stamp_in(state))


@device
def _mailbox(h: Layout) -> int:
    return load_relaxed(growth_address(h) + MAILBOX)


@device
def _refuses(refused: I32, length: I32) -> bool:
    return (refused != 0) & (length >= refused)


@device
def _is_late(h: Layout, since: I32) -> bool:
    return (milliseconds() - since) & STAMP_MASK > narrow(
        load_relaxed(growth_address(h) + PATIENCE)
    )


@device
def _begin(h: Layout, state: int, phase: I32) -> bool:
    """Return whether it was the caller that moved the state on to this phase."""
    begun = make_state(round_in(state), top_in(state), phase, milliseconds())
    return cas_acq_rel(growth_address(h) + STATE, state, begun) == state


@device
def _take_offer(h: Layout, state: int) -> bool:
    """Return whether the host has made this round's offer, and if so turn it into work."""
    number, first, end = read_message(load_system(_mailbox(h) + OFFER))
    if number != next_round(state):
        return False
    if _begin(h, state, OPENING):
        # The last chunk may be empty, so that every offer has one, and someone to finish it.
        first = smaller(first, end)
        store_relaxed(growth_address(h) + LEFT, divide(end - first, CHUNK_PAGES) + 1)
        store_release(growth_address(h) + WORK, end << 32 | first)
    return True


@device
def _open_a_chunk(h: Layout) -> bool:
    """Return whether there was one to open. It may belong to a later round than the caller's."""
    work = load_relaxed(growth_address(h) + WORK)
    if narrow(work & 0xFFFF_FFFF) <= narrow(work >> 32):
        work = fetch_add_acquire(growth_address(h) + WORK, CHUNK_PAGES)
    first, end = narrow(work & 0xFFFF_FFFF), narrow(work >> 32)
    if first > end:
        return False
    end = smaller(end, first + CHUNK_PAGES)
    _zero(bits_address(h, first, 0), (end - first) << h.bits_shift)
    spans.give_back(h, first, end, TAIL_STATE)
    if fetch_add_acq_rel(growth_address(h) + LEFT, -1) == 1:
        _finish_round(h)
    return True


@device
def _zero(address: int, nbytes: I32) -> None:
    """New memory can hold anything."""
    while nbytes > 0:
        nbytes = pinned(narrow(nbytes - 32))  # or the loop is unrolled in every user's kernel
        store_pair(address + nbytes, 0, 0)
        store_pair(address + nbytes + 16, 0, 0)


@device
def _finish_round(h: Layout) -> None:
    number, first, end = read_message(load_system(_mailbox(h) + OFFER))
    top = top_in(load_relaxed(growth_address(h) + STATE))
    if (end > top) | (first == end):
        top = end
    store32_relaxed(cursor_address(h, 0, RUN_TAIL), 0)  # runs start again from the top
    store_system(_mailbox(h) + DONE, number)
    store_release(growth_address(h) + STATE, make_state(number, top, IDLE, first * (first > end)))


@task
@device
def carry_out(i: int, h: Layout, number: int) -> None:
    """For the host: finish the round of this number, whose offer it has made."""
    began = milliseconds()
    while True:
        state = load_acquire(growth_address(h) + STATE)
        is_behind = (number - round_in(state) - 1) & ROUND_MASK < 2
        if not is_behind:
            return
        if (phase_in(state) != OPENING and _take_offer(h, state)) or _open_a_chunk(h):
            began = milliseconds()
        elif _is_late(h, began):
            return
        else:
            sleep()


@task
@device
def hold(h: Layout, span: int) -> int:
    """For the host: take the pages `span & 0xFFFF_FFFF` up to `span >> 32`, if all are free."""
    end = narrow(span >> 32)
    return 1 if spans.take(h, span & 0xFFFF_FFFF, end, TAIL_STATE) == end else 0


@task
@device
def let_go(h: Layout, span: int) -> int:
    """Undo `hold`."""
    spans.give_back(h, span & 0xFFFF_FFFF, span >> 32, TAIL_STATE)
    return 0
