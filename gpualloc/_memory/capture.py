"""Leaving a CUDA graph's capture intact.

Waiting for the whole GPU spoils every capture in progress. CUDA shows a capture on a blocking
stream to all threads. One on another stream can be seen only by asking about that stream, so the
current streams of CuPy and PyTorch are asked too.
"""

import sys
from collections.abc import Callable

from cuda.bindings import driver

from .._base.errors import GpuAllocError
from .driver import checked

LEGACY, PER_THREAD = 1, 2
"""The handles of CUDA's two default streams."""
_NOT_CAPTURING = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
_JOINED_TO_A_CAPTURE = driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def is_capturing(stream: int) -> bool:
    """For the legacy stream: whether any blocking stream is."""
    result = driver.cuStreamIsCapturing(stream)
    return bool(result[0] == _JOINED_TO_A_CAPTURE or checked(result) != _NOT_CAPTURING)


def sees_a_capture() -> bool:
    """Whether a wait for the current GPU is known to spoil a capture."""
    if is_capturing(LEGACY):
        return True
    cupy, torch = sys.modules.get("cupy.cuda"), sys.modules.get("torch.cuda")
    if cupy and (stream := cupy.get_current_stream().ptr) and is_capturing(stream):
        return True
    return bool(torch and torch.is_initialized() and torch.is_current_stream_capturing())


def refusal(what: str, advice: str) -> GpuAllocError:
    return GpuAllocError(f"{what} while a CUDA graph is being captured. {advice}")


def relax() -> Callable[[], object]:
    """Let this thread make calls that CUDA would forbid during any capture. Returns the undoing.

    Those calls must touch no stream that is capturing.
    """
    mode = checked(driver.cuThreadExchangeStreamCaptureMode(_RELAXED))
    return lambda: driver.cuThreadExchangeStreamCaptureMode(mode)
