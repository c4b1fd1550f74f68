"""Hints: one bit a page that says where to look for room, under a tree of summary bits.

Hints err toward "available": a set bit may be out of date (*stale*), and the page's state decides.

A *summary* bit says that a word below it may have bits set, so a search can skip empty words. The
tree needs no pointers: bit i lives in word i // 32, and word w is summarised by bit w, so word 0
is the root. A word is:

    | version (30) | TOUCHED (1) | KNOWN (1) | bits (32) |

KNOWN says that every summary above the word is set, so a thread that sets a bit and finds KNOWN
need not climb further. The upper words are then seldom written. A thread that stalls halfway up
hides nobody else's page, because later threads find no KNOWN and climb past it.

A summary bit is cleared (*pruned*) only by a search that it led to an empty word. Setting a
summary leaves TOUCHED in its word, and pruning raises the version, so when the two race, at least
one of them notices.
"""

from .._compiler.link.registry import device
from .._primitives.atomics import (
    cas_acq_rel,
    cas_relaxed,
    fetch_and_relaxed,
    fetch_or_acquire,
    load_acquire,
    load_cached,
)
from .._primitives.instruction import I32
from .._primitives.integers import (
    divide,
    highest_bit,
    lowest_bit,
    narrow,
    scramble,
    shift_left,
    shift_right,
    smaller,
    wide_product,
)
from .._primitives.lanes import entropy
from .layout import IN_REGION, REGION_PAGES, REGION_SHIFT, Layout

FREE = 0
"""The list of empty pages. List c is ROOM for size class c: its pages that have free slots."""
NO_LIST = -1

BITS = (1 << REGION_PAGES) - 1
KNOWN = 1 << REGION_PAGES
_TOUCHED = KNOWN << 1
_VERSION_SHIFT = REGION_PAGES + 2
_ONE_VERSION = 1 << _VERSION_SHIFT
_PRUNERS_MASK = 7
"""Many threads meet a stale summary at once. With many columns, only one in eight prunes it."""


@device
def word_address(h: Layout, word: I32) -> int:
    return h.hints + wide_product(word, 8)


@device
def set_bits(h: Layout, word: I32, bits: I32) -> None:
    """Set bits of a word, and the summaries above it."""
    # Acquire, here and below: a `_prune` that found the word empty has already read its parent.
    seen = fetch_or_acquire(word_address(h, word), bits & BITS)
    while seen & KNOWN == 0:
        parent = shift_right(word, REGION_SHIFT)
        bit = shift_left(1, word & IN_REGION) & BITS
        above = fetch_or_acquire(word_address(h, parent), bit | _TOUCHED)
        if above & KNOWN != 0:
            _mark_known(word_address(h, word), seen >> _VERSION_SHIFT)
        word, seen = parent, above


@device
def _mark_known(address: int, version: I32) -> None:
    """Set KNOWN, unless a `_prune` has changed the word since it had this version."""
    seen = load_acquire(address)
    while (seen & KNOWN == 0) & (narrow(seen >> _VERSION_SHIFT) == version):
        seen = cas_acq_rel(address, seen, seen | KNOWN)


@device
def clear_bits(h: Layout, word: I32, bits: I32) -> None:
    """Clear hints. The caller must hold those pages, or read their states again afterwards."""
    fetch_and_relaxed(word_address(h, word), ~(bits & BITS))


@device
def next_bit(bits: I32, start: I32) -> I32:
    """The first set bit at or after `start`, wrapping round to bit 0. `bits` must not be 0."""
    later = narrow(bits & shift_left(-1, start & IN_REGION))
    return lowest_bit(later if later != 0 else bits)


@device
def _entrance(start: I32, stop: I32) -> tuple[I32, I32, I32, I32]:
    """The highest word with bits that stand for the start of this range, and for nothing else.

    Returns the word, a mask of those bits, their number, and log2 of the hints under each.
    """
    height = smaller(lowest_bit(start), highest_bit(stop - start - 1))
    height = narrow(divide(height, REGION_SHIFT) * REGION_SHIFT)
    first = shift_right(start, height)
    count = smaller(shift_right(stop - start, height), 32 - (first & IN_REGION))
    in_range = shift_left(shift_right(-1, 32 - count), first & IN_REGION)
    return shift_right(first, REGION_SHIFT), in_range, count, height


@device
def has_hints(h: Layout, start: I32, stop: I32) -> bool:
    """A quick guess at whether `find_word` would find one. It can be out of date either way."""
    while start < stop:
        word, in_range, count, height = _entrance(start, stop)
        if narrow(load_cached(word_address(h, word)) & BITS & in_range) != 0:
            return True
        start = narrow(start + shift_left(count, height))
    return False


@device
def find_word(h: Layout, start: I32, stop: I32, skip: I32) -> tuple[I32, I32]:
    """Find a word with set bits among bits `start` to `stop`. Returns it and them, or (0, 0).

    It finds the lowest such word, or one about `skip` words past it. The range must be whole
    words.

    It tries once to prune a stale summary, and moves on whether or not that worked, because
    pruning can go on failing for as long as frees keep coming.
    """
    while start < stop:
        word, in_range, count, height = _entrance(start, stop)
        bits = narrow(load_acquire(word_address(h, word)) & BITS & in_range)
        if bits == 0:
            start = narrow(start + shift_left(count, height))
            continue
        while height > 0 and bits != 0:
            height = narrow(height - REGION_SHIFT)
            chosen = next_bit(bits, lowest_bit(bits) + shift_right(skip, height))
            word = narrow(word * REGION_PAGES + chosen)
            bits = narrow(load_acquire(word_address(h, word)) & BITS)
        if bits != 0:
            return word, bits
        if scramble(entropy()) & h.column_mask & _PRUNERS_MASK == 0:
            _prune(h, word)
        if skip == 0:  # then every word below this one has been seen empty
            start = shift_left(word + 1, height + REGION_SHIFT)
        skip = narrow(0)
    return narrow(0), narrow(0)


@device
def _prune(h: Layout, word: I32) -> None:
    """Clear the summary bit of an empty word, unless anyone sets a bit in it meanwhile."""
    parent = word_address(h, shift_right(word, REGION_SHIFT))
    above = load_acquire(parent)
    if above & _TOUCHED != 0:
        touched, above = above, (above & ~_TOUCHED) + _ONE_VERSION
        if cas_acq_rel(parent, touched, above) != touched:
            return
    seen = load_acquire(word_address(h, word))
    # Without KNOWN, later calls of `set_bits` climb to the parent. The new version stops calls
    # that are already climbing from putting KNOWN back.
    unknown = (seen & ~KNOWN) + _ONE_VERSION
    if seen & BITS == 0 and cas_acq_rel(word_address(h, word), seen, unknown) == seen:
        cas_relaxed(parent, above, above & ~(1 << (word & IN_REGION)))
