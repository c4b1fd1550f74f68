"""The two words that stand for a heap in compiled code, and what a strategy does with them."""

from collections.abc import Callable
from typing import NamedTuple

from ._primitives.registry import I32

GRANULE = 16
"""Every block is aligned to this many bytes, and its usable size is a multiple of it."""

MAX_ALIGNMENT = 4096


class Handle(NamedTuple):
    origin: int
    """The address of the first byte that can be handed out. Bookkeeping lies below it."""
    geometry: int
    """The strategy's packed description of the heap."""


class Strategy(NamedTuple):
    """The device functions that the public ones are built from. None records an error."""

    malloc: Callable[[Handle, int, I32], int]
    """(nbytes, alignment) -> an address, or 0."""
    free: Callable[[Handle, int], bool]
    """Whether the address was a live block."""
    block_size: Callable[[Handle, int], int]
    """Usable bytes of a live block, else 0."""
    resize: Callable[[Handle, int, int], bool]
    """(live block, nbytes) -> whether it now holds that many bytes, without moving."""
