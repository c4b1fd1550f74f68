"""What `following` and `places` compile, as the simulator runs it.

It cannot assign a kernel's variables. So it changes the address inside each of their NumPy objects.
"""

import ast
import contextlib
import ctypes
import functools
import inspect
import sys
import textwrap
import threading
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np

from .places import AT_THE_END, new_place

_thread = threading.local()
_WORD = ctypes.sizeof(ctypes.c_void_p)


def _known() -> dict[int, list[Any]]:
    """By its id, each object that may point into a container, and then any copy that it is in."""
    return vars(_thread).setdefault("known", {})  # type: ignore[no-any-return]


def handed_out(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.void):
        for key, entry in list(_known().items()):
            if sys.getrefcount(entry[0]) <= 2:  # the entry's, and the argument's
                del _known()[key]
        _known()[id(value)] = [value]
    return value


def _pointer(value: Any) -> ctypes.c_int64:
    """An array's `data` and a record's `obval`, in NumPy's public C structures."""
    place = object.__basicsize__ + _WORD * isinstance(value, np.void)
    return ctypes.c_int64.from_address(id(value) + place)


def _variables() -> Iterator[tuple[Any, str, Any]]:
    """The frame, the name and the value of each variable of the user's that is in use."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith("gpualloc._"):
            for name, value in frame.f_locals.items():
                for part in value if isinstance(value, tuple) else [value]:
                    yield frame, name, part


def _within(address: int, nbytes: int) -> list[Any]:
    found = [entry[0] for entry in _known().values()] + [value for _, _, value in _variables()]
    arrays = {id(each): each for each in found if isinstance(each, np.ndarray | np.void)}
    return [each for each in arrays.values() if 0 <= _pointer(each).value - address < nbytes]


def _is_inside_an_item(value: Any, dtype: np.dtype[Any]) -> bool:
    is_small = value.nbytes <= dtype.itemsize and value.flags.c_contiguous
    return isinstance(value, np.void) or (is_small and dtype.kind == "V" and value.dtype != dtype)


def _move_to_a_copy(value: Any, item: int, itemsize: int) -> None:
    copy = np.frombuffer(bytearray(ctypes.string_at(item, itemsize)), np.uint8)
    _pointer(value).value += copy.ctypes.data - item
    _known()[id(value)] = [value, copy]


@functools.cache
def _stores(code: CodeType) -> list[tuple[str, str]]:
    """For each `a[k] = x`, `a.append(x)` and the like in a function, the names of `a` and `x`."""
    pairs: list[tuple[Any, Any]] = []
    with contextlib.suppress(OSError, SyntaxError):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))):
            if isinstance(node, ast.Assign):
                sides = (getattr(each, "elts", [each]) for each in (node.targets[0], node.value))
                pairs += [(a.value, x) for a, x in zip(*sides, strict=False) if hasattr(a, "slice")]
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                pairs += [(node.func.value, x) for x in node.args]
    return [(getattr(a, "id", ""), getattr(x, "id", "")) for a, x in pairs]


def _is_stored_back(value: Any, dtype: np.dtype[Any]) -> bool:
    """A value with no name is in the middle of a swap."""
    names = [(frame, name) for frame, name, other in _variables() if other is value]
    targets = (f.f_locals.get(a) for f, name in names for a, x in _stores(f.f_code) if x == name)
    return not names or any(hasattr(a, "_columns") and a._dtype == dtype for a in targets)


def rescue(container: Any, item: int, source: Any) -> None:
    dtype = container._dtype
    if item == 0 or (isinstance(source, np.ndarray | np.void) and _pointer(source).value == item):
        return
    for value in _within(item, dtype.itemsize):
        if _is_inside_an_item(value, dtype) and _is_stored_back(value, dtype):
            _move_to_a_copy(value, item, dtype.itemsize)


def follow(container: Any, before: tuple[int, int], now: tuple[int, int], at: int) -> None:
    dtype = container._dtype
    if before[0] == now[0] and dtype.kind != "V":
        return
    for value in _within(before[0], before[1] * dtype.itemsize):
        is_inside, pointer = _is_inside_an_item(value, dtype), _pointer(value)
        index = at if is_inside else AT_THE_END
        pointer.value, item = new_place(pointer.value, *before, *now, dtype.itemsize, index)
        if item and is_inside:
            _move_to_a_copy(value, item, dtype.itemsize)
