"""What a thread can ask about itself and its warp.

A *lane* is one thread of a warp, and a *mask* has a bit for each lane. A function that takes the
mask `warp` is a *collective*: every lane in the mask must make the same call. The Python bodies
are what the simulator runs, where a warp is one lane.
"""

import threading
import time

from . import simulator
from .instruction import I32, F, instruction

WHOLE_WARP = -1
"""The mask for a task whose lanes all arrive."""


def _per_target(function: F) -> F:
    """Compile calls of `function` with the emitter of the same name in `gpu` or `cpu`."""
    name = function.__name__
    return instruction(lambda target, *args: getattr(target, name)(*args))(function)


@_per_target
def warp_size() -> I32:
    """The number of lanes in a whole warp, which is a constant in compiled code."""
    return 1


@_per_target
def lane_number() -> I32:
    """The caller's place in its warp, in one of the package's own kernels."""
    return 0


@_per_target
def active_lanes() -> I32:
    """The mask of the lanes that have arrived here together."""
    return 1


@_per_target
def lanes_below() -> I32:
    """The mask of the lanes numbered lower than the caller."""
    return 0


@_per_target
def match_any(warp: I32, value: I32) -> I32:
    """The mask of the lanes that pass the same value as the caller."""
    return 1


@_per_target
def match_any64(warp: I32, value: int) -> I32:
    """As `match_any`, for a 64-bit value such as an address."""
    return 1


@_per_target
def shuffle(warp: I32, value: I32, lane: I32) -> I32:
    """The value that `lane` passes."""
    return value


@_per_target
def from_below(value: I32, distance: I32) -> I32:
    """For a whole warp: the value that the lane this much lower passes, or 0 if there is none."""
    return 0


@_per_target
def ballot(warp: I32, vote: bool) -> I32:
    """The mask of the lanes that vote True."""
    return int(vote)


@_per_target
def sync_lanes(warp: I32) -> None:
    """Wait for the lanes, and let each see the others' earlier accesses to memory.

    The other collectives do not order memory.
    """


@_per_target
def sync_block() -> None:
    """As `sync_lanes`, for all of a block's threads. Only a GPU has blocks."""


@_per_target
def fence_acq_rel() -> None:
    """Order the caller's earlier accesses before its later ones, for every other thread."""


@_per_target
def pause() -> None:
    """Let other threads run for a moment."""
    time.sleep(0)


@_per_target
def sleep() -> None:
    """Do nothing for tens of microseconds."""
    time.sleep(0.001)


@_per_target
def milliseconds() -> I32:
    """A clock that all threads share. It ticks every 2^20 ns, and wraps round."""
    return time.monotonic_ns() >> 20 & 0x7FFF_FFFF


@_per_target
def entropy() -> I32:
    """A number that tends to differ between callers, used only to keep them from contending."""
    return (threading.get_ident() >> 12) & 0x7FFF_FFFF


@_per_target
def grid_threads() -> int:
    """How many threads the caller's kernel has on a GPU, and elsewhere 0."""
    return 0


@_per_target
def thread_number() -> int:
    """The caller's flat index in its grid, or on the CPU its `threading.get_ident()`."""
    return simulator.thread_number() if simulator.in_simulated_kernel() else threading.get_ident()
