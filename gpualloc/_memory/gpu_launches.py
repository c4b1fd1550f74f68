"""Waiting for the GPU on behalf of a launcher that holds Python's interpreter lock.

A launch waits for running kernels when it has to load its code, and when its stream's queue is
full. If one of those kernels is itself waiting for a heap to grow, the thread that grows heaps
needs the lock. The driver calls here release it, and leave the launcher nothing to wait for.
They report no errors, because the launcher meets the same ones next.
"""

from collections import Counter
from typing import Any

from cuda.bindings import driver

from . import capture, serving
from .driver import stream_handle

_LAUNCHES_BETWEEN_WAITS = 128
"""A stream's queue holds about a thousand, which leaves room for other libraries' launches."""
_launches = Counter[int]()


def load_kernel(library: int, name: str) -> None:
    """Load a kernel's code now, which CUDA would put off until its first launch."""
    _, kernel = driver.cuLibraryGetKernel(driver.CUlibrary(library), name.encode())
    driver.cuKernelGetFunction(kernel)


def keep_queue_short(stream: Any) -> None:
    """Call this after each launch. While a growing heap is open, it now and then waits."""
    if not serving.is_needed():
        return
    handle = 0 if stream is None else stream_handle(stream)
    _launches[handle] += 1
    if _launches[handle] >= _LAUNCHES_BETWEEN_WAITS:
        del _launches[handle]
        if not (capture.is_capturing(handle) or capture.sees_a_capture()):
            restore = capture.relax()
            try:
                driver.cuStreamSynchronize(handle)
            finally:
                restore()
