"""Compiling kernels for a GPU that is not there, by the route that a launch takes."""

import re
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda

from gpualloc import Heap
from gpualloc._compiler.handle_type import heap_type


def gpu_heap_type(**options):
    with Heap("1MiB", backend="cpu", **options) as h:
        return heap_type("cuda", h._kind, len(h._words))


@dataclass
class Compiled:
    cubin: bytes
    registers: int
    spilled_bytes: int
    stack_bytes: int


def device(capability):
    """A context in which Numba takes there to be such a GPU."""
    pretended = SimpleNamespace(compute_capability=capability)
    return mock.patch("numba.cuda.dispatcher.get_current_device", return_value=pretended)


def _compile(function, signature, capability, output, **options):
    with device(capability):
        return cuda.compile_all(
            function, signature, cc=capability, device=False, abi="numba", output=output, **options
        )[0]


def compile_for_a_debugger(function, signature):
    """A kernel with debug information is linked from PTX, a module for each function."""
    modules = _compile(function, signature, (9, 0), "ptx", debug=True, opt=False)
    objects = [ObjectCode.from_ptx(module.encode()) for module in modules]
    return bytes(Linker(*objects, options=LinkerOptions(arch="sm_90a")).link("cubin").code)


def nameless_ptx(function, signature):
    """Mangled names hold a serial number, which differs from one compile to the next."""
    (module,) = _compile(function, signature, (9, 0), "ptx")
    return re.sub(r"_ZN\w+", "name", module)


def linked_ptx(kernel, signature):
    """What a dispatcher would load, with all that it links, as PTX."""
    from numba.cuda.codegen import CUDACodeLibrary
    from numba.cuda.dispatcher import _Kernel

    with device((9, 0)), mock.patch.object(CUDACodeLibrary, "_ensure_cc", return_value=(9, 0, "a")):
        library = _Kernel(kernel.py_func, signature, **kernel.targetoptions).library
        codes = [library.get_ltoir()]
    for linked in library._linking_files:
        is_source = linked.kind == "cu"
        codes += [_compile_source(linked) if is_source else linked.data]
    options = LinkerOptions(arch="sm_90a", link_time_optimization=True, ptx=True)
    return bytes(
        Linker(*map(ObjectCode.from_ltoir, codes), options=options).link("ptx").code
    ).decode()


def _compile_source(source):
    from numba.cuda.cudadrv import nvrtc

    return nvrtc.compile(source.data, source.name, (9, 0), ltoir=True)[0].code


def compile_kernel(function, signature, capability=(9, 0), **options):
    (code,) = _compile(function, signature, capability, "ltoir", **options)
    architecture = "sm_{}{}".format(*capability) + ("a" if capability == (9, 0) else "")
    linking = LinkerOptions(arch=architecture, link_time_optimization=True, ptxas_options="-v")
    linker = Linker(ObjectCode.from_ltoir(code), options=linking)
    cubin = bytes(linker.link("cubin").code)
    log = linker.get_info_log()

    def largest(pattern):
        return max(int(number) for number in re.findall(pattern, log))

    return Compiled(
        cubin,
        registers=largest(r"Used (\d+) registers"),
        spilled_bytes=largest(r"(\d+) bytes spill"),
        stack_bytes=largest(r"(\d+) bytes stack frame"),
    )
