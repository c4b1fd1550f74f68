"""Work that the lanes of a warp share.

One lane alone writes 16 bytes in each instruction, and a whole warp 512. So the lanes that arrive
together take each other's large blocks in turn.
"""

from .._compiler.link.registry import device
from .._compiler.values.bulk import copy, fill, shared_copy
from .._primitives.instruction import I32
from .._primitives.integers import count_bits, lowest_bit, narrow
from .._primitives.lanes import (
    WHOLE_WARP,
    active_lanes,
    ballot,
    from_below,
    lane_number,
    lanes_below,
    shuffle,
    sync_lanes,
    warp_size,
)
from .._primitives.words import store_pair
from .handle import GRANULE

_FEWEST_SHARED_BYTES = 512
_copy_share = shared_copy(GRANULE)


@device
def from_lane(warp: I32, value: int, lane: I32) -> int:
    """As `shuffle`, for 64 bits."""
    high = shuffle(warp, narrow(value >> 32), lane)
    return high << 32 | shuffle(warp, narrow(value), lane) & 0xFFFF_FFFF


@device
def running_sum(value: int) -> tuple[int, int]:
    """For a whole warp: the sum of its values up to the caller's, and of them all."""
    distance = narrow(1)
    while distance < warp_size():
        high = from_below(narrow(value >> 32), distance)
        value += high << 32 | from_below(narrow(value), distance) & 0xFFFF_FFFF
        distance = narrow(2 * distance)
    return value, from_lane(WHOLE_WARP, value, warp_size() - 1)


@device
def running_sum32(value: I32) -> tuple[I32, I32]:
    distance = narrow(1)
    while distance < warp_size():
        value, distance = narrow(value + from_below(value, distance)), narrow(2 * distance)
    return value, shuffle(WHOLE_WARP, value, warp_size() - 1)


@device
def largest(value: I32) -> I32:
    """Of a whole warp's values."""
    distance = narrow(1)
    while distance < warp_size():
        other = shuffle(WHOLE_WARP, value, lane_number() ^ distance)
        value, distance = other if other > value else value, narrow(2 * distance)
    return value


@device
def _shared_bytes(warp: I32, nbytes: int) -> int:
    is_worth_it = (nbytes >= _FEWEST_SHARED_BYTES) & (count_bits(warp) > 1)
    return nbytes & -GRANULE if is_worth_it else 0


@device
def zero(address: int, nbytes: int) -> None:
    """Zero the caller's block."""
    warp = active_lanes()
    shared = _shared_bytes(warp, nbytes)
    fill(address + shared, nbytes - shared, 0)
    owners = ballot(warp, shared != 0)
    sync_lanes(warp)  # each owner's acquire of its block now holds for the others
    while owners != 0:
        start = from_lane(warp, address, lowest_bit(owners))
        end = start + from_lane(warp, shared, lowest_bit(owners))
        place = start + GRANULE * count_bits(warp & lanes_below())
        while place < end:
            store_pair(place, 0, 0)
            place += GRANULE * count_bits(warp)
        owners = narrow(owners & owners - 1)
    sync_lanes(warp)  # and each owner sees the others' stores


@device
def move(target: int, source: int, nbytes: int) -> None:
    """Copy between two blocks of the caller's."""
    warp = active_lanes()
    shared = _shared_bytes(warp, nbytes)
    copy(target + shared, source + shared, nbytes - shared)
    owners, lane = ballot(warp, shared != 0), count_bits(warp & lanes_below())
    sync_lanes(warp)  # as in `zero`
    while owners != 0:
        owner = lowest_bit(owners)
        to, start = from_lane(warp, target, owner), from_lane(warp, source, owner)
        _copy_share(to, start, from_lane(warp, shared, owner), lane, count_bits(warp))
        owners = narrow(owners & owners - 1)
    sync_lanes(warp)
