"""A container's Numba type, and a container in the code that is being emitted.

Its value is its heap's words, then its own, and last one more if its reference `holds` something.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.extending import models, register_model
from numba.np import numpy_support

from ..link.signatures import Function, llvm_type, numba_type
from ..values.arrays import size_of
from ..values.handles import Launchable, WordsType, call_on_heap, describe

_I64 = ir.IntType(64)


def packed(columns: tuple[np.dtype[Any], ...]) -> np.dtype[Any]:
    """One item of a container. Several columns are the fields of a record with no padding."""
    return columns[0] if len(columns) == 1 else np.dtype([("", c) for c in columns])


class ContainerType(WordsType):
    def __init__(self, reference: Any, heap: WordsType, columns: tuple[Any, ...]) -> None:
        self.reference, self.heap, self.columns = reference, heap, columns
        self.element = columns[0]
        if len(columns) > 1:
            dtypes = tuple(map(numpy_support.as_dtype, columns))
            self.element = numpy_support.from_dtype(packed(dtypes))
        words = heap.count + reference._own_words + (reference._holds is not None)
        title = f"{reference._title} of {', '.join(map(describe, columns))}"
        super().__init__(title, heap.backend, heap.heap_kind, words)
        self.name += str(columns)  # a record's title leaves out its offsets

    @property
    def methods(self) -> dict[str, Any]:
        return self.reference._methods  # type: ignore[no-any-return]


class Iterator(types.SimpleIteratorType):  # type: ignore[misc]
    def __init__(self, container: ContainerType) -> None:
        self.container = container
        super().__init__(f"iter({container})", container.element)


class IterableType(ContainerType, types.IterableType):  # type: ignore[misc]
    @property
    def iterator_type(self) -> Iterator:
        return Iterator(self)


class _LaunchableType(ContainerType, Launchable):
    pass


class _LaunchableIterableType(IterableType, Launchable):
    pass


_CLASSES = (ContainerType, _LaunchableType), (IterableType, _LaunchableIterableType)
for _class in sum(_CLASSES, ()):
    register_model(_class)(models.TupleModel)


@functools.cache
def container_type(reference: Any, heap: WordsType, *columns: Any) -> ContainerType:
    """`reference` is the class that declares the container."""
    is_launched = reference._is_owned and heap.backend == "cuda"
    return _CLASSES["__iter__" in reference._methods][is_launched](reference, heap, columns)


class Site(NamedTuple):
    """A container at some point of the code that is being emitted."""

    context: Any
    builder: Any
    kind: ContainerType
    value: Any

    @property
    def own(self) -> list[Any]:
        words = cgutils.unpack_tuple(self.builder, self.value)[self.kind.heap.count :]
        return [self.builder.ptrtoint(w, _I64) for w in words[: self.kind.reference._own_words]]

    def run(self, work: Function, *arguments: Any) -> Any:
        """Emit `work(h, own words ..., itemsize, what is held, arguments ...)`."""
        context, builder, kind, value = self
        holds, last = kind.reference._holds, builder.extract_value(value, kind.count - 1)
        own = *self.own, size_of(context, kind.element)
        call = functools.partial(call_on_heap, context, builder, work, kind, value, *own)
        if holds is None:
            return call(*arguments)
        if holds is int:
            return call(builder.ptrtoint(last, _I64), *arguments)
        cell = builder.bitcast(last, llvm_type(numba_type(holds)).as_pointer())
        both = call(builder.load(cell), *arguments)
        builder.store(builder.extract_value(both, 0), cell)
        return builder.extract_value(both, 1)

    def call(self, name: str, *integers: Any) -> Any:
        """Emit a call of one of its methods."""
        return self.kind.methods[name].emit(self, [types.int64] * len(integers), integers)
