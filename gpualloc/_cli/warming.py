"""Filling the cache ahead of time, with all that a program with default options can need."""

from .._compiler.link import cpu_units, tasks, units
from .._compiler.link.c_abi import Capability, require_gpu_compiler
from .._compiler.link.native import NATIVE
from .._compiler.link.nrt import runtime_code
from .._cpp import exports


def warm(kind: str, capability: Capability | None) -> None:
    """Compile for one kind of heap: for a GPU of this capability, or with None for the CPU."""
    own_tasks = [units.version_of(task, kind) for task in tasks.TASKS]
    versions = {units.version_of(each, kind) for each in units.KERNELS_CALL}
    symbols = sorted(units.SYMBOLS[each] for each in versions & units.SYMBOLS.keys())
    for function in NATIVE if kind.startswith("growing") else ():
        cpu_units.load(units.SYMBOLS[function])
    if capability is None:
        for symbol in symbols:
            cpu_units.load(symbol)
        for task in own_tasks:
            tasks.for_cpu(task)
        return

    require_gpu_compiler()
    from .._compiler.link import gpu_units  # the simulator cannot import it

    for symbol in symbols:
        gpu_units.warm(symbol, capability)
    for task in own_tasks:
        tasks.for_gpu(task, capability)
    runtime_code(capability, True)
    exports.code(kind, capability, True)
