"""The kinds of heap: each strategy, plain and with a debug heap around it.

A kind's name is part of a heap's Numba type, and selects the device functions that are compiled.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._circular import allocator as circular
from .._circular.layout import Ring
from .._compiler.registry import large
from .._containers.gathering import block_enterer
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
    enter_block: Callable[..., None]


def _kind(strategy: Strategy, max_copies: int) -> Kind:
    large(strategy.malloc, max_copies)
    large(strategy.free, max_copies)
    operations = operations_for(strategy)
    lists = lists_for(strategy, operations)
    rows = rows_for(strategy, operations, lists)
    return Kind(strategy, operations, lists, rows, block_enterer(strategy))


_SCATTER = Strategy(
    "scatter", Layout, scatter.malloc, scatter.free, scatter.block_size, scatter.resize
)
_CIRCULAR = Strategy(
    "circular", Ring, circular.malloc, circular.free, circular.block_size, circular.resize
)
STRATEGIES = {strategy.name: strategy for strategy in (_SCATTER, _CIRCULAR)}
GUARDED = {name: guard(strategy) for name, strategy in STRATEGIES.items()}
KINDS = {name: _kind(strategy, max_copies=4) for name, strategy in STRATEGIES.items()} | {
    each.strategy.name: _kind(each.strategy, max_copies=1) for each in GUARDED.values()
}


def kind_name(strategy: str, debug: bool) -> str:
    """The key in `KINDS` for what a user asked for, or an error."""
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise ValueError(f"strategy must be 'scatter' or 'circular', not {strategy!r}")
    if not isinstance(debug, bool | np.bool_ | int):
        raise TypeError(f"debug must be True or False, not {debug!r}")
    return GUARDED[strategy].strategy.name if debug else strategy
