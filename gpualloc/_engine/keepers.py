"""Reserving a new heap's memory, and making the keeper of its bookkeeping."""

import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from .._base.errors import HeapExhaustedError
from .._base.interrupts import run_finalisers, uninterrupted
from .._base.sizes import format_size, parse_size
from .._circular.keeper import CircularKeeper
from .._core.handle import page_shift_of
from .._core.keeper import Keeper, StrategyKeeper
from .._debug.keeper import DebugKeeper
from .._memory import Memory, Source
from .._scatter import planning
from .._scatter.growing_keeper import GrowingKeeper
from .._scatter.keeper import ScatterKeeper
from .._scatter.layout import MAX_HEAP_BYTES
from .kinds import kind_name

_MIN_SIZE, _FIRST_SIZE = 1 << 20, 64 << 20
_KEEPERS: dict[str, Callable[..., StrategyKeeper]] = {
    "scatter": ScatterKeeper,
    "circular": CircularKeeper,
}


class Shape(NamedTuple):
    """What a user asked for."""

    size: int | str | None
    max_size: int | str | None
    strategy: str
    page_size: int | None
    debug: bool

    @property
    def grows(self) -> bool:
        return self.size is None or self.max_size is not None


def check_sizes(size: int | str | None, max_size: int | str | None) -> None:
    """Raise for a typo, even where there is no GPU."""
    for name, given in (("size", size), ("max_size", max_size)):
        if given is not None:
            parse_size(given, name, lambda share: 0)


class Reserved(NamedTuple):
    memory: Memory
    keeper: Keeper
    growing: GrowingKeeper | None
    """The keeper, or the one that it wraps, if the heap grows."""
    max_size: int
    why_fixed: str = ""
    """For a heap that was meant to grow, and cannot."""


def reserve(shape: Shape, source: Source, backend: str) -> Reserved:
    run_finalisers()
    if not shape.grows:
        return _reserve_fixed(shape, source, backend)
    if cause := source.why_it_cannot_grow():
        return _reserve_instead(shape, source, backend, cause)
    try:
        return uninterrupted(lambda: _reserve_growing(shape, source, backend))
    except HeapExhaustedError:
        pass  # its traceback holds what was reserved
    source.empty_idle_caches()
    return uninterrupted(lambda: _reserve_growing(shape, source, backend))


def _reserve_instead(shape: Shape, source: Source, backend: str, cause: str) -> Reserved:
    """A fixed heap for one that cannot grow. By default it leaves half for the exports."""
    least, most = _sizes_of_growing(shape, source)
    share = Fraction(1, 2 if shape.max_size is None else 1)
    size = max(least, min(most, source.share_of_free(share)))
    reserved = _reserve_fixed(shape._replace(size=size, max_size=None), source, backend)
    why = (
        f"{cause}, so the heap cannot grow, and is fixed at {format_size(size)}. "
        "To choose its size, call heap.init(size)"
    )
    warnings.warn(why, RuntimeWarning, stacklevel=5)
    return reserved._replace(why_fixed=why)


def _reserve_fixed(shape: Shape, source: Source, backend: str) -> Reserved:
    size = _bytes_in(shape.size, "size", source)
    memory = source.reserve(size)

    def new_inner(skipped: int) -> StrategyKeeper:
        return _KEEPERS[shape.strategy](memory.address, size, shape.page_size, backend, skipped)

    return Reserved(memory, _keeper(shape, new_inner, memory.address, size, backend), None, size)


def _reserve_growing(shape: Shape, source: Source, backend: str) -> Reserved:
    size, max_size = _sizes_of_growing(shape, source)
    page_size = shape.page_size
    page_size = planning.default_growing_page_size(max_size) if page_size is None else page_size
    planning.checked_page_shift(max_size, page_size)
    memory, space = source.reserve_space(max_size)
    made: list[GrowingKeeper] = []

    def new_inner(skipped: int) -> StrategyKeeper:
        h = planning.plan_growing(space, skipped, size, max_size, page_size, backend == "cuda")
        made.append(GrowingKeeper(h, space, size, max_size, backend, source.patience))
        return made[0]

    keeper = _keeper(shape, new_inner, space.address, size, backend)
    return Reserved(memory, keeper, made[0], max_size)


def _sizes_of_growing(shape: Shape, source: Source) -> tuple[int, int]:
    if shape.max_size is not None:
        max_size = _bytes_in(shape.max_size, "max_size", source)
    else:
        max_size = min(source.largest_size(), MAX_HEAP_BYTES)
        if shape.page_size is not None:
            max_size = min(max_size, planning.USUAL_GROWING_PAGES << page_shift_of(shape.page_size))
    if shape.size is None:
        return min(_FIRST_SIZE, max_size), max_size
    if (size := _bytes_in(shape.size, "size", source)) > max_size:
        raise ValueError(f"size {format_size(size)} is more than max_size {format_size(max_size)}")
    return size, max_size


def _bytes_in(given: int | str | None, name: str, source: Source) -> int:
    nbytes = parse_size(given, name, source.share_of_free)
    if nbytes < _MIN_SIZE:
        raise ValueError(f"a heap takes at least 1 MiB, but {name} {given!r} is {nbytes} bytes")
    return nbytes


def _keeper(
    shape: Shape, new_inner: Callable[[int], StrategyKeeper], address: int, size: int, backend: str
) -> Keeper:
    if shape.debug:
        return DebugKeeper(
            kind_name(shape.strategy, True, shape.grows), new_inner, address, size, backend
        )
    return new_inner(0)
