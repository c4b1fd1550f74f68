"""Blocks larger than half a page: runs of whole pages, placed from the top of the heap.

A run owns each of its pages through the page's state word. Its first page is its *head*. Its
length is stored beside the head's state, and is nonzero exactly while the run is live.

A request for n pages first tries *tiles*: the heap cut into groups of n pages, counted from the
top. Requests of one length then contend only for a tile's head, and never block each other halfway.
"""

from .._compiler.link.registry import device
from .._compiler.link.tasks import task
from .._primitives.atomics import (
    cas_acq_rel,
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
from .._primitives.lanes import WHOLE_WARP, ballot, lanes_below, shuffle, sync_lanes
from . import pages, spans
from .hints import BITS, FREE, find_word, word_address
from .layout import (
    IN_REGION,
    NO_PAGE,
    REGION_PAGES,
    RUN_LENGTH_OFFSET,
    Layout,
    cursor_address,
    hinted,
    list_start,
    page_address,
    state_address,
)
from .states import HEAD_STATE, RUN_HEAD, RUN_TAIL, TAIL_STATE, class_in, count_in

# A request sweeps down the heap several times, and the first sweep starts at its ticket. In the
# sweeps before _EVERY_TILE, a thread that loses a race jumps a hashed distance, so that a crowd
# spreads out. Sweep _EVERY_TILE skips no tile, and _FIRST_FIT also tries the spans between tiles.
_EVERY_TILE, _FIRST_FIT = 4, 5
_MOST_PLENTY_SHIFT = 25
LONG_RUN = 16
"""From this many pages, it pays to let a warp take them together."""
_ROUNDED_UP_FROM = 1 << 17
"""From this size, a grab of half a page gets a whole one. That is for the largest default page."""


@device
def allocate(h: Layout, length: I32) -> I32:
    """The head of a new run of `length` pages, or NO_PAGE."""
    if not _any_page_is_free(h):
        return NO_PAGE
    cursor = cursor_address(h, 0, RUN_TAIL)  # the runs' cursor counts pages from the top
    ticket = smaller(fetch_add32_relaxed(cursor, length), h.top)
    end, sweep, misses = narrow(h.top - ticket), narrow(0), narrow(0)
    while sweep <= _FIRST_FIT:
        head = _find_free_span(h, end, length, length if sweep < _FIRST_FIT else 1)
        if head < 0:
            saw_every_tile = 0 < sweep < _EVERY_TILE and misses == 0
            sweep = narrow(_FIRST_FIT if saw_every_tile else sweep + 1)
            end, misses = h.top, narrow(0)
            continue
        end = _first_obstacle(h, head, length) if sweep == _FIRST_FIT else narrow(head + length)
        if end == head + length:
            end = _claim(h, head, length)
        if end == head + length:
            if end != h.top - ticket:
                store32_relaxed(cursor, h.top - head)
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
    ticket = smaller(fetch_add32_relaxed(cursor_address(h, 0, RUN_TAIL), length), h.top)
    head = narrow(h.top - ticket - length)
    end = spans.take_until_refused(h, head, head + length, HEAD_STATE) if head >= 0 else head
    if end == head:
        return 0, narrow(0)
    spans.clear_hints(h, head, end)
    store_relaxed(state_address(h, head) + RUN_LENGTH_OFFSET, end - head)
    return page_address(h, head), shift_left(end - head, h.page_shift)


@device
def plenty(h: Layout) -> I32:
    """At most a 64th of the heap, and only where `take_next` serves a single page."""
    shift = smaller(highest_bit(h.page_count) + h.page_shift - 6, _MOST_PLENTY_SHIFT)
    return shift if h.page_size >= _ROUNDED_UP_FROM else 0


@task
@device
def allocate_together(h: Layout, length: int) -> int:
    """For the host: a whole warp makes one try for a tile. Returns its address, or 0."""
    return _take_together(h, WHOLE_WARP, length, False)


@device
def malloc_together(h: Layout, warp: I32, nbytes: int) -> int:
    length = (nbytes - 1 >> h.page_shift) + 1
    return _take_together(h, warp, length, True) if LONG_RUN <= length <= h.top else 0


@device
def _take_together(h: Layout, warp: I32, length: I32, anywhere: bool) -> int:
    """Each page costs an atomic's round trip, so the lanes take a stretch each.

    The head is taken before the rest, as in `allocate`.
    """
    lane, lanes = count_bits(warp & lanes_below()), count_bits(ballot(warp, True))
    head, cursor = narrow(NO_PAGE), cursor_address(h, 0, RUN_TAIL)
    if lane == 0:
        ticket = smaller(load32_relaxed(cursor), h.top)
        head = _find_free_span(h, h.top - ticket, length, length)
        if anywhere & (head < 0):
            head = _find_free_span(h, h.top, length, 1)
        if head >= 0 and spans.take(h, head, head + 1, HEAD_STATE) == head:
            head = narrow(NO_PAGE)
    head = shuffle(warp, head, lowest_bit(warp))
    if head < 0:
        return 0
    share = divide(length + lanes - 2, lanes)
    first = smaller(head + 1 + lane * share, head + length)
    end = smaller(first + share, head + length)
    has_all = spans.take(h, first, end, TAIL_STATE) == end
    is_whole = ballot(warp, not has_all) == 0
    if has_all and not is_whole:
        spans.give_back(h, first, end, TAIL_STATE)
    sync_lanes(warp)  # the first lane's release below then covers all their pages
    if (lane == 0) & is_whole:
        store32_relaxed(cursor, h.top - head)
        store_release(state_address(h, head) + RUN_LENGTH_OFFSET, length)
    elif lane == 0:
        spans.give_back(h, head, head + 1, HEAD_STATE)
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
        spans.give_back(h, head, head + length, HEAD_STATE)
        fetch_min32_relaxed(cursor_address(h, 0, RUN_TAIL), h.top - head - length)
    return length != 0


@device
def shrink(h: Layout, head: I32, length: I32) -> None:
    """Give back the pages of a live run beyond the first `length`."""
    address = state_address(h, head) + RUN_LENGTH_OFFSET
    old = load_relaxed(address)
    if length < old and cas_acq_rel(address, old, length) == old:
        spans.give_back(h, head + length, head + old, TAIL_STATE)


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
    page = spans.take(h, head, head + length, HEAD_STATE)
    if page == head + length:
        store_release(state_address(h, head) + RUN_LENGTH_OFFSET, length)
    return page


@device
def _find_free_span(h: Layout, end: I32, length: I32, step: I32) -> I32:
    """Find `length` pages in a row that are all hinted free. Returns the first, or NO_PAGE.

    It finds the highest span that ends by `end`, at a multiple of `step` pages from the top.
    """
    page = end  # every page from here to `end` is hinted free
    while True:
        end = narrow(h.top - divide(h.top - end + step - 1, step) * step)
        head = narrow(end - length)
        if head < 0:
            return NO_PAGE
        page = page if page < end else end
        if page <= head:
            return head
        region = narrow((page - 1) & ~IN_REGION)
        word, unseen = spans.free_hints(h, region, page)
        free_bits = narrow(load_acquire(word_address(h, word)) & BITS & unseen)
        page = region
        taken = narrow(unseen & ~free_bits)
        if taken != 0 and region + highest_bit(taken) >= head:
            below = narrow(free_bits & (shift_left(1, highest_bit(taken)) - 1))
            page = end = narrow(region + highest_bit(below) + 1) if below != 0 else region


@device
def _first_obstacle(h: Layout, head: I32, length: I32) -> I32:
    """For a span that need not be a tile, return its first page in use, or else its end."""
    tile = narrow(h.top - divide(h.top - head + length - 1, length) * length)
    if tile >= 0:
        state = load_acquire(state_address(h, tile))
        if class_in(state) == RUN_HEAD and length_of(h, tile) == 0:
            return head  # another thread is claiming the tile that overlaps this span
    page = head
    while page < head + length and count_in(load_relaxed(state_address(h, page))) == 0:
        page = narrow(page + 1)
    return page
