"""Scratch memory for work that nobody waits for.

One stream's work runs in order, so its calls can all use the same memory. A graph can be replayed
on any stream, so it has its own, which it keeps until it is destroyed.
"""

import ctypes
from typing import Any

from cuda.bindings import driver

from .driver import checked
from .gpu_results import Loan, Results

_MOST_QUEUES = 32
_LIBC = ctypes.CDLL(None)
_LIBC.calloc.restype, _LIBC.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
_SET_FLAG = ctypes.cast(_LIBC.time, ctypes.c_void_p).value
"""The driver calls this from any thread, also after Python has ended. It stores a nonzero word."""
_kept_for_graphs: dict[int, object] = {}
"""By the address of a flag, which is set when the graph has gone."""


def keep_with_graph(stream: int, kept: object) -> None:
    """Keep an object for as long as the graph that a stream is capturing."""
    graph, flag = checked(driver.cuStreamGetCaptureInfo(stream))[2], _LIBC.calloc(1, 8)
    _kept_for_graphs[flag] = kept
    no_sync = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
    owner = checked(driver.cuUserObjectCreate(flag, driver.CUhostFn(_SET_FLAG), 1, no_sync))
    move = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
    checked(driver.cuGraphRetainUserObject(graph, owner, 1, move))


def forget_destroyed_graphs() -> None:
    for flag in list(_kept_for_graphs):
        if ctypes.c_int64.from_address(flag).value and _kept_for_graphs.pop(flag, None):
            _LIBC.free(flag)


class Queues:
    """A loan that is dropped here is not used again until all earlier work has ended."""

    def __init__(self, results: Results) -> None:
        self._results, self._loans = results, dict[Any, dict[int, Loan]]()

    def take(self, stream: int, is_captured: bool, number: int, nbytes: int) -> Loan:
        """For a call's request of this number."""
        if is_captured:
            key: Any = stream, int(checked(driver.cuStreamGetCaptureInfo(stream))[1])
        else:
            key = int(checked(driver.cuStreamGetId(stream)))
        if (loans := self._loans.get(key)) is None:
            forget_destroyed_graphs()
            if len(self._loans) >= _MOST_QUEUES:
                del self._loans[next(iter(self._loans))]
            loans = self._loans[key] = {}
        if number not in loans or loans[number].size < nbytes:
            loan = self._results.take(nbytes)
            if is_captured:
                keep_with_graph(stream, loan)
            loans[number] = loan
        return loans[number]

    def drop(self) -> None:
        self._loans.clear()
        forget_destroyed_graphs()
