"""How the simulator runs a method of a list or of a `Ragged`."""

from typing import Any

import numpy as np

from .._compiler.container_types import shown
from .._compiler.handle_type import KernelArgument, Select, WordsType, interpreted_handle
from .blocks import as_int64


class Container:
    _NOUN = "list"
    """What an error about its indexing calls it."""
    _argument: KernelArgument
    """The kernel's argument through which the container is reached."""
    _own: tuple[int, ...]
    _dtype: np.dtype[Any]

    def _interpret(self, name: str, *last: Any, **integers: Any) -> Any:
        """Run the device function that the method `name` is compiled as."""
        call = shown(name, self._NOUN)
        values = [as_int64(value, f"{call}: {label}") for label, value in integers.items()]
        select = getattr(type(self), name).select
        return self._run(select, name, self._dtype.itemsize, *values, *last)

    def _run(self, select: Select, name: str, *args: Any) -> Any:
        handle = interpreted_handle(self._argument, name, WordsType)
        return select(self._argument._kind)(handle, *self._own, *args)
