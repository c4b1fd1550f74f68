"""Combining a value with the one in a slot."""

from ..._compiler.link.registry import device
from ..._compiler.values.keys import FLOAT, UNSIGNED, ValueBits
from ..._core.operations import INT64_MAX
from ..._core.together import from_lane
from ..._primitives.atomics import add_float_relaxed, add_relaxed, cas_relaxed
from ..._primitives.floats import add_floats
from ..._primitives.instruction import I32
from ..._primitives.integers import lowest_bit, narrow, wrap
from ..._primitives.lanes import ballot, lanes_below, match_any, shuffle

_SINGLE_INFINITY, _DOUBLE_INFINITY = 0x7F80_0000 << 32, 0x7FF0 << 48


@device
def add_together(warp: I32, is_adding: bool, index: I32, address: int, x: ValueBits) -> None:
    """The lanes that add to one slot share one atomic, or a common key would make them queue."""
    peers = narrow(match_any(warp, index) & ballot(warp, is_adding))
    above = narrow(peers & ~(2 * lanes_below() + 1) if is_adding else 0)
    total, following = x.bits, narrow(lowest_bit(above) if above != 0 else -1)
    while ballot(warp, following >= 0) != 0:  # each turn doubles the lanes that a total covers
        lane = following if following >= 0 else lowest_bit(warp)
        other, after = from_lane(warp, total, lane), shuffle(warp, following, lane)
        if following >= 0:
            total = add_floats(total, other, x.nbytes) if x.kind == FLOAT else wrap(total + other)
            following = after
    if is_adding & (peers & lanes_below() == 0):
        if x.kind == FLOAT:
            add_float_relaxed(address, total, x.nbytes)
        else:
            add_relaxed(address, total)


@device
def _order(bits: int, x: ValueBits, is_reversed: bool) -> int:
    """An integer that rises with a value of the kind of `x`, or else falls. NaN has the highest."""
    bits = wrap(bits << 32) if x.nbytes == 4 else bits
    if x.kind == FLOAT:
        if bits & INT64_MAX > (_SINGLE_INFINITY if x.nbytes == 4 else _DOUBLE_INFINITY):
            return INT64_MAX
        bits ^= bits >> 63 & INT64_MAX
    elif x.kind == UNSIGNED:
        bits ^= ~INT64_MAX
    return ~bits if is_reversed else bits


@device
def keep_extreme(address: int, seen: int, x: ValueBits, is_max: bool) -> None:
    """It tries again only if another thread has changed the value."""
    while _order(x.bits, x, is_max) < _order(seen, x, is_max):
        found = cas_relaxed(address, seen, x.bits)
        if found == seen:
            return
        seen = found
