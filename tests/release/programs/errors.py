"""Each kind of misuse, and running out, reaches the except clause that was written for it."""

import numpy as np
from numba import cuda

import gpualloc as ga
from gpualloc import GpuAllocError, HeapClosedError, HeapExhaustedError, MisuseError, Ragged


def outcome(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except HeapExhaustedError:
        return "exhausted"
    except MisuseError:
        return "misuse"
    except HeapClosedError:
        return "closed"
    except GpuAllocError:
        return "another error of gpualloc"
    except ValueError:
        return "bad value"
    return "fine"


@cuda.jit
def bad_free(h, r, out):
    p = ga.heap_malloc(h, 64)
    ga.heap_free(h, p)
    ga.heap_free(h, p)
    out[0] = ga.heap_block_size(h, p)


@cuda.jit
def bad_realloc(h, r, out):
    p = ga.heap_malloc(h, 64)
    ga.heap_free(h, p)
    out[0] = ga.heap_realloc(h, p, 128)


@cuda.jit
def bad_alignment(h, r, out):
    out[0] = ga.heap_malloc_aligned(h, 64, 48)


@cuda.jit
def bad_index(h, r, out):
    items = ga.heap_list(h, np.int64)
    items.append(7)
    out[0] = items[1]
    items.free()


@cuda.jit
def empty_pop(h, r, out):
    items = ga.heap_list(h, np.int64)
    out[0] = items.pop()
    items.free()


@cuda.jit
def bad_list(h, r, out):
    items = ga.heap_list(h, np.int64)
    out[0] = ga.heap_address(ga.heap_list_at(h, ga.heap_address(items), np.float32))
    items.free()


@cuda.jit
def bad_row(h, r, out):
    r.append(2, 7)
    out[0] = r.length(2)


@cuda.jit
def bad_index_in_a_row(h, r, out):
    r.set(0, 0, 7)
    out[0] = r.get(0, 0)


@cuda.jit
def bad_store(h, r, out):
    array = ga.heap_zeros(h, 4, np.int64)
    ga.heap_free(h, array)
    r.store(0, array)
    out[0] = 0


@cuda.jit
def too_much(h, r, out):
    array = ga.heap_empty(h, (1 << 20, 1 << 20), np.int64)
    out[0] = ga.heap_malloc(h, 1 << 40) + ga.heap_address(array) + array.shape[0]


h = ga.heap.init("1MiB")
r = Ragged(h, 2, np.int64)


def launch(kernel):
    out = np.ones(1, np.int64)
    kernel[1, 1](h, r, out)
    assert out[0] == 0


MISUSES = {
    "free": bad_free,
    "realloc": bad_realloc,
    "alignment": bad_alignment,
    "index": bad_index,
    "pop": empty_pop,
    "list": bad_list,
    "row": bad_row,
    "index in a row": bad_index_in_a_row,
    "store": bad_store,
}
for name, kernel in MISUSES.items():
    launch(kernel)
    assert outcome(h.check) == "misuse", name
    assert outcome(h.check, exhaustion=False) == "fine", name  # Raising clears the record.
    assert r.to_list() == [[], []], name
    h.verify()

r.free()
assert outcome(r.to_list) == "closed"
h.reset()
r = Ragged(h, 2, np.int64)

launch(too_much)
launch(bad_free)
assert h.occupancy().failed_allocations == 2
assert outcome(h.check) == "misuse"  # Misuse comes first.
assert outcome(h.check, exhaustion=False) == "fine"
assert outcome(h.check) == "exhausted"
assert outcome(h.check) == "fine"

launch(too_much)
try:
    h.check()
except MemoryError as error:
    assert isinstance(error, GpuAllocError)
else:
    raise AssertionError("running out was no MemoryError")

p = h.malloc(64)
assert outcome(h.malloc, 1 << 40) == "exhausted"
assert outcome(h.free, p + 16) == "misuse"
assert outcome(h.read, p, 1 << 20, np.uint8) == "bad value"
assert outcome(h.gather, np.array([p + 16]), 1, np.uint8) == "bad value"
assert outcome(h.check) == "fine"  # The host's calls record nothing.
assert outcome(ga.heap.init, "1,5GB") == "bad value"

h.reset()
assert outcome(r.to_list) == "closed"
h.close()
assert outcome(h.occupancy) == "closed"
