"""A page's slot bits: one for each live block, and all zero when the page is empty.

Consecutive slots lie in consecutive 32-bit words, not in consecutive bits. The lanes
of a warp then claim or clear their own bits with one coalesced atomic instruction,
and two lanes that free one address need no special care: one finds the bit clear.
"""

from .._primitives.atomics import fetch_and32_relaxed, fetch_or32_acquire, load32_relaxed
from .._primitives.integers import divide, highest_bit, narrow, shift_left, shift_right
from .._primitives.registry import I32, device
from .hints import next_bit
from .layout import Layout, bits_address

_MIN_WORDS_SHIFT = 3  # a cache sector, and all that the smallest page has
_SECTOR_WORDS = 1 << _MIN_WORDS_SHIFT


@device
def words_shift(h: Layout, size: I32) -> I32:
    """log2 of the words that hold the bits of a page of `size`-byte slots."""
    shift = narrow(h.page_shift - highest_bit(size) - 5)
    return shift if shift > _MIN_WORDS_SHIFT else narrow(_MIN_WORDS_SHIFT)


@device
def claim(h: Layout, page: I32, size: I32, guess: I32) -> I32:
    """Turn a reservation into a slot, trying slot `guess` first. Returns its offset."""
    shift = words_shift(h, size)
    capacity = divide(shift_left(1, h.page_shift), size)
    slot = guess
    if slot >= capacity:
        slot = narrow(slot - divide(slot, capacity) * capacity)
    word, bit = narrow(slot & (shift_left(1, shift) - 1)), shift_right(slot, shift)
    while True:
        # Acquire: the slot's last owner has finished with its bytes.
        taken = fetch_or32_acquire(bits_address(h, page, word), shift_left(1, bit))
        if shift_right(taken, bit) & 1 == 0:
            return (shift_left(bit, shift) + word) * size
        clear = narrow(~taken & _slots_in_word(word, shift, capacity))
        while clear == 0:
            # One trip to memory looks at a sector's words. Any of them with a clear bit will do.
            word = start = narrow((word + _SECTOR_WORDS) & (shift_left(1, shift) - 1))
            for k in range(_SECTOR_WORDS):
                other = narrow(start ^ k)
                found = ~load32_relaxed(bits_address(h, page, other))
                found = narrow(found & _slots_in_word(other, shift, capacity))
                if (found != 0) & (clear == 0):
                    word, clear = other, found
        bit = next_bit(clear, bit)


@device
def _slots_in_word(word: I32, shift: I32, capacity: I32) -> I32:
    """The bits of a word that stand for slots."""
    return (1 << shift_right(capacity - word + shift_left(1, shift) - 1, shift)) - 1


@device
def locate(h: Layout, page: I32, size: I32, offset: I32) -> tuple[int, I32]:
    """The address and the mask of the bit for a block at `offset`. Mid-slot, the mask is 0."""
    slot, shift = divide(offset, size), words_shift(h, size)
    mask = shift_left(narrow(slot * size) == offset, shift_right(slot, shift))
    return bits_address(h, page, slot & (shift_left(1, shift) - 1)), mask


@device
def release(h: Layout, page: I32, size: I32, offset: I32) -> bool:
    """Clear the bit of the block at `offset`. Returns whether it was live.

    The caller has fenced, so that the slot's next owner sees its writes as finished.
    """
    address, mask = locate(h, page, size, offset)
    return narrow(fetch_and32_relaxed(address, ~mask) & mask) != 0


@device
def is_live(h: Layout, page: I32, size: I32, offset: I32) -> bool:
    address, mask = locate(h, page, size, offset)
    return narrow(load32_relaxed(address) & mask) != 0
