"""Units on the CPU. Each is kept as machine code, and as optimised bitcode for inlining.

A caller inlines the bitcode of a small unit. It calls a large one by name, in Numba's JIT engine.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.target_extension import target_override

from ..._base.cache import cached
from . import units
from .signatures import Function


def link(context: Any, function: Function) -> None:
    """Make a unit available to the function that is being compiled."""
    symbol, caller = units.SYMBOLS[function], context.active_code_library
    library = load(symbol)
    if function not in units.MAX_COPIES:
        caller.add_linking_library(library)
    # Numba runs this before it loads the caller from its own cache, with `cache=True`.
    caller._reload_init.add(_loader(symbol))


@functools.cache
def _loader(symbol: str) -> Callable[[], Any]:
    return functools.partial(load, symbol)


def load(symbol: str) -> Any:
    """The unit as one of Numba's libraries, ready to be called."""
    return library_of(symbol, lambda context: units.define(context, symbol))


def library_of(symbol: str, define: Callable[[Any], units.Definition]) -> Any:
    """The code that `define` gives for `symbol`, from the cache if it is there."""
    with global_compiler_lock:
        if symbol not in _loaded:
            context = cpu_target.target_context
            codegen = context.codegen()

            def make() -> tuple[Any, list[str]]:
                with target_override("cpu"):
                    definition = define(context)
                _loaded[symbol] = _finish(codegen, symbol, definition)
                return _loaded[symbol].serialize_using_object_code(), list(definition.calls)

            options = repr(config.OPT), config.DEBUG_JIT
            key = "CPU", symbol, units.VERSIONS, codegen.magic_tuple(), options
            state, calls = cached(key, make)
            if symbol not in _loaded:
                for other in calls:
                    load(other)
                _loaded[symbol] = codegen.unserialize_library(state)
        return _loaded[symbol]


_loaded: dict[str, Any] = {}


def _finish(codegen: Any, symbol: str, definition: units.Definition) -> Any:
    module = binding.parse_assembly(str(definition.module))
    for linked in dict.fromkeys(definition.library._linking_libraries):
        module.link_in(linked._get_module_for_linking(), preserve=True)
    # Numba's names hold a serial number, which another process gives to another function.
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    library = codegen.create_library(symbol)
    library.enable_object_caching()
    library.add_llvm_module(module)
    library.finalize()
    return library
