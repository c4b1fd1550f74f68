"""malloc and free on a debug heap, over those of an inner strategy."""

from collections.abc import Callable

from .._compiler.link.generic import generic, varying
from .._compiler.link.tasks import task
from .._core.handle import MAX_ALIGNMENT, Handle
from .._core.strategy import Strategy
from .._primitives.atomics import load_relaxed
from .._primitives.instruction import I32
from .._primitives.lanes import fence_acq_rel, pause
from . import frames, quarantine
from .frames import LIVE, MIN_BACK, MIN_FRONT

_LARGEST_REQUEST = 1 << 49
_SWEEPS_BETWEEN_PAUSES = 32
_SWEEPS_OF_PATIENCE = 1 << 22
"""A request on a full heap waits for frames that other threads are taking out of the quarantine.
It gives up after finding this many entries empty, which takes seconds on a GPU."""

inner_attempt: Callable[..., int] = varying(lambda h: h.inner.attempt)
inner_size: Callable[..., int] = varying(lambda h: h.inner.block_size)
inner_may_serve: Callable[..., bool] = varying(lambda h: h.inner.may_serve)
inner_free, inner_resize = varying(lambda h: h.inner.free), varying(lambda h: h.inner.resize)


@task
@generic
def inspect(h: Handle, frame: int) -> int:
    """Record any stray write in the frame at an address."""
    return frames.inspect(h.origin, frame, inner_size(h, frame))


@generic
def release(h: Handle, frame: int) -> None:
    if frame != 0:
        if inspect(h, frame):
            inner_free(h, frame)
        fence_acq_rel()  # whoever sees the frame discharged finds the memory free
        quarantine.discharge(quarantine.find(h.origin))


@task
@generic
def drain(h: Handle, unused: int) -> int:
    """Free the frame in the quarantine's next entry, if there is one."""
    frame = quarantine.sweep(quarantine.find(h.origin))
    release(h, frame)
    return frame


@generic
def take_frame(h: Handle, nbytes: int, alignment: I32, may_grow: bool) -> int:
    ring = quarantine.find(h.origin)
    # If the heap is full, free frames from the quarantine and try again. Wait only for those
    # that are in it now, since under a steady flow of frees it is never empty.
    due = quarantine.added(ring)
    patience, wanted = quarantine.entries(ring) + _SWEEPS_OF_PATIENCE, 1
    while True:
        discharged = quarantine.discharged(ring)
        fence_acq_rel()
        is_last_try = (discharged >= due) | (patience <= 0)
        frame = inner_attempt(h, nbytes, alignment, may_grow & is_last_try)
        if (frame != 0) | is_last_try:
            return frame
        # A failed try can search the whole heap, so free twice as many frames before each.
        goal, wanted = min(discharged + wanted, due), 2 * wanted
        while quarantine.discharged(ring) < goal and patience > 0:
            if drain(h, 0) == 0:
                patience -= 1
                if patience % _SWEEPS_BETWEEN_PAUSES == 0:
                    pause()  # a lane of this warp may still be releasing a frame


@generic
def attempt_block(h: Handle, nbytes: int, alignment: I32, may_grow: bool) -> int:
    if not 0 <= nbytes <= _LARGEST_REQUEST:
        return 0
    front = alignment if alignment > MIN_FRONT else MIN_FRONT
    frame = take_frame(h, front + frames.usable(nbytes) + MIN_BACK, alignment, may_grow)
    if frame == 0:
        return 0
    frames.create(frame, inner_size(h, frame), front, nbytes)
    return frame + front


@generic
def take_block(h: Handle, nbytes: int, alignment: I32) -> int:
    return attempt_block(h, nbytes, alignment, True)


@generic
def frame_of(h: Handle, address: int) -> int:
    """The address of the frame around the live block at `address`, or 0."""
    front = MIN_FRONT
    while front <= MAX_ALIGNMENT and front < address:
        if inner_size(h, address - front) != 0:
            state, shape = frames.read(address - front)
            return address - front if state == LIVE and frames.front_in(shape) == front else 0
        front *= 2
    return 0


@generic
def retire_block(h: Handle, address: int) -> bool:
    frame = frame_of(h, address)
    if frame == 0 or not frames.retire(frame):
        return False
    release(h, quarantine.add(quarantine.find(h.origin), frame))
    return True


@generic
def usable_bytes(h: Handle, address: int) -> int:
    frame = frame_of(h, address)
    return 0 if frame == 0 else frames.usable(frames.asked_in(frames.read(frame)[1]))


@generic
def shrink_block(h: Handle, address: int, nbytes: int) -> bool:
    frame = frame_of(h, address)
    if frame == 0 or not 0 <= nbytes <= usable_bytes(h, address):
        return False
    inspect(h, frame)  # before the back guard is written anew
    inner_resize(h, frame, address - frame + frames.usable(nbytes) + MIN_BACK)
    frames.reshape(frame, inner_size(h, frame), address - frame, nbytes)
    return True


@generic
def may_serve(h: Handle, nbytes: int) -> bool:
    ring = quarantine.find(h.origin)
    if quarantine.discharged(ring) < quarantine.added(ring):
        return True
    return inner_may_serve(h, MIN_FRONT + frames.usable(nbytes) + MIN_BACK)


@task
@generic
def peek(h: Handle, address: int) -> int:
    return load_relaxed(address)


GUARDED = Strategy(take_block, attempt_block, retire_block, usable_bytes, shrink_block, may_serve)
