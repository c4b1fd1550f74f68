"""malloc and free on a growing heap: those of a fixed one, with the top that the heap has now.

They serve a fixed heap too, whose top never changes and which has no mailbox.
"""

from .._compiler.link.registry import device, pinned
from .._compiler.link.tasks import task
from .._primitives.atomics import load_acquire, load_cached, load_relaxed
from .._primitives.instruction import I32
from .._primitives.integers import lowest_bit, narrow, wide_product
from .._primitives.lanes import shuffle
from . import allocator, rounds, runs, spans
from .extent import MAILBOX, STATE, extent_in, is_at_the_limit, top_in
from .hints import word_address
from .layout import IN_REGION, NO_PAGE, Layout, growth_address, state_address, with_top
from .states import RUN_TAIL, class_in

_YOUTH_SHIFT = 6


@device
def malloc(h: Layout, nbytes: int, alignment: I32) -> int:
    return attempt(h, nbytes, alignment, True)


@device
def attempt(h: Layout, nbytes: int, alignment: I32, may_grow: bool) -> int:
    while True:
        # Acquire: the search finds all the pages that the rounds so far have brought.
        extent = extent_in(load_acquire(growth_address(h) + STATE))
        address = allocator.malloc(with_top(h, top_in(extent)), pinned(nbytes), alignment)
        if address != 0 or not may_grow or not _ask(h, pinned(extent), pinned(nbytes)):
            return address


@device
def _ask(h: Layout, extent: I32, nbytes: int) -> bool:
    """Return whether to try again."""
    state = load_relaxed(growth_address(h) + STATE)
    if is_at_the_limit(state, h.page_count):
        return extent_in(state) != extent
    is_possible = (nbytes >= 0) & (nbytes <= wide_product(h.page_count, h.page_size))
    if not is_possible or load_relaxed(growth_address(h) + MAILBOX) == 0:
        return False
    length = allocator.pages_for(h, nbytes)
    return rounds.wait_for_more(h, extent, length, _shortfall(h, length, top_in(extent)))


@device
def _shortfall(h: Layout, length: I32, top: I32) -> I32:
    """About how many pages a run of this length lacks, if it begins in the free ones at the top."""
    page = top
    while (page > 0) & (top - page < length):
        region = narrow((page - 1) & ~IN_REGION)
        word, bits = spans.free_hints(h, region, page)
        if narrow(bits & ~load_relaxed(word_address(h, word))) != 0:
            break
        page = region
    return max(length - (top - page), 1)


@device
def _recent(h: Layout) -> Layout:
    """The handle with the top, or with an earlier one. That will do for a guess."""
    return with_top(h, top_in(load_cached(growth_address(h) + STATE)))


@device
def is_young(h: Layout) -> bool:
    return _recent(h).top <= h.page_count >> _YOUTH_SHIFT


@device
def may_serve(h: Layout, nbytes: int) -> bool:
    return allocator.may_serve(h, nbytes) or rounds.may_bring(h, allocator.pages_for(h, nbytes))


@device
def _may_start_a_block(h: Layout, address: int) -> bool:
    """A page with no memory has no slot bits to look at, and has the state of a run's tail."""
    page = allocator.page_and_offset(h, address)[0]
    return page != NO_PAGE and class_in(load_relaxed(state_address(h, page))) != RUN_TAIL


@device
def free(h: Layout, address: int) -> bool:
    recent = _recent(h)
    return _may_start_a_block(h, address) and allocator.free(recent, address)


@device
def block_size(h: Layout, address: int) -> int:
    return allocator.block_size(h, address) if _may_start_a_block(h, address) else 0


@device
def grab(h: Layout, nbytes: I32) -> tuple[int, I32]:
    return runs.take_next(_recent(h), nbytes)


@task
@device
def allocate_together(h: Layout, length: int) -> int:
    return runs.allocate_together(_recent(h), length)


@device
def malloc_together(h: Layout, warp: I32, nbytes: int) -> int:
    top = shuffle(warp, _recent(h).top, lowest_bit(warp))
    return runs.malloc_together(with_top(h, top), warp, nbytes)
