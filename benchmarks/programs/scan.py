"""Running sums on the GPU. Each block sums a span, and then scans it from the sums before it."""

import functools
from collections.abc import Callable
from typing import Any

from numba import cuda, types

from gpualloc._primitives.words import load, store

BLOCKS, THREADS = 1024, 256
_WARPS, _ALL_LANES = THREADS // 32, -1


@cuda.jit(device=True)
def _scan_block(shared: Any, value: int) -> tuple[int, int]:
    """The sum of the block's values up to the caller's, and of all of them."""
    warp, lane = cuda.threadIdx.x >> 5, cuda.threadIdx.x & 31
    for step in range(5):
        lower = cuda.shfl_up_sync(_ALL_LANES, value, 1 << step)
        value += lower if lane >= 1 << step else 0
    cuda.syncthreads()  # the sums of the call before have been read
    if lane == 31:
        shared[warp] = value
    cuda.syncthreads()
    total = 0
    for k in range(_WARPS):
        value += shared[k] if k < warp else 0
        total += shared[k]
    return value, total


@cuda.jit(device=True)
def _span(n: int) -> tuple[int, int]:
    length = -(-n // (BLOCKS * THREADS)) * THREADS
    return cuda.blockIdx.x * length, min((cuda.blockIdx.x + 1) * length, n)


@functools.cache
def kernels(term: Callable[..., int]) -> tuple[Any, Any]:
    """Two kernels of BLOCKS blocks over the terms `term(i, *args)`, which is a device function.

    The first leaves a word for each block at `sums`. The second writes n + 1 words at `out`.
    """

    def sum_spans(n: int, sums: int, args: tuple[int, ...]) -> None:
        (start, stop), own = _span(n), 0
        for i in range(start + cuda.threadIdx.x, stop, THREADS):
            own += term(i, *args)
        total = _scan_block(cuda.shared.array(_WARPS, types.int64), own)[1]
        if cuda.threadIdx.x == 0:
            store(sums + 8 * cuda.blockIdx.x, total)

    def scan_spans(n: int, sums: int, out: int, args: tuple[int, ...]) -> None:
        if cuda.grid(1) == 0:
            store(out, 0)
        shared, (start, stop), own = cuda.shared.array(_WARPS, types.int64), _span(n), 0
        for block in range(cuda.threadIdx.x, cuda.blockIdx.x, THREADS):
            own += load(sums + 8 * block)
        before = _scan_block(shared, own)[1]
        for i in range(start + cuda.threadIdx.x, -(-stop // THREADS) * THREADS, THREADS):
            own, total = _scan_block(shared, term(i, *args) if i < stop else 0)
            if i < stop:
                store(out + 8 * (i + 1), before + own)
            before += total

    return cuda.jit(sum_spans), cuda.jit(scan_spans)
