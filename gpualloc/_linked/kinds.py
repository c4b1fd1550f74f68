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
from .._scatter import growing, runs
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
    scatter.attempt,
    scatter.free,
    scatter.block_size,
    scatter.resize,
    scatter.may_serve,
    runs.take_next,
)
_CIRCULAR = Strategy(
    "circular",
    Ring,
    circular.malloc,
    circular.attempt,
    circular.free,
    circular.block_size,
    circular.resize,
    circular.may_serve,
)
_GROWING = Strategy(
    "growing",
    Layout,
    growing.malloc,
    growing.attempt,
    growing.free,
    growing.block_size,
    scatter.resize,
    growing.may_serve,
    growing.grab,
)
STRATEGIES = "scatter", "circular"
"""Those that a user can name. "growing" is the scatter strategy on a heap that grows."""
_PLAIN = {strategy.name: strategy for strategy in (_GROWING, _SCATTER, _CIRCULAR)}
GUARDED = {name: guard(strategy) for name, strategy in _PLAIN.items()}
KINDS = {name: _kind(strategy, debug=False) for name, strategy in _PLAIN.items()} | {
    each.strategy.name: _kind(each.strategy, debug=True) for each in GUARDED.values()
}


def kind_name(strategy: str, debug: bool, grows: bool = False) -> str:
    """The key in `KINDS` for what a user asked for, or an error."""
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise ValueError(f"strategy must be 'scatter' or 'circular', not {strategy!r}")
    if not isinstance(debug, bool | np.bool_ | int):
        raise TypeError(f"debug must be True or False, not {debug!r}")
    if grows and strategy != "scatter":
        raise ValueError(
            f"a {strategy} heap cannot grow: give it a size and no max_size, "
            "or use strategy='scatter'"
        )
    name = "growing" if grows else strategy
    return GUARDED[name].strategy.name if debug else name
