"""What a thread can ask about itself and its warp.

The bodies are the simulator's, where a warp is one lane. Every lane named in
`warp` must make the same call.
"""

import threading
import time

from . import simulator
from .instruction import I32, F, instruction


def _per_target(function: F) -> F:
    """Compile calls of `function` with the emitter of the same name in `gpu` or `cpu`."""
    name = function.__name__
    return instruction(lambda target, *args: getattr(target, name)(*args))(function)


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
    """As `match_any`, for an address. Lanes that arrive together may bring different heaps."""
    return 1


@_per_target
def shuffle(warp: I32, value: I32, lane: I32) -> I32:
    """The value that `lane` passes."""
    return value


@_per_target
def ballot(warp: I32, vote: bool) -> I32:
    """The mask of the lanes that vote True."""
    return int(vote)


@_per_target
def sync_lanes(warp: I32) -> None:
    """Order the lanes' memory accesses among themselves, which no other collective does."""


@_per_target
def fence_acq_rel() -> None:
    """Order the caller's earlier accesses before its later ones, for every other thread."""


@_per_target
def pause() -> None:
    """Let other threads run for a moment."""
    time.sleep(0)


@_per_target
def entropy() -> I32:
    """A number that tends to differ between callers. It only spreads contention."""
    return (threading.get_ident() >> 12) & 0x7FFF_FFFF


@_per_target
def thread_number() -> int:
    """The caller's flat index in its grid, or on the CPU its `threading.get_ident()`."""
    return simulator.thread_number() if simulator.in_simulated_kernel() else threading.get_ident()
