"""Taking and giving back a *span* of adjacent whole pages, for a run or for a growing heap."""

from .._compiler.link.registry import device
from .._primitives.atomics import add_relaxed, cas_acquire
from .._primitives.instruction import I32
from .._primitives.integers import narrow, shift_left, shift_right, smaller
from .._primitives.lanes import fence_acq_rel
from .hints import FREE, clear_bits, set_bits
from .layout import IN_REGION, REGION_PAGES, REGION_SHIFT, Layout, hint_of, state_address
from .states import TAIL_STATE, count_in


@device
def take(h: Layout, first: I32, end: I32, first_state: int) -> I32:
    """Take the pages from `first` up to `end`. Returns `end`, or the first page that was in use.

    On failure it gives back the pages that it took. Because it takes the lowest first, the highest
    of several overlapping claims always succeeds.
    """
    page = take_until_refused(h, first, end, first_state)
    if page == end:
        clear_hints(h, first, end)
    elif page > first:
        give_back(h, first, page, first_state)
    return page


@device
def take_until_refused(h: Layout, first: I32, end: I32, first_state: int) -> I32:
    page, expected = first, 0
    while page < end:
        # Acquire: the page's last user has finished with its bytes.
        owned = first_state if page == first else TAIL_STATE
        seen = cas_acquire(state_address(h, page), expected, owned)
        if seen == expected:
            page, expected = narrow(page + 1), 0
        elif count_in(seen) == 0:
            expected = seen
        else:
            break
    return page


@device
def clear_hints(h: Layout, first: I32, end: I32) -> None:
    while first < end:
        word, bits = free_hints(h, first, end)
        clear_bits(h, word, bits)
        first = narrow((first | IN_REGION) + 1)


@device
def give_back(h: Layout, first: I32, end: I32, first_state: int) -> None:
    """Empty the pages from `first` up to `end`, highest first, and set their FREE hints."""
    # One fence releases the block's bytes to whoever takes any of these pages.
    fence_acq_rel()
    page = narrow(end - 1)
    while page >= first:
        # A late `pages.enter` may have added to this state, and be about to undo that. A store
        # would lose its add, so subtract instead.
        add_relaxed(state_address(h, page), -first_state if page == first else -TAIL_STATE)
        page = narrow(page - 1)
    fence_acq_rel()  # a search that saw one of them in use has cleared its hint by now
    while first < end:
        word, bits = free_hints(h, first, end)
        set_bits(h, word, bits)
        first = narrow((first | IN_REGION) + 1)


@device
def free_hints(h: Layout, first: I32, end: I32) -> tuple[I32, I32]:
    """The FREE word of page `first`, and its bits for the pages from there to `end`."""
    count = smaller(end - first, REGION_PAGES - (first & IN_REGION))
    bits = shift_left(shift_right(-1, REGION_PAGES - count), first & IN_REGION)
    return shift_right(hint_of(h, FREE, first), REGION_SHIFT), bits
