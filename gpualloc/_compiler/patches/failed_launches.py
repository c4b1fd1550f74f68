"""Keeps a simulated launch from raising while its threads still use a heap.

After an exception in one thread, or Ctrl-C, Numba's simulator leaves the others running. They would
go on writing to memory that the caller then frees or resets.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from numba.cuda.simulator.kernel import BlockManager

from ..._primitives.simulator import has_used_a_heap
from .table import wrap


def _run(run: Callable[..., None], block: Any, *args: Any) -> None:
    try:
        run(block, *args)
    except BaseException:
        threads: list[Any] = [t for t in threading.enumerate() if vars(t).get("_manager") is block]
        for thread in threads:
            thread.abort = True
            thread.syncthreads_event.set()
        # Not `join`: Ctrl-C during Numba's polling can mark a thread that still runs as ended.
        while any(map(has_used_a_heap, set(threads).intersection(threading.enumerate()))):
            time.sleep(0.001)
        raise


wrap(BlockManager, "run", _run)
