"""A *keeper*: the object on the host that lays out, clears and reads a heap's bookkeeping."""

import abc
from typing import Any

from .._memory import Access, Call, Ints
from .occupancy import Occupancy, PageMap, Survey


class Keeper(abc.ABC):
    handle: Any
    page_size: int

    @abc.abstractmethod
    def clear(self, memory: Access) -> None: ...
    @abc.abstractmethod
    def capacity(self, memory: Access, nbytes: int) -> int: ...
    @abc.abstractmethod
    def block_around(self, memory: Access, address: int) -> range: ...
    @abc.abstractmethod
    def page_map(self, memory: Access) -> PageMap: ...
    @abc.abstractmethod
    def verify(self, memory: Access) -> None: ...
    @abc.abstractmethod
    def occupancy(self, memory: Access, size: int, failed_allocations: int) -> Occupancy: ...

    def quick_calls(self, nbytes: int) -> list[Call]:
        """What is worth trying before an ordinary `malloc` of this size."""
        return []

    def bytes_for(self, nbytes: int) -> int:
        """What a block of this size takes from the strategy."""
        return nbytes

    def credit_to_host(self, memory: Access, address: int) -> None:  # noqa: B027
        """Note that the host asked for this block, and not a kernel's thread."""

    def inspect(self, memory: Access) -> None:  # noqa: B027
        """Record the stray writes that can be seen."""

    def empty_quarantine(self, memory: Access) -> None:  # noqa: B027
        """Let go of the blocks that are held back after their free."""


class StrategyKeeper(Keeper):
    """A strategy's own, which a debug heap's wraps."""

    @abc.abstractmethod
    def survey(self, memory: Access) -> Survey: ...
    @abc.abstractmethod
    def blocks(self, memory: Access) -> tuple[Ints, Ints]:
        """The address and the usable size of every live block, by address."""
