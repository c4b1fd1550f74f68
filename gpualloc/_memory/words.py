"""Words of the host's memory, which Python shares with native functions or with kernels."""

import ctypes
import mmap
from typing import Any


class Words:
    """They start as zeros, and are indexed by their offset in bytes."""

    def __init__(self, nbytes: int, is_shared: bool = False) -> None:
        """With `is_shared`, a fork makes no copy, which would leave a GPU with the old ones."""
        sharing = mmap.MAP_SHARED if is_shared else mmap.MAP_PRIVATE
        memory = mmap.mmap(-1, nbytes, flags=sharing | mmap.MAP_ANONYMOUS)
        self.array = (ctypes.c_int64 * (nbytes // 8)).from_buffer(memory)
        self.address, self._kept = ctypes.addressof(self.array), list[Any]()

    def __getitem__(self, offset: int) -> int:
        return self.array[offset >> 3]

    def __setitem__(self, offset: int, word: int) -> None:
        self.array[offset // 8] = word

    def point(self, offset: int, data: "bytes | Words") -> None:
        """Store the address of other words, or of a copy of some bytes that ends in a zero."""
        kept = data if isinstance(data, Words) else ctypes.create_string_buffer(data)
        self._kept.append(kept)
        self[offset] = kept.address if isinstance(kept, Words) else ctypes.addressof(kept)
