"""The operations that a container gets from its `__len__` and its `__iter__`."""

from typing import Any

from numba.core import cgutils, types
from numba.core.typing import signature

from ..link.registry import call_plain, define
from ..values.handles import describe
from ..values.simulated_items import simulated_type
from .types import Site


def has_items(container: Any) -> bool:
    return len(container) != 0


def _lower_has_items(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return cgutils.is_not_null(builder, Site(context, builder, *sig.args, *args).call("__len__"))


def _search(container: Any, x: Any) -> bool:
    for item in container:  # noqa: SIM110 - Numba compiles no generator here
        if item == x:
            return True
    return False


def contains(container: Any, x: Any) -> bool:
    _type_contains(None, container._kernel_type, simulated_type(x, "x in items"))
    return _search(container, x)


def _type_contains(context: Any, kind: Any, x: Any) -> Any:
    _require_numbers("x in items", kind.element, x)
    return signature(types.boolean, kind, x)


def _lower_contains(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return call_plain(context, builder, _search, sig, args)


def total(container: Any, start: Any = 0) -> Any:
    for item in container:
        start += item
    return start


def _type_total(context: Any, kind: Any, *start: Any) -> Any:
    """The result is what a loop from `start` would give, but unsigned words stay integers."""
    _require_numbers("sum()", kind.element, *start)
    zero = types.uint64 if kind.element == types.uint64 else types.int64
    result = context.unify_types(zero, kind.element, *start)
    return signature(result, kind, *[result] * len(start))


def _lower_total(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    result = sig.return_type
    args = (*args, context.get_constant(result, 0))[:2]
    return call_plain(context, builder, total, signature(result, sig.args[0], result), args)


def _require_numbers(what: str, *kinds: Any) -> None:
    for kind in kinds:
        if not isinstance(
            kind, types.Number | types.Boolean | types.NPDatetime | types.NPTimedelta
        ):
            raise TypeError(f"{what} takes numbers, not {describe(kind)}; loop over the items")


DERIVED: dict[str, tuple[str, Any]] = {
    "__bool__": (
        "__len__",
        define(has_items, lambda _, k: signature(types.boolean, k), _lower_has_items),
    ),
    "__contains__": ("__iter__", define(contains, _type_contains, _lower_contains)),
    "sum": ("__iter__", define(total, _type_total, _lower_total)),
}
"""For each, the method that it needs, and what it is compiled as."""
