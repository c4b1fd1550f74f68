"""Filling the cache ahead of time, with all that a program with default options can need."""

from collections.abc import Iterator
from typing import Any

from .._compiler import cpu_units, tasks, units
from .._compiler.c_abi import Capability, require_gpu_compiler
from .._compiler.native import NATIVE
from .._compiler.nrt import runtime_code
from .._core.operations import times
from . import exports
from .kinds import KINDS


def warm(kind: str, capability: Capability | None) -> None:
    """Compile for one kind of heap: for a GPU of this capability, or with None for the CPU."""
    functions = [times, *_functions_in(KINDS[kind])]
    own_tasks = [task for task in tasks.TASKS if _serves(task, kind)]
    symbols = [units.SYMBOLS[each] for each in functions if each not in tasks.TASKS]
    for function in NATIVE if kind.startswith("growing") else ():
        cpu_units.load(units.SYMBOLS[function])
    if capability is None:
        for symbol in symbols:
            cpu_units.load(symbol)
        for task in own_tasks:
            tasks.for_cpu(task)
        return

    require_gpu_compiler()
    from .._compiler import gpu_units  # the simulator cannot import it

    for symbol in symbols:
        gpu_units.warm(symbol, capability)
    for task in own_tasks:
        tasks.for_gpu(task, capability)
    runtime_code(capability, True)
    exports.code(kind, capability, True)


def _functions_in(group: tuple[Any, ...]) -> Iterator[Any]:
    for member in group:
        if isinstance(member, tuple):
            yield from _functions_in(member)
        elif member in units.SYMBOLS:
            yield member


def _serves(task: Any, kind: str) -> bool:
    """A task that was made for one kind has the kind's name before its own."""
    owners = [name for name in KINDS if task.__qualname__.startswith(f"{name}_")]
    return max(owners, key=len, default=kind) == kind
