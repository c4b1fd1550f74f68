"""Entering and leaving a slot page, and keeping its hints true."""

from .._primitives.atomics import (
    cas_acquire,
    fetch_add_acquire,
    fetch_add_release,
    load_relaxed,
)
from .._primitives.integers import narrow, shift_left, shift_right, smaller
from .._primitives.registry import I32, device
from . import cursors
from .hints import FREE, clear_bits, set_bits
from .layout import IN_REGION, REGION_SHIFT, Layout, hint_of, state_address
from .states import (
    CLASS_SHIFT,
    IN_USE,
    ONE_RESERVATION,
    class_in,
    count_in,
    has_room,
    holds_slots,
)


@device
def enter(h: Layout, page: I32, size_class: I32, capacity: I32, wanted: I32) -> tuple[I32, int]:
    """Reserve up to `wanted` slots. Returns how many, and the state they were added to.

    Each reservation guarantees one clear slot bit.
    """
    address = state_address(h, page)
    state = load_relaxed(address)
    # Acquire, here and below: the page's last user has finished with its bits and bytes.
    while state & IN_USE == 0:
        granted = smaller(wanted, capacity)
        blank = size_class << CLASS_SHIFT
        seen = cas_acquire(address, state, blank + granted * ONE_RESERVATION)
        if seen == state:
            _open(h, page, size_class, granted < capacity)
            return granted, blank
        state = seen
    if class_in(state) != size_class or count_in(state) >= capacity:
        return narrow(0), state

    # The page may have changed hands since that load, so only the add's result counts.
    state = fetch_add_acquire(address, wanted * ONE_RESERVATION)
    room = narrow(capacity - count_in(state))
    granted = smaller(wanted, room) if class_in(state) == size_class and room > 0 else narrow(0)
    if granted < wanted:
        leave(h, page, (wanted - granted) * ONE_RESERVATION)
    if granted > 0:
        if state & IN_USE == 0:
            _open(h, page, size_class, granted < room)
        elif granted == room:
            _clear_and_look_again(h, page, size_class)
    return granted, state


@device
def leave(h: Layout, page: I32, amount: int) -> None:
    """Take `amount` off the page's state: freed slots and a pin, or an undone reservation."""
    # Release: the page's next user sees this one's cleared bits and last writes.
    before = fetch_add_release(state_address(h, page), -amount)
    after = before - amount
    had_room = has_room(h, before)
    if after & IN_USE == 0:
        if had_room:
            _clear_and_look_again(h, page, class_in(after))
        else:
            _set(h, FREE, page)
        if holds_slots(after):
            cursors.restart(h, page, class_in(after))
    elif not had_room and has_room(h, after):
        _set(h, class_in(after), page)
        cursors.rewind(h, page, class_in(after), count_in(after))


@device
def withdraw(h: Layout, hint_list: I32, page: I32) -> None:
    """Clear a hint that led to a page of no use."""
    if hint_list == FREE:
        # Its opener may not have set ROOM yet, and the page must never be in neither list.
        _announce(h, page)
    _clear_and_look_again(h, page, hint_list)


@device
def _open(h: Layout, page: I32, size_class: I32, room_left: bool) -> None:
    """Move a page that the caller has just entered from FREE to ROOM, in the safe order."""
    if room_left:
        _set(h, size_class, page)
    _clear(h, FREE, page)


@device
def _clear_and_look_again(h: Layout, page: I32, hint_list: I32) -> None:
    """Clear a hint, then restore whatever a concurrent free has just made true."""
    _clear(h, hint_list, page)
    _announce(h, page)


@device
def _announce(h: Layout, page: I32) -> None:
    """Set the hint that the page's state calls for, if any."""
    state = load_relaxed(state_address(h, page))
    empty = state & IN_USE == 0
    if empty or has_room(h, state):
        _set(h, FREE if empty else class_in(state), page)


@device
def _set(h: Layout, hint_list: I32, page: I32) -> None:
    word = shift_right(hint_of(h, hint_list, page), REGION_SHIFT)
    set_bits(h, word, shift_left(1, page & IN_REGION))


@device
def _clear(h: Layout, hint_list: I32, page: I32) -> None:
    word = shift_right(hint_of(h, hint_list, page), REGION_SHIFT)
    clear_bits(h, word, shift_left(1, page & IN_REGION))
