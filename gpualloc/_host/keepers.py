"""Choosing the keeper of a new heap: the object that lays out and reads its bookkeeping."""

from collections.abc import Callable

from .._circular.keeper import CircularKeeper
from .._debug.keeper import DebugKeeper, InnerKeeper
from .._linked.kinds import GUARDED
from .._scatter.keeper import ScatterKeeper

_KEEPERS: dict[str, Callable[..., InnerKeeper]] = {
    "scatter": ScatterKeeper,
    "circular": CircularKeeper,
}


def new_keeper(
    strategy: str, debug: bool, address: int, size: int, page_size: int | None, backend: str
) -> InnerKeeper | DebugKeeper:
    def new_inner(skipped: int) -> InnerKeeper:
        return _KEEPERS[strategy](address, size, page_size, backend, skipped)

    if debug:
        return DebugKeeper(GUARDED[strategy], new_inner, address, size, backend)
    return new_inner(0)
