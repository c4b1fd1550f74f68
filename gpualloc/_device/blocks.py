"""The functions that kernels call to get and free blocks.

Each decorator tells Numba which device function to compile for a kind of heap, and each body is
what the simulator runs. `KINDS` leads to the allocators themselves. The simulator returns NumPy
scalars, so that addresses mix with narrow array elements as they do when compiled.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.sizes import integer
from .._compiler.arrays import host_address, is_simulated_array, simulated_array, view_function
from .._compiler.container_types import SimulatedList
from .._compiler.dtypes import element_dtype
from .._compiler.handle_type import KernelArgument, Select, heap_function, interpreted_handle
from .._compiler.references import freeing_function, list_given_to_free
from .._linked.kinds import KINDS, Kind


def selecting(work: Callable[[Kind], Any]) -> Select:
    """For the compiler, which knows a kind of heap only by its name."""
    return lambda name: work(KINDS[name])


def as_int64(value: Any, what: str) -> int:
    """An integer argument as compiled code would take it."""
    return (integer(value, what) + (1 << 63)) % (1 << 64) - (1 << 63)


def _arguments(function_name: str, h: KernelArgument, **integers: Any) -> tuple[Any, ...]:
    """For the simulator: the heap's handle and the integers, checked as the compiler would."""
    handle = interpreted_handle(h, function_name)
    return handle, *(as_int64(x, f"{function_name}(): {name}") for name, x in integers.items())


@heap_function(selecting(lambda kind: kind.operations.malloc))
def heap_malloc(h: KernelArgument, nbytes: int) -> Any:
    """The address of a new block of at least `nbytes`, aligned to 16 bytes, or 0.

    Zero bytes gives a unique smallest block. A negative or impossible size gives 0.
    Every 0 is recorded for `Heap.check()`.
    """
    arguments = _arguments("heap_malloc", h, nbytes=nbytes)
    return np.int64(KINDS[h._kind].operations.malloc(*arguments))


@freeing_function(selecting(lambda kind: kind.operations.free))
def heap_free(h: KernelArgument, p: Any) -> None:
    """Free the block at `p`, an address or an array, from any thread. 0 is ignored.

    Any other address that is no live block of `h` changes nothing, and is recorded
    for `Heap.check()`.
    """
    if isinstance(p, SimulatedList):
        raise list_given_to_free()
    arguments = _arguments("heap_free", h, p=host_address(p) if is_simulated_array(p) else p)
    KINDS[h._kind].operations.free(*arguments)


@heap_function(selecting(lambda kind: kind.operations.calloc))
def heap_calloc(h: KernelArgument, nbytes: int) -> Any:
    """As `heap_malloc`, with every usable byte zeroed by the calling thread."""
    arguments = _arguments("heap_calloc", h, nbytes=nbytes)
    return np.int64(KINDS[h._kind].operations.calloc(*arguments))


@heap_function(selecting(lambda kind: kind.operations.realloc))
def heap_realloc(h: KernelArgument, p: int, nbytes: int) -> Any:
    """Resize the block at `p` and keep its contents. Returns its address, or 0.

    The block stays in place when the size fits, and on a circular heap also when
    the memory after it is free. `p == 0` allocates. On 0 the old block is intact.
    """
    arguments = _arguments("heap_realloc", h, p=p, nbytes=nbytes)
    return np.int64(KINDS[h._kind].operations.realloc(*arguments))


@heap_function(selecting(lambda kind: kind.operations.malloc_aligned))
def heap_malloc_aligned(h: KernelArgument, nbytes: int, alignment: int) -> Any:
    """As `heap_malloc`, aligned to a power of two up to 4096.

    Any other alignment gives 0 and is recorded as misuse.
    """
    arguments = _arguments("heap_malloc_aligned", h, nbytes=nbytes, alignment=alignment)
    return np.int64(KINDS[h._kind].operations.malloc_aligned(*arguments))


@heap_function(selecting(lambda kind: kind.operations.malloc_pitched))
def heap_malloc_pitched(h: KernelArgument, width_bytes: int, height: int) -> Any:
    """`(p, pitch)` for `height` rows of `width_bytes`, both multiples of 512; or `(0, 0)`."""
    arguments = _arguments("heap_malloc_pitched", h, width_bytes=width_bytes, height=height)
    return tuple(map(np.int64, KINDS[h._kind].operations.malloc_pitched(*arguments)))


@heap_function(selecting(lambda kind: kind.operations.block_size))
def heap_block_size(h: KernelArgument, p: int) -> Any:
    """The usable bytes of the live block at `p`, else 0."""
    arguments = _arguments("heap_block_size", h, p=p)
    return np.int64(KINDS[h._kind].operations.block_size(*arguments))


@view_function
def heap_view(
    p: int, shape: int | tuple[int, ...], dtype: Any, pitch: int | None = None
) -> NDArray[Any]:
    """An array over the address `p`: C-contiguous, or with `pitch` bytes along its first axis.

    `shape` is an integer or a tuple, known at run time. Nothing is checked against the block.
    """
    extents = shape if isinstance(shape, tuple) else (shape,)
    return simulated_array(
        integer(p, "heap_view(): p"),
        tuple(integer(extent, "heap_view(): shape") for extent in extents),
        element_dtype(dtype),
        None if pitch is None else integer(pitch, "heap_view(): pitch"),
    )
