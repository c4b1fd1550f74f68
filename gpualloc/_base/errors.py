"""The errors that gpualloc raises."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray


class GpuAllocError(Exception):
    """The base of every error of gpualloc's own."""


class NoDeviceError(GpuAllocError):
    """There is no GPU that gpualloc can use. `reason` says why, and the message adds other ways."""

    reason = ""


def no_device(reason: str) -> NoDeviceError:
    error = NoDeviceError(
        f"{reason}. Without a GPU, use heap.init(backend='cpu') and "
        "Pool(memory='host') with @numba.njit functions, or set NUMBA_ENABLE_CUDASIM=1 to run "
        "@cuda.jit kernels in Numba's simulator."
    )
    error.reason = reason
    return error


class HeapExhaustedError(MemoryError, GpuAllocError):  # in this order, or Dask cannot unpickle it
    """A request got no memory, or the heap itself does not fit."""


class MisuseError(GpuAllocError):
    """The base of the errors for a call that was made wrongly."""


class InvalidFreeError(MisuseError):
    """An address that is no live block was freed or resized."""


class InvalidAlignmentError(MisuseError):
    """A kernel asked for an alignment that is not a power of two from 1 to 4096."""


class InvalidIndexError(MisuseError, IndexError):
    """A kernel used an index that is outside a list or a row."""


class InvalidRowError(InvalidIndexError):
    """A kernel named a row that its `Ragged` does not have."""


class EmptyPopError(InvalidIndexError):
    """A kernel called `pop()` where there was no item."""


class InvalidKeyError(MisuseError, ValueError):
    """A table was given a key to add that its dtype cannot hold exactly."""


class InvalidListError(MisuseError, ValueError):
    """`heap_list_at` or `Heap.read_list` got an address that holds no live list of that dtype."""


class InvalidShapeError(MisuseError, ValueError):
    """An array was given for a vector, or for a record's array field, and has another shape."""


class InvalidStoreError(MisuseError):
    """`Ragged.store` was given something that is no live list or array of its heap."""


class InvalidWriterError(MisuseError):
    """A writer was used after `close()` or never closed, or another call changed its row."""


class OutputTooShortError(MisuseError, ValueError):
    """An export with `count=` had more items or rows than its `out=` has room for."""


class WrongHeapError(MisuseError):
    """CUDA C++ code got a heap of another kind than it was linked for.

    The strategy or the debug setting differs, or code for a fixed heap got a growing one.
    """


class HeapCorruptionError(GpuAllocError):
    """The bookkeeping disagrees with itself, or a debug heap saw a stray write."""


class HeapClosedError(GpuAllocError):
    """A heap, a container or a pool was used after its memory had gone."""


class HeapLeakWarning(UserWarning):
    """A debug heap was closed with blocks still live."""


def refuse(wrong: NDArray[np.bool_], describe: Callable[[int], str]) -> None:
    """For audits: raise `HeapCorruptionError` about the first index that is wrong, if any is."""
    if wrong.any():
        raise HeapCorruptionError(describe(int(wrong.argmax())))
