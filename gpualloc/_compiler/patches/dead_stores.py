"""Stops Numba from deleting stores to the heap.

Numba takes an array or list that aliases no argument for a local, and drops stores to it
that are not read afterwards.
"""

import itertools
from collections.abc import Callable
from typing import Any

from numba.core import ir, ir_utils
from numba.cuda.core import ir as cuda_ir
from numba.cuda.core import ir_utils as cuda_ir_utils

from ..values.handles import WordsType
from .table import patched

_passes: list[Any] = []
_view_makers: list[Callable[..., Any]] = []
SHARING_FUNCTIONS: list[Callable[..., Any]] = []
"""The functions that reach shared memory with no heap in sight: views of addresses, and atomics."""


def keep_stores_through(function: Callable[..., Any]) -> None:
    """Keep the stores through the views that `function` makes."""
    SHARING_FUNCTIONS.append(function)
    _view_makers.append(function)
    _note_view_makers()


def _note_view_makers() -> None:
    for passes, function in itertools.product(_passes, _view_makers):
        for module in (function.__module__, "gpualloc"):
            patched(passes, "alias_func_extensions")[function.__name__, module] = _keep_result


def _keep_result(result: str, args: Any, aliases: Any, arg_aliases: Any) -> None:
    _keep(result, arg_aliases)


def _keep_target(store: Any, args: Any, types: Any, _: Any, aliases: Any, arg_aliases: Any) -> None:
    """Any call can return a list or its view, so a function that holds a heap keeps all stores.

    Types are unknown only in the tidying after closures are inlined, which gains no speed.
    """
    kinds = (getattr(kind, "original", kind) for kind in (types or {}).values())
    if types is None or any(isinstance(kind, WordsType) for kind in kinds):
        _keep(store.target.name, arg_aliases)


def _keep(name: str, arg_aliases: Any) -> None:
    if isinstance(arg_aliases, set):  # the lowering of prange passes a dict that it never reads
        arg_aliases.add(name)


def protect(passes: Any, *node_modules: Any) -> None:
    """Install the hooks in one compiler's `ir_utils`."""
    _passes.append(passes)
    _note_view_makers()
    for nodes in node_modules:
        for store in (nodes.SetItem, nodes.StaticSetItem):
            patched(passes, "alias_analysis_extensions")[store] = _keep_target


protect(ir_utils, ir, cuda_ir)
protect(cuda_ir_utils, ir, cuda_ir)
