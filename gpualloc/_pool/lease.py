"""A *lease* is shared by an array and all its views. When it ends, their block is free again."""

from typing import Any, NoReturn

import numpy as np

from .._base.errors import InvalidFreeError
from .arena import ANY_STREAM, Arena, Block

_FREED = "this array has been freed by pool.free()"


class Lease:
    """An array's claim on its block.

    It never takes a lock, since the garbage collector can end it in the middle of an allocation.
    """

    __slots__ = ("arena", "block", "nbytes", "place")
    arena: Arena
    block: Block
    """`end` deletes this attribute, which is how a freed array is recognised."""
    nbytes: int
    """The bytes of the array's items, without padding."""
    place: Any

    def __del__(self) -> None:
        try:  # noqa: SIM105 - at exit, modules may be gone
            self.arena.dropped.append(self.block)
        except AttributeError:
            pass

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pool's array cannot be pickled or deep-copied: use copy_to_host()")

    def live_block(self) -> Block:
        try:
            return self.block
        except AttributeError:
            raise InvalidFreeError(_FREED) from None

    def end(self) -> None:
        try:
            block = self.block
            del self.block  # of two threads, only one gets past this
        except AttributeError:
            raise InvalidFreeError(_FREED) from None
        self.arena.dropped.append(block)
        del self.arena

    def share_with(self, stream: int) -> None:
        nbytes, own_stream, address = self.live_block()
        if stream != own_stream:
            self.block = nbytes, ANY_STREAM, address


def lease_of(array: Any) -> Lease | None:
    """The lease behind a pool's array, or behind a view of one by NumPy or Numba."""
    holder = getattr(array, "_ary", array)  # the simulator's device array wraps NumPy's
    if not isinstance(holder, np.ndarray):
        holder = getattr(holder, "gpu_data", None)
    while (base := getattr(holder, "base", None)) is not None:
        holder = base
    owner = getattr(holder, "owner", None)
    return owner if isinstance(owner, Lease) else None
