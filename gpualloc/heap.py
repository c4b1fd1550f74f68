"""Making a heap, as in `heap.init()`. `init` is another name for `gpualloc.Heap`."""

from ._heap.heap import Heap

__all__ = ["init"]

init = Heap
