"""Making a heap: `heap.init("1GiB")`."""

from ._host.heap import Heap

__all__ = ["init"]

init = Heap
