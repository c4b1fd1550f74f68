"""Device functions as one piece of linkable code, with C's calling convention."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from llvmlite import ir
from numba.core import config, types
from numba.core.typing import signature

from ..._base.cache import cached
from ..._base.errors import GpuAllocError
from ..runtime import has_nvvm, linker_clash
from .registry import define
from .signatures import numba_type, unpack, word_count

Capability = tuple[int, int]
Words = Any
"""The annotation of a parameter that is a `long long*` in C. Any other is a `long long`."""


def handle_reader(handle_class: type, first: int) -> Callable[[Words], Any]:
    """For compiled code, a function that reads the handle that starts at `words[first]`."""

    def handle_at(words: Words) -> Any:
        raise NotImplementedError("it is only ever compiled")

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        indices = range(first, first + word_count(sig.return_type))
        words = [builder.load(builder.gep(args[0], [ir.IntType(32)(k)])) for k in indices]
        return unpack(builder, sig.return_type, words)

    define(handle_at, lambda context, words: signature(numba_type(handle_class), words), lower)
    return handle_at


def require_gpu_compiler() -> None:
    if config.ENABLE_CUDASIM:
        raise GpuAllocError("code for a GPU cannot be made while NUMBA_ENABLE_CUDASIM=1 is set")
    if not has_nvvm():
        raise GpuAllocError(
            "compiling for a GPU needs the NVVM library. Run: pip install 'gpualloc[cu13]'"
        )
    if clash := linker_clash():
        raise GpuAllocError(clash)


def compile_for_c(
    functions: Mapping[str, Callable[..., int]], capability: Capability, lto: bool
) -> bytes:
    """LTO-IR or PTX that defines each function under its key, and needs nothing else."""
    require_gpu_compiler()
    from numba.cuda import compiler
    from numba.cuda.cudadrv import nvrtc, nvvm

    from . import gpu_units

    def modules_of(name: str, function: Callable[..., int]) -> list[str]:
        arguments = tuple(
            types.CPointer(types.int64) if parameter.annotation is Words else types.int64
            for parameter in inspect.signature(function).parameters.values()
        )
        # `cuda.compile` gives a file for each function, and files of PTX cannot be joined.
        with gpu_units.own_code():
            abi = {"abi": "c", "abi_info": {"abi_name": name}}
            compiled = compiler.compile_cuda(function, types.int64, arguments, cc=capability, **abi)
        if lto:  # as in Numba's kernels, where the handle then stays in the kernel's parameters
            compiled.library.get_function(name).attributes.add("alwaysinline")
        return gpu_units.texts_of(compiled.library)

    def make() -> bytes:
        texts = dict.fromkeys(text for each in functions.items() for text in modules_of(*each))
        modules = gpu_units.with_units(list(texts), always_inline=True)
        options = {"arch": nvrtc.get_arch_option(*capability), "opt": 3}
        code = bytes(nvvm.compile_ir(modules, **options, **({"gen-lto": None} if lto else {})))
        return code if lto else code.rstrip(b"\0")

    return cached(("for C", *functions, capability, lto, gpu_units.identify()), make)
