"""Keys that are `bytes`. Each has two words in its slot.

    short   | bytes 0 to 7       | bytes 8 to 14, and the length |
    long    | its copy's address | LONG and the length           |

A long key's copy is a block of the heap, with zeros up to a whole word.
"""

from ..._compiler.link.generic import generic
from ..._compiler.link.registry import device, rare
from ..._compiler.values.keys import Words
from ..._core.handle import GRANULE, Handle
from ..._core.operations import free
from ..._core.strategy import try_malloc
from ..._primitives.atomics import load_acquire, store_relaxed
from ..._primitives.integers import wrap
from ..._primitives.words import load_any_byte

_LONGEST_SHORT, _LENGTH_SHIFT, _LONG = 15, 56, 1 << 62
NO_KEY = -1
"""The second word of a key that got no memory, which equals no other."""


@device
def is_long(second: int) -> bool:
    return second >= _LONG


@device
def length_in(second: int) -> int:
    return second - _LONG if is_long(second) else second >> _LENGTH_SHIFT


@device
def _read(address: int, length: int, stride: int, start: int) -> int:
    word, k = 0, min(length, start + 8)
    while k > start:
        k -= 1
        word = wrap(word << 8 | load_any_byte(address + k * stride))
    return word


@device
def prepared(array: Words) -> Words:
    """The key's two words, with no copy yet, and then its array's address, length and stride."""
    address, length, stride = array[0], array[1], array[2]
    first, second = 0, _LONG + length
    if length <= _LONGEST_SHORT:
        first = _read(address, length, stride, 0)
        second = _read(address, length, stride, 8) | length << _LENGTH_SHIFT
    return first, second, address, length, stride, 0, 0, 0


@device
def word_at(key: Words, start: int) -> int:
    return _read(key[2], key[3], key[4], start)


@device
def is_the_same(stored: tuple[int, int], key: Words) -> bool:
    if stored[1] != key[1] or not is_long(key[1]):
        return (stored[0] == key[0]) & (stored[1] == key[1])
    start = 0
    while start < key[3] and load_acquire(stored[0] + start) == word_at(key, start):
        start += 8
    return start >= key[3]


@generic
def copy_of(h: Handle, address: int, length: int, stride: int) -> int:
    """A new block with a long key's bytes, or 0."""
    block = try_malloc(h, length + 7 & -8, GRANULE)
    for start in range(0, length if block != 0 else 0, 8):
        store_relaxed(block + start, _read(address, length, stride, start))
    return block


rare(copy_of, max_copies=0)


@generic
def free_copy(h: Handle, stored: tuple[int, int]) -> None:
    if is_long(stored[1]):
        free(h, stored[0])
