"""The driver's calls that reserve device, pinned and managed memory."""

import contextlib
import ctypes
import struct
from typing import Any

from cuda.bindings import driver

from .._base.errors import GpuAllocError
from .._base.interrupts import when_collected
from .._base.sizes import round_up
from . import backing
from .driver import (
    OUT_OF_MEMORY,
    attribute,
    checked,
    count_devices,
    device_memory_properties,
    free_and_total_bytes,
    function_address,
    mapping_granule,
)
from .gauges import free_host_bytes
from .gpu_streams import Gpu
from .limits import left_free

_MAPPED_EVERYWHERE = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
_PROPERTIES_BYTES = 32
"""The size of a `CUmemAllocationProp`."""
_CARDS_OF_ADDRESSES = 4
"""Gaps that trimming leaves take addresses too."""


class Device:
    granule = 2 << 20

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.name = gpu, f"GPU {gpu.number}"

    def available(self) -> int:
        with self._gpu.current():
            return free_and_total_bytes()[0]

    def reserve(self, nbytes: int) -> int:
        if nbytes > self.available():
            return 0
        with self._gpu.current():
            result = self._allocate(nbytes)
        return 0 if result[0] == OUT_OF_MEMORY else int(checked(result))

    def release(self, address: int, nbytes: int) -> None:
        if self._gpu.is_alive:  # or the address may by now be another allocation's
            with contextlib.suppress(GpuAllocError), self._gpu.current():
                self._free(address)

    def _allocate(self, nbytes: int) -> Any:
        return driver.cuMemAlloc(nbytes)

    def _free(self, address: int) -> None:
        driver.cuMemFree(address)


class Managed(Device):
    def available(self) -> int:
        return super().available() + free_host_bytes()

    def _allocate(self, nbytes: int) -> Any:
        return driver.cuMemAllocManaged(nbytes, driver.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)


class Pinned(Device):
    """Under unified addressing, kernels reach it at the host's address."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.name = gpu, "the host"

    def available(self) -> int:
        return free_host_bytes()

    def _allocate(self, nbytes: int) -> Any:
        return driver.cuMemHostAlloc(nbytes, _MAPPED_EVERYWHERE)

    def _free(self, address: int) -> None:
        driver.cuMemFreeHost(address)


class DeviceRange(backing.Backing):
    """Making one raises `GpuAllocError` where the driver has no virtual memory management."""

    def __init__(self, gpu: Gpu, nbytes: int | None = None) -> None:
        self._gpu = gpu
        with gpu.current():
            granule = mapping_granule(gpu.number)
            size = round_up(nbytes or _CARDS_OF_ADDRESSES * free_and_total_bytes()[1], granule)
            start = int(checked(driver.cuMemAddressReserve(size, granule, 0, 0)))
            when_collected(self, lambda: driver.cuMemAddressFree(start, size))
            super().__init__(f"GPU {gpu.number}", granule, range(start, start + size))
            is_integrated, lender = attribute("INTEGRATED"), _host_memory_properties()
        # Enabling peer access covers plain allocations, but mapped memory must be granted.
        users = [gpu.number] + [
            other
            for other in range(count_devices())
            if other != gpu.number and checked(driver.cuDeviceCanAccessPeer(other, gpu.number))
        ]
        self.use_driver(function_address)
        words = self.words
        words[backing.CONTEXT], words[backing.IS_INTEGRATED] = gpu.handle, is_integrated
        words[backing.ACCESS_COUNT], words[backing.LEFT_FREE] = len(users), left_free()
        words.point(backing.ACCESSES, b"".join(map(_read_and_write, users)))
        words.point(backing.PROPERTIES, _as_bytes(device_memory_properties(gpu.number)))
        if lender is not None and not is_integrated:
            words.point(backing.HOST_PROPERTIES, _as_bytes(lender))

    def available(self) -> int:
        with self._gpu.current():
            return free_and_total_bytes()[0]

    def map(self, address: int, nbytes: int) -> bool:
        with self._gpu.current():
            is_mapped = backing.map_memory(self.words.address, address, nbytes, False)
        if (status := self.words[backing.STATUS]) != backing.OUT_OF_MEMORY:
            checked((driver.CUresult(status),))
        return is_mapped


def _host_memory_properties() -> Any:
    """For the host's memory in the current GPU's addresses, or None if the driver is too old."""
    version, kinds = checked(driver.cuDriverGetVersion()), driver.CUmemLocationType
    properties = device_memory_properties(0)
    if version >= 13000:
        properties.location.type = kinds.CU_MEM_LOCATION_TYPE_HOST
    elif version >= 12020:
        properties.location.type = kinds.CU_MEM_LOCATION_TYPE_HOST_NUMA
        properties.location.id = max(attribute("HOST_NUMA_ID"), 0)
    else:
        return None
    return properties


def _as_bytes(properties: Any) -> bytes:
    return ctypes.string_at(properties.getPtr(), _PROPERTIES_BYTES)


def _read_and_write(device: int) -> bytes:
    """A `CUmemAccessDesc`."""
    location = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    return struct.pack("3i", int(location), device, int(flags))
