"""Records that threads link with `atomic`, and the new operations on lists and arrays."""

import numpy as np
from numba import cuda

import gpualloc as ga
from gpualloc import atomic, heap

NODE = np.dtype([("next", np.int64), ("value", np.int64)], align=True)


@cuda.jit
def push(h, words):
    i = cuda.grid(1)
    node = ga.heap_record(ga.heap_new(h, NODE), NODE)
    atomic.store(node, "value", i)
    node.next = atomic.load(words, 0)
    while atomic.cas(words, 0, node.next, ga.heap_address(node)) != node.next:
        node.next = atomic.load(words, 0)
    atomic.add(words, 1, i)
    atomic.max(words, 2, i)
    atomic.min(words, 3, -i)


@cuda.jit
def add_up_and_free(h, words):
    p = atomic.exchange(words, 0, 0)
    while p != 0:
        node = ga.heap_record(p, NODE)
        words[4] += node.value
        p = node.next
        ga.heap_free(h, node)


@cuda.jit
def edit(h, numbers, out):
    items = ga.heap_list(h, np.int64, capacity=2)
    items.extend(numbers)
    items.insert(0, 9)
    items.swap(0, -1)
    items.pop(1)
    ga.copy_array(numbers, items.view())
    ga.sort_array(items.view())
    out[0] = ga.heap_address(items)


h, words = heap.init(), np.zeros(5, np.int64)
push[1, 8](h, words)
add_up_and_free[1, 1](h, words)
assert words.tolist() == [0, 28, 7, -7, 28] and h.occupancy().live_blocks == 0

numbers = np.array([5, 3, 4])
edit[1, 1](h, numbers, words)
assert numbers.tolist() == [4, 3, 9] and h.read_list(words[0], np.int64).tolist() == [3, 4, 9]
h.check()
