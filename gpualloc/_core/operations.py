"""calloc, realloc and the rest, written once over any strategy's malloc and free."""

from .._compiler.link.generic import generic
from .._compiler.link.registry import device
from .._compiler.link.tasks import task
from . import report, together
from .handle import GRANULE, MAX_ALIGNMENT, Handle
from .strategy import attempt, block_size, try_free, try_malloc, try_resize

PITCH = 512
INT64_MAX = (1 << 63) - 1


@device
def times(nbytes: int, extent: int) -> int:
    """Multiply a size by an extent, without overflow.

    A negative factor makes the result negative, and an overflow makes it INT64_MAX, so that a
    request for that many bytes fails.
    """
    if (nbytes | extent) >> 31 == 0:
        return nbytes * extent
    if (nbytes | extent) < 0:
        return min(nbytes, extent)
    return nbytes * extent if extent <= INT64_MAX // max(nbytes, 1) else INT64_MAX


@generic
def allocate(h: Handle, nbytes: int, alignment: int) -> int:
    address = try_malloc(h, nbytes, alignment)
    if address == 0:
        report.note_failure(h.origin, nbytes)
    return address


@generic
def malloc(h: Handle, nbytes: int) -> int:
    return allocate(h, nbytes, GRANULE)


@generic
def malloc_aligned(h: Handle, nbytes: int, alignment: int) -> int:
    if not 0 < alignment <= MAX_ALIGNMENT or alignment & (alignment - 1) != 0:
        report.note(h.origin, report.MISUSE, report.BAD_ALIGNMENT, alignment, 0)
        return 0
    return allocate(h, nbytes, alignment if alignment > GRANULE else GRANULE)


@generic
def malloc_pitched(h: Handle, width_bytes: int, height: int) -> tuple[int, int]:
    pitch = PITCH
    if width_bytes < 0 or height < 0:
        nbytes = width_bytes if width_bytes < 0 else height
    elif width_bytes > INT64_MAX - PITCH:
        nbytes = INT64_MAX
    else:
        pitch = (width_bytes - (width_bytes > 0) | PITCH - 1) + 1
        nbytes = times(pitch, height)
    address = allocate(h, nbytes, PITCH)
    return address, pitch if address != 0 else 0


@generic
def calloc(h: Handle, nbytes: int) -> int:
    address = malloc(h, nbytes)
    together.zero(address, block_size(h, address))
    return address


@generic
def free(h: Handle, address: int) -> None:
    if address != 0 and not try_free(h, address):
        report.note(h.origin, report.MISUSE, report.BAD_FREE, address, 0)


@generic
def realloc(h: Handle, address: int, nbytes: int) -> int:
    old_bytes = block_size(h, address)
    if address != 0:
        if old_bytes == 0:
            report.note(h.origin, report.MISUSE, report.BAD_REALLOC, address, 0)
            return 0
        if try_resize(h, address, nbytes):
            return address
    moved = malloc(h, nbytes)
    together.move(moved, address, old_bytes if moved != 0 else 0)
    if moved != 0:
        free(h, address)
    return moved


@task
@generic
def host_malloc(h: Handle, nbytes: int) -> int:
    """It leaves it to the host to grow the heap, or to raise."""
    return attempt(h, nbytes, GRANULE, False)


@task
@generic
def host_free(h: Handle, address: int) -> int:
    """It records no misuse, and returns whether the block was live."""
    return 1 if try_free(h, address) else 0
