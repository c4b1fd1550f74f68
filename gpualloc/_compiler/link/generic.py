"""Device functions that are written once for every kind of heap.

Each kind has its own class of handle. A *generic* function takes any of them as its parameter `h`,
and has a compiled *version* for each. Interpreted, it runs as it is.
"""

from collections.abc import Callable
from typing import Any

from ..._primitives.instruction import F
from . import units
from .registry import call, define
from .signatures import Function, signature_of


def _define(function: Function, index: int) -> None:
    def version(kinds: Any) -> Function:
        return units.version_of(function, kinds[index].instance_class.kind)

    def typer(_: Any, *kinds: Any) -> Any:
        found = signature_of(version(kinds))
        return found.replace(args=(*found.args[:index], kinds[index], *found.args[index + 1 :]))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(context, builder, version(signature.args), args)

    define(function, typer, lower)


def generic(function: F) -> F:
    """As `device`, for a function whose parameter `h` is the handle of any kind of heap."""
    _define(function, list(function.__annotations__).index("h"))
    units.register(function)
    units.GENERIC[function] = None
    return function


def varying(choose: Callable[[Any], Any]) -> Callable[..., Any]:
    """A function of a handle and more, which stands for the one that `choose(handle)` gives."""

    def function(h: Any, *args: Any) -> Any:
        return choose(h)(h, *args)

    _define(function, 0)
    units.GENERIC[function] = choose
    return function
