"""Finding a page with room, for a request whose ticket pointed at the wrong one."""

from .._compiler.link.registry import device, pinned
from .._primitives.atomics import load_acquire, load_relaxed
from .._primitives.instruction import I32
from .._primitives.integers import (
    count_bits,
    divide,
    highest_bit,
    lowest_bit,
    narrow,
    scramble,
    shift_right,
    smaller,
    wide_product,
)
from .._primitives.lanes import ballot, entropy, lanes_below, match_any, shuffle, sync_lanes
from . import cursors, pages
from .hints import BITS, FREE, NO_LIST, find_word, next_bit, word_address
from .layout import (
    IN_REGION,
    NO_PAGE,
    REGION_PAGES,
    REGION_SHIFT,
    Layout,
    hinted,
    list_start,
    page_at,
    place_of,
    state_address,
)
from .size_classes import slots_per_page
from .states import class_in, count_in, has_seen_frees, position_in

# The *scopes* that a search looks in, in order. A thread that opens a page sets ROOM before it
# clears FREE, so a page that moves between the lists during a search is still found by the last
# look at ROOM. Scope _ROOM_AGAIN + n starts at the ROOM list of the class n sizes larger, so that
# a search never goes back to a class that it has passed.
_COLUMN_ROOM, _COLUMN_FREE, _HEAP_ROOM, _HEAP_FREE, _ROOM_AGAIN = range(5)
_NOWHERE = 1000
_SECOND_TRIES = 2
"""How many more times a search tries _COLUMN_ROOM after losing a race for a page with holes. The
tries are counted as scopes below _COLUMN_ROOM. After that many, opening a free page is quicker."""
_DETOUR = _COLUMN_ROOM - _SECOND_TRIES - 1
"""The scope that comes before all those: see `_detour`."""
_DETOUR_PAGES = 16
_SLOTS_PER_SCAVENGER_SHIFT = 6


@device
def page_with_holes(h: Layout, column: I32, size_class: I32, capacity: I32, ticket: I32) -> I32:
    """Pick a page from the column's ROOM list, looking in one hashed word. It may be NO_PAGE.

    A few neighbouring tickets get the same page, so that they share one reservation. They are few
    enough that the page is likely to have holes for them all.
    """
    key = shift_right(ticket, highest_bit(shift_right(capacity, _SLOTS_PER_SCAVENGER_SHIFT) | 1))
    depth = wide_product(scramble(key), shift_right(h.top, h.column_shift)) >> 16
    start = list_start(h, size_class) + column * h.column_bits
    bits = narrow(load_relaxed(word_address(h, shift_right(start + depth, REGION_SHIFT))) & BITS)
    if bits == 0:
        return NO_PAGE
    return page_at(h, column, depth & ~IN_REGION | next_bit(bits, depth))


@device
def together(
    h: Layout,
    warp: I32,
    party: I32,
    waiting: bool,
    column: I32,
    ticket: I32,
    scavenging: bool,
    borrow: bool,
    reservation: tuple[I32, I32, I32],
) -> tuple[I32, I32, I32]:
    """Search for the lanes that are `waiting` for a slot. The whole warp must make this call.

    Returns the lane's reservation: its page, or NO_PAGE if the heap is full, its size class and
    its position. A lane that was not waiting gets back the `reservation` that it gave.

    The first lane of each party searches for the rest. The lanes left over split into two parties
    in each round, so that scattered holes are searched for in parallel.
    """
    page, size_class, position = reservation
    pending = ballot(warp, waiting)
    while pending != 0:
        party = narrow(party & pending)
        granted = narrow(0)
        if waiting & (narrow(party & lanes_below()) == 0):
            granted, page, size_class, position = reserve(
                h, column, size_class, ticket, count_bits(party), scavenging, borrow
            )
            column = ticket = narrow(0)  # no lane searches twice, so this frees two registers
        sync_lanes(warp)  # the first lane's acquire now holds for its whole party
        seat, leader = count_bits(party & lanes_below()), lowest_bit(party if waiting else warp)
        granted = shuffle(warp, granted, leader)
        offer = (
            shuffle(warp, page, leader),
            shuffle(warp, size_class, leader),
            narrow(shuffle(warp, position, leader) + seat),
        )
        if waiting & ((seat < granted) | (granted == 0)):
            waiting, (page, size_class, position) = False, offer
        pending = ballot(warp, waiting)
        party = narrow(party & match_any(warp, narrow(2 * seat - granted) < count_bits(party)))
    return page, size_class, position


@device
def reserve(
    h: Layout,
    column: I32,
    size_class: I32,
    ticket: I32,
    wanted: I32,
    scavenging: bool,
    borrow: bool,
) -> tuple[I32, I32, I32, I32]:
    """Reserve up to `wanted` slots in one page. Returns (how many, page, its class, position).

    It reserves none only when the heap has none. With `borrow`, the slots of a larger class are
    the last resort.
    """
    scope = narrow(_DETOUR + (scavenging | (h.column_mask == 0)))
    while scope != _NOWHERE:
        if scope == _DETOUR:
            hint = _detour(h, pinned(column), pinned(size_class), pinned(ticket))
        else:
            hint = _candidate(h, scope, column, size_class, ticket, borrow)
        if hint == 0:
            scope = narrow((scope if scope == _DETOUR else max(scope, _COLUMN_ROOM)) + 1)
            if scope > _ROOM_AGAIN:
                scope = narrow(_NOWHERE)
            continue
        hint_list, page = hinted(h, hint)
        page_class = size_class if hint_list == FREE else hint_list
        capacity = slots_per_page(h, page_class)
        granted, state, announce, stale = pages.enter(
            h, page, page_class, capacity, wanted, NO_LIST if scope == _DETOUR else hint_list
        )
        if granted > 0:
            count = narrow(count_in(state) + granted)
            if (scope <= _COLUMN_FREE) & (scope != _DETOUR):
                if (scope == _COLUMN_FREE) | cursors.is_roomy(count_in(state), capacity):
                    cursors.aim(h, column, size_class, place_of(h, page)[1] * capacity + count)
                elif not scavenging:
                    cursors.scavenge(h, column, size_class, capacity)
            position = position_in(state)
            pages.move_hint(h, page, announce, stale)
            return granted, page, page_class, position
        scope = _scope_after_a_miss(scope, page_class - size_class, state)
        pages.move_hint(h, page, announce, stale)
    return narrow(0), narrow(NO_PAGE), size_class, narrow(0)


@device
def _scope_after_a_miss(scope: I32, classes_passed: I32, state: int) -> I32:
    if scope == _DETOUR:
        return scope
    if (scope == _COLUMN_FREE) | (scope == _HEAP_FREE):
        # The winner may have opened the page for this class, so try ROOM again.
        return _COLUMN_ROOM if scope == _COLUMN_FREE else _HEAP_ROOM
    if scope >= _ROOM_AGAIN:
        return _ROOM_AGAIN + classes_passed
    return scope + ((scope <= _COLUMN_ROOM) & has_seen_frees(state))


@device
def _detour(h: Layout, column: I32, size_class: I32, ticket: I32) -> I32:
    """Find a page to stand in for the ticket's own. Returns the index of its FREE hint, or 0.

    In a burst, many warps hold tickets for a page that another class has taken. They all try the
    same hashed pages in the same order, so they meet in one, and the cursor can stay where it is.
    A page that has had frees shows that this is no such burst, and that holes should come first.
    """
    capacity = slots_per_page(h, size_class)
    depth, step = divide(ticket, capacity), narrow(0)
    key = narrow(depth * 256 + size_class)
    # A class's first page stays in the lowest quarter, to leave room for runs.
    stride = narrow(depth != cursors.home_depth(h, size_class))
    while step <= smaller(_DETOUR_PAGES, h.column_bits):  # a constant limit would be unrolled
        page = page_at(h, column, depth)
        if page < h.top:
            state = load_relaxed(state_address(h, page))
            count = count_in(state)
            if (count == 0) | ((class_in(state) == size_class) & (count < capacity)):
                return list_start(h, FREE) + column * h.column_bits + depth
            if has_seen_frees(state):
                return 0
        key = narrow((key ^ shift_right(key, 15)) * 0x2C1B_3C6D + 1)
        sixteenths = smaller(4 + step * stride, 16)
        depth = narrow(wide_product(scramble(key), _depth_of(h) * sixteenths) >> 20)
        step = narrow(step + 1)
    return 0


@device
def _depth_of(h: Layout) -> I32:
    """The depth of a column, in whole regions."""
    return (shift_right(pinned(h.top) - 1, h.column_shift) | IN_REGION) + 1


@device
def _candidate(
    h: Layout, scope: I32, column: I32, size_class: I32, ticket: I32, borrow: bool
) -> I32:
    """Return the index of a set hint bit in the scope, or 0. Hashing spreads callers over them."""
    wants_free = (scope == _COLUMN_FREE) | (scope == _HEAP_FREE)
    start = list_start(h, FREE if wants_free else size_class)
    stop = narrow(start + h.list_bits)
    # All the tickets for one page must pick the same free page, or each would open its own.
    key = divide(ticket, slots_per_page(h, size_class)) if wants_free else ticket + entropy()
    turn = narrow(scramble(size_class) + key)
    skip = scramble(turn)
    if scope <= _COLUMN_FREE:
        start = narrow(start + column * h.column_bits)
        stop = narrow(start + h.column_bits)
        # Skip at most an eighth of the column for a free page, so that slot pages stay low.
        skip = narrow(
            skip & shift_right(h.column_bits - 1, REGION_SHIFT + (3 if wants_free else 0))
        )
    elif scope >= _ROOM_AGAIN:
        start, skip = narrow(start + (scope - _ROOM_AGAIN) * h.list_bits), narrow(0)
        if borrow:
            stop = list_start(h, h.last_class + 1)

    word, bits = find_word(h, start, stop, skip)
    if bits == 0:
        return 0
    chosen = next_bit(bits, turn if wants_free else shift_right(scramble(turn), 11))
    if wants_free:
        # An earlier ticket with this key may have opened its page already, which moved the page
        # from FREE to ROOM. Choose among both lists, so as to arrive at that same page.
        room_word = narrow(word + size_class * shift_right(h.list_bits, REGION_SHIFT))
        either = next_bit(bits | (load_acquire(word_address(h, room_word)) & BITS), turn)
        if either != chosen:
            word, chosen = room_word, either
    return word * REGION_PAGES + chosen
