"""A container's *owner*: the object that the host holds, and passes to kernels."""

from typing import Any, NoReturn, TypeVar

import numpy as np

from .._base.errors import HeapClosedError
from .._base.interrupts import finish, locked
from .._compiler.declare.references import Reference
from .._compiler.declare.types import container_type
from .._compiler.values.dtypes import numba_item
from .._compiler.values.handles import KernelArgument
from .._engine.engine import HeapArgument, require_heap
from .._memory import Access

Self = TypeVar("Self", bound="Owner")


class Owner(KernelArgument, Reference):
    """It has one block, which starts as zeros. It keeps its heap alive, and refuses use once its
    memory has gone. A subclass also derives from the class that declares the container.
    """

    def __init__(
        self,
        h: HeapArgument,
        columns: tuple[np.dtype[Any], ...],
        nbytes: int,
        *words: int,
        skipped: int = 0,
    ) -> None:
        """Its own words are the address `skipped` bytes into the block, and then `words`."""
        require_heap(h, type(self).__name__)
        self._heap, self._engine, self._lock = h, h._engine, h._engine.lock
        free_contents, raw = self._free_contents, h._engine.argument

        def empty(memory: Access, block: int) -> None:  # it must not keep the owner alive
            free_contents(memory, raw, block + skipped, *words)

        self._holding = self._engine.hold(self, nbytes, empty)
        Reference.__init__(self, None, (self._holding.block + skipped, *words), columns)
        self._backend, self._kind, self._handle = h._backend, h._kind, h._handle
        self._words, items = h._words + self._own, [numba_item(c, self._title) for c in columns]
        self._numba_type_ = container_type(self._declaration, h._numba_type_, *items)

    @staticmethod
    def _free_contents(memory: Access, h: KernelArgument, *own: int) -> None:
        """Start freeing the other blocks that it has. Doing that twice must do no harm."""

    @locked
    def free(self, *, stream: Any = None) -> None:
        """Give all its memory back to the heap now. Leaving a `with` block calls this.

        It does nothing if that has been done, or if its heap has been reset or closed.

        Args:
            stream: The stream to wait for and work on. The default is to wait for all.
        """
        finish(lambda: self._engine.release(self._holding, stream))

    def __enter__(self: Self) -> Self:
        self._require_current()
        return self

    def __exit__(self, *error: object) -> None:
        self.free()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {self._title} cannot be pickled or copied; use {self._FROM_PYTHON}")

    def _require_usable(self) -> None:
        self._engine.require_usable_by_kernels()
        self._require_current()

    def _keep_mapped(self) -> object:
        return self._engine.memory

    def _require_current(self) -> None:
        if self._holding.is_freed:
            raise HeapClosedError(f"the {self._title} has been freed")
        if self._engine.ended_since(self._holding.epoch) == "reset":
            raise HeapClosedError(
                f"the {self._title}'s memory went at its heap's reset(); make a new one"
            )
