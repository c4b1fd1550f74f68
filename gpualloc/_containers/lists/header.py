"""Reading the header of a kernel's list from the host."""

from typing import Any, NamedTuple

import numpy as np

from ..._compiler.values.dtypes import fingerprint
from ..._memory import Access
from . import work as lists


class Header(NamedTuple):
    address: int
    data: int
    length: int
    item_type: int

    def holds(self, dtype: np.dtype[Any]) -> bool:
        return self.item_type == lists.item_type(dtype.itemsize, fingerprint(dtype))

    def other_dtype(self, dtype: np.dtype[Any]) -> str:
        """The message for a dtype that the list does not hold."""
        return f"the list at {self.address:#x} was made with another dtype than {dtype}"


def find_list(memory: Access, epoch: int, p: int, usable: int) -> Header | None:
    """The list at `p`, where a live block of `usable` bytes starts, or None if it is no list.

    `epoch` is the heap's number for the time since its last reset.
    """
    if usable < lists.HEADER_BYTES:
        return None
    words = memory.read(p, lists.HEADER_BYTES).view(np.int64).tolist()
    if words[lists.SEAL // 8] != lists.seal_for(epoch, p):
        return None
    return Header(p, *(words[field // 8] for field in (lists.DATA, lists.LENGTH, lists.ITEM_TYPE)))


def refuse_header(memory: Access, epoch: int, p: int, usable: int, dtype: np.dtype[Any]) -> None:
    """Raise if a list's header is about to be taken for its items.

    The header can still be read as bytes, unless bytes are what the list holds.
    """
    found = find_list(memory, epoch, p, usable)
    if found and (dtype != np.uint8 or found.holds(dtype)):
        raise ValueError(
            f"{p:#x} is the address of a list, whose items lie elsewhere; "
            "use h.read_list(p, dtype), or the address of the list's view()"
        )
