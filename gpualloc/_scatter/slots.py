"""A page's slot bits: one for every 16 bytes, set exactly where a live block starts.

An address has the same bit whatever class its page serves. So a free needs no class,
and a wrong free, however late it comes, can never clear another block's bit.

The bits are ordered like the marks on a ruler: offset 0, the half, the quarters, the
eighths and so on. Large slots then use only a page's first few words, which stay in the
cache. Neighbours in that order lie in neighbouring words of one cache sector, so that a
warp claims or clears its bits with one atomic instruction and few conflicts.

A class's *pattern* is the slot bits of a full page: it says which bits stand for slots.
"""

from .._compiler.link.registry import device
from .._primitives.atomics import (
    fetch_and32_relaxed,
    fetch_or32_acquire,
    load32_relaxed,
    load_four32_relaxed,
)
from .._primitives.instruction import I32
from .._primitives.integers import (
    highest_bit,
    lowest_bit,
    narrow,
    scramble,
    shift_left,
    shift_right,
)
from .hints import next_bit
from .layout import Layout, bits_address, pattern_address
from .size_classes import slot_bytes

_WORD_SHIFT = 5
_SECTOR_SHIFT = 3
_SECTOR_WORDS = 1 << _SECTOR_SHIFT  # the smallest page has just this many words of bits
_IN_SECTOR = _SECTOR_WORDS - 1


@device
def locate(h: Layout, offset: I32) -> tuple[I32, I32]:
    """The word and the bit of a block at `offset`, a multiple of 16."""
    marked = narrow(offset | h.page_size)
    mark = shift_right(marked, lowest_bit(marked) + 1)
    word = shift_right(mark, _WORD_SHIFT) & ~_IN_SECTOR | mark & _IN_SECTOR
    return word, shift_right(mark, _SECTOR_SHIFT) & 31


@device
def offset_of(h: Layout, word: I32, bit: I32) -> I32:
    """The inverse of `locate`."""
    mark = shift_left(word & ~_IN_SECTOR, _WORD_SHIFT) | bit * _SECTOR_WORDS | word & _IN_SECTOR
    odd = narrow(2 * mark + 1)
    return shift_left(odd, h.page_shift - highest_bit(odd)) - h.page_size


@device
def claim(h: Layout, page: I32, size_class: I32, position: I32) -> I32:
    """Turn a reservation into a slot, trying the one at `position` first. Returns its offset."""
    offset = narrow(position * slot_bytes(size_class))
    word, bit = locate(h, offset)
    if _take(h, page, word, bit):
        return offset
    # The guess was taken. Neighbouring lanes search from different words, so as not to collide.
    word, bit = position, scramble(position)
    while True:
        word, clear = _find_clear(h, page, size_class, word)
        bit = next_bit(clear, bit)
        if _take(h, page, word, bit):
            return offset_of(h, word, bit)


@device
def _take(h: Layout, page: I32, word: I32, bit: I32) -> bool:
    # Acquire: the slot's last owner has finished with its bytes.
    taken = fetch_or32_acquire(bits_address(h, page, word), shift_left(1, bit))
    return shift_right(taken, bit) & 1 == 0


@device
def _find_clear(h: Layout, page: I32, size_class: I32, start: I32) -> tuple[I32, I32]:
    """A word with clear slot bits, at or near `start`, and those bits."""
    marks = shift_left(1, h.page_shift - lowest_bit(slot_bytes(size_class)))
    last_word = narrow(shift_right(marks - 1, _WORD_SHIFT) | _IN_SECTOR)
    word, clear = start, narrow(0)
    while clear == 0:
        first = narrow(start & last_word & ~3)
        taken = load_four32_relaxed(bits_address(h, page, first))
        pattern = load_four32_relaxed(pattern_address(h, size_class, first))
        for k in range(4):
            found = narrow(pattern[k] & ~taken[k])
            if (found != 0) & ((clear == 0) | (k <= start & 3)):
                word, clear = narrow(first + k), found
        start = narrow(start + 4)
    return word, clear


@device
def release(h: Layout, page: I32, offset: I32) -> bool:
    """Clear the bit of the block at `offset`, and return whether it was set.

    If several threads free one block, only one of them finds it set. The caller must have fenced,
    so that the slot's next owner sees the caller's writes as finished.
    """
    word, bit = locate(h, offset)
    taken = fetch_and32_relaxed(bits_address(h, page, word), ~shift_left(1, bit))
    return shift_right(taken, bit) & 1 != 0


@device
def is_live(h: Layout, page: I32, offset: I32) -> bool:
    word, bit = locate(h, offset)
    return shift_right(load32_relaxed(bits_address(h, page, word)), bit) & 1 != 0
