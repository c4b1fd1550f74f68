"""malloc and free for Numba CUDA kernels.

Make a heap with `heap.init()`, pass it to a kernel as an ordinary argument, and
call `heap_malloc`, `heap_view` and `heap_free` there. A `Pool` gives the host arrays.
"""

from . import atomic, heap
from ._base.errors import (
    EmptyPopError,
    GpuAllocError,
    HeapClosedError,
    HeapCorruptionError,
    HeapExhaustedError,
    HeapLeakWarning,
    InvalidAlignmentError,
    InvalidFreeError,
    InvalidIndexError,
    InvalidKeyError,
    InvalidListError,
    InvalidRowError,
    InvalidShapeError,
    InvalidStoreError,
    InvalidWriterError,
    MisuseError,
    NoDeviceError,
    OutputTooShortError,
    WrongHeapError,
)
from ._containers.lists.reference import HeapList, heap_list, heap_list_at
from ._containers.ragged.owner import Ragged
from ._containers.tables.faces import Dict, Index, Set
from ._core.occupancy import Occupancy, SizeClassUse
from ._debug.leaks import Leaks
from ._device.arrays import heap_address, heap_empty, heap_new, heap_record, heap_zeros
from ._device.blocks import (
    heap_block_size,
    heap_calloc,
    heap_free,
    heap_malloc,
    heap_malloc_aligned,
    heap_malloc_pitched,
    heap_realloc,
    heap_view,
)
from ._device.whole_arrays import copy_array, sort_array
from ._heap.collecting import collect
from ._heap.heap import Heap
from ._heap.heap_jit import heap_jit
from ._pool.pool import Pool
from ._pool.stats import PoolStats

__version__ = "0.3.0"

__all__ = [
    "Dict",
    "EmptyPopError",
    "GpuAllocError",
    "Heap",
    "HeapClosedError",
    "HeapCorruptionError",
    "HeapExhaustedError",
    "HeapLeakWarning",
    "HeapList",
    "Index",
    "InvalidAlignmentError",
    "InvalidFreeError",
    "InvalidIndexError",
    "InvalidKeyError",
    "InvalidListError",
    "InvalidRowError",
    "InvalidShapeError",
    "InvalidStoreError",
    "InvalidWriterError",
    "Leaks",
    "MisuseError",
    "NoDeviceError",
    "Occupancy",
    "OutputTooShortError",
    "Pool",
    "PoolStats",
    "Ragged",
    "Set",
    "SizeClassUse",
    "WrongHeapError",
    "atomic",
    "collect",
    "copy_array",
    "heap",
    "heap_address",
    "heap_block_size",
    "heap_calloc",
    "heap_empty",
    "heap_free",
    "heap_jit",
    "heap_list",
    "heap_list_at",
    "heap_malloc",
    "heap_malloc_aligned",
    "heap_malloc_pitched",
    "heap_new",
    "heap_realloc",
    "heap_record",
    "heap_view",
    "heap_zeros",
    "sort_array",
]
