"""Reserving and returning slots in a page's count, and keeping the page's hints true.

An empty page is always in the FREE list. A page with room is in its class's ROOM list, or is
still in FREE. The second case saves work: a page that a ticket opened stays in FREE until it
fills, and in a burst of requests it fills at once.
"""

from .._compiler.link.registry import device
from .._primitives.atomics import cas_acquire, fetch_add_acquire, fetch_add_release, load_relaxed
from .._primitives.instruction import I32
from .._primitives.integers import narrow, shift_left, shift_right, smaller
from .._primitives.lanes import fence_acq_rel
from . import cursors
from .hints import FREE, NO_LIST, clear_bits, set_bits
from .layout import IN_REGION, REGION_SHIFT, Layout, hint_of, state_address
from .states import (
    CAPACITY_SHIFT,
    CLASS_SHIFT,
    LISTED,
    ONE_RESERVATION,
    capacity_in,
    class_in,
    count_in,
    has_seen_frees,
)


@device
def enter(
    h: Layout, page: I32, size_class: I32, capacity: I32, wanted: I32, via: I32
) -> tuple[I32, int, I32, I32]:
    """Reserve up to `wanted` slots in a page. Each reservation guarantees one clear slot bit.

    `via` is the hint list that led here, or NO_LIST for a ticket. Returns how many were reserved,
    the state they were added to, and two lists that the caller must pass to `move_hint`. That call
    is left to the caller so that it can come last, when few other values need registers.
    """
    address = state_address(h, page)
    blank = (
        capacity << CAPACITY_SHIFT | size_class << CLASS_SHIFT | (0 if via == NO_LIST else LISTED)
    )
    wanted = smaller(wanted, capacity)
    opened, state = _open(address, blank, wanted)
    granted = room = narrow(0)
    announce = stale = narrow(NO_LIST)
    if opened:
        granted, room = wanted, capacity
    elif (class_in(state) == size_class) & (count_in(state) < capacity):
        # The page may have changed hands since that load, so only the add's result counts.
        # Acquire: the page's last user has finished with its bytes.
        state = fetch_add_acquire(address, wanted * ONE_RESERVATION)
        if (class_in(state) == size_class) & (count_in(state) < capacity):
            room = narrow(capacity - count_in(state))
            granted = smaller(wanted, room)
        if granted < wanted:
            announce, _ = _subtract(h, page, (wanted - granted) * ONE_RESERVATION)

    if granted == 0:
        stale = via
        if (via == FREE) & (announce == NO_LIST):
            announce = _list_for(state)
    elif granted == room:
        _clear(h, FREE, page)  # no need to check again: the caller's slots keep the page in use
        if (not opened) & ((state & LISTED != 0) | has_seen_frees(state)):
            stale = size_class
    elif opened & (via != NO_LIST):
        announce, stale = size_class, narrow(FREE)
    return granted, state, announce, stale


@device
def _open(address: int, blank: int, count: I32) -> tuple[bool, int]:
    """Take the page if it is empty. Returns True and `blank`, or False and the page's state."""
    state = load_relaxed(address)
    while count_in(state) == 0:
        # Acquire: the page's last user has finished with its bytes.
        seen = cas_acquire(address, state, blank + count * ONE_RESERVATION)
        if seen == state:
            return True, blank
        state = seen
    return False, state


@device
def leave(h: Layout, page: I32, freed: I32) -> None:
    """Subtract `freed` slots, whose bits are already clear, from the page's count."""
    announce, before = _subtract(h, page, freed)
    size_class, capacity = class_in(before), capacity_in(before)
    count, emptied = narrow(count_in(before) - freed), announce == FREE
    was_roomy = cursors.is_roomy(count_in(before), capacity)
    if emptied | (cursors.is_roomy(count, capacity) & (not was_roomy)):
        cursors.rewind(h, page, size_class, capacity, count)
    was_in_room = emptied & (count_in(before) < capacity)
    move_hint(h, page, announce, size_class if was_in_room else NO_LIST)


@device
def withdraw_from_free(h: Layout, page: I32, state: int) -> None:
    """Clear the FREE hint of a page that was seen in use."""
    move_hint(h, page, _list_for(state), FREE)


@device
def _subtract(h: Layout, page: I32, amount: int) -> tuple[I32, int]:
    """Subtract from a page's state. Returns the list it joins, or NO_LIST, and the old state."""
    # Acquire: a `move_hint` that read the state before this change has cleared its hint by now.
    before = fetch_add_acquire(state_address(h, page), -amount)
    joined = _list_for(before - amount)
    is_news = (joined == FREE) | (count_in(before) >= capacity_in(before))
    return joined if is_news else NO_LIST, before


@device
def _list_for(state: int) -> I32:
    """The list in which a page in this state belongs, or NO_LIST."""
    if count_in(state) == 0:
        return FREE
    return class_in(state) if count_in(state) < capacity_in(state) else NO_LIST


@device
def move_hint(h: Layout, page: I32, announce: I32, stale: I32) -> None:
    """Set the page's hint in list `announce`, then clear it in `stale`. Either may be NO_LIST.

    A free may make the hint true again just before it is cleared. So the state is read again after
    the clear, and the hint is restored if it is due.
    """
    while (announce != NO_LIST) | (stale != NO_LIST):
        if announce != NO_LIST:
            _set(h, announce, page)
        if stale == NO_LIST:
            return
        if (stale == FREE) & (announce != NO_LIST):
            fence_acq_rel()  # a search that misses the page in FREE finds it in ROOM
        _clear(h, stale, page)
        # Release: a free that this does not see sets its hint after the clear above.
        due = _list_for(fetch_add_release(state_address(h, page), 0))
        # A FREE hint can be all that marks a page with room, and another thread may have cleared
        # the ROOM hint that was set above. So after clearing FREE, set whichever hint is due.
        if (due != stale) & (stale != FREE):
            return
        announce, stale = due, narrow(NO_LIST)


@device
def _set(h: Layout, hint_list: I32, page: I32) -> None:
    hint = hint_of(h, hint_list, page)
    set_bits(h, shift_right(hint, REGION_SHIFT), shift_left(1, hint & IN_REGION))


@device
def _clear(h: Layout, hint_list: I32, page: I32) -> None:
    hint = hint_of(h, hint_list, page)
    clear_bits(h, shift_right(hint, REGION_SHIFT), shift_left(1, hint & IN_REGION))
