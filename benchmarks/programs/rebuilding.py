"""Copying a CSR's rows to their places in a new CSR.

The old values are cut into *tiles* of equal size, and a warp copies each. So reads are coalesced,
and a long row holds nobody up.
"""

from numba.extending import register_jitable

_TILE = 256


def copiers(capacity, backend):
    """(lane_bits, the number of threads) for `copy_rows`, on at most `capacity` values."""
    lane_bits = 5 if backend == "cuda" else 0
    return lane_bits, -(-capacity // _TILE) << lane_bits


@register_jitable
def copy_rows(thread, lane_bits, offsets, values, kept, new_offsets, new_values):
    """Copy a thread's share of the first `kept[row]` values of each row, or with None of all."""
    lanes, first, row, high = 1 << lane_bits, (thread >> lane_bits) * _TILE, 0, len(offsets) - 1
    k, stop = first + (thread & lanes - 1), min(first + _TILE, offsets[high])
    if k >= stop:
        return
    while high - row > 1:
        middle = (row + high) >> 1
        row, high = (middle, high) if offsets[middle] <= first else (row, middle)
    start, end = offsets[row], offsets[row + 1]
    while k < stop:
        value = values[k]
        while end <= k:
            row, start, end = row + 1, end, offsets[row + 2]
        if kept is None or k - start < kept[row]:
            new_values[new_offsets[row] + k - start] = value
        k += lanes
