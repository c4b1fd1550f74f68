"""Units on the GPU, and the hook through which numba-cuda links them.

A unit is kept in two forms. Its LTO-IR goes to the linker, which inlines it as if it had been
compiled with the kernel. Without link-time optimisation, its NVVM IR is compiled with the kernel's.

A *rare* unit also has a third form, machine code. A kernel takes as many registers as its greediest
path needs, and a limit on a whole kernel would spill in the user's own loops. Compiled apart, the
rare path alone spills, and the linker has less to compile.
"""

import contextlib
import functools
import hashlib
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba_cuda
from cuda import pathfinder
from cuda.bindings import nvjitlink
from cuda.core import Linker, LinkerOptions, ObjectCode, Program, ProgramOptions
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.cuda import codegen, config, dispatcher, utils
from numba.cuda.cudadrv import driver, nvrtc, nvvm
from numba.cuda.descriptor import cuda_target

from ..._base.cache import cached
from ..._primitives.gpu import BARE_MASK, SOUND_MASK
from ..patches.table import replace, replaced
from . import units

Capability = tuple[int, int]
_CALL = re.compile(rf'call [^@\n]*@"({units.PREFIX}\w+)"')
_RARE_REGISTERS = 32
"""The most with which a GPU still runs all the threads that it can hold."""


def identify(*libraries: str) -> tuple[object, ...]:
    """For a key of the cache: the compilers, and these libraries of NVIDIA's."""
    compilers = *units.VERSIONS, numba_cuda.__version__, config.DEBUG_JIT
    return *compilers, *map(_fingerprint, ("nvvm", *libraries))


@functools.cache
def _fingerprint(library: str) -> tuple[int, str]:
    """NVVM does not tell its release. A library's first page holds its layout and its build id."""
    path = Path(pathfinder.load_nvidia_dynamic_lib(library).abs_path)
    with path.open("rb") as file:
        return path.stat().st_size, hashlib.sha256(file.read(4096)).hexdigest()


@functools.cache
def linker_clash() -> str:
    """If the linker refuses what NVVM compiles: why, and the cure."""

    def try_to_link() -> str:
        module = ir.Module()
        module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
        nvvm.add_ir_version(module)
        code = bytes(nvvm.compile_ir(str(module), arch="compute_75", **{"gen-lto": None}))
        options = LinkerOptions(arch="sm_75", link_time_optimization=True)
        try:
            Linker(ObjectCode.from_ltoir(code), options=options).link("cubin")
        except nvjitlink.nvJitLinkError:
            ptx = nvvm.compile_ir(str(module), arch="compute_75").decode()
            compiler, linker = re.findall(r"release (\d+)\.(\d+)", ptx)[0], nvjitlink.version()
            return _clash(tuple(map(int, compiler)), tuple(linker))
        return ""

    return cached(("link", identify("nvJitLink")), try_to_link) if driver._have_nvjitlink() else ""


def _clash(compiler: tuple[int, ...], linker: tuple[int, ...]) -> str:
    package = "nvidia-nvvm" if linker[0] >= 13 else "nvidia-cuda-nvcc-cu12"
    text = (
        "NVVM {}.{} is newer than the linker, nvJitLink {}.{}, so no kernel can be compiled. "
        "Installing PyTorch after gpualloc does that. Run: pip install '{}=={}.{}.*'"
    )
    return text.format(*compiler, *linker, package, *linker) if compiler > linker else ""


@contextlib.contextmanager
def own_code() -> Iterator[None]:
    """For compiling the package's code, which needs no GPU and holds no arrays."""
    with global_compiler_lock, utils.numba_target_override():
        was_too_late, card = Library.too_late_for_nrt, SimpleNamespace(compute_capability=(7, 5))
        try:  # Numba asks for the capability as it types `min` and the like, but does not use it.
            with replaced(dispatcher, "get_current_device", lambda: card):
                yield
        finally:
            Library.too_late_for_nrt = was_too_late


@functools.cache
def _calls(symbol: str) -> dict[str, int]:
    """It has its own entry, so that a link of LTO-IR need not read the NVVM IR."""
    return cached(("calls", symbol, identify()), lambda: _source(symbol)[1])


@functools.cache
def _source(symbol: str) -> tuple[list[str], dict[str, int]]:
    """A unit's modules as text, with its entry first, and its calls of other units."""

    def make() -> tuple[list[str], dict[str, int]]:
        define = getattr(units.function_of(symbol), "define_unit", units.define)  # as a shim does
        with own_code():
            entry, library, calls = define(cuda_target.target_context, symbol)
            entry.get_global(symbol).attributes.add("alwaysinline")
            library.add_ir_module(entry)
            library.finalize()
            # Numba's names hold a serial number, which another process gives to another function.
            return [text.replace('@"_ZN', f'@"{symbol}_ZN') for text in texts_of(library)], calls

    return cached(("NVVM IR", symbol, identify()), make)


def entry_text(symbol: str) -> str:
    return _source(symbol)[0][0]


def texts_of(library: Any) -> list[str]:
    """Its modules, without the repeats that Numba makes of a function that has many callers.

    Each comes after all its callers, since NVVM drops a function that nothing has called yet.
    """
    finished: dict[Any, None] = {}

    def visit(each: Any) -> None:
        if isinstance(each, codegen.CUDACodeLibrary) and each not in finished:
            for callee in each._linking_libraries:
                visit(callee)
            finished[each] = None

    visit(library)
    return [str(each._module) for each in reversed(finished)]


def calls_in(texts: Iterable[str]) -> dict[str, int]:
    return dict(Counter(symbol for text in texts for symbol in _CALL.findall(text)))


def _sites(calls: dict[str, int], ends: Container[str] = ()) -> Counter[str]:
    """How many calls of each unit there would be if all but `ends` were inlined."""
    sites: Counter[str] = Counter()

    def count(calls: dict[str, int], times: int) -> None:
        for symbol, n in calls.items():
            sites[symbol] += n * times
            if symbol not in ends:
                count(_calls(symbol), n * times)

    count(calls, 1)
    return sites


def _needed(calls: dict[str, int], apart: Container[str] = ()) -> dict[str, bool]:
    """The units that these calls need, each after a caller, and whether to inline them.

    Those that are `apart` bring their own copies of what they call.
    """
    return {
        symbol: symbol not in apart and n <= units.MAX_COPIES.get(units.function_of(symbol), n)
        for symbol, n in _sites(calls, apart).items()
    }


def _is_rare(symbol: str) -> bool:
    return units.function_of(symbol) in units.APART


def _modules(symbol: str, inline: bool, linkage: str) -> list[str]:
    entry, *others = _source(symbol)[0]
    entry = entry.replace("define ", f"define {linkage} ")
    return [entry if inline else entry.replace("alwaysinline", "noinline"), *others]


def with_units(texts: list[str], always_inline: bool = False) -> list[str]:
    """These modules, and those of the units that they need."""
    return texts + _callees(calls_in(texts), always_inline)


def _callees(calls: dict[str, int], always_inline: bool = False) -> list[str]:
    return [
        text
        for symbol, inline in _needed(calls).items()
        for text in _modules(symbol, inline or always_inline, "linkonce_odr")
    ]


@functools.cache
def ltoir(symbol: str, inline: bool, arch: str, fastmath: bool, opt: int) -> bytes:
    """The options are the kernel's own, or the linker would settle on the safer of the two."""

    def make() -> bytes:
        options = {"arch": arch, "fastmath": fastmath, "opt": opt, "gen-lto": None}
        return bytes(nvvm.compile_ir(_modules(symbol, inline, "external"), **options))

    return cached(("LTO-IR", symbol, inline, arch, fastmath, opt, identify()), make)


@functools.cache
def _machine_code(symbol: str, arch: str) -> bytes:
    """A rare unit with all that it calls, as a cubin that can be linked.

    Before CUDA 13.2 only NVRTC makes such a cubin, and it takes only C++. So the unit's PTX goes
    into an `asm` statement, which ends the function around it and then begins another.
    """

    def make() -> bytes:
        modules = _modules(symbol, False, "external") + _callees(_calls(symbol))
        ptx = nvvm.compile_ir(modules, arch=arch, opt=3).decode().rstrip("\0")
        functions = ptx.partition(".address_size 64")[2].replace(".weak ", "")
        text = f"ret; }} {functions} .func unused() {{"
        source = f'__device__ void {symbol}_holder() {{ asm volatile(R"({text})"); }}'
        options = ProgramOptions(
            arch=arch.replace("compute", "sm"),
            relocatable_device_code=True,
            max_register_count=_RARE_REGISTERS,
        )
        return bytes(Program(source, "c++", options).compile("cubin").code)

    return cached(("machine code", symbol, arch, identify("nvrtc")), make)


def _to_link_apart(calls: dict[str, int]) -> set[str]:
    """The rare units that are not inlined, or none if another unit is not inlined either.

    Beside machine code, such a unit would take over a hundred registers.
    """
    apart = {symbol for symbol, inline in _needed(calls).items() if _is_rare(symbol) and not inline}
    others_are_inlined = all(inline or s in apart for s, inline in _needed(calls, apart).items())
    return apart if others_are_inlined else set()


def can_link_apart(max_registers: int | None) -> bool:
    """The linker refuses machine code with more registers than the kernel, or newer than itself."""
    has_room = (max_registers or _RARE_REGISTERS) >= _RARE_REGISTERS
    return has_room and nvrtc._get_nvrtc_version() <= tuple(nvjitlink.version())


def to_link(
    calls: dict[str, int], arch: str, fastmath: bool, opt: int, may_be_apart: bool
) -> Iterator[tuple[str, bytes, bool]]:
    """For each unit that these calls need: its symbol, its code, and whether that is a cubin."""
    apart = _to_link_apart(calls) if may_be_apart else set()
    for symbol, inline in _needed(calls, apart).items():
        if symbol in apart:
            yield symbol, _machine_code(symbol, arch), True
        else:
            yield symbol, ltoir(symbol, inline, arch, fastmath, opt), False


def ptx_to_link(calls: dict[str, int], arch: str) -> bytes:
    """For a link with no optimisation: PTX that defines the units that these calls name."""

    def make() -> bytes:
        modules = [
            text
            for symbol, inline in _needed(calls).items()
            for text in _modules(symbol, inline, "external" if symbol in calls else "linkonce_odr")
        ]
        return bytes(nvvm.compile_ir(modules, arch=arch, opt=3)).rstrip(b"\0")

    return cached(("PTX", sorted(calls.items()), arch, identify()), make)


def architecture(capability: Capability) -> tuple[int, int, str]:
    """What Numba compiles a kernel for, on a GPU of this capability."""
    return *capability, "a" if capability >= (9, 0) else ""


def warm(symbol: str, capability: Capability) -> None:
    """Put in the cache all that a kernel with default options can need for this unit."""
    arch = nvrtc.get_arch_option(*architecture(capability))
    if _is_rare(symbol) and can_link_apart(None):
        _machine_code(symbol, arch)
    for inline in (True, False) if units.function_of(symbol) in units.MAX_COPIES else (True,):
        ltoir(symbol, inline, arch, False, 3)
    for other in _calls(symbol):
        warm(other, capability)


class ExtraModule(str):
    """NVVM IR in a kernel's `link`, which is compiled with the kernel and may call units."""


class Library(codegen.CUDACodeLibrary):  # type: ignore[misc]
    """numba-cuda's holder of a function's code, which also links the units that the code calls."""

    too_late_for_nrt = bool(cuda_target.target_context._registries)
    """Whether a function of the user's has been compiled while Numba's runtime was off."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._extra: list[str] = []
        self._ptx_cache: dict[Capability, str]
        self._cubin_cache: dict[Capability, Any]
        self._cufunc_cache: dict[int, Any]
        self._max_registers: int | None
        self._llvm_strs: list[str] | None
        Library.too_late_for_nrt |= not getattr(config, "CUDA_ENABLE_NRT", False)

    @property
    def llvm_strs(self) -> list[str]:
        if self._llvm_strs is None:
            texts = texts_of(self) + self._extra
            if calls_in(texts):
                texts = [text.replace(f'"{BARE_MASK}"', f'"{SOUND_MASK}"') for text in texts]
            if not self._lto:
                texts = with_units(texts)
            if "g" in self._nvvm_options:  # each module is then compiled alone
                texts = [text.replace("define linkonce_odr", "define weak_odr") for text in texts]
            self._llvm_strs = texts
        return self._llvm_strs

    @functools.cached_property
    def uses_units(self) -> bool:
        return any(units.PREFIX in text for text in self.llvm_strs)

    def link_again(self, max_registers: int) -> None:
        """The code that is loaded stays so, for the launches and graphs that have it."""
        self._max_registers, self._cubin_cache, self._cufunc_cache = max_registers, {}, {}

    def add_linking_file(self, code: Any) -> None:
        if isinstance(code, ExtraModule):
            self._extra.append(code)
            self._llvm_strs, self._ptx_cache = None, {}
        else:
            super().add_linking_file(code)

    def _link_all(self, linker: Any, cc: Any, ignore_nonlto: bool = False) -> None:
        super()._link_all(linker, cc, ignore_nonlto)
        if not self._lto:
            return
        fastmath, opt = self._nvvm_options.get("fastmath", False), self._nvvm_options.get("opt", 3)
        may_be_apart = not ignore_nonlto and can_link_apart(self._max_registers)
        options = nvrtc.get_arch_option(*cc), fastmath, opt
        for symbol, code, is_cubin in to_link(calls_in(self.llvm_strs), *options, may_be_apart):
            (linker.add_cubin if is_cubin else linker.add_ltoir)(code, symbol)

    def _reduce_class(self) -> type:
        """With `cache=True`, a kernel that does not use gpualloc must not need it to load."""
        return Library if self.uses_units else codegen.CUDACodeLibrary


replace(codegen.JITCUDACodegen, "_library_class", Library)
