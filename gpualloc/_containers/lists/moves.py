"""Moving items within one list, whose first item is aligned to 16 bytes.

An item moves in *columns*: the widest words, of up to 8 bytes, into which its size divides. Where
the size is a constant, as it is once a kernel's code is inlined, only one width's code is left.
"""

from ..._compiler.link.registry import device
from ..._primitives.words import load_bytes, store_bytes


@device
def _width(itemsize: int) -> int:
    return (itemsize | 8) & -(itemsize | 8)


@device
def rotate(first: int, count: int, step: int) -> None:
    """Move an item `count` steps on, and each of the items that it passes one step back."""
    width = _width(abs(step))
    for column in range(first, first + abs(step), width):
        saved = load_bytes(column, width)
        for k in range(count):
            store_bytes(column + k * step, width, load_bytes(column + (k + 1) * step, width))
        store_bytes(column + count * step, width, saved)


@device
def swap_bytes(one: int, other: int, itemsize: int) -> None:
    width = _width(itemsize)
    for offset in range(0, itemsize, width):
        saved = load_bytes(one + offset, width)
        store_bytes(one + offset, width, load_bytes(other + offset, width))
        store_bytes(other + offset, width, saved)
