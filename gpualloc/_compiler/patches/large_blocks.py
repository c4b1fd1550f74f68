"""Lets a kernel that uses gpualloc be launched with as large a block as any other.

A block's threads share a GPU's registers. A kernel that needs too many for the block that it is
given is linked again with fewer. Smaller blocks never cause that, so they lose no speed.
"""

import math
from collections.abc import Callable
from typing import Any

from numba.cuda import dispatcher

from ..._base.errors import GpuAllocError
from ..._base.sizes import round_up
from ..link.gpu_units import Library
from .table import wrap

_REGISTERS, _MOST_THREADS = 1 << 16, 1024
_ALWAYS_FITS = 256
_THREADS_AT_ONCE, _REGISTERS_AT_ONCE = 128, 8
"""The steps in which a GPU hands registers out."""


def too_large(largest: int) -> GpuAllocError:
    return GpuAllocError(
        f"the kernel needs so many registers that a block can have at most {largest} threads; "
        "launch smaller blocks, or compile it with max_registers=64"
    )


def _launch(
    launch: Callable[..., None],
    kernel: Any,
    args: Any,
    griddim: Any,
    blockdim: Any,
    *rest: Any,
    **named: Any,
) -> None:
    threads, library = math.prod(blockdim), kernel._codelibrary
    is_in_doubt = _ALWAYS_FITS < threads <= _MOST_THREADS and isinstance(library, Library)
    if is_in_doubt and library.uses_units and threads > kernel.max_threads_per_block:
        served = round_up(threads, _THREADS_AT_ONCE)
        library.link_again(_REGISTERS // served & -_REGISTERS_AT_ONCE)
        if threads > kernel.max_threads_per_block:
            raise too_large(kernel.max_threads_per_block)
    launch(kernel, args, griddim, blockdim, *rest, **named)


wrap(dispatcher._Kernel, "launch", _launch)
