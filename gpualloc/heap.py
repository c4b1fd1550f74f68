"""Making a heap, as in `heap.init()`. `init` is another name for `gpualloc.Heap`."""

from ._heap.collecting import default
from ._heap.heap import Heap

__all__ = ["default", "init"]

init = Heap
