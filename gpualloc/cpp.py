"""The same heap from CUDA C++. For CuPy, `gpualloc.cupy.raw_module` does the linking."""

import os
import re
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ._cpp import exports, header
from ._engine.kinds import kind_name
from ._heap.heap import Heap, require_gpu_heap
from ._memory.limits import OLDEST_CAPABILITY

__all__ = ["argument", "export"]


def argument(h: Heap) -> NDArray[Any]:
    """Make the `gpualloc_heap` that a CUDA C++ kernel takes by value.

    Like a pointer, the result is valid only until the heap is closed or collected, so call this at
    each launch.

    Args:
        h: A heap on the current GPU.

    Returns:
        A NumPy array of one record, which CuPy passes to a kernel as it is.

    Raises:
        TypeError: `h` is not a heap on a GPU.
        ValueError: The heap is not on the current GPU.
        HeapClosedError: The heap has been closed.
    """
    require_gpu_heap(h, "argument")
    return exports.as_struct(h)


def export(
    folder: str | os.PathLike[str],
    *,
    strategy: str = "scatter",
    debug: bool = False,
    fixed: bool = False,
) -> list[Path]:
    """Write the heap's functions as files for a CUDA C++ program. No GPU is needed for this.

    The files serve any heap that this version of gpualloc makes with the same `strategy` and
    `debug`, on any GPU that it supports. With another `strategy` or `debug`, each call returns 0
    and changes nothing, and `Heap.check()` raises `WrongHeapError`.

    Args:
        folder: Where to write. It is made if it is missing, and older files are overwritten.
        strategy: The heaps' strategy, "scatter" or "circular".
        debug: Whether the heaps are made with `debug=True`.
        fixed: Whether to leave out the code for heaps that grow, which then count as another kind.

    Returns:
        The paths of gpualloc.h, gpualloc.ptx and gpualloc.ltoir. The last two hold the same code,
        so link one of them: gpualloc.ltoir is for link-time optimisation, and needs a linker at
        least as new as the installed NVVM.

    Raises:
        ValueError: `strategy` is unknown.
        OSError: The files cannot be written.
        GpuAllocError: The NVVM library is missing, or the simulator is on.
    """
    name = kind_name(strategy, debug, grows=strategy == "scatter" and not fixed)
    Path(folder).mkdir(parents=True, exist_ok=True)
    files = {
        Path(folder, header.NAME): header.header(name).encode(),
        Path(folder, "gpualloc.ptx"): _for_any_toolkit(
            exports.code(name, OLDEST_CAPABILITY, False)
        ),
        Path(folder, "gpualloc.ltoir"): exports.code(name, OLDEST_CAPABILITY, True),
    }
    for path, data in files.items():
        path.write_bytes(data)
    return list(files)


def _for_any_toolkit(ptx: bytes) -> bytes:
    """NVVM claims its own version of PTX, which an older toolkit refuses. CUDA 12.0's is enough."""
    return re.sub(rb"\.version \S+", b".version 8.0", ptx, count=1)
