"""A strategy: the few device functions from which everything else is made."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._compiler.registry import device
from .._primitives.instruction import I32, F
from .handle import Handle


class Strategy(NamedTuple):
    """One way to place blocks: the device functions from which the public ones are made.

    Each takes the heap's handle first, and none of them records an incident.
    """

    name: str
    handle: type[Handle]
    malloc: Callable[[Any, int, I32], int]
    """Takes `nbytes` and `alignment`, and returns a new block's address, or 0."""
    attempt: Callable[[Any, int, I32, bool], int]
    """As `malloc`, but it also takes whether it may make a growing heap grow."""
    free: Callable[[Any, int], bool]
    """Frees the block at an address, and returns whether it was live."""
    block_size: Callable[[Any, int], int]
    """Returns the usable bytes of the live block at an address, or 0."""
    resize: Callable[[Any, int, int], bool]
    """Takes a live block and `nbytes`, and returns whether it now holds them without moving."""
    may_serve: Callable[[Any, int], bool]
    """Takes `nbytes`, and guesses whether `malloc` could succeed, at a small part of its cost.

    It sees every free that is ordered before the call. But in a race it can miss the last room, so
    it is only for a container that has already lost items.
    """
    grab: Callable[[Any, I32], tuple[int, I32]] | None = None
    """Takes `nbytes`, and returns a block of roughly that size and its bytes, or two zeros.

    It is small enough to inline anywhere, and fails wherever `malloc` would have to search. The
    caller must release before another thread may free the block.
    """

    def specialise(self, function: F) -> F:
        """Mark a closure as a device function whose parameter `h` is this strategy's handle."""
        # Compiled symbols take this name. It must differ between strategies, since cached code
        # for two of them can be loaded into one process.
        function.__qualname__ = f"{self.name}_{function.__name__}"
        function.__annotations__["h"] = self.handle
        return device(function)
