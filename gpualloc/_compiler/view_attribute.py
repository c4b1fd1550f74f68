"""Lets a list have a method named `view`, a name that Numba allows on arrays alone.

Numba checks that late, so the attribute is renamed once the types are known.
"""

from typing import Any

from .container_types import ListType
from .rewriting import after_inference

_ALIAS = "_view"


class _RenameView:
    def match(self, function: Any, block: Any, types: Any, call_types: Any) -> bool:
        self._block = block
        self._uses = [
            use for use in block.find_exprs("getattr")
            if use.attr == "view" and isinstance(types[use.value.name], ListType)
        ]  # fmt: skip
        return bool(self._uses)

    def apply(self) -> Any:
        for use in self._uses:
            use.attr = _ALIAS
        return self._block


def allow_view() -> None:
    """Call it once the method has been defined."""
    ListType.METHODS[_ALIAS] = ListType.METHODS["view"]
    after_inference(_RenameView)
