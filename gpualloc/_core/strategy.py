"""A strategy: the few device functions from which everything else is made.

Generic functions reach them through the names below, each of which stands for the function of its
handle's own strategy. None of them records an incident.
"""

from collections.abc import Callable
from typing import NamedTuple

from .._compiler.link.generic import generic, varying
from .._compiler.link.signatures import Function
from .._primitives.instruction import I32
from .._primitives.integers import narrow
from .handle import Handle

try_malloc: Callable[[Handle, int, I32], int] = varying(lambda h: h.strategy.malloc)
"""Takes `nbytes` and `alignment`, and returns a new block's address, or 0."""
attempt: Callable[[Handle, int, I32, bool], int] = varying(lambda h: h.strategy.attempt)
"""As `try_malloc`, but it also takes whether it may make a growing heap grow."""
try_free: Callable[[Handle, int], bool] = varying(lambda h: h.strategy.free)
"""Frees the block at an address, and returns whether it was live."""
block_size: Callable[[Handle, int], int] = varying(lambda h: h.strategy.block_size)
"""Returns the usable bytes of the live block at an address, or 0."""
try_resize: Callable[[Handle, int, int], bool] = varying(lambda h: h.strategy.resize)
"""Takes a live block and `nbytes`, and returns whether it now holds them without moving."""
may_serve: Callable[[Handle, int], bool] = varying(lambda h: h.strategy.may_serve)
"""Takes `nbytes`, and guesses whether `try_malloc` could succeed, at a small part of its cost.

It sees every free that is ordered before the call. But in a race it can miss the last room, so it
is only for a container that has already lost items.
"""
grab: Callable[[Handle, I32], tuple[int, I32]] = varying(lambda h: h.strategy.grab)
"""Takes `nbytes`, and returns a block of roughly that size and its bytes, or two zeros.

It is small enough to inline anywhere, and fails wherever `try_malloc` would have to search. The
caller must release before another thread may free the block.
"""
malloc_together: Callable[[Handle, I32, int], int] = varying(lambda h: h.strategy.malloc_together)
"""Takes a mask of lanes that all call it, and `nbytes`. They make one quick try for one very large
block, and each gets its address, or 0."""
plenty: Callable[[Handle], I32] = varying(lambda h: h.strategy.plenty)
"""A container may take 2 to this power of bytes before it needs them. It is 0 on a small heap."""
is_young: Callable[[Handle], bool] = varying(lambda h: h.strategy.is_young)
"""Whether the heap has so far grown to a small part of what it may take."""
is_debug: Callable[[Handle], bool] = varying(lambda h: _yes if "debug" in h.kind else _no)


@generic
def _yes(h: Handle) -> bool:
    return True


@generic
def _no(h: Handle) -> bool:
    return False


@generic
def _grab_nothing(h: Handle, nbytes: I32) -> tuple[int, I32]:
    return 0, narrow(0)


@generic
def _no_malloc_together(h: Handle, warp: I32, nbytes: int) -> int:
    return 0


@generic
def _no_plenty(h: Handle) -> I32:
    return 0


class Strategy(NamedTuple):
    """One way to place blocks."""

    malloc: Function
    attempt: Function
    free: Function
    block_size: Function
    resize: Function
    may_serve: Function
    grab: Function = _grab_nothing
    malloc_together: Function = _no_malloc_together
    plenty: Function = _no_plenty
    is_young: Function = _no
