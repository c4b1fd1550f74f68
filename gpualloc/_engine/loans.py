"""Ending a heap's loans: the host's memory that it borrowed while the GPU was full."""

import threading
import time
import warnings

from .._base.interrupts import locked
from .._base.sizes import format_size
from .._memory import Access, pieces
from .._scatter.growing_keeper import GrowingKeeper

_SECONDS_BETWEEN_TRIES = 2.0
"""If the GPU really is full, emptying caches at every call would slow their owners for nothing."""


class Loans:
    def __init__(self, keeper: GrowingKeeper) -> None:
        self._keeper, self._table, self._lock = keeper, keeper.space.table, threading.RLock()
        """The lock keeps a new thread from launching while blocks move."""
        self._name, self._has_warned = keeper.space.backing.name, False
        self._loans_seen, self._next_try = 0, 0.0
        self._users = set[threading.Thread]()
        """The threads that have given the heap to kernels."""

    def __bool__(self) -> bool:
        return self._table[pieces.BORROWED] != 0

    def before_launch(self) -> None:
        if (thread := threading.current_thread()) not in self._users:
            with self._lock: self._users = self._other_users() | {thread}  # noqa: E701  # fmt: skip
        self.warn()

    def _other_users(self) -> set[threading.Thread]:
        return {each for each in self._users if each.is_alive()} - {threading.current_thread()}

    def warn(self) -> None:
        if self._table[pieces.LOANS] and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._name} was full, so a heap borrowed "
                f"{format_size(self._table[pieces.BORROWED])} of the host's memory. Nothing was "
                "lost, but kernels are much slower there. At its next call that waits, the heap "
                "empties idle caches, and moves as much onto the GPU as fits",
                RuntimeWarning,
                stacklevel=2,
            )

    def _has_room(self) -> bool:
        smallest = min(each.stop - each.start for each in self._keeper.pieces(pieces.LOAN))
        return smallest <= self._keeper.spare_bytes()

    def is_worth_repaying(self) -> bool:
        """Whether to wait for all of the GPU's work, in order to `repay`."""
        is_new = self._table[pieces.LOANS] != self._loans_seen
        return is_new or time.monotonic() > self._next_try

    @locked
    def repay(self, memory: Access) -> None:
        keeper, self._loans_seen = self._keeper, self._table[pieces.LOANS]
        memory.empty_idle_caches()
        if self and self._has_room():
            if self._other_users():  # one could launch at any moment, so no block may move
                memory.uninterrupted(lambda: keeper.trim(memory, pieces.LOAN))
            else:
                memory.uninterrupted(keeper.move_loans)
        self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
