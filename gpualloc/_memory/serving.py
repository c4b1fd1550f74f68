"""The thread that answers a growing heap's kernels.

It runs a native function and is unknown to Python, so nothing that Python does can delay it. It is
stopped for a fork, so that the child finds no heap half grown, and at exit, before the driver goes.
"""

import atexit
import ctypes
import os

from .._base.errors import GpuAllocError
from .._compiler.link.native import compiled, entry_of, native
from .._compiler.link.registry import device
from .._compiler.link.signatures import Function
from .._primitives.atomics import exchange_acq_rel, load_acquire, store_release
from .._primitives.foreign import pthread_create, pthread_join
from .._primitives.lanes import sleep
from .._primitives.words import load, store
from .words import Words

_LOCK, _THREAD, _IS_STOPPING, _ROUTINE, ARGUMENT, _BYTES = range(0, 48, 8)
_open: set["Server"] = set()
_has_exited = False


@device
def is_stopping(server: int) -> bool:
    """A routine is given `server`, and returns soon after this becomes true."""
    return load_acquire(server + _IS_STOPPING) != 0


@native
@device
def _set_running(server: int, is_wanted: int) -> int:
    """Returns an error's number, or 0."""
    while exchange_acq_rel(server + _LOCK, 1) != 0:
        sleep()
    error, routine = 0, load(server + _ROUTINE)
    if is_wanted != 0 and routine != 0 and load(server + _THREAD) == 0:
        store_release(server + _IS_STOPPING, 0)
        error = pthread_create(server + _THREAD, 0, routine, server)
    if is_wanted == 0 and load(server + _THREAD) != 0:
        store_release(server + _IS_STOPPING, 1)
        pthread_join(load(server + _THREAD), 0)
    if is_wanted == 0 or error != 0:
        store(server + _THREAD, 0)
    store_release(server + _LOCK, 0)
    return error


class Server:
    def __init__(self, survives_fork: bool) -> None:
        self._survives_fork, self._words = survives_fork, Words(_BYTES)

    def serve(self, routine: Function, argument: Words) -> None:
        """Run a native function until `close`. It finds the address of these words at ARGUMENT."""
        self._words.point(ARGUMENT, argument)
        self._words[_ROUTINE] = entry_of(routine)
        _open.add(self)
        self.ensure_running()

    def ensure_running(self) -> None:
        if self._words[_THREAD]:
            return
        if _has_exited:  # nothing will stop it again, so its words must never go
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if error := compiled(_set_running)(self._words.address, True):
            raise GpuAllocError(f"cannot start the thread that grows a heap: {os.strerror(error)}")

    def stop(self) -> None:
        """Until the next `ensure_running`."""
        if self in _open:
            compiled(_set_running)(self._words.address, False)

    def close(self) -> None:
        self._words[_ROUTINE] = 0
        self.stop()
        _open.discard(self)


@atexit.register
def _stop_all() -> None:
    global _has_exited
    _has_exited = True
    for server in _open.copy():
        server.stop()


def _before_fork() -> None:
    for server in _open.copy():
        if server._survives_fork:
            server.stop()


def _in_the_parent() -> None:
    for server in _open.copy():
        server.ensure_running()


def _in_the_child() -> None:
    """A heap on the CPU gets its thread back when it is next used."""
    for server in _open.copy():
        server._words[_LOCK] = server._words[_THREAD] = 0
        if not server._survives_fork:
            server.close()


os.register_at_fork(
    before=_before_fork, after_in_parent=_in_the_parent, after_in_child=_in_the_child
)
