"""Emptying the idle caches that can make a GPU look full. It waits for all of the GPU's work."""

import sys
import weakref
from typing import Protocol

from .._base.interrupts import collect_garbage
from .._compiler.runtime import free_numbas_garbage
from . import capture


class Cache(Protocol):
    def _empty_cache(self) -> None:
        """Give back what is idle, unless that would mean waiting for another thread."""


_own: set["weakref.ref[Cache]"] = set()


def register(cache: Cache) -> None:
    _own.add(weakref.ref(cache, _own.discard))


def empty_idle_caches() -> None:
    """gpualloc's own, Numba's, and those of CuPy and PyTorch if they are imported."""
    collect_garbage()
    if capture.sees_a_capture():
        return
    for reference in _own.copy():
        if (cache := reference()) is not None:
            cache._empty_cache()
    free_numbas_garbage()
    if cupy := sys.modules.get("cupy"):
        chosen = getattr(cupy.cuda.get_allocator(), "__self__", None)
        for pool in (cupy.get_default_memory_pool(), chosen):
            getattr(pool, "free_all_blocks", lambda: None)()
    if (torch := sys.modules.get("torch.cuda")) and torch.is_initialized():
        torch.empty_cache()
