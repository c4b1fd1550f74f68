"""The same heap from CUDA C++. For CuPy, `gpualloc.cupy.raw_module` does the linking."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ._host.heap import Heap, require_gpu_heap
from ._linked import exports, header
from ._linked.kinds import kind_name
from ._memory.driver import require_compatible_numpy
from ._memory.limits import OLDEST_CAPABILITY

__all__ = ["argument", "export"]


def argument(h: Heap) -> NDArray[Any]:
    """The `gpualloc_heap` that a C++ kernel takes by value, as a NumPy array of one record.

    CuPy passes it as it is. Like a pointer, it is valid until the heap is closed or collected,
    so call this at each launch.
    """
    require_gpu_heap(h, "argument")
    return exports.as_struct(h)


def export(
    folder: str | os.PathLike[str], *, strategy: str = "scatter", debug: bool = False
) -> list[Path]:
    """Write gpualloc.h, and its code as both gpualloc.ptx and gpualloc.ltoir. Returns the paths.

    They serve any heap that this version of gpualloc makes with the same `strategy` and
    `debug`, on any GPU that it supports. No GPU is needed to write them.
    """
    name = kind_name(strategy, debug)
    require_compatible_numpy()
    Path(folder).mkdir(parents=True, exist_ok=True)
    files = {
        Path(folder, header.NAME): header.header(name).encode(),
        Path(folder, "gpualloc.ptx"): exports.code(name, OLDEST_CAPABILITY, False),
        Path(folder, "gpualloc.ltoir"): exports.code(name, OLDEST_CAPABILITY, True),
    }
    for path, data in files.items():
        path.write_bytes(data)
    return list(files)
