"""The workloads' kernels. Each factory returns a launcher `(threads, *arguments)`."""

import numpy as np
from numba.extending import register_jitable

from gpualloc import heap_view

from .launch import cached_for_each_compiler, for_each
from .requests import mix

CHURN_STEPS = 64


@cached_for_each_compiler
def allocate(malloc, request, backend, every=1):
    """Only every `every`-th thread takes part."""

    def body(i, h, addresses, s):
        if i % every == 0:
            addresses[i // every] = malloc(h, request(i // every, s))

    return for_each(body, backend)


@cached_for_each_compiler
def release(free, backend, every=1):
    def body(i, h, addresses):
        if i % every == 0:
            free(h, addresses[i // every])

    return for_each(body, backend)


@cached_for_each_compiler
def release_shuffled(free, backend):
    def body(i, h, addresses):
        free(h, addresses[(i * 2654435761) & (addresses.size - 1)])  # the size is a power of two

    return for_each(body, backend)


@register_jitable
def stamp(p, nbytes, tag):
    block = heap_view(p, nbytes, np.uint8)
    for k in range(4):
        block[k] = block[nbytes - 1 - k] = (tag >> 8 * k) & 255


@register_jitable
def has_stamp(p, nbytes, tag):
    block = heap_view(p, nbytes, np.uint8)
    intact = True
    for k in range(4):
        intact &= block[k] == block[nbytes - 1 - k] == (tag >> 8 * k) & 255
    return intact


def stamp_all(i, addresses, sizes):
    if addresses[i] != 0:
        stamp(addresses[i], sizes[i], i)


def flag_bad_stamps(i, addresses, sizes, bad):
    if addresses[i] == 0 or not has_stamp(addresses[i], sizes[i], i):
        bad[0] = 1


@register_jitable
def _churn_size(request):
    return 16 + mix(request) % 1009


@cached_for_each_compiler
def churn(malloc, free, backend, stamped):
    def body(i, h, last_addresses, bad):
        oldest = older = newer = newest = 0
        for step in range(CHURN_STEPS + 4):
            request = i * CHURN_STEPS + step
            if oldest != 0:
                if stamped and not has_stamp(oldest, _churn_size(request - 4), request - 4):
                    bad[0] = 1
                free(h, oldest)
            oldest, older, newer, newest = older, newer, newest, 0
            if step < CHURN_STEPS:
                newest = malloc(h, _churn_size(request))
                if newest == 0:
                    bad[0] = 1
                elif stamped:
                    stamp(newest, _churn_size(request), request)
            if step == CHURN_STEPS - 1:
                last_addresses[i] = oldest ^ older ^ newer ^ newest

    return for_each(body, backend)
