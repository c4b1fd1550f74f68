"""The one thread that answers the kernels of all growing heaps.

A kernel cannot wake the host, so the thread looks at each heap's mailbox in turn, and sleeps in
between. It runs only while there is such a heap.
"""

import _thread
import contextlib
import os
import threading
import time
from collections.abc import Callable

Poll = Callable[[], bool]
"""Answers a request if there is one, and returns whether there was."""

_IDLE_SLEEP, _BUSY_SLEEP, _BUSY_POLLS = 0.002, 0.0001, 200
"""One request tends to be followed by more, so for a while the thread then looks more often."""
_polls: dict[Poll, bool] = {}
"""With each, whether it is still to be called in a forked child."""
_running, _polling = threading.Lock(), threading.RLock()


def add(poll: Poll, survives_fork: bool) -> None:
    _polls[poll] = survives_fork
    ensure_running()


def remove(poll: Poll) -> None:
    _polls.pop(poll, None)


def is_needed() -> bool:
    """Whether any growing heap is open."""
    return bool(_polls)


def ensure_running() -> None:
    """The thread does not outlive a fork, so each use of a heap calls this."""
    if not _running.locked():
        with contextlib.suppress(RuntimeError):  # no thread can start while Python shuts down
            _thread.start_new_thread(_run, ())


def _run() -> None:
    while _polls and _running.acquire(blocking=False):
        try:
            _poll_while_needed()
        finally:
            _running.release()


def _poll_while_needed() -> None:
    busy_polls = 0
    while _polls:
        with _polling:
            was_asked = sum(poll() for poll in _polls.copy())
        busy_polls = _BUSY_POLLS if was_asked else max(busy_polls - 1, 0)
        time.sleep(_BUSY_SLEEP if busy_polls else _IDLE_SLEEP)


def _start_afresh() -> None:
    global _running, _polling
    _running, _polling = threading.Lock(), threading.RLock()
    for poll in [poll for poll, survives_fork in _polls.items() if not survives_fork]:
        remove(poll)


# A fork waits for the answer in progress, so that the child finds no heap half grown.
os.register_at_fork(
    before=lambda: _polling.acquire(),
    after_in_parent=lambda: _polling.release(),
    after_in_child=_start_afresh,
)
