"""Taking the place of the `malloc` and `free` that numba-cuda's runtime (NRT) calls.

A kernel is linked with NRT's own source, in which those two are renamed. Linking functions
named `malloc` and `free` is no way: without LTO the call then jumps to an invalid address.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.core import types
from numba.core.typing import signature
from numba.cuda.extending import intrinsic

from ..._base.cache import cached
from ..._base.errors import GpuAllocError
from ..patches.table import replace
from ..values.bulk import lower_fill
from ..values.handles import KernelArgument
from . import units
from .signatures import Function, signature_of, unpack

_NAME, _MALLOC, _FREE = "gpualloc_nrt", "gpualloc_nrt_malloc", "gpualloc_nrt_free"
# An array belongs to one thread. Counting its references for the whole device would fence
# at each count.
_PREAMBLE = f"""
#include <cuda/atomic>
extern "C" __device__ long long {_MALLOC}(long long nbytes);
extern "C" __device__ long long {_FREE}(long long address);
// Every place where an array may die would otherwise get a copy.
static __device__ __noinline__ void free_once(void* p) {{ {_FREE}((long long) p); }}
#define malloc(nbytes) ((void*) {_MALLOC}(nbytes))
#define free(p) free_once(p)
#include "memsys.cuh"
#define thread_scope_device thread_scope_thread
"""


def enable() -> None:
    """Turn NRT on for the process, while that is still safe."""
    from numba.cuda import config
    from numba.cuda.memory_management import nrt  # noqa: F401 - it reads the environment
    from numba.cuda.np import arrayobj

    from .gpu_units import Library

    if not config.CUDA_ENABLE_NRT and Library.too_late_for_nrt:
        # Numba would reuse functions that count no references, and free arrays still in use.
        raise GpuAllocError(
            "heap_jit needs Numba's runtime, but a kernel has already been compiled without it. "
            "Call heap_jit before the first launch, or set NUMBA_CUDA_ENABLE_NRT=1"
        )
    replace(config, "CUDA_ENABLE_NRT", True)
    replace(arrayobj, "_zero_fill_array_method", _zero_fill)


@intrinsic  # type: ignore[untyped-decorator]
def _zero_fill(_: Any, kind: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
        array = context.make_array(kind)(context, builder, args[0])
        start = builder.ptrtoint(array.data, array.nitems.type)
        nbytes = builder.mul(array.itemsize, array.nitems)
        zero = context.get_constant(types.int32, 0)
        return lower_fill(context, builder, None, (start, nbytes, zero))

    return signature(types.none, kind), lower


def jit(
    kernel: Callable[..., None],
    heap: KernelArgument,
    malloc: Callable[..., int],
    free: Callable[..., None],
    options: dict[str, Any],
) -> Any:
    """As `cuda.jit`, with NRT's allocations sent to two device functions."""
    if heap._backend == "simulator":  # where NumPy itself runs
        return cuda.jit(kernel, **options)
    heap._require_usable()
    lto = cuda.jit(kernel, **options).targetoptions["lto"]
    runtime = runtime_code(tuple(cuda.get_current_device().compute_capability), lto)
    link = _Links([*options.get("link", ()), runtime, _calls_on(heap, malloc, free)])
    extensions = [*options.get("extensions", ()), _LaunchCheck(heap)]
    return cuda.jit(kernel, **options | {"link": link, "extensions": extensions})


class _Links(list[Any]):
    """Numba appends its own NRT to a kernel's links, and here that is declined."""

    def append(self, code: Any) -> None:
        if getattr(code, "name", None) != "nrt.cu":
            super().append(code)


class _LaunchCheck:
    """Keeps the heap alive with its kernel, and refuses a launch once it has been closed."""

    def __init__(self, heap: KernelArgument) -> None:
        self._heap = heap

    def prepare_args(self, kind: Any, value: Any, **_: Any) -> tuple[Any, Any]:
        self._heap._require_usable()
        return kind, value


def runtime_code(capability: tuple[int, int], lto: bool) -> Any:
    """NRT over the two renamed functions, to link. It is the same for every heap."""
    from numba.cuda.cudadrv import nvrtc
    from numba.cuda.memory_management.nrt import NRT_LIBRARY

    from . import gpu_units

    def make() -> bytes:
        source = NRT_LIBRARY.data.replace('#include "memsys.cuh"', "")  # it has no include guard
        architecture = gpu_units.architecture(capability)
        return bytes(nvrtc.compile(_PREAMBLE + source, _NAME, architecture, ltoir=lto)[0].code)

    code = cached(("NRT", capability, lto, gpu_units.identify("nvrtc")), make)
    return (cuda.LTOIR if lto else cuda.PTXSource)(code, _NAME, nrt=True)


def _calls_on(heap: KernelArgument, malloc: Function, free: Function) -> Any:
    """The two renamed functions, to link, with the heap's handle compiled in."""
    from numba.cuda.descriptor import cuda_target

    from .gpu_units import ExtraModule

    module, word = cuda_target.target_context.create_module(_NAME), ir.IntType(64)
    for name, work in ((_MALLOC, malloc), (_FREE, free)):
        function = units.version_of(work, heap._kind)
        entry = ir.Function(module, ir.FunctionType(word, [word]), name)
        builder = ir.IRBuilder(entry.append_basic_block())
        handle = unpack(builder, signature_of(function).args[0], list(map(word, heap._words)))
        result = builder.call(units.declare(module, function), [handle, *entry.args])
        builder.ret(result if work is malloc else word(0))
    return ExtraModule(module)
