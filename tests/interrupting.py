"""Pressing Ctrl-C at each line of a call in turn."""

import contextlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpualloc

_OURS = str(Path(gpualloc.__file__).parent), contextlib.__file__


def is_interrupted_at(line, call):
    """Raise KeyboardInterrupt after that many of the package's lines. False if it runs fewer."""
    lines, was_raised = itertools.count(), False

    def trace(frame, event, _):
        nonlocal was_raised
        if not frame.f_code.co_filename.startswith(_OURS):
            return None
        if event == "line" and next(lines) == line:
            was_raised = True
            raise KeyboardInterrupt
        return trace

    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None  # a finaliser cannot pass it on
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
        sys.unraisablehook = hook
    return was_raised


def at_each_line(prepare, check, most=400):
    """`prepare()` returns a call, which is interrupted. Then another thread runs `check()`.

    Of a long call, about `most` lines are tried, evenly spread. Returns how many.
    """
    is_interrupted_at(-1, prepare())  # whatever is compiled or cached on first use
    check()
    step, tried = 1, 0
    while is_interrupted_at(step * most, prepare()):
        check()
        step *= 2
    check()
    with ThreadPoolExecutor(1) as other:  # it would hang on a lock that was left held
        while is_interrupted_at(tried * step, prepare()):
            other.submit(check).result(60)
            tried += 1
        other.submit(check).result(60)
    assert tried > 2
    return tried
