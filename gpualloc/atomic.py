"""Atomic operations for kernels, on every back end, with which threads can share a structure.

Each takes a *place*: `(array, index)`, or `(record, "field")` with the name as constant text. The
place holds a 32- or 64-bit integer or float. A value is cast to the place's type. Any other place,
or a misaligned one, is a `TypeError` at compile time. Floats compare as with `<` and `==`.

A load *acquires*, a store *releases*, and the others do both. So a thread that finds a value which
another thread put there also sees all that the other thread wrote before.

Example:
    node = heap_record(heap_new(h, NODE), NODE)
    node.value = i
    node.next = atomic.load(heads, 0)
    while atomic.cas(heads, 0, node.next, heap_address(node)) != node.next:
        node.next = atomic.load(heads, 0)
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._compiler.values.atomics import atomic_function, simulated_place
from ._primitives.atomics import LOCK

__all__ = ["add", "cas", "exchange", "load", "max", "min", "store"]


def _simulate(function: Callable[..., Any], update: Callable[..., Any], *args: Any) -> Any:
    place, *values = simulated_place(function, *args)
    with LOCK:
        old = place[()]
        if values:
            place[()] = update(place, *values)
    return old


@atomic_function
def load(target: Any, key: Any) -> Any:
    """In a kernel: return the value at a place."""
    return _simulate(load, np.copy, target, key)


@atomic_function
def store(target: Any, key: Any, x: Any) -> None:
    """In a kernel: write `x` at a place."""
    _simulate(store, lambda _, new: new, target, key, x)


@atomic_function
def add(target: Any, key: Any, x: Any) -> Any:
    """In a kernel: add `x` to a place, and return what was there. An integer wraps round."""
    return _simulate(add, np.add, target, key, x)


@atomic_function
def min(target: Any, key: Any, x: Any) -> Any:
    """In a kernel: lower a place to `x` if that is less, and return what was there."""
    return _simulate(min, lambda now, new: np.where(new < now, new, now), target, key, x)


@atomic_function
def max(target: Any, key: Any, x: Any) -> Any:
    """In a kernel: raise a place to `x` if that is more, and return what was there."""
    return _simulate(max, lambda now, new: np.where(new > now, new, now), target, key, x)


@atomic_function
def exchange(target: Any, key: Any, x: Any) -> Any:
    """In a kernel: write `x` at a place, and return what was there."""
    return _simulate(exchange, lambda _, new: new, target, key, x)


@atomic_function
def cas(target: Any, key: Any, old: Any, new: Any) -> Any:
    """In a kernel: write `new` at a place if it holds `old`, and return what was there."""
    return _simulate(cas, lambda now, a, b: np.where(now == a, b, now), target, key, old, new)
