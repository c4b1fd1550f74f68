"""Device functions as one piece of linkable code, with C's calling convention."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba.core import config, types
from numba.core.typing import signature

from .._base.errors import GpuAllocError
from .handle_type import unpack_handle, word_count
from .registry import define, numba_type

Capability = tuple[int, int]
Words = Any
"""The annotation of a parameter that is a `long long*` in C. Any other is a `long long`."""


def handle_reader(handle_class: type, first: int) -> Callable[[Words], Any]:
    """For compiled code, a function that reads the handle that starts at `words[first]`."""

    def handle_at(words: Words) -> Any:
        raise NotImplementedError("it is only ever compiled")

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        indices = range(first, first + word_count(handle_class))
        words = [builder.load(builder.gep(args[0], [ir.IntType(32)(k)])) for k in indices]
        return unpack_handle(context, builder, sig.return_type, words)

    define(handle_at, lambda context, words: signature(numba_type(handle_class), words), lower)
    return handle_at


@contextlib.contextmanager
def some_gpu(capability: Capability) -> Iterator[None]:
    """Numba asks the current GPU's capability as it types `min` and the like, even with no GPU."""
    from numba.cuda import dispatcher, is_available

    real = dispatcher.get_current_device
    if not is_available():
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    try:
        yield
    finally:
        dispatcher.get_current_device = real


def compile_for_c(
    functions: Mapping[str, Callable[..., int]], capability: Capability, lto: bool
) -> bytes:
    """LTO-IR or PTX that defines each function under its key, and needs nothing else."""
    if config.ENABLE_CUDASIM:
        raise GpuAllocError("code for a GPU cannot be made while NUMBA_ENABLE_CUDASIM=1 is set")
    from numba.cuda import compiler
    from numba.cuda.cudadrv import nvrtc, nvvm

    if not nvvm.is_available():
        raise GpuAllocError(
            "compiling for a GPU needs the NVVM library. Run: pip install 'gpualloc[cu13]'"
        )
    modules: dict[str, None] = {}
    for name, function in functions.items():
        arguments = tuple(
            types.CPointer(types.int64) if parameter.annotation is Words else types.int64
            for parameter in inspect.signature(function).parameters.values()
        )
        # `cuda.compile` gives a file for each function, and files of PTX cannot be joined.
        with some_gpu(capability):
            compiled = compiler.compile_cuda(
                function,
                types.int64,
                arguments,
                cc=capability,
                abi="c",
                abi_info={"abi_name": name},
            )
        if lto:  # as in Numba's kernels, where the handle then stays in the kernel's parameters
            compiled.library.get_function(name).attributes.add("alwaysinline")
        modules |= dict.fromkeys(map(str, compiled.library.modules))
    options = {"arch": nvrtc.get_arch_option(*capability), "opt": 3}
    code = bytes(nvvm.compile_ir(list(modules), **options, **({"gen-lto": None} if lto else {})))
    return code if lto else code.rstrip(b"\0")
