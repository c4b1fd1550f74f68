"""Compiling kernels for a GPU that is not there, by the route that a launch takes."""

import contextlib
import re
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from cuda.core import LinkerOptions
from numba import cuda, types

from gpualloc import Dict, Heap, Ragged
from gpualloc._compiler.declare.types import container_type
from gpualloc._compiler.link.signatures import numba_type
from gpualloc._compiler.link.units import APART, GENERIC, SYMBOLS
from gpualloc._compiler.values.handles import heap_type
from gpualloc._containers.collect.books import Job

_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00....(.)\0\0\0", re.DOTALL)
"""A cubin's note of a function's registers. The linker's log leaves out those of its callees."""


def gpu_heap_type(strategy="scatter", **options):
    options |= {"max_size": "2MiB"} if strategy == "growing" else {"strategy": strategy}
    with Heap("1MiB", backend="cpu", **options) as h:
        return heap_type("cuda", h._kind, len(h._words))


def ragged_type(heap, element):
    return container_type(Ragged._declaration, heap, element)


def dict_type(heap, key, value):
    with Dict(Heap("1MiB", backend="cpu"), key, value) as d:
        return container_type(Dict._declaration, heap, *d._numba_type_.columns)


@dataclass
class Compiled:
    cubin: bytes
    registers: int
    spilled_bytes: int
    stack_bytes: int
    shared_bytes: int
    library: object


def _verbose(**options):
    return LinkerOptions(**options, ptxas_options="-v")


@contextlib.contextmanager
def device(capability):
    """A context in which Numba takes there to be such a GPU."""
    card = SimpleNamespace(compute_capability=capability)
    context = SimpleNamespace(device=card)
    with (
        mock.patch("numba.cuda.dispatcher.get_current_device", return_value=card),
        mock.patch("numba.cuda.get_current_device", return_value=card),
        mock.patch("numba.cuda.cudadrv.devices.get_context", return_value=context),
        mock.patch("numba.cuda.cudadrv.driver.LinkerOptions", _verbose),
    ):
        yield


def _library(kernel, signature):
    from numba.cuda.dispatcher import _Kernel  # which the simulator lacks

    arguments = getattr(signature, "args", signature)
    return _Kernel(kernel.py_func, arguments, **kernel.targetoptions).library


def nameless_ptx(function, signature):
    """Mangled names hold a serial number, which differs from one compile to the next."""
    with device((9, 0)):
        ptx, _ = cuda.compile_ptx(function, signature, cc=(9, 0))
    return re.sub(r"\w*_ZN\w+", "name", ptx)


def linked_ptx(kernel, signature):
    """What a dispatcher would load, with all that it links, as PTX."""
    with device((9, 0)):
        return _library(kernel, signature).get_lto_ptx()


def compile_kernel(function, signature, capability=(9, 0), **options):
    """`options` are those of `cuda.jit`."""
    with device(capability):
        library = _library(cuda.jit(function, **options), signature)
        cubin = bytes(library.get_cubin().code)
    (log,) = library._linkerinfo_cache.values()

    # Beside machine code, the log also has copies of inlined units, which the linker then drops.
    if any(
        name.encode() in cubin and name not in log
        for name in map(SYMBOLS.get, APART - GENERIC.keys())
    ):
        log = re.sub(r"properties for gpualloc_unit.*\n.*", "", log)

    def largest(pattern):
        return max(int(number) for number in re.findall(pattern, log))

    return Compiled(
        cubin,
        registers=registers_in(cubin),
        spilled_bytes=largest(r"(\d+) bytes spill"),
        stack_bytes=largest(r"(\d+) bytes stack frame"),
        shared_bytes=max(map(int, ["0", *re.findall(r"(\d+) bytes smem", log)])),
        library=library,
    )


def compile_collector(collector, heap, arguments, capability=(9, 0)):
    """The kernel that runs its rows."""
    with device(capability):
        kernel = collector._kernel.for_gpu
    signature = heap, numba_type(Job), types.Tuple(arguments)
    return compile_kernel(kernel.py_func, signature, capability)


def compile_under_mlir(kernel, signature, capability=(9, 0)):
    """The cubin of one of numba-cuda-mlir's dispatchers. The signature is in Numba's own types."""
    from gpualloc._compiler.mlir.translation import translated

    context = SimpleNamespace(device=SimpleNamespace(compute_capability=capability))
    getter = "numba_cuda_mlir.numba_cuda.cudadrv.devices.get_context"
    with mock.patch(getter, return_value=context):
        return bytes(kernel.compile(tuple(map(translated, signature))).metadata["cubin"])


def registers_in(cubin):
    return max(count[0] for count in _REGISTER_COUNT.findall(cubin))
