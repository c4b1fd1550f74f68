"""A *lease* is shared by an array and all its views. When it ends, their block is free again."""

import weakref
from typing import Any, NoReturn

import numpy as np

from .._base.errors import InvalidFreeError

ANY_STREAM = -1
"""Stands for a stream's number when any stream may work on the block."""
Block = tuple[int, int, int]
"""Its size, its stream's number and its address."""
_FREED = "this array has been freed by pool.free()"


class Claim(weakref.ref["Lease"]):
    """An arena's record of a lease. Its callback, which is written in C, reports the lease's end.

    A `__del__` in Python could be interrupted, and the block would then be lost.
    """

    __slots__ = ("block",)
    block: Block


class Lease:
    """An array's hold on its block.

    It never takes a lock, since the garbage collector can end it in the middle of an allocation.
    """

    __slots__ = ("__weakref__", "address", "claim", "location", "memory", "nbytes")
    address: int
    """`end` deletes this attribute, which is how a freed array is recognised."""
    claim: Claim
    memory: object
    """What keeps the block reserved."""
    nbytes: int
    """The bytes of the array's items, without padding."""
    location: Any

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pool's array cannot be pickled or deep-copied: use copy_to_host()")

    def live_address(self) -> int:
        try:
            return self.address
        except AttributeError:
            raise InvalidFreeError(_FREED) from None

    def end(self) -> None:
        try:
            del self.address  # of two threads, only one gets past this
        except AttributeError:
            raise InvalidFreeError(_FREED) from None
        report: Any = self.claim.__callback__
        if report:  # or the garbage collector has reported it, and is now running finalisers
            report(self.claim)
        self.memory = None

    def share_with(self, stream: int) -> None:
        address, (nbytes, own_stream, _) = self.live_address(), self.claim.block
        if stream != own_stream:
            self.claim.block = nbytes, ANY_STREAM, address


def lease_of(array: Any) -> Lease | None:
    """The lease behind a pool's array, or behind a view of one by NumPy or Numba."""
    holder = getattr(array, "_ary", array)  # the simulator's device array wraps NumPy's
    if not isinstance(holder, np.ndarray):
        holder = getattr(holder, "gpu_data", None)
    while (base := getattr(holder, "base", None)) is not None:
        holder = base
    owner = getattr(holder, "owner", None)
    return owner if isinstance(owner, Lease) else None
