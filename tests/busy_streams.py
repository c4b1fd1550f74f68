"""Streams that do not wait for the default one, and keeping one busy."""

import contextlib

import numpy as np
from cuda.bindings import driver
from numba import cuda

from gpualloc._memory.driver import checked


@cuda.jit
def _wait_for(flag, array):
    """Until the host sets the flag, or for 20 s. Then it fills the array with ones."""
    for _ in range(20_000):
        if cuda.atomic.add(flag, 0, 0):
            break
        cuda.nanosleep(1_000_000)
    array[:] = 1


@contextlib.contextmanager
def kept_busy(stream, array=None):
    """Yields a function that says whether the stream is still held up."""
    flag = cuda.mapped_array(1, np.int32)
    array, flag[0] = cuda.device_array(1, np.int32) if array is None else array, 0
    _wait_for[1, 1, stream](flag, array)
    try:
        yield lambda: driver.cuStreamQuery(int(stream))[0] == driver.CUresult.CUDA_ERROR_NOT_READY
    finally:
        flag[0] = 1
        checked(driver.cuStreamSynchronize(int(stream)))


def independent_stream():
    cuda.current_context()
    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    return cuda.external_stream(int(checked(driver.cuStreamCreate(flags))))
