"""A *backing*: the source of the memory that is mapped into a range of addresses.

Native functions use it, so it is a block of words, which holds the addresses of the driver's
functions. A backing without them gives the host's memory, for the CPU back end. A GPU's backing can
also *borrow*: it maps the host's memory where kernels expect the GPU's.
"""

import contextlib
import mmap
from collections.abc import Callable

from .._compiler.link.native import compiled, native
from .._compiler.link.registry import device
from .._primitives.foreign import call, madvise, mprotect, usleep
from .._primitives.words import load, store
from .gauges import new_gauges, read_gauges
from .words import Words

DRIVER_FUNCTIONS = (
    "cuCtxSetCurrent", "cuThreadExchangeStreamCaptureMode", "cuCtxSynchronize", "cuMemGetInfo",
    "cuMemCreate", "cuMemRelease", "cuMemRetainAllocationHandle", "cuMemMap", "cuMemUnmap",
    "cuMemSetAccess", "cuMemAddressReserve", "cuMemAddressFree", "cuMemcpy",
)  # fmt: skip
(
    _SET_CONTEXT, _EXCHANGE_MODE, _SYNCHRONISE, GET_INFO,
    _CREATE, _RELEASE, _RETAIN, _MAP, _UNMAP,
    _SET_ACCESS, _RESERVE, _FREE_ADDRESSES, _COPY,
    CONTEXT, PROPERTIES, HOST_PROPERTIES, ACCESSES, ACCESS_COUNT, IS_INTEGRATED, LEFT_FREE, GAUGES,
    STATUS, _RESULT, _SECOND_RESULT, _BYTES,
) = range(0, 200, 8)  # fmt: skip
"""HOST_PROPERTIES is 0 where nothing can be borrowed. The first of the ACCESSES is the GPU's own.
STATUS is the driver's answer to the last `map_memory`."""
OUT_OF_MEMORY, _RELAXED_CAPTURE, _ACCESS_BYTES = 2, 2, 12
_READ_AND_WRITE, _NOT_NEEDED = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MADV_DONTNEED
_QUIET_MICROSECONDS = 1000


@device
def attach(b: int) -> None:
    """Let a thread of gpualloc's own use the GPU, also while another is capturing a graph."""
    if load(b + _CREATE) != 0:
        call(load(b + _SET_CONTEXT), load(b + CONTEXT), 0, 0, 0, 0)
        store(b + _RESULT, _RELAXED_CAPTURE)
        call(load(b + _EXCHANGE_MODE), b + _RESULT, 0, 0, 0, 0)


@device
def spare_bytes(b: int) -> int:
    """What can be mapped without borrowing."""
    if load(b + _CREATE) == 0:
        return read_gauges(load(b + GAUGES))
    if call(load(b + GET_INFO), b + _RESULT, b + _SECOND_RESULT, 0, 0, 0) != 0:
        return 0
    free = load(b + _RESULT)
    if load(b + IS_INTEGRATED) != 0:  # as in `free_and_total_bytes`
        free = min(max(free, read_gauges(load(b + GAUGES))), load(b + _SECOND_RESULT))
    return max(free - load(b + LEFT_FREE), 0)


@device
def credit_bytes(b: int, borrowed: int) -> int:
    """What can still be borrowed: half of what the host would have free without the loans."""
    if load(b + HOST_PROPERTIES) == 0:
        return 0
    return max((read_gauges(load(b + GAUGES)) - borrowed) // 2, 0)


@device
def _map_handle(b: int, address: int, nbytes: int, handle: int) -> int:
    """Returns the driver's status."""
    status = call(load(b + _MAP), address, nbytes, 0, handle, 0)
    if status == 0:
        status = call(load(b + _SET_ACCESS), address, nbytes, load(b + ACCESSES), 1, 0)
        if status != 0:
            call(load(b + _UNMAP), address, nbytes, 0, 0, 0)
    for peer in range(1, load(b + ACCESS_COUNT) if status == 0 else 0):
        # A GPU can have only so many peers, so this may fail.
        access = load(b + ACCESSES) + _ACCESS_BYTES * peer
        call(load(b + _SET_ACCESS), address, nbytes, access, 1, 0)
    return status


@device
def map_memory(b: int, address: int, nbytes: int, is_loan: bool) -> bool:
    if load(b + _CREATE) == 0:
        return mprotect(address, nbytes, _READ_AND_WRITE) == 0
    properties = load(b + (HOST_PROPERTIES if is_loan else PROPERTIES))
    store(b + STATUS, call(load(b + _CREATE), b + _RESULT, nbytes, properties, 0, 0))
    if load(b + STATUS) == 0:
        store(b + STATUS, _map_handle(b, address, nbytes, load(b + _RESULT)))
        call(load(b + _RELEASE), load(b + _RESULT), 0, 0, 0, 0)  # it lasts as long as its mapping
    return load(b + STATUS) == 0


@native
@device
def _swap(b: int, address: int, nbytes: int, aside: int, old: int, new: int) -> int:
    """Put the memory `new` in the place of `old`. Both are also mapped at `aside`, in that order.

    The caller holds the GIL, so no Python thread begins a launch meanwhile. The pause lets through
    those that have begun. The address is unmapped before the copy, so that a kernel which slips in
    from elsewhere fails with an error, and cannot lose a write.
    """
    call(load(b + _SYNCHRONISE), 0, 0, 0, 0, 0)
    usleep(_QUIET_MICROSECONDS)
    if call(load(b + _SYNCHRONISE), 0, 0, 0, 0, 0) != 0:
        return 0
    if call(load(b + _UNMAP), address, nbytes, 0, 0, 0) != 0:
        return 0
    status = call(load(b + _COPY), aside + nbytes, aside, nbytes, 0, 0)
    if status | call(load(b + _SYNCHRONISE), 0, 0, 0, 0, 0) == 0:  # noqa: SIM102
        if _map_handle(b, address, nbytes, new) == 0:
            return 1
    _map_handle(b, address, nbytes, old)
    return 0


class Backing:
    """As it is made here, it gives the host's memory. Its methods need a GPU's context current."""

    def __init__(self, name: str, granule: int, addresses: range) -> None:
        self.name, self.granule, self.addresses = name, granule, addresses
        self.words = Words(_BYTES)
        self.words.point(GAUGES, new_gauges())

    def use_driver(self, address_of: Callable[[str], int]) -> None:
        self.words.array[: len(DRIVER_FUNCTIONS)] = list(map(address_of, DRIVER_FUNCTIONS))

    def release(self, address: int, nbytes: int) -> None:
        """On the host it stays readable, so that looking at a freed block cannot crash Python."""
        if self.words[_CREATE]:
            self._call(_UNMAP, address, nbytes)  # mappings belong to no context, and outlive it
        else:
            madvise(address, nbytes, _NOT_NEEDED)

    def move_onto_the_gpu(self, address: int, nbytes: int) -> bool:
        """Replace borrowed memory with the GPU's, if it has room. The contents stay."""
        b, found = self.words.address, Words(8)
        with contextlib.ExitStack() as undo:
            if self._call(_RESERVE, found.address, 2 * nbytes, self.granule):
                return False
            undo.callback(self._call, _FREE_ADDRESSES, aside := found[0], 2 * nbytes)
            handles: list[int] = []
            for request in (_RETAIN, address), (_CREATE, nbytes, self.words[PROPERTIES]):
                if self._call(request[0], found.address, *request[1:]):
                    return False
                undo.callback(self._call, _RELEASE, found[0])
                if _map_handle(b, place := aside + nbytes * len(handles), nbytes, found[0]):
                    return False
                undo.callback(self._call, _UNMAP, place, nbytes)
                handles.append(found[0])
            return bool(compiled(_swap, holds_the_gil=True)(b, address, nbytes, aside, *handles))

    def _call(self, function: int, *arguments: int) -> int:
        return call(self.words[function], *arguments, *[0] * (5 - len(arguments)))
