"""The kinds of heap: each strategy, plain and with a debug heap around it.

A kind's name is part of a heap's Numba type, and selects the version of each generic function.
"""

from typing import Any

import numpy as np

from .._circular import allocator as circular
from .._circular.layout import Ring
from .._compiler.link.registry import large
from .._compiler.link.units import HANDLES
from .._core.strategy import Strategy
from .._debug.allocator import GUARDED
from .._scatter import allocator as scatter
from .._scatter import growing, runs
from .._scatter.layout import Layout

STRATEGIES = "scatter", "circular"
"""Those that a user can name. "growing" is the scatter strategy on a heap that grows."""


def _add_kinds(name: str, handle: type, source: Any, **others: Any) -> None:
    """`source` is a module with the strategy's functions, but for the `others`."""
    plain = Strategy(
        **{f: getattr(source, f) for f in Strategy._fields if hasattr(source, f)} | others
    )
    for kind, strategy, copies in ((name, plain, 4), (f"{name}_debug", GUARDED, 1)):
        large(strategy.malloc, copies)
        large(strategy.free, copies)
        facts = {"kind": kind, "strategy": strategy, "inner": plain}
        HANDLES[kind] = type(f"{kind}_handle", (handle,), facts)


_add_kinds("growing", Layout, growing, resize=scatter.resize, plenty=runs.plenty)
_add_kinds(
    "scatter",
    Layout,
    scatter,
    grab=runs.take_next,
    plenty=runs.plenty,
    malloc_together=runs.malloc_together,
)
_add_kinds("circular", Ring, circular)
KINDS = HANDLES
"""Each kind's class of handle, by name."""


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
    return ("growing" if grows else strategy) + "_debug" * bool(debug)
