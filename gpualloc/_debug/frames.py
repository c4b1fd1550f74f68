"""A *frame* is the block of the inner heap that holds one block of a debug heap.

    | seal | shape | thread | front guard | the user's bytes | back guard |
    ^ frame                               ^ frame + front

The *shape* is one word that holds the size asked for and `front`. The *seal* is the frame's state
(LIVE, FREED or RUINED), XORed with its address and its shape. A stray write to either word thus
turns the state into nonsense, and so is detected.
"""

from .._compiler.link.registry import device
from .._compiler.values.bulk import fill, holds_only
from .._core import report
from .._primitives.atomics import cas_acq_rel, load_acquire, store_relaxed, store_release
from .._primitives.lanes import thread_number

MIN_FRONT, MIN_BACK = 64, 16
SEAL, SHAPE, THREAD, _HEADER_BYTES = 0, 8, 16, 24
_ASKED_SHIFT = 13

LIVE, FREED = 0x1D5A_96C3_7E41_B80F, 0x62B7_0C59_D3E8_1AF4
RUINED = 0x4F03_E9A1_285C_67DB
"""The header was overwritten, and that has been recorded. The frame is never reused."""

_GUARD_BYTE, _FRESH_BYTE, _FREED_BYTE = 0xFD, 0xCD, 0xDD


@device
def asked_in(shape: int) -> int:
    return shape >> _ASKED_SHIFT


@device
def front_in(shape: int) -> int:
    return shape & (1 << _ASKED_SHIFT) - 1


@device
def usable(asked: int) -> int:
    """A block's usable size: at least 1, since a size of 0 means that a block is not live."""
    return asked + (asked == 0)


@device
def read(frame: int) -> tuple[int, int]:
    """Return the frame's state and its shape."""
    seal, shape = load_acquire(frame + SEAL), load_acquire(frame + SHAPE)
    return seal ^ shape ^ frame, shape


@device
def create(frame: int, frame_bytes: int, front: int, asked: int) -> None:
    store_relaxed(frame + THREAD, thread_number())
    fill(frame + _HEADER_BYTES, front - _HEADER_BYTES, _GUARD_BYTE)
    fill(frame + front, usable(asked), _FRESH_BYTE)
    reshape(frame, frame_bytes, front, asked)


@device
def reshape(frame: int, frame_bytes: int, front: int, asked: int) -> None:
    end, shape = front + usable(asked), asked << _ASKED_SHIFT | front
    fill(frame + end, frame_bytes - end, _GUARD_BYTE)
    store_relaxed(frame + SHAPE, shape)
    store_release(frame + SEAL, LIVE ^ shape ^ frame)


@device
def retire(frame: int) -> bool:
    """Mark a live frame as freed, and poison it. Of several callers, only one gets True."""
    shape = read(frame)[1]
    live = LIVE ^ shape ^ frame
    if cas_acq_rel(frame + SEAL, live, FREED ^ shape ^ frame) != live:
        return False
    fill(frame + front_in(shape), usable(asked_in(shape)), _FREED_BYTE)
    return True


@device
def inspect(origin: int, frame: int, frame_bytes: int) -> bool:
    """Record any stray write in the frame. Returns whether its header is intact.

    Damaged guards and poison are written again, so that each stray write is recorded once.
    """
    state, shape = read(frame)
    if state != LIVE and state != FREED:
        if state != RUINED:
            report.note(origin, report.CORRUPTION, report.HEADER, frame + MIN_FRONT, 0)
            store_release(frame + SEAL, RUINED ^ shape ^ frame)
        return False
    block, asked = frame + front_in(shape), asked_in(shape)
    start, end = frame + _HEADER_BYTES, block + usable(asked)
    if _mend(start, block - start, _GUARD_BYTE):
        report.note(origin, report.CORRUPTION, report.UNDERRUN, block, asked)
    if state == FREED and _mend(block, end - block, _FREED_BYTE):
        report.note(origin, report.CORRUPTION, report.WRITE_AFTER_FREE, block, asked)
    if _mend(end, frame + frame_bytes - end, _GUARD_BYTE):
        report.note(origin, report.CORRUPTION, report.OVERRUN, block, asked)
    return True


@device
def _mend(address: int, nbytes: int, byte: int) -> bool:
    if holds_only(address, nbytes, byte):
        return False
    fill(address, nbytes, byte)
    return True
