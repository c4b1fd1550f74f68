"""Capturing a CUDA graph."""

import contextlib

from cuda.bindings import driver

from gpualloc._memory.driver import checked


@contextlib.contextmanager
def capturing(handle):
    """Yields a list, which then holds the graph. It fails if the capture has been spoilt."""
    graphs = []
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    checked(driver.cuStreamBeginCapture(handle, mode))
    try:
        yield graphs
    finally:
        ended = driver.cuStreamEndCapture(handle)
    graphs.append(checked(driver.cuGraphInstantiate(checked(ended), 0)))
