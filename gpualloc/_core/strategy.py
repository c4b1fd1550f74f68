"""A strategy: the four device functions from which everything else is made."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .._compiler.registry import device
from .._primitives.instruction import I32, F
from .handle import Handle


class Strategy(NamedTuple):
    """The device functions that the public ones are built from. None records an error."""

    name: str
    handle: type[Handle]
    malloc: Callable[[Any, int, I32], int]
    """(nbytes, alignment) -> an address, or 0."""
    free: Callable[[Any, int], bool]
    """Whether the address was a live block."""
    block_size: Callable[[Any, int], int]
    """Usable bytes of a live block, else 0."""
    resize: Callable[[Any, int, int], bool]
    """(live block, nbytes) -> whether it now holds that many bytes, without moving."""

    def specialise(self, function: F) -> F:
        """As `device`, for a closure whose parameter `h` is this strategy's handle."""
        # Compiled symbols are named after this, and cached code of two strategies can meet.
        function.__qualname__ = f"{self.name}_{function.__name__}"
        function.__annotations__["h"] = self.handle
        return device(function)
