"""Measuring a GPU and reading CUDA's versions, for `gpualloc info`."""

import contextlib
from fractions import Fraction
from importlib import metadata
from typing import Any

from cuda.bindings import driver, nvjitlink, nvrtc
from cuda.core import Device
from packaging.version import Version

from .._base.errors import GpuAllocError
from .driver import checked, count_devices, free_and_total_bytes, mapping_granule
from .limits import OLDEST_CAPABILITY, share_of_free


def cuda_versions(has_driver: bool) -> dict[str, str]:
    versions = {}
    if has_driver:
        number = checked(driver.cuDriverGetVersion())
        versions["CUDA driver"] = f"{number // 1000}.{number % 1000 // 10}"
    for name, ask in (("NVRTC", nvrtc.nvrtcVersion), ("nvJitLink", nvjitlink.version)):
        with contextlib.suppress(RuntimeError, OSError):  # the library is missing
            versions[name] = "{}.{}".format(*ask()[-2:])
    return versions


def describe_card(number: int) -> dict[str, Any]:
    device, card = checked(driver.cuDeviceGet(number)), Device(number)
    with contextlib.ExitStack() as stack:
        context = checked(driver.cuDevicePrimaryCtxRetain(device))
        stack.callback(driver.cuDevicePrimaryCtxRelease, device)
        checked(driver.cuCtxPushCurrent(context))
        stack.callback(driver.cuCtxPopCurrent)
        free, total = free_and_total_bytes()
        return {
            "device": number,
            "name": card.name,
            "compute_capability": "{}.{}".format(*card.compute_capability),
            "total_bytes": total,
            "free_bytes": free,
            "context_bytes": _unless_refused(_context_bytes, device),
            "granularity_bytes": _unless_refused(mapping_granule, number),
            "smallest_allocation_bytes": _unless_refused(_smallest_allocation),
            "largest_heap_bytes": share_of_free(Fraction(1)),
        }


def _unless_refused(measure: Any, *arguments: Any) -> int | None:
    try:
        return int(measure(*arguments))
    except GpuAllocError:  # a card that is nearly full has no room for the trial
        return None


def _context_bytes(device: Any) -> int:
    """Free memory cannot be read without a context, so this is the cost of a second."""
    before = free_and_total_bytes()[0]
    parameters = () if Version(metadata.version("cuda-bindings")).major < 13 else (None,)
    context = checked(driver.cuCtxCreate(*parameters, 0, device))
    try:
        return before - free_and_total_bytes()[0]
    finally:
        driver.cuCtxDestroy(context)


def _smallest_allocation() -> int:
    with contextlib.ExitStack() as stack:
        addresses = []
        for _ in range(8):
            addresses.append(int(checked(driver.cuMemAlloc(1))))
            stack.callback(driver.cuMemFree, addresses[-1])
        return min(high - low for low in addresses for high in addresses if high > low)


def capabilities() -> list[tuple[int, int]]:
    """The compute capability of each GPU that is new enough."""
    found = (Device(k).compute_capability for k in range(count_devices()))
    return [(major, minor) for major, minor in found if (major, minor) >= OLDEST_CAPABILITY]
