"""What stands for a heap in compiled code, and the limits that all strategies share."""

from typing import Protocol

GRANULE = 16
"""Every block is aligned to this many bytes, and its usable size is a multiple of it."""

MAX_ALIGNMENT = 4096
MIN_PAGE_SHIFT, MAX_PAGE_SHIFT = 12, 22


def page_shift_of(page_size: int) -> int:
    shift = page_size.bit_length() - 1
    if not MIN_PAGE_SHIFT <= shift <= MAX_PAGE_SHIFT or page_size != 1 << shift:
        raise ValueError(f"page_size must be a power of two from 4 KiB to 4 MiB, not {page_size}")
    return shift


class Handle(Protocol):
    """The addresses and sizes through which compiled code reaches a heap.

    Each strategy has its own named tuple, of `int` fields and then `I32` fields, passed by value.
    Each kind of heap has a subclass of that, which `_engine.kinds` makes.
    On the GPU, reading a kernel's parameter takes no register and no load. So a handle spells out
    every number that would otherwise be worked out in each call.
    """

    @property
    def origin(self) -> int:
        """The address of the first byte that can be handed out. It is the handle's first field."""
