"""Keeps the order of a heap's reads and writes in `@njit(parallel=True)` functions.

Numba fuses parallel loops, moves statements past them, lifts reads out of them, and replaces a read
with the value that was last written. It judges all that by the names of arrays. A heap's memory can
be reached under any number of names, and through calls, so a function that may reach a heap gets
none of those changes. Numba has no hooks for them, so its own functions are wrapped.
"""

import contextlib
import functools
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from numba.core import ir, ir_utils, types
from numba.core.cpu_options import ParallelOptions
from numba.core.dispatcher import Dispatcher
from numba.parfors import parfor, parfor_lowering

from ..values.handles import WordsType
from .dead_stores import SHARING_FUNCTIONS
from .table import patched, wrap

_READS = "getitem", "static_getitem"


def _reaches_a_heap(typemap: dict[str, Any]) -> bool:
    seen: set[Any] = set()
    return any(_leads_to_a_heap(kind, seen) for kind in typemap.values())


def _leads_to_a_heap(kind: Any, seen: set[Any]) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(_leads_to_a_heap(part, seen) for part in kind)
    if isinstance(kind, types.Dispatcher):
        return _shares_memory(kind.dispatcher, seen)
    if isinstance(kind, types.Function):
        return _shares_memory(kind.typing_key, seen)
    return isinstance(kind, WordsType)


def _shares_memory(value: Any, seen: set[Any]) -> bool:
    """Whether this is one of the `SHARING_FUNCTIONS`, or a function that names one."""
    function = value.py_func if isinstance(value, Dispatcher) else value
    if not isinstance(function, FunctionType) or function in seen:
        return False
    seen.add(function)
    return function in SHARING_FUNCTIONS or any(
        _shares_memory(each, seen) for each in named_by(function)
    )


def named_by(function: FunctionType) -> list[Any]:
    """The globals and closure variables that a function names, and those of modules among them."""
    if (function.__module__ or "").partition(".")[0] in ("numba", "numpy"):
        return []
    names = _names_in(function.__code__)
    found = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable has no value yet
            found.append(cell.cell_contents)
    modules: set[ModuleType] = set()
    for each in found:  # which grows on the way
        if isinstance(each, ModuleType) and each not in modules:
            modules.add(each)
            found += [vars(each).get(name) for name in names]
    return found


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _without_fusion(run: Callable[..., None], fusion_pass: Any) -> None:
    """Moving statements past loops is part of fusion."""
    if _reaches_a_heap(fusion_pass.typemap):
        fusion_pass.options = ParallelOptions(fusion_pass.options)
        fusion_pass.options.fusion = False
    run(fusion_pass)


def _without_lifting_reads(lift: Callable[..., bool], statement: Any, *args: Any) -> bool:
    """A lifted read would also run where the `if` around it does not."""
    *_, left_in_place, typemap, _ = args
    value = statement.value
    is_read = isinstance(value, ir.Expr) and (
        value.op in _READS
        or (value.op == "getattr" and isinstance(typemap[value.value.name], types.Record))
    )
    if is_read and _reaches_a_heap(typemap):
        left_in_place.append((statement, "not pure"))
        return False
    return lift(statement, *args)


def _without_replacing_reads(tidy: Callable[..., Any], loop: Any, *args: Any) -> Any:
    lives, _, *others, typemap = args
    if not _reaches_a_heap(typemap):
        return tidy(loop, *args)
    parfor.remove_dead_parfor_recursive(loop, lives, *others, typemap)
    return loop


def _with_aliases(outline: Callable[..., Any], *args: Any) -> Any:
    """Numba otherwise promises LLVM that no two arrays of a loop overlap."""
    typemap, (*first, has_aliases, index_type, races) = args[2], args
    return outline(*first, has_aliases or _reaches_a_heap(typemap), index_type, races)


wrap(parfor.ParforFusionPass, "run", _without_fusion)
wrap(parfor_lowering, "_hoist_internal", _without_lifting_reads)
wrap(parfor_lowering, "_create_gufunc_for_parfor_body", _with_aliases)
_tidiers = patched(ir_utils, "remove_dead_extensions")
_tidiers[parfor.Parfor] = functools.partial(_without_replacing_reads, _tidiers[parfor.Parfor])
