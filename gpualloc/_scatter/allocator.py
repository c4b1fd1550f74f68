"""malloc and free on the scatter heap.

A request of up to half a page gets a slot (`_malloc_slot`), and a larger one a run of pages.

`warp` is the mask of the lanes that arrived at a call together. Every shuffle, vote and barrier
names all of them, so that they stay together even while they work in smaller groups.
"""

from .._compiler.link.registry import device
from .._core.handle import GRANULE
from .._primitives.atomics import load_relaxed
from .._primitives.instruction import I32
from .._primitives.integers import (
    count_bits,
    divide,
    lowest_bit,
    narrow,
    scramble,
    shift_right,
    smaller,
    wide_product,
)
from .._primitives.lanes import (
    active_lanes,
    ballot,
    entropy,
    fence_acq_rel,
    lanes_below,
    match_any,
    match_any64,
    shuffle,
    sync_lanes,
)
from . import cursors, pages, runs, search, slots
from .hints import FREE, NO_LIST, has_hints
from .layout import NO_PAGE, Layout, list_start, page_address, page_at, state_address
from .size_classes import class_of, slot_bytes, slots_per_page
from .states import class_in, count_in, has_seen_frees, position_in


@device
def malloc(h: Layout, nbytes: int, alignment: I32) -> int:
    """Return the address of a new block, or 0. `alignment` is a power of two, at least 16."""
    half_page = shift_right(h.page_size, 1)
    if (nbytes >= 0) & (nbytes <= half_page) & (alignment <= half_page):
        rounded = (narrow(nbytes) - (narrow(nbytes) > 0) | alignment - 1) + 1
        return _malloc_slot(h, class_of(rounded), alignment == GRANULE)
    if (nbytes < 0) | (nbytes > wide_product(h.page_count, h.page_size)):
        return 0
    head = runs.allocate(h, pages_for(h, nbytes))
    return 0 if head == NO_PAGE else page_address(h, head)


@device
def attempt(h: Layout, nbytes: int, alignment: I32, may_grow: bool) -> int:
    """A fixed heap never grows."""
    return malloc(h, nbytes, alignment)


@device
def may_serve(h: Layout, nbytes: int) -> bool:
    """Whether any hint speaks of a free page, or of a slot that is large enough."""
    if has_hints(h, list_start(h, FREE), list_start(h, FREE + 1)):
        return True
    if (nbytes < 0) | (nbytes > shift_right(h.page_size, 1)):
        return False
    size_class = class_of((narrow(nbytes) - (narrow(nbytes) > 0) | GRANULE - 1) + 1)
    return has_hints(h, list_start(h, size_class), list_start(h, h.last_class + 1))


@device
def _malloc_slot(h: Layout, size_class: I32, borrow: bool) -> int:
    """Allocate a slot. With `borrow`, one of a larger class will do when this class has none."""
    warp = active_lanes()
    column = _pick_column(h, warp)
    group, ticket = _take_ticket(h, warp, column, size_class)
    capacity = slots_per_page(h, size_class)
    page, depth, scavenging = _page_of_ticket(h, column, size_class, capacity, ticket)

    # The lanes whose tickets point at one page are a party. Its first lane reserves for all.
    party = narrow(group & match_any(warp, page))
    seat = count_bits(party & lanes_below())
    granted = position = narrow(0)
    if (seat == 0) & (page != NO_PAGE):
        tickets_left = narrow((depth + 1) * capacity - ticket)
        granted, position = _reserve_for_party(
            h, page, column, size_class, count_bits(party), tickets_left, scavenging
        )
    sync_lanes(warp)  # the first lane's acquire now holds for its whole party
    position = narrow(shuffle(warp, position, lowest_bit(party)) + seat)
    waiting = seat >= shuffle(warp, granted, lowest_bit(party))

    if ballot(warp, waiting) != 0:  # rare: some lane's page had no room for it
        page, size_class, position = search.together(
            h,
            warp,
            party,
            waiting,
            column,
            ticket,
            scavenging,
            borrow,
            (page, size_class, position),
        )
        capacity = slots_per_page(h, size_class)
    return _claim_slot(h, warp, page, size_class, capacity, position)


@device
def _pick_column(h: Layout, warp: I32) -> I32:
    """Choose one column for the whole warp, by hashing, so that warps seldom contend."""
    hashed = scramble(shuffle(warp, entropy(), lowest_bit(warp)))
    return shift_right(hashed * h.columns, 16)


@device
def _take_ticket(h: Layout, warp: I32, column: I32, size_class: I32) -> tuple[I32, I32]:
    """Take a ticket: a number from the class's cursor that says which page to try first.

    The lanes that want one class of one heap take consecutive tickets with one atomic. Returns
    the mask of those lanes, and the caller's ticket.
    """
    group = match_any64(warp, h.origin + size_class)
    rank = count_bits(group & lanes_below())
    ticket = narrow(0)
    if rank == 0:
        ticket = cursors.take_tickets(h, column, size_class, count_bits(group))
    return group, narrow(shuffle(warp, ticket, lowest_bit(group)) + rank)


@device
def _page_of_ticket(
    h: Layout, column: I32, size_class: I32, capacity: I32, ticket: I32
) -> tuple[I32, I32, bool]:
    """Return the page to try first, the ticket's depth in the column, and whether it is scavenging.

    A ticket beyond the column's end is scavenging: it gets a page with holes, or NO_PAGE.
    """
    depth = smaller(divide(ticket, capacity), h.column_bits)
    page = page_at(h, column, depth)
    scavenging = page >= h.top
    if scavenging:
        page = search.page_with_holes(h, column, size_class, capacity, ticket)
    return page, depth, scavenging


@device
def _claim_slot(
    h: Layout, warp: I32, page: I32, size_class: I32, capacity: I32, position: I32
) -> int:
    """Turn a lane's reservation into a slot, and return its address, or 0 for NO_PAGE."""
    offset = narrow(0)
    if page != NO_PAGE:
        if position >= capacity:
            position = narrow(position - divide(position, capacity) * capacity)
        offset = slots.claim(h, page, size_class, position)
    sync_lanes(warp)  # without this, lanes that retried stay apart for the rest of the kernel
    return 0 if page == NO_PAGE else page_address(h, page) + offset


@device
def _reserve_for_party(
    h: Layout,
    page: I32,
    column: I32,
    size_class: I32,
    wanted: I32,
    tickets_left: I32,
    scavenging: bool,
) -> tuple[I32, I32]:
    """Reserve up to `wanted` slots in the page that the party's tickets point at.

    Returns how many were reserved, and the position of the slot that the first lane should try.
    """
    capacity, via = slots_per_page(h, size_class), size_class if scavenging else NO_LIST
    granted, state, announce, stale = pages.enter(h, page, size_class, capacity, wanted, via)
    if granted == tickets_left and has_seen_frees(state):
        # These were the page's last tickets, and it has had frees. Aim the cursor at the holes
        # that frees leave, so that they are filled before another page is opened.
        count = narrow(count_in(state) + granted)
        if cursors.is_roomy(count, capacity):
            cursors.rewind(h, page, size_class, capacity, count)
        else:
            cursors.scavenge(h, column, size_class, capacity)
    pages.move_hint(h, page, announce, stale)
    return granted, position_in(state)


@device
def free(h: Layout, address: int) -> bool:
    """Free the block at `address`, and return whether it was live. If not, nothing changes."""
    page, offset = page_and_offset(h, address)
    if page == NO_PAGE:
        return False
    warp = active_lanes()
    # Release: whoever gets these slots or this page next sees the warp's writes as finished.
    sync_lanes(warp)
    fence_acq_rel()
    was_slot = slots.release(h, page, offset)
    party = narrow(match_any64(warp, h.origin + page) & ballot(warp, was_slot))
    was_live = was_slot
    if not was_slot:
        was_live = offset == 0 and runs.free(h, page)
    elif narrow(party & lanes_below()) == 0:
        pages.leave(h, page, count_bits(party))
    sync_lanes(warp)  # this keeps the warp together, as in `_claim_slot`
    return was_live


@device
def block_size(h: Layout, address: int) -> int:
    """Return the usable bytes of the live block at `address`, or 0 if there is none."""
    page, offset = page_and_offset(h, address)
    if page == NO_PAGE:
        return 0
    if slots.is_live(h, page, offset):
        return slot_bytes(class_in(load_relaxed(state_address(h, page))))
    return runs.length_of(h, page) << h.page_shift if offset == 0 else 0


@device
def resize(h: Layout, address: int, nbytes: int) -> bool:
    """Return whether a live block can hold `nbytes` in place. A run frees its spare pages."""
    usable = block_size(h, address)
    if (nbytes < 0) | (nbytes > usable):
        return False
    if usable > h.page_size:
        runs.shrink(h, page_and_offset(h, address)[0], pages_for(h, nbytes))
    return True


@device
def pages_for(h: Layout, nbytes: int) -> I32:
    """The length of a run that holds `nbytes`."""
    return (nbytes - (nbytes > 0) >> h.page_shift) + 1


@device
def page_and_offset(h: Layout, address: int) -> tuple[I32, I32]:
    """Return an address's page and its offset there, or NO_PAGE where no block could start."""
    distance = address - h.origin
    inside = (address >= h.origin) & (distance < wide_product(h.page_count, h.page_size))
    inside &= address & (GRANULE - 1) == 0
    page = narrow(distance >> h.page_shift) if inside else narrow(NO_PAGE)
    return page, distance & (h.page_size - 1)
