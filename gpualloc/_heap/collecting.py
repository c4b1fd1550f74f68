"""`collect`, and the heap that it uses unless it is given another."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike

from .._base.errors import HeapClosedError
from .._compiler.values.dtypes import item_dtype
from .._containers.collect.collector import Collector
from .._containers.ragged.chunks import MAX_ITEMSIZE
from .heap import Heap

_defaults: list[Heap] = []
_lock = threading.RLock()


def default() -> Heap:
    """Get the current GPU's shared heap, which grows.

    It is made at first use, as by `heap.init()`, and made again if it has been closed.

    Returns:
        The heap. Under NUMBA_ENABLE_CUDASIM=1 it is the simulator's.

    Raises:
        NoDeviceError: There is no GPU that gpualloc can use.
    """
    with _lock:
        for h in _defaults.copy():
            try:
                h._engine.memory.require_usable_by_kernels()
                return h
            except HeapClosedError:
                _defaults.remove(h)
            except ValueError:  # it is another GPU's
                continue
        _defaults.append(h := Heap())
        return h


def collect(
    *dtypes: DTypeLike, fastmath: bool = False, cache: bool = False
) -> Callable[[Callable[..., None]], Collector]:
    """Turn a function that gives one row's items into one that gathers all the rows.

    The function takes a row's number, `out`, and then the call's own arguments. It runs exactly
    once for each row, so it may draw random numbers, write to its arguments, use atomics or a heap,
    pass `out` to device functions, and return early. The library chooses its threads, so it may
    use no barrier, warp operation, shared memory or thread index. `out` has:

    - `append(x, ...)`, with one value for each column, each cast as by `HeapList.append`.
    - `extend(items)`, for one column, which appends each item of what `Ragged.extend` takes.
    - `len(out)`, the number of this row's items so far.

    Args:
        *dtypes: One for each column: a NumPy number type, a vector dtype such as
            `np.dtype((np.float32, 3))`, or a record dtype made with `align=True`.
        fastmath: As for `cuda.jit`.
        cache: Whether to keep the compiled function on disk, as for `cuda.jit`.

    Returns:
        A decorator, whose result has the methods `csr`, `coo` and `flat`.

    Raises:
        TypeError: There is no dtype, kernels cannot use one, or the function has the wrong shape.
        ValueError: The columns together take more than 32 KiB for an item.

    Example:
        @collect(np.int32)
        def divisors(i, out):
            for d in range(1, i + 1):
                if i % d == 0:
                    out.append(d)

        offsets, values = divisors.csr(1000)
    """
    if not dtypes or (
        callable(dtypes[0]) and hasattr(getattr(dtypes[0], "py_func", dtypes[0]), "__code__")
    ):
        raise TypeError("collect() takes a dtype for each column, as in @collect(np.int32)")
    columns = tuple(item_dtype(each, "collect") for each in dtypes)
    if (nbytes := sum(each.itemsize for each in columns)) > MAX_ITEMSIZE:
        raise ValueError(f"an item takes at most {MAX_ITEMSIZE} bytes, but these take {nbytes}")
    options: dict[str, Any] = {"fastmath": fastmath, "cache": cache, "default_heap": default}
    return functools.partial(Collector, columns=columns, **options)
