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
from .._containers.loading import row_reserver
from .._containers.rows import Rows, RowViews, row_views_for, rows_for
from .._containers.supply import supply_for
from .._containers.writers import Writers, writers_for
from .._core.operations import Operations, operations_for
from .._core.strategy import Strategy
from .._debug.allocator import guard
from .._scatter import allocator as scatter
from .._scatter import runs
from .._scatter.layout import Layout


class Kind(NamedTuple):
    """All the device functions for one kind of heap."""

    strategy: Strategy
    operations: Operations
    lists: Lists
    rows: Rows
    row_views: RowViews
    writers: Writers
    enter_block: Callable[..., None]
    reserve_row: Callable[..., None]


def _kind(strategy: Strategy, debug: bool) -> Kind:
    max_copies = 1 if debug else 4
    large(strategy.malloc, max_copies)
    large(strategy.free, max_copies)
    operations = operations_for(strategy)
    lists = lists_for(strategy, operations)
    # On a debug heap every chunk is a block, so that it has guards and an owner of its own.
    supply = supply_for(strategy, operations, has_slabs=not debug)
    rows, writers = rows_for(strategy, operations, lists, supply), writers_for(strategy, supply)
    views = row_views_for(strategy, rows)
    entering = block_enterer(strategy), row_reserver(strategy)
    return Kind(strategy, operations, lists, rows, views, writers, *entering)


_SCATTER = Strategy(
    "scatter",
    Layout,
    scatter.malloc,
    scatter.free,
    scatter.block_size,
    scatter.resize,
    runs.take_next,
)
_CIRCULAR = Strategy(
    "circular", Ring, circular.malloc, circular.free, circular.block_size, circular.resize
)
STRATEGIES = {strategy.name: strategy for strategy in (_SCATTER, _CIRCULAR)}
GUARDED = {name: guard(strategy) for name, strategy in STRATEGIES.items()}
KINDS = {name: _kind(strategy, debug=False) for name, strategy in STRATEGIES.items()} | {
    each.strategy.name: _kind(each.strategy, debug=True) for each in GUARDED.values()
}


def kind_name(strategy: str, debug: bool) -> str:
    """The key in `KINDS` for what a user asked for, or an error."""
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise ValueError(f"strategy must be 'scatter' or 'circular', not {strategy!r}")
    if not isinstance(debug, bool | np.bool_ | int):
        raise TypeError(f"debug must be True or False, not {debug!r}")
    return GUARDED[strategy].strategy.name if debug else strategy
