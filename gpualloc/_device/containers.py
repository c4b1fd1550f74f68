"""How the simulator runs a method of a list or of a `Ragged`."""

from typing import Any

import numpy as np

from .._compiler.container_types import shown
from .._compiler.handle_type import KernelArgument, WordsType, interpreted_handle
from .blocks import as_int64


class Container:
    _argument: KernelArgument
    """The kernel's argument through which the container is reached."""
    _own: tuple[int, ...]
    _dtype: np.dtype[Any]

    def _interpret(self, name: str, *last: Any, **integers: Any) -> Any:
        """Run the device function that the method `name` is compiled as."""
        handle = interpreted_handle(self._argument, name, WordsType)
        values = [as_int64(value, f"{shown(name)}: {label}") for label, value in integers.items()]
        work = getattr(type(self), name).select(self._argument._kind)
        return work(handle, *self._own, self._dtype.itemsize, *values, *last)
