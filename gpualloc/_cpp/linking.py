"""Compiling CUDA C++ with NVRTC, and linking it with the exported functions."""

import tempfile
from pathlib import Path
from typing import Any

from cuda import pathfinder
from cuda.core import Linker, LinkerOptions, ObjectCode, Program, ProgramOptions

from .._base.errors import GpuAllocError
from .._compiler.link.c_abi import Capability
from . import exports, header


def link(source: str, heap_kind: str, capability: Capability, lto: bool, **options: Any) -> bytes:
    """A cubin. `options` are those of `cuda.core.ProgramOptions`."""
    arch = "sm_{}{}".format(*capability)
    given = options.pop("include_path", [])
    folders = [given] if isinstance(given, str | Path) else [*given]
    folders += filter(None, map(pathfinder.find_nvidia_header_directory, ("cudart", "cccl")))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, header.NAME).write_text(header.header(heap_kind))
        settings = ProgramOptions(
            arch=arch,
            include_path=[folder, *map(str, folders)],
            relocatable_device_code=True,
            link_time_optimization=lto or None,
            **options,
        )
        try:
            own = Program(source, "c++", settings).compile("ltoir" if lto else "cubin")
        except Exception as error:  # cuda.core does not export its own
            raise GpuAllocError(f"the CUDA C++ source does not compile: {error}") from None
    code = exports.code(heap_kind, capability, lto)
    heap_functions = ObjectCode.from_ltoir(code) if lto else ObjectCode.from_ptx(code)
    linking = LinkerOptions(
        arch=arch,
        link_time_optimization=lto or None,
        max_register_count=settings.max_register_count,
    )
    return bytes(Linker(own, heap_functions, options=linking).link("cubin").code)
