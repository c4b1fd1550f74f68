"""A kernel of the package's own, around a user's function for one row.

    state = steps.begin(h, job, itemsize, steps.room())
    while state.row != steps.ended:
        if state.row >= 0:
            function(state.row, out, *arguments)    # `out` holds the state
        state = steps.advance(h, job, itemsize, state, has_raised)

The steps are cached units, so Numba compiles little but the user's function.
"""

import functools
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import cuda
from numba.core import cgutils, types
from numba.core.typing import signature

from ..._primitives.simulator import stop_if_launch_failed, thread_number
from ..link.registry import MEANINGS, define
from ..link.signatures import Function, numba_type, targets_gpu
from ..link.units import call_compiled
from ..patches import plain_ranges  # noqa: F401 - it installs its rewrite
from ..values.arrays import size_of
from ..values.dtypes import numba_item
from ..values.handles import KernelArgument, call_on_heap, describe
from .row_functions import for_the_cpu, refuse_threads, thread_refusal
from .types import container_type, packed

_I64 = ir.IntType(64)
_OF_THREADS = re.compile(
    r"llvm\.nvvm\.(barrier|bar\.|shfl|vote|match|read\.ptx\.sreg\.(n?tid|n?ctaid|lane))"
    r"|addrspace\(3\) global"
)


class Steps(NamedTuple):
    reference: Any
    """The declaration of `out`. It holds a state, whose first field is the row's number."""
    room: Callable[[], int]
    begin: Function
    advance: Function
    ended: int


class RowKernel:
    def __init__(
        self,
        function: FunctionType,
        steps: Steps,
        columns: tuple[np.dtype[Any], ...],
        fastmath: Any,
        cache: bool,
    ) -> None:
        self._function, self._steps, self._columns = function, steps, columns
        self._fastmath, self._cache = fastmath, cache
        self.loaded: dict[Any, Any] = {}
        """For whoever launches it."""

    def _kernel(self, row_function: Any) -> Any:
        """It poses as the user's function, so that `cache=True` watches the user's file."""
        function, row_function._gpualloc_kernel = self._function, self
        refuse_threads(function)
        cells = [cell.cell_contents for cell in function.__closure__ or ()] if self._cache else []
        key = function.__code__.co_code, cells, self._columns, self._fastmath

        def kernel(h: Any, job: Any, arguments: Any) -> None:
            run_rows(ROW_FUNCTION, h, job, arguments)  # type: ignore[name-defined]  # noqa: F821

        own = function.__code__
        code = kernel.__code__.replace(
            co_filename=own.co_filename, co_firstlineno=own.co_firstlineno, co_freevars=("key",)
        )
        scope = {
            "__name__": function.__module__,
            "run_rows": run_rows,
            "ROW_FUNCTION": row_function,
        }
        posing = FunctionType(code, scope, function.__name__, None, (lambda: key).__closure__)
        posing.__qualname__ = function.__qualname__ + "_rows"
        return posing

    @functools.cached_property
    def for_gpu(self) -> Any:
        """A dispatcher of kernels `(h, job, arguments)`."""
        options = {"fastmath": self._fastmath}
        row_function = cuda.jit(self._function, device=True, forceinline=True, **options)
        return cuda.jit(self._kernel(row_function), cache=self._cache, **options)

    def gpu_function(self, heap: Any, job: type, arguments: tuple[Any, ...]) -> int:
        """The driver's handle of the kernel for these types."""
        kernel = self.for_gpu.compile((heap, numba_type(job), types.Tuple(arguments)))
        kernel.bind()
        return int(kernel.library.get_cufunc().handle)

    @functools.cached_property
    def for_cpu(self) -> Any:
        """A function `(h, job, arguments)` that releases the GIL."""
        jit = functools.partial(numba.njit, fastmath=self._fastmath)
        row_function = for_the_cpu(self._function, functools.partial(jit, forceinline=True), {})
        return jit(self._kernel(row_function), nogil=True, cache=self._cache)

    @functools.cached_property
    def for_simulator(self) -> Any:
        """A kernel `(h, jobs, *arguments)`, whose threads take a job each."""
        refuse_threads(self._function)
        row_function, (reference, new_room, begin, advance, ended) = (
            cuda.jit(self._function, device=True),
            self._steps,
        )

        def kernel(h: KernelArgument, jobs: list[Any], *arguments: Any) -> None:
            stop_if_launch_failed()
            first = h._handle, jobs[thread_number()], packed(self._columns).itemsize
            out = reference(h, (), self._columns, begin(*first, new_room()))
            while out._held.row != ended:
                if (result := row_function(np.int64(out._held.row), out, *arguments)) is not None:
                    raise self._returns(type(result).__name__)
                stop_if_launch_failed()
                out._held = advance(*first, out._held, False)

        return cuda.jit(kernel)

    def _returns(self, what: str) -> TypeError:
        name = self._function.__name__
        return TypeError(f"{name}() must give its items to out.append(), but it returns {what}")

    def out_type(self, heap: Any) -> Any:
        columns = (numba_item(each, "collect") for each in self._columns)
        return container_type(self._steps.reference, heap, *columns)

    def compile_row(self, row_function: Any, heap: Any, arguments: Any) -> Any:
        kinds = types.int64, self.out_type(heap), *arguments
        if heap.backend == "cuda":
            from ..link.gpu_units import texts_of

            compiled = row_function.compile_device(kinds)
            if any(map(_OF_THREADS.search, texts_of(compiled.library))):
                what = "a barrier, a warp operation, shared memory or a thread's index"
                raise thread_refusal(self._function.__name__, what)
        else:
            row_function.compile(kinds)
            compiled = row_function.overloads[kinds]
        if compiled.signature.return_type != types.none:
            raise self._returns(describe(compiled.signature.return_type))
        return compiled

    def emit(self, context: Any, builder: Any, sig: Any, args: Any) -> None:
        (_, h, job, arguments), heap, steps = args, sig.args[1], self._steps
        compiled, kind = (
            self.compile_row(sig.args[0].dispatcher, heap, sig.args[3]),
            self.out_type(heap),
        )
        room = MEANINGS[steps.room].lower(context, builder, None, ())
        first = heap, h, job, size_of(context, kind.element)
        cell = cgutils.alloca_once_value(
            builder, call_on_heap(context, builder, steps.begin, *first, room)
        )
        words = *cgutils.unpack_tuple(builder, h), builder.bitcast(cell, cgutils.voidptr_t)
        out, has_raised = (
            context.make_tuple(builder, kind, words),
            cgutils.alloca_once(builder, cgutils.bool_t),
        )

        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        row = builder.extract_value(builder.load(cell), 0)
        builder.cbranch(builder.icmp_signed("==", row, _I64(steps.ended)), end, body)
        builder.position_at_end(body)
        builder.store(cgutils.false_bit, has_raised)
        with builder.if_then(builder.icmp_signed(">=", row, _I64(0)), likely=True):
            given = row, out, *cgutils.unpack_tuple(builder, arguments, len(sig.args[3]))
            status = call_compiled(context, builder, compiled, given)[0]
            if targets_gpu(context):  # the lane must go on, since its warp waits for it
                builder.store(status.is_error, has_raised)
            else:
                with builder.if_then(status.is_error, likely=False):
                    context.call_conv.return_status_propagate(builder, status)
        last = builder.load(cell), builder.load(has_raised)
        builder.store(call_on_heap(context, builder, steps.advance, *first, *last), cell)
        builder.branch(test)
        builder.position_at_end(end)


def run_rows(row_function: Any, h: Any, job: Any, arguments: Any) -> None:
    raise NotImplementedError("it is only ever compiled")


def _lower_run_rows(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    sig.args[0].dispatcher._gpualloc_kernel.emit(context, builder, sig, args)
    return context.get_dummy_value()


define(run_rows, lambda _, *kinds: signature(types.none, *kinds), _lower_run_rows)
