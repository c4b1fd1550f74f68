"""Reading the header of a kernel's list from the host."""

from typing import Any, NamedTuple

import numpy as np

from ..._base.errors import HeapExhaustedError
from ..._compiler.values.dtypes import fingerprint
from ..._engine.engine import Engine
from ..._memory import Access
from . import work as lists


class Header(NamedTuple):
    address: int
    data: int
    length: int
    lost: int
    item_type: int

    def holds(self, dtype: np.dtype[Any]) -> bool:
        return self.item_type == lists.item_type(dtype.itemsize, fingerprint(dtype))

    def other_dtype(self, dtype: np.dtype[Any]) -> str:
        """The message for a dtype that the list does not hold."""
        return f"the list at {self.address:#x} was made with another dtype than {dtype}"


def find_list(memory: Access, epoch: int, p: int, block: range) -> Header | None:
    """The list at `p`, which lies in this live block, or None if it is no list.

    `epoch` is the heap's number for the time since its last reset.
    """
    if len(block) < lists.HEADER_BYTES or p != block.start + lists.BEFORE:
        return None
    seal, data, length, _, *rest = memory.read_words(block.start, lists.HEADER_BYTES // 8)
    return Header(p, data, length, *rest) if seal == lists.seal_for(epoch, p) else None


def refuse_header(memory: Access, epoch: int, p: int, block: range, dtype: np.dtype[Any]) -> None:
    """Raise if a list's header is about to be taken for its items.

    The header can still be read as bytes, unless bytes are what the list holds.
    """
    found = find_list(memory, epoch, p, block)
    if found and (dtype != np.uint8 or found.holds(dtype)):
        raise ValueError(
            f"{p:#x} is the address of a list, whose items lie elsewhere; "
            "use h.read_list(p, dtype), or the address of the list's view()"
        )


def require_told_of_losses(memory: Access, engine: Engine) -> None:
    """For a copy of a list that has lost items."""
    if engine.incidents.has_untold_failures(memory):
        raise HeapExhaustedError(
            f"the heap ran out, and a list lost items. {engine.why_it_is_full()}. "
            "Call h.check(exhaustion=False) first to copy the rest"
        )
