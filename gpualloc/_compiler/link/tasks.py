"""Tasks: the package's own kernels, which run one device function for each index.

They are compiled without Numba's dispatchers, so their machine code comes straight from the
cache and a launch takes a few microseconds. Arguments are passed as 64-bit words.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from ..._base.cache import cached
from ..._base.interrupts import uninterrupted
from ..._primitives import gpu
from ..._primitives.instruction import F
from ..values.handles import KernelArgument
from . import cpu_units, units
from .registry import define_typed, target_of
from .signatures import Function, signature_of, unpack, word_count

THREADS_PER_BLOCK = 256
Argument = int | tuple[int, ...] | KernelArgument
TASKS: list[Function] = []
MOST_REGISTERS: dict[Function, int] = {}
"""For the tasks whose rare paths would else leave a GPU too few warps to hide its loads."""
_I64 = ir.IntType(64)


def task(function: F) -> F:
    """Mark a device function that the host runs, in one of two forms.

    `Access.each` runs `function(i, *arguments)`, where an argument is an integer, a handle, or a
    named tuple of `int`.
    `Access.map` runs `function(handle, value)` and replaces each value with its result.
    """
    TASKS.append(function)
    return function


def flatten(arguments: Iterable[Argument], words: list[int]) -> str:
    """Add the arguments to `words`. Returns the kind of the heap among them, if there is one."""
    kind = ""
    for argument in arguments:
        if type(argument) is int:
            words.append(argument)
        elif isinstance(argument, tuple):
            words += argument
        elif isinstance(argument, KernelArgument):
            words += argument._words
            kind = kind or argument._kind
        else:
            words.append(int(argument))
    return kind


def _maps(function: Function) -> bool:
    return bool(signature_of(function).return_type != types.none)


def _passed(function: Function) -> list[Any]:
    """The types of what the host passes. To a map it passes a handle and the values' address."""
    return list(signature_of(function).args[0 if _maps(function) else 1 :])


def _word_total(function: Function) -> int:
    return sum(map(word_count, _passed(function)))


def _emit_step(builder: Any, function: Function, i: Any, words: list[Any]) -> None:
    values, unit = [], units.declare(builder.module, function)
    for kind in _passed(function):
        values.append(unpack(builder, kind, words))
        words = words[word_count(kind) :]
    if _maps(function):
        place = builder.gep(builder.inttoptr(values[1], _I64.as_pointer()), [i])
        builder.store(builder.call(unit, [values[0], builder.load(place)]), place)
    else:
        builder.call(unit, [i, *values])


def _name(function: Function) -> str:
    return units.SYMBOLS[function].replace(units.PREFIX, "gpualloc_task_")


@functools.cache
def for_cpu(function: Function) -> Callable[[int, int, Any], None]:
    """A C function (first index, last index + 1, array of words), which releases the GIL."""
    name = _name(function)

    def define(context: Any) -> units.Definition:
        library = context.codegen().create_library(name)
        module, kind = library.create_ir_module(name), [_I64, _I64, _I64.as_pointer()]
        entry = ir.Function(module, ir.FunctionType(ir.VoidType(), kind), name)
        builder, (start, stop, array) = ir.IRBuilder(entry.append_basic_block()), entry.args
        words = [builder.load(builder.gep(array, [_I64(k)])) for k in range(_word_total(function))]
        with cgutils.for_range_slice(builder, start, stop, _I64(1)) as (i, _):
            _emit_step(builder, function, i, words)
        builder.ret_void()
        library.add_linking_library(cpu_units.load(units.SYMBOLS[function]))
        return units.Definition(module, library, {units.SYMBOLS[function]: 1})

    address = uninterrupted(
        lambda: cpu_units.library_of(name, define).get_pointer_to_function(name)
    )
    return ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)(address)


def for_gpu(function: Function, capability: tuple[int, int]) -> tuple[bytes, str]:
    """A cubin and its kernel's name. The kernel takes the number of indices, then the words."""
    from numba.cuda.cudadrv import driver, nvvm
    from numba.cuda.descriptor import cuda_target

    from . import gpu_units

    name, lto = _name(function), bool(driver._have_nvjitlink())

    @gpu_units.own_code()
    def make() -> bytes:
        options = {"entry_name": name, "lto": lto, "nvvm_options": {"opt": 3}}
        options["max_registers"] = MOST_REGISTERS.get(function)
        library = cuda_target.target_context.codegen().create_library(name, **options)
        kind = ir.FunctionType(ir.VoidType(), [_I64] * (1 + _word_total(function)))
        entry = ir.Function(library.create_ir_module(name), kind, name)
        builder, (n, *words) = ir.IRBuilder(entry.append_basic_block()), entry.args
        i = gpu.index_along_x(builder)
        with builder.if_then(builder.icmp_signed("<", i, n)):
            _emit_step(builder, function, i, words)
        builder.ret_void()
        nvvm.set_cuda_kernel(entry)
        library.add_ir_module(entry.module)
        library.finalize()
        return bytes(library.get_cubin(gpu_units.architecture(capability)).code)

    compilers = gpu_units.identify("nvJitLink") if lto else gpu_units.identify()
    return cached(("cubin", name, capability, compilers, MOST_REGISTERS.get(function)), make), name


def room_of(nbytes: int, threads: int = THREADS_PER_BLOCK) -> Callable[[], int]:
    """A function that gives the address of its warp's room, until the caller returns.

    `threads` is the size of the kernel's blocks, and `nbytes` is a multiple of 16.
    """
    own = threading.local()

    def room() -> int:
        own.words = getattr(own, "words", None) or (ctypes.c_int64 * (nbytes // 8))()
        return ctypes.addressof(own.words)

    define_typed(room, lambda context, b, *_: target_of(context).new_room(b, nbytes, threads))
    return room
