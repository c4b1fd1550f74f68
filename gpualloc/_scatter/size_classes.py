"""The sizes that small requests are rounded up to.

They step by 16 bytes up to 512, and then take sixteen steps to each doubling, up to half a page.
Classes are numbered from 1. Above 256 bytes a request wastes under 6% of its slot.

If a power of two divides a request, it also divides the size of the request's class. So rounding
a request up to its alignment is enough to make every slot of its class aligned.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from .._compiler.link.registry import device
from .._core.handle import GRANULE
from .._primitives.instruction import I32
from .._primitives.integers import divide, highest_bit, narrow, shift_left, shift_right
from .layout import Layout
from .states import CLASS_MASK

_STEPS_SHIFT = 4
_STEPS = 1 << _STEPS_SHIFT


@device
def class_of(nbytes: I32) -> I32:
    """The smallest class that holds `nbytes`. `nbytes` must be at least 1."""
    last_granule = divide(nbytes - 1, GRANULE)
    doublings = highest_bit(last_granule | _STEPS) - _STEPS_SHIFT
    return doublings * _STEPS + shift_right(last_granule, doublings) + 1


@device
def slot_bytes(size_class: I32) -> I32:
    doublings = narrow(divide(size_class - 1, _STEPS) - 1)
    if doublings < 0:
        doublings = narrow(0)
    return shift_left((size_class - doublings * _STEPS) * GRANULE, doublings)


@device
def slots_per_page(h: Layout, size_class: I32) -> I32:
    return divide(h.page_size, slot_bytes(size_class))


@functools.cache
def slot_sizes(last_class: int) -> NDArray[np.int64]:
    """A table for the host: each class's slot size, and 0 for values that are no size class."""
    sizes = np.zeros(CLASS_MASK + 1, np.int64)
    sizes[1 : last_class + 1] = [slot_bytes(c + 1) for c in range(last_class)]
    return sizes
