"""Keeping bookkeeping whole when Ctrl-C raises an exception between any two lines.

Python runs signal handlers only in the main thread, and never inside a function written in C.
"""

import _thread
import contextlib
import functools
import gc
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from .errors import GpuAllocError

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
_thread_state = threading.local()


def locked(method: F) -> F:
    """Hold the object's `_lock` during a method."""

    @functools.wraps(method)
    def with_lock(self: Any, *args: Any, **options: Any) -> Any:
        # On one line, so that nothing can come between the method's end and the release.
        with self._lock: return method(self, *args, **options)  # noqa: E701  # fmt: skip

    return cast(F, with_lock)


def finish(work: Callable[[], None]) -> None:
    """Do work that is safe to repeat. If it is interrupted, do it again before passing that on."""
    try:
        work()
    except GpuAllocError:  # it has refused, and changed nothing
        raise
    except BaseException:
        while not _ends_by_itself(work):
            pass
        raise


def _ends_by_itself(work: Callable[[], None]) -> bool:
    try:
        with contextlib.suppress(Exception):
            work()
    except KeyboardInterrupt:
        return False
    return True


class _Job(Generic[T]):
    result: T
    error: BaseException | None = None

    def __init__(self, work: Callable[[], T]) -> None:
        self._work, self._is_cancelled = work, False
        self._lock, self.done = threading.Lock(), threading.Lock()
        self.done.acquire()

    def run(self) -> None:
        # A finaliser that ran on this thread could wait for a lock that the main thread holds.
        with self._lock:
            was_collecting, _thread_state.stands_in = gc.isenabled(), True
            gc.disable()
            try:
                if not self._is_cancelled:
                    self.result = self._work()
            except BaseException as error:
                self.error = error
            _thread_state.stands_in = False
            if was_collecting:
                gc.enable()
        self.done.release()

    @locked
    def cancel_or_wait(self) -> None:
        self._is_cancelled = True


def uninterrupted(work: Callable[[], T]) -> T:
    """Do all of `work` or none of it, on another thread. An interrupt is passed on afterwards."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    job = _Job(work)
    try:
        try:
            _thread.start_new_thread(job.run, ())
        except RuntimeError:  # no thread can start while Python shuts down
            job.run()
        job.done.acquire()
    except BaseException:
        finish(job.cancel_or_wait)
        raise
    if job.error is None:
        return job.result
    try:
        raise job.error
    finally:
        job.error = None  # or it would keep this frame, and all its callers', in a cycle


def stands_in() -> bool:
    """Whether this thread is doing uninterrupted work, for which the main thread waits."""
    return bool(getattr(_thread_state, "stands_in", False))


class _Will(weakref.ref[Any]):
    """What is to be done once an object has gone."""

    __slots__ = ("executor", "work")
    work: Callable[[], object]
    executor: weakref.ref[Any]


_wills: dict[int, _Will] = {}
_due: deque[_Will] = deque()


def when_collected(owner: object, work: Callable[[], object]) -> None:
    """As `weakref.finalize`, but an interrupt only puts the work off until `run_finalisers`.

    It is not done at exit, when the system reclaims everything.
    """
    executor = weakref.ref(owner, run_finalisers)
    will = _Will(owner, _due.append)  # the newer of two callbacks runs first
    will.work, will.executor = work, executor
    _wills[id(will)] = will


def run_finalisers(_: object = None, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
    if not is_exiting() and _due:
        uninterrupted(_run_due)


def _run_due() -> None:
    while True:
        try:
            will = _due.popleft()
        except IndexError:
            return
        if _wills.pop(id(will), None) is will:
            will.work()


def collect_garbage() -> None:
    """Release what only reference cycles hold, as a last try before running out of memory."""
    gc.collect()
    run_finalisers()
