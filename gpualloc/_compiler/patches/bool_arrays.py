"""Lets a record have an array of bools. Numba's type for it needs a width that its bool lacks."""

from collections.abc import Callable
from typing import Any

from numba.core import types as core_types

from .table import replace, wrap


def allow(types: Any) -> None:
    """Change one compiler's module of types."""
    nested = types.NestedArray

    def make(original: Callable[..., None], self: Any, dtype: Any, shape: Any) -> None:
        if isinstance(dtype, nested):
            dtype, shape = dtype.dtype, shape + dtype.shape
        original(self, types.uint8 if dtype == types.boolean else dtype, shape)
        if dtype == types.boolean:
            self.dtype, self.name = dtype, f"nestedarray(bool, {shape})"

    wrap(nested, "__init__", make)
    replace(nested, "size", property(lambda self: getattr(self.dtype, "bitwidth", 8) // 8))


allow(core_types)
