"""Making a heap: `heap.init("1GiB")`."""

from ._heap import Heap

__all__ = ["init"]

init = Heap
