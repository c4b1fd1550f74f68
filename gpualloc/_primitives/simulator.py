"""What gpualloc needs to know of Numba's CUDA simulator, which runs each thread as a Python one."""

import inspect
import math
import threading
from typing import Any

_own = threading.local()


def in_simulated_kernel() -> bool:
    return hasattr(threading.current_thread(), "blockIdx")


def thread_number() -> int:
    """The simulated thread's flat index in its grid."""
    thread: Any = threading.current_thread()
    grid, block = thread._manager._grid_dim, thread._manager._block_dim
    x, y, z = thread.blockIdx
    return int((x + grid[0] * (y + grid[1] * z)) * math.prod(block) + thread.thread_id)


def stop_if_launch_failed() -> None:
    """Call it before each use of a heap. A failed launch waits for the threads that got past it."""
    thread: Any = threading.current_thread()
    thread.gpualloc_used_a_heap = True
    if thread.abort:
        raise RuntimeError("the launch has failed in another thread, or was interrupted")


def has_used_a_heap(thread: threading.Thread) -> bool:
    return hasattr(thread, "gpualloc_used_a_heap")


def keep_for_this_thread(kept: object) -> None:
    """Keep an object until the simulated thread ends."""
    vars(_own)[str(id(kept))] = kept


def require_argument(heap: object) -> None:
    """Refuse a heap that the running kernel was not given, as the compilers do."""
    frame, launch_arguments = inspect.currentframe(), None
    while frame is not None:
        if frame.f_code.co_name == "target" and "simulator" in frame.f_code.co_filename:
            launch_arguments = tuple(frame.f_locals["args"])
        frame = frame.f_back
    if launch_arguments is not None and not _holds(launch_arguments, heap):
        raise TypeError(
            f"a {type(heap).__name__} cannot be captured as a global or closure variable; "
            "pass it as an argument"
        )


def _holds(value: object, heap: object) -> bool:
    return value is heap or (isinstance(value, tuple) and any(_holds(v, heap) for v in value))
