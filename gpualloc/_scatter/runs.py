"""Blocks larger than half a page: runs of whole pages, placed from the top of the heap.

A run owns each of its pages through the page's state word. Its first page is its *head*. Its
length is stored beside the head's state, and is nonzero exactly while the run is live.

A request for n pages first tries *tiles*: the heap cut into groups of n pages, counted from the
top. Requests of one length then contend only for a tile's head, and never block each other halfway.
"""

from .._compiler.registry import device
from .._compiler.tasks import task
from .._primitives.atomics import (
    add_relaxed,
    cas_acq_rel,
    cas_acquire,
    exchange_acq_rel,
    fetch_add32_relaxed,
    fetch_min32_relaxed,
    load32_relaxed,
    load_acquire,
    load_relaxed,
    store32_relaxed,
    store_relaxed,
    store_release,
)
from .._primitives.instruction import I32
from .._primitives.integers import (
    count_bits,
    divide,
    highest_bit,
    lowest_bit,
    narrow,
    scramble,
    shift_left,
    shift_right,
    smaller,
)
from .._primitives.lanes import WHOLE_WARP, ballot, fence_acq_rel, lanes_below, shuffle, sync_lanes
from . import pages
from .hints import BITS, FREE, clear_bits, find_word, set_bits, word_address
from .layout import (
    IN_REGION,
    NO_PAGE,
    REGION_PAGES,
    REGION_SHIFT,
    RUN_LENGTH_OFFSET,
    Layout,
    cursor_address,
    hint_of,
    hinted,
    list_start,
    page_address,
    state_address,
)
from .states import CLASS_SHIFT, RUN_HEAD, RUN_TAIL, class_in, count_in

_HEAD_STATE = RUN_HEAD << CLASS_SHIFT | 1
_TAIL_STATE = RUN_TAIL << CLASS_SHIFT | 1

# A request sweeps down the heap several times, and the first sweep starts at its ticket. In the
# sweeps before _EVERY_TILE, a thread that loses a race jumps a hashed distance, so that a crowd
# spreads out. Sweep _EVERY_TILE skips no tile, and _FIRST_FIT also tries the spans between tiles.
_EVERY_TILE, _FIRST_FIT = 4, 5
_ROUNDED_UP_FROM = 1 << 17
"""From this size, a grab of half a page gets a whole one. That is for the largest default page."""


@device
def allocate(h: Layout, length: I32) -> I32:
    """The head of a new run of `length` pages, or NO_PAGE."""
    if not _any_page_is_free(h):
        return NO_PAGE
    cursor = cursor_address(h, 0, RUN_TAIL)  # the runs' cursor counts pages from the top
    ticket = smaller(fetch_add32_relaxed(cursor, length), h.page_count)
    end, sweep, misses = narrow(h.page_count - ticket), narrow(0), narrow(0)
    while sweep <= _FIRST_FIT:
        head = _find_free_span(h, end, length, length if sweep < _FIRST_FIT else 1)
        if head < 0:
            saw_every_tile = 0 < sweep < _EVERY_TILE and misses == 0
            sweep = narrow(_FIRST_FIT if saw_every_tile else sweep + 1)
            end, misses = h.page_count, narrow(0)
            continue
        end = _first_obstacle(h, head, length) if sweep == _FIRST_FIT else narrow(head + length)
        if end == head + length:
            end = _claim(h, head, length)
        if end == head + length:
            if end != h.page_count - ticket:
                store32_relaxed(cursor, h.page_count - head)
            return head
        misses = narrow(misses + 1)
        if sweep < _EVERY_TILE:
            jump = scramble(ticket + misses) & (shift_left(1, smaller(misses, 16)) - 1)
            end = narrow(end - smaller(jump, divide(end, length)) * length)
    store32_relaxed(cursor, 0)
    return NO_PAGE


@device
def take_next(h: Layout, nbytes: I32) -> tuple[int, I32]:
    """The strategy's `grab`: the free pages at the next ticket, with no search."""
    if nbytes < max(shift_right(h.page_size, 1), smaller(h.page_size, _ROUNDED_UP_FROM)):
        return 0, narrow(0)
    length = narrow(shift_right(nbytes - 1, h.page_shift) + 1)
    ticket = smaller(fetch_add32_relaxed(cursor_address(h, 0, RUN_TAIL), length), h.page_count)
    head = narrow(h.page_count - ticket - length)
    end = _take_until_refused(h, head, head + length, _HEAD_STATE) if head >= 0 else head
    if end == head:
        return 0, narrow(0)
    _clear_hints(h, head, end)
    store_relaxed(state_address(h, head) + RUN_LENGTH_OFFSET, end - head)
    return page_address(h, head), shift_left(end - head, h.page_shift)


@task
@device
def allocate_together(h: Layout, length: int) -> int:
    """For the host: a whole warp makes one try for a long run. Returns its address, or 0.

    Each page costs an atomic's round trip, so the lanes take a stretch each. The head is taken
    before the rest, as in `allocate`.
    """
    lane, lanes = count_bits(lanes_below()), count_bits(ballot(WHOLE_WARP, True))
    head, cursor = narrow(NO_PAGE), cursor_address(h, 0, RUN_TAIL)
    if lane == 0:
        ticket = smaller(load32_relaxed(cursor), h.page_count)
        head = _find_free_span(h, h.page_count - ticket, length, length)
        if head >= 0 and _take(h, head, head + 1, _HEAD_STATE) == head:
            head = narrow(NO_PAGE)
    head = shuffle(WHOLE_WARP, head, 0)
    if head < 0:
        return 0
    share = divide(length + lanes - 2, lanes)
    first = smaller(head + 1 + lane * share, head + length)
    end = smaller(first + share, head + length)
    has_all = _take(h, first, end, _TAIL_STATE) == end
    is_whole = ballot(WHOLE_WARP, not has_all) == 0
    if has_all and not is_whole:
        _give_back(h, first, end, _TAIL_STATE)
    sync_lanes(WHOLE_WARP)  # the first lane's release below then covers all their pages
    if (lane == 0) & is_whole:
        store32_relaxed(cursor, h.page_count - head)
        store_release(state_address(h, head) + RUN_LENGTH_OFFSET, length)
    elif lane == 0:
        _give_back(h, head, head + 1, _HEAD_STATE)
    return page_address(h, head) if is_whole else 0


@device
def length_of(h: Layout, page: I32) -> I32:
    """The number of pages in the live run that starts at `page`, or 0 if none does."""
    return load_acquire(state_address(h, page) + RUN_LENGTH_OFFSET)


@device
def free(h: Layout, head: I32) -> bool:
    """Free the run that starts at `head`, if one does. Of several callers, one wins."""
    length = narrow(exchange_acq_rel(state_address(h, head) + RUN_LENGTH_OFFSET, 0))
    if length != 0:
        _give_back(h, head, head + length, _HEAD_STATE)
        fetch_min32_relaxed(cursor_address(h, 0, RUN_TAIL), h.page_count - head - length)
    return length != 0


@device
def shrink(h: Layout, head: I32, length: I32) -> None:
    """Give back the pages of a live run beyond the first `length`."""
    address = state_address(h, head) + RUN_LENGTH_OFFSET
    old = load_relaxed(address)
    if length < old and cas_acq_rel(address, old, length) == old:
        _give_back(h, head + length, head + old, _TAIL_STATE)


@device
def _any_page_is_free(h: Layout) -> bool:
    start = list_start(h, FREE)
    while True:
        word, bits = find_word(h, start, start + h.list_bits, 0)
        if bits == 0:
            return False
        page = hinted(h, word * REGION_PAGES + lowest_bit(bits))[1]
        state = load_relaxed(state_address(h, page))
        if count_in(state) == 0:
            return True
        pages.withdraw_from_free(h, page, state)


@device
def _claim(h: Layout, head: I32, length: I32) -> I32:
    """Take a run's pages. Returns the run's end, or the first page that was in use."""
    page = _take(h, head, head + length, _HEAD_STATE)
    if page == head + length:
        store_release(state_address(h, head) + RUN_LENGTH_OFFSET, length)
    return page


@device
def _take(h: Layout, first: I32, end: I32, first_state: int) -> I32:
    """Take the pages from `first` up to `end`. Returns `end`, or the first page that was in use.

    On failure it gives back the pages that it took. Because it takes the lowest first, the highest
    of several overlapping claims always succeeds.
    """
    page = _take_until_refused(h, first, end, first_state)
    if page == end:
        _clear_hints(h, first, end)
    elif page > first:
        _give_back(h, first, page, first_state)
    return page


@device
def _take_until_refused(h: Layout, first: I32, end: I32, first_state: int) -> I32:
    page, expected = first, 0
    while page < end:
        # Acquire: the page's last user has finished with its bytes.
        owned = first_state if page == first else _TAIL_STATE
        seen = cas_acquire(state_address(h, page), expected, owned)
        if seen == expected:
            page, expected = narrow(page + 1), 0
        elif count_in(seen) == 0:
            expected = seen
        else:
            break
    return page


@device
def _clear_hints(h: Layout, first: I32, end: I32) -> None:
    while first < end:
        word, bits = _free_hints(h, first, end)
        clear_bits(h, word, bits)
        first = narrow((first | IN_REGION) + 1)


@device
def _give_back(h: Layout, first: I32, end: I32, first_state: int) -> None:
    """Empty the pages from `first` up to `end`, highest first, and set their FREE hints."""
    # One fence releases the block's bytes to whoever takes any of these pages.
    fence_acq_rel()
    page = narrow(end - 1)
    while page >= first:
        # A late `pages.enter` may have added to this state, and be about to undo that. A store
        # would lose its add, so subtract instead.
        add_relaxed(state_address(h, page), -first_state if page == first else -_TAIL_STATE)
        page = narrow(page - 1)
    fence_acq_rel()  # a search that saw one of them in use has cleared its hint by now
    while first < end:
        word, bits = _free_hints(h, first, end)
        set_bits(h, word, bits)
        first = narrow((first | IN_REGION) + 1)


@device
def _free_hints(h: Layout, first: I32, end: I32) -> tuple[I32, I32]:
    """The FREE word of page `first`, and its bits for the pages from there to `end`."""
    count = smaller(end - first, REGION_PAGES - (first & IN_REGION))
    bits = shift_left(shift_right(-1, REGION_PAGES - count), first & IN_REGION)
    return shift_right(hint_of(h, FREE, first), REGION_SHIFT), bits


@device
def _find_free_span(h: Layout, end: I32, length: I32, step: I32) -> I32:
    """Find `length` pages in a row that are all hinted free. Returns the first, or NO_PAGE.

    It finds the highest span that ends by `end`, at a multiple of `step` pages from the top.
    """
    page = end  # every page from here to `end` is hinted free
    while True:
        end = narrow(h.page_count - divide(h.page_count - end + step - 1, step) * step)
        head = narrow(end - length)
        if head < 0:
            return NO_PAGE
        page = page if page < end else end
        if page <= head:
            return head
        region = narrow((page - 1) & ~IN_REGION)
        word, unseen = _free_hints(h, region, page)
        free_bits = narrow(load_acquire(word_address(h, word)) & BITS & unseen)
        page = region
        taken = narrow(unseen & ~free_bits)
        if taken != 0 and region + highest_bit(taken) >= head:
            below = narrow(free_bits & (shift_left(1, highest_bit(taken)) - 1))
            page = end = narrow(region + highest_bit(below) + 1) if below != 0 else region


@device
def _first_obstacle(h: Layout, head: I32, length: I32) -> I32:
    """For a span that need not be a tile, return its first page in use, or else its end."""
    tile = narrow(h.page_count - divide(h.page_count - head + length - 1, length) * length)
    if tile >= 0:
        state = load_acquire(state_address(h, tile))
        if class_in(state) == RUN_HEAD and length_of(h, tile) == 0:
            return head  # another thread is claiming the tile that overlaps this span
    page = head
    while page < head + length and count_in(load_relaxed(state_address(h, page))) == 0:
        page = narrow(page + 1)
    return page
