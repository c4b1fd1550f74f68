"""The kinds of heap: each strategy, plain and with a debug heap around it.

A kind's name is part of a heap's Numba type, and selects the device functions that are compiled.
"""

from typing import NamedTuple

import numpy as np

from .._circular import allocator as circular
from .._circular.layout import Ring
from .._containers.lists import Lists, lists_for
from .._containers.rows import Rows, rows_for
from .._core.operations import Operations, operations_for
from .._core.strategy import Strategy
from .._debug.allocator import guard
from .._scatter import allocator as scatter
from .._scatter.layout import Layout


class Kind(NamedTuple):
    """All the device functions for one kind of heap."""

    strategy: Strategy
    operations: Operations
    lists: Lists
    rows: Rows


def _kind(strategy: Strategy, for_containers: Strategy | None = None) -> Kind:
    operations = operations_for(strategy)
    theirs = operations_for(for_containers) if for_containers else operations
    lists = lists_for(for_containers or strategy, theirs)
    return Kind(strategy, operations, lists, rows_for(for_containers or strategy, theirs, lists))


_SCATTER = Strategy(
    "scatter", Layout, scatter.malloc, scatter.free, scatter.block_size, scatter.resize
)
_CIRCULAR = Strategy(
    "circular", Ring, circular.malloc, circular.free, circular.block_size, circular.resize
)
STRATEGIES = {strategy.name: strategy for strategy in (_SCATTER, _CIRCULAR)}
GUARDED = {name: guard(strategy) for name, strategy in STRATEGIES.items()}
KINDS = {name: _kind(strategy) for name, strategy in STRATEGIES.items()} | {
    # Copied into every append, a debug heap's code would take a minute to compile.
    debug.name: _kind(debug, debug.called())
    for debug in (guarded.strategy for guarded in GUARDED.values())
}


def kind_name(strategy: str, debug: bool) -> str:
    """The key in `KINDS` for what a user asked for, or an error."""
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise ValueError(f"strategy must be 'scatter' or 'circular', not {strategy!r}")
    if not isinstance(debug, bool | np.bool_ | int):
        raise TypeError(f"debug must be True or False, not {debug!r}")
    return GUARDED[strategy].strategy.name if debug else strategy
