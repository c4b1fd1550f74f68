"""How a heap becomes an argument of a kernel or of an `njit` function."""

import functools
import inspect
import struct
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.extending import NativeValue, models, register_model, typeof_impl, unbox
from numba.cuda.typing.typeof import typeof_impl as cuda_typeof_impl

from ..._base.cache import SOURCE_DIGEST
from ..._base.sizes import integer
from ..._primitives import simulator
from ..._primitives.instruction import F
from ..link.registry import call, define
from ..link.signatures import Function, numba_type, signature_of, targets_gpu, unpack
from ..link.units import HANDLES, KERNELS_CALL, version_of

_I64 = ir.IntType(64)
_CALLERS = {
    "cuda": "a @cuda.jit kernel on the GPU",
    "cpu": "a @numba.njit function",
    "simulator": "a @cuda.jit kernel under NUMBA_ENABLE_CUDASIM=1",
}


class KernelArgument:
    """An object that compiled code receives as its handle, packed into 64-bit words."""

    _FROM_PYTHON = "the heap's own methods, such as h.malloc() and h.free()"

    def __init__(self, backend: str, heap_kind: str, handle: Any) -> None:
        self._backend, self._kind, self._handle = backend, heap_kind, HANDLES[heap_kind](*handle)
        kinds = numba_type(handle.__class__)
        fields = "".join("q" if kind == types.int64 else "i" for kind in kinds)
        packed = struct.pack(f"<{fields}", *handle)
        self._words = tuple(memoryview(packed + bytes(-len(packed) % 8)).cast("q"))
        # Under this name, Numba's dispatchers find the type without calling back into Python.
        self._numba_type_: WordsType = heap_type(backend, heap_kind, len(self._words))

    def _require_usable(self) -> None:
        """Raise if the object is no longer fit to be passed."""

    def _words_for(self, backend: str) -> tuple[int, ...]:
        self._require_usable()
        _require_backend(self._backend, backend)
        return self._words

    def _keep_mapped(self) -> object:
        """An object that keeps the heap's memory mapped, even if another thread closes the heap."""

    def _cpu_words(self) -> tuple[object, ...]:
        return *self._words_for("cpu"), self._keep_mapped()

    @property
    def value(self) -> "_LaunchWords":
        """Private: what numba-cuda's launcher passes to a kernel."""
        return _LaunchWords(self)


class _LaunchWords:
    """It raises for an argument that cannot be passed, but not when it is merely looked at."""

    def __init__(self, argument: KernelArgument) -> None:
        self._argument = argument

    def __len__(self) -> int:
        return len(self._argument._words)

    def __iter__(self) -> Iterator[int]:
        return iter(self._argument._words_for("cuda"))


def _require_backend(actual: str, needed: str) -> None:
    if actual != needed:
        raise TypeError(
            f"a heap with backend={actual!r} belongs in {_CALLERS[actual]}, "
            f"but was passed to {_CALLERS[needed]}, which needs backend={needed!r}"
        )


_WORD = types.CPointer(types.uint8)
"""Not an integer type, because numba-cuda's launcher passes pointers several times faster."""


class WordsType(types.Type):  # type: ignore[misc]
    """The type of a heap's handle, and of any words after it. Its name holds a digest of
    gpualloc's source, so that `cache=True` never serves code that another version compiled."""

    def __init__(self, name: str, backend: str, heap_kind: str, words: int) -> None:
        self.backend, self.heap_kind, self.title = backend, heap_kind, name
        self.types, self.count = (_WORD,) * words, words
        types.Type.__init__(self, f"{name}({backend}, {heap_kind}, {SOURCE_DIGEST})")

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return iter(self.types)


class HeapType(WordsType):
    def __init__(self, backend: str, heap_kind: str, words: int) -> None:
        super().__init__("Heap", backend, heap_kind, words)


class Launchable(WordsType, types.EnumMember):  # type: ignore[misc]
    """The launcher takes few kinds of type, but passes an enum member's `value` as its `dtype`.

    A tuple would do too, but Numba would then take `len()` for the number of words.
    """

    @functools.cached_property
    def dtype(self) -> Any:
        return types.UniTuple(_WORD, self.count)

    @property
    def key(self) -> str:
        return str(self.name)


class _GpuHeapType(HeapType, Launchable):
    pass


register_model(HeapType)(models.TupleModel)
register_model(_GpuHeapType)(models.TupleModel)


@functools.cache
def heap_type(backend: str, heap_kind: str, words: int) -> HeapType:
    return (_GpuHeapType if backend == "cuda" else HeapType)(backend, heap_kind, words)


def refuse_captured(value: Any) -> None:
    """For the value of a global or of a closure's variable."""
    for part in value if isinstance(value, tuple) else ():
        refuse_captured(part)
    if isinstance(value, KernelArgument):
        raise TypeError(
            f"a {type(value).__name__} cannot be captured as a global or closure variable, because "
            "its address would be compiled into the code; pass it as an argument"
        )


@typeof_impl.register(KernelArgument)  # type: ignore[untyped-decorator]
def _typeof(heap: KernelArgument, context: Any) -> WordsType:
    if context.purpose.name == "constant":
        refuse_captured(heap)
    return heap._numba_type_


@cuda_typeof_impl.register(KernelArgument)  # type: ignore[untyped-decorator]
def _typeof_for_gpu(heap: KernelArgument, context: Any) -> WordsType:
    found: WordsType = _typeof(heap, context)
    _require_backend(heap._backend, "cuda")
    return found


def _from_integers(context: Any, builder: Any, kind: WordsType, integers: Iterable[Any]) -> Any:
    """Emit a value of `kind` from its words, given as 64-bit integers."""
    pointer = context.get_value_type(_WORD)
    return context.make_tuple(builder, kind, [builder.inttoptr(n, pointer) for n in integers])


@unbox(WordsType)  # type: ignore[untyped-decorator]
def _unbox(kind: WordsType, heap: Any, c: Any) -> Any:
    result = cgutils.alloca_once(c.builder, c.context.get_value_type(kind), zfill=True)
    words = c.pyapi.call_method(heap, "_cpu_words", ())
    failed = cgutils.is_null(c.builder, words)
    with c.builder.if_then(c.builder.not_(failed)):
        numbers = (c.pyapi.tuple_getitem(words, i) for i in range(kind.count))
        integers = map(c.pyapi.long_as_longlong, numbers)
        c.builder.store(_from_integers(c.context, c.builder, kind, integers), result)
    # The call holds on to `words`, whose last item keeps the memory. A null one is ignored.
    return NativeValue(c.builder.load(result), failed, cleanup=lambda: c.pyapi.decref(words))


def heap_function(work: Function) -> Callable[[F], F]:
    """Declare a public function of a heap and integers, whose body is only its docstring."""

    def declare(function: F) -> F:
        name, declared = function.__name__, inspect.signature(function)
        labels = [f"{name}(): {each}" for each in list(declared.parameters)[1:]]
        KERNELS_CALL.add(work)

        def typer(context: Any, heap: Any, *args: Any) -> Any:
            require_heap_type(context, heap, name)
            for label, given in zip(labels, args, strict=True):
                require_integer_type(given, label)
            found = signature_of(version_of(work, heap.heap_kind))
            return found.replace(args=(heap, *found.args[1:]))

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return call_on_heap(context, builder, work, signature.args[0], *args)

        @functools.wraps(function)
        def simulated(*args: Any, **named: Any) -> Any:
            """NumPy's scalars mix with narrow array elements as compiled code's integers do."""
            h, *integers = declared.bind(*args, **named).args
            result = work(interpreted_handle(h, name), *map(as_int64, integers, labels))
            return tuple(map(np.int64, result)) if isinstance(result, tuple) else np.int64(result)

        return typing.cast(F, define(simulated, typer, lower))

    return declare


def call_on_heap(
    context: Any, builder: Any, work: Function, kind: WordsType, heap: Any, *args: Any
) -> Any:
    """Emit a call of a generic function, with the handle that starts the words of `heap`."""
    words = [builder.ptrtoint(word, _I64) for word in cgutils.unpack_tuple(builder, heap)]
    work = version_of(work, kind.heap_kind)
    return call(context, builder, work, (unpack(builder, signature_of(work).args[0], words), *args))


def as_int64(value: Any, what: str) -> int:
    """Check that an argument is an integer, and wrap it to 64 bits as compiled code would."""
    return (integer(value, what) + (1 << 63)) % (1 << 64) - (1 << 63)


def require_heap_type(context: Any, given: Any, function_name: str) -> None:
    if not isinstance(given, HeapType):
        raise TypeError(f"{function_name}() takes a heap first, not {describe(given)}")
    require_target(context, given)


def require_target(context: Any, kind: WordsType) -> None:
    _require_backend(kind.backend, "cuda" if targets_gpu(context) else "cpu")


def describe(kind: Any) -> str:
    """A type's name, short enough for an error message."""
    if isinstance(kind, types.Record):
        return f"records of ({', '.join(f'{n}: {describe(t)}' for n, t in kind.members)})"
    if isinstance(kind, types.NestedArray):
        return f"{' x '.join(map(str, kind.shape))}-vectors of {describe(kind.dtype)}"
    if isinstance(kind, types.Array):
        return f"a {kind.ndim}-d array of {describe(kind.dtype)}"
    return f"a {kind.title}" if isinstance(kind, WordsType) else str(kind)


def require_integer_type(given: Any, what: str) -> None:
    # While types are still being inferred, a variable may be seen as a boolean first.
    if not isinstance(given, types.Integer | types.Boolean):
        hint = "; Numba makes a float of `/`, and of a variable that is both uint64 and signed"
        hint = hint if given in types.real_domain else ""
        raise TypeError(f"{what} must be an integer, not {describe(given)}{hint}")


def interpreted_handle(heap: Any, function_name: str, kind: type = HeapType) -> Any:
    """The handle of a heap that uncompiled code has passed to a device function."""
    if not isinstance(heap, KernelArgument) or not isinstance(heap._numba_type_, kind):
        raise TypeError(f"{function_name}() takes a heap first, not {type(heap).__name__}")
    heap._require_usable()
    if simulator.in_simulated_kernel():
        simulator.stop_if_launch_failed()
        simulator.require_argument(heap)
        simulator.keep_for_this_thread(heap._keep_mapped())
        _require_backend(heap._backend, "simulator")
    elif heap._backend == "cuda" or (heap._backend == "cpu" and not config.DISABLE_JIT):
        raise TypeError(
            f"{function_name}() on this heap can only be called in {_CALLERS[heap._backend]}; "
            f"from Python use {heap._FROM_PYTHON}"
        )
    return heap._handle
