"""A function for one row, as the host calls it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._base.interrupts import locked
from ..._base.sizes import integer
from ..._compiler.declare.row_functions import parameters_of, python_of
from ..._compiler.declare.row_kernels import RowKernel, Steps
from ..._compiler.declare.types import packed
from ..._compiler.link.units import KERNELS_CALL
from ..._engine.engine import Engine, HeapArgument
from ..._memory import Access
from ..exports.destinations import ROWS, NewArrays, Part, UsersArrays, count_array, entry_for
from . import groups
from .calls import Call, item_of
from .reference import Out
from .running import RUNNERS

_STEPS = Steps(Out, groups.new_room, groups.begin, groups.advance, groups.ENDED)
KERNELS_CALL.update((groups.begin, groups.advance))
_CSR, _COO, _FLAT = "csr", "coo", "flat"


class Collector:
    """What `collect` makes of a function. Each method runs it once for each of `n` rows.

    The items come out by row, and within a row in the order of their appends. Each column is a
    contiguous array: on the GPU a device array, which CuPy and PyTorch take without a copy, and on
    the other back ends a NumPy array. The three methods take the same arguments as `csr`.
    """

    def __init__(
        self,
        function: Any,
        columns: tuple[np.dtype[Any], ...],
        fastmath: Any,
        cache: bool,
        default_heap: Callable[[], HeapArgument],
    ) -> None:
        function, item = python_of(function), packed(columns)
        self._parameters, self._name = parameters_of(function), function.__name__
        self._names = [f"{self._name}()'s argument {each.name!r}" for each in self._parameters]
        self._kernel = RowKernel(function, _STEPS, columns, fastmath, cache)
        self._default_heap, self._item = default_heap, item_of(item.itemsize)
        names = ["values"] if len(columns) == 1 else [f"column {k}" for k in range(len(columns))]
        offsets = np.cumsum([0, *(each.itemsize for each in columns)]).tolist()
        self._parts = list(map(Part, names, columns, offsets))
        self._items_a_row: float | None = None
        """In the last call that waited."""
        functools.update_wrapper(self, function, updated=())

    def csr(
        self, n: Any, *args: Any, heap: Any = None, stream: Any = None, out: Any = None,
        count: Any = None,
    ) -> Any:  # fmt: skip
        """Collect the rows in compressed sparse row form.

        Args:
            n: The number of rows. With `count`, it can also be an array like that one.
            *args: The function's own arguments: anything that a kernel takes, and arrays of CuPy
                and PyTorch. A host array is copied to the GPU and back.
            heap: Where the working memory comes from, and so the back end. The default is
                `heap.default()`.
            stream: The stream to wait for and work on. The default is to wait for all.
            out: Your own arrays to fill, in the shape of the result. The result is then these
                arrays, cut to size. One may hold wider integers or floats than its column.
            count: With `out`, an array of one int64 where the heap lives, which receives the number
                of items stored. The call then waits for nothing, returns nothing, and can be
                captured in a CUDA graph. `Heap.check()` raises what the call would have.

        Returns:
            `(offsets, column, ...)`. Row i has the items from `offsets[i]` up to `offsets[i + 1]`.

        Raises:
            HeapExhaustedError: Memory ran out. There is no partial result.
            ValueError: `n` is negative, or an array of `out` is too short. The message gives the
                length needed.
            TypeError: An argument has the wrong type, or the function does what it may not.
            MisuseError: On the GPU, the function raised an exception. Elsewhere that is passed on.
        """
        return self._call(_CSR, n, args, heap, stream, out, count)

    def coo(
        self, n: Any, *args: Any, heap: Any = None, stream: Any = None, out: Any = None,
        count: Any = None,
    ) -> Any:  # fmt: skip
        """Collect the items with their rows' numbers.

        Returns:
            `(rows, column, ...)`, where `rows` is int64.
        """
        return self._call(_COO, n, args, heap, stream, out, count)

    def flat(
        self, n: Any, *args: Any, heap: Any = None, stream: Any = None, out: Any = None,
        count: Any = None,
    ) -> Any:  # fmt: skip
        """Collect the items alone.

        Returns:
            The column, or a tuple if there are several.
        """
        return self._call(_FLAT, n, args, heap, stream, out, count)

    def __call__(self, *args: Any, **named: Any) -> None:
        name = self._name
        raise TypeError(f"call {name}.csr(n, ...), {name}.coo(n, ...) or {name}.flat(n, ...)")

    def __repr__(self) -> str:
        columns = ", ".join(str(part.dtype) for part in self._parts)
        return f"<gpualloc.collect({columns}) of {self._name}>"

    def _call(self, form: str, n: Any, args: Any, h: Any, stream: Any, out: Any, count: Any) -> Any:
        if len(args) != len(self._parameters):
            args = self._with_defaults(args)
        if count is None or not hasattr(n, "shape") or isinstance(n, np.generic):
            if type(n) is not int:
                n = _number_of_rows(n)
            if not 0 <= n < 1 << 56:
                raise ValueError(
                    f"n {'cannot be negative, but is' if n < 0 else 'is too large:'} {n}"
                )
        if h is None:
            h = self._default_heap()
        elif not isinstance(h, HeapArgument):
            raise TypeError(f"heap must be a heap, not {type(h).__name__}")
        arrays = _in_the_heap(h._engine, self, h, form, n, args, stream, out, count)
        if arrays is None:
            return None
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def _with_defaults(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        names, left = [each.name for each in self._parameters], self._parameters[len(args) :]
        if not left:
            wanted = f"only the arguments {', '.join(names)}" if names else "no arguments"
            raise TypeError(f"after n, {self._name}() takes {wanted}, but got {len(args)}")
        if left[0].default is left[0].empty:
            raise TypeError(f"{self._name}() lacks its argument {left[0].name!r}")
        return *args, *(each.default for each in left)

    def _users_arrays(self, memory: Access, form: str, parts: list[Part], out: Any) -> UsersArrays:
        names = ["offsets"] * (form == _CSR) + [part.name for part in parts]
        if not isinstance(out, tuple | list):
            out = [out]
        if len(out) != len(names):
            raise TypeError(f"out must be {len(names)} arrays ({', '.join(names)}), not {len(out)}")
        return UsersArrays(memory, parts, self._item.size, out, has_offsets=form == _CSR)

    def _run(
        self, memory: Access, h: HeapArgument, form: str, n: Any, args: Any, out: Any, count: Any
    ) -> list[Any] | None:
        parts, at, own = [ROWS, *self._parts] if form == _COO else self._parts, 0, None
        if out is not None:
            own, counts = self._users_arrays(memory, form, parts, out), []
            if count is not None:
                counts.append(count_array(memory, count, "count"))
            own.require_rows(n if type(n) is int else 0, *counts)
            if type(n) is not int:
                at, n = count_array(memory, n, "n").address, min(own.most_rows, 1 << 56)
        runner = RUNNERS[h._backend](self._kernel, memory, h, self._names, args)
        guess = None if self._items_a_row is None else int(n * self._items_a_row)
        call = Call(memory, h, self._item, n, at, form != _FLAT, guess)
        try:
            call.run(runner)
            if own is None:
                new = NewArrays(memory, parts, self._item.size, n if form == _CSR else None)
                total = call.make(new)
            elif counts:
                call.queue(own, counts[0].address)
                return None
            else:
                total = call.fill(own)
        finally:
            call.clean_up()
        runner.copy_back()
        self._items_a_row = total / max(n, 1)
        return (own or new).arrays(n, total)


@locked
def _in_the_heap(
    engine: Engine, collector: Collector, h: HeapArgument, form: str, n: Any, args: Any,
    stream: Any, out: Any, count: Any,
) -> list[Any] | None:  # fmt: skip
    with engine.access(*entry_for(stream, out, count)) as memory:
        return collector._run(memory, h, form, n, args, out, count)


def _number_of_rows(n: Any) -> int:
    if getattr(n, "ndim", 0):
        raise TypeError("n must be an integer, unless the call has out= and count=")
    return integer(n, "n")
