"""The functions that kernels call to get and free blocks.

Each decorator names the device function that does the work. Any body is what the simulator runs.

A kernel raises nothing at run time, so each "Raises" section in this folder names the error that
`Heap.check()` raises later. An argument of the wrong type is a `TypeError` at compile time.
"""

from typing import Any

from numpy.typing import NDArray

from .._base.sizes import integer
from .._compiler.patches import parallel_loops  # noqa: F401 - it installs its patches
from .._compiler.values.addresses import freeing_function, list_given_to_free
from .._compiler.values.arrays import simulated_array, view_function
from .._compiler.values.dtypes import element_dtype
from .._compiler.values.handles import KernelArgument, as_int64, heap_function, interpreted_handle
from .._compiler.values.simulated_items import simulated_address
from .._containers.lists.reference import HeapList
from .._core import operations, strategy


@heap_function(operations.malloc)
def heap_malloc(h: KernelArgument, nbytes: int) -> Any:
    """In a kernel: allocate a block of memory, which lasts until it is freed.

    The work is done by `gpualloc._scatter.allocator.malloc`, or on a circular heap by
    `gpualloc._circular.allocator.malloc`.

    Args:
        h: The heap, which the kernel takes as an argument.
        nbytes: The bytes wanted. A request for 0 bytes gets a smallest block of its own.

    Returns:
        The block's address, an int64 that is a multiple of 16. The bytes are not initialised.
        It is 0 if the heap has no room, or `nbytes` is negative.

    Raises:
        HeapExhaustedError: Later, from `h.check()`, if the result was 0.

    Example:
        @cuda.jit
        def kernel(h, counts):
            p = heap_malloc(h, 8 * counts[cuda.grid(1)])
            if p == 0:
                return
            ...
            heap_free(h, p)
    """


@freeing_function(operations.free)
def heap_free(h: KernelArgument, p: Any) -> None:
    """In a kernel: give a block back to its heap. Any thread may free any block.

    Args:
        h: The heap that the block came from.
        p: The block's address, an array from `heap_empty` or `heap_zeros`, or a record from
            `heap_record`. 0 is ignored. A list is freed by its own `free()` instead.

    Raises:
        InvalidFreeError: Later, from `h.check()`, if `p` was not the start of a live block of
            `h`. Such a call changes nothing.

    Example:
        @cuda.jit
        def free_all(h, addresses):
            i = cuda.grid(1)
            if i < addresses.size:
                heap_free(h, addresses[i])
    """
    if isinstance(p, HeapList):
        raise list_given_to_free()
    address = simulated_address(p)
    handle = interpreted_handle(h, "heap_free")
    operations.free(handle, as_int64(p, "heap_free(): p") if address is None else address)


@heap_function(operations.calloc)
def heap_calloc(h: KernelArgument, nbytes: int) -> Any:
    """In a kernel: allocate a block with every usable byte set to zero.

    At most one warp does the zeroing, so fill a block of megabytes from many threads instead.

    Args:
        h: The heap.
        nbytes: The bytes wanted.

    Returns:
        The block's address, or 0 if the heap has no room or `nbytes` is negative.

    Raises:
        HeapExhaustedError: Later, from `h.check()`, if the result was 0.
    """


@heap_function(operations.realloc)
def heap_realloc(h: KernelArgument, p: int, nbytes: int) -> Any:
    """In a kernel: resize a block, and keep its contents.

    The block stays in place when the new size fits in it, and on a circular heap also when the
    memory after it is free. Otherwise it is copied to a new block, aligned to 16 bytes, and the
    old one is freed.

    Args:
        h: The heap that the block came from.
        p: The block's address, or 0 to allocate a new block.
        nbytes: The new size in bytes.

    Returns:
        The block's address. On failure it is 0, and the old block is intact.

    Raises:
        HeapExhaustedError: Later, from `h.check()`, if there was no room or `nbytes` was negative.
        InvalidFreeError: Later, from `h.check()`, if `p` was neither 0 nor a live block of `h`.
    """


@heap_function(operations.malloc_aligned)
def heap_malloc_aligned(h: KernelArgument, nbytes: int, alignment: int) -> Any:
    """In a kernel: allocate a block whose address is a multiple of `alignment`.

    Args:
        h: The heap.
        nbytes: The bytes wanted.
        alignment: A power of two from 1 to 4096.

    Returns:
        The block's address, or 0 on failure.

    Raises:
        HeapExhaustedError: Later, from `h.check()`, if there was no room or `nbytes` was negative.
        InvalidAlignmentError: Later, from `h.check()`, if `alignment` was any other number.
    """


@heap_function(operations.malloc_pitched)
def heap_malloc_pitched(h: KernelArgument, width_bytes: int, height: int) -> Any:
    """In a kernel: allocate a block of rows, each padded to start at a multiple of 512 bytes.

    Args:
        h: The heap.
        width_bytes: The bytes in a row, without padding.
        height: The number of rows.

    Returns:
        `(p, pitch)`: the block's address, and the bytes from one row to the next, which
        `heap_view` takes. It is `(0, 0)` if the heap has no room, or a size is negative.

    Raises:
        HeapExhaustedError: Later, from `h.check()`, if the result was `(0, 0)`.
    """


@heap_function(strategy.block_size)
def heap_block_size(h: KernelArgument, p: int) -> Any:
    """In a kernel: find how many bytes of a block may be used, which can exceed those asked for.

    Args:
        h: The heap.
        p: The block's address.

    Returns:
        The usable bytes, or 0 if no live block of `h` starts at `p`. That is not an error.
    """


@view_function
def heap_view(
    p: int, shape: int | tuple[int, ...], dtype: Any, pitch: int | None = None
) -> NDArray[Any]:
    """In a kernel: use the memory at an address as an array, without a copy.

    Nothing is checked: the caller makes sure that the array lies inside a live block.

    Args:
        p: The address of the first item.
        shape: An integer or a tuple of integers, which need not be known until run time.
        dtype: The items' dtype. A record dtype must be made with `align=True`.
        pitch: The bytes between steps along the first axis, as from `heap_malloc_pitched`.
            Without it the array is C-contiguous.

    Returns:
        An array that is valid until the block is freed.

    Example:
        p = heap_malloc(h, 4 * rows * columns)
        if p != 0:
            table = heap_view(p, (rows, columns), np.float32)
            table[0, 0] = 1
    """
    extents = shape if isinstance(shape, tuple) else (shape,)
    return simulated_array(
        integer(p, "heap_view(): p"),
        tuple(integer(extent, "heap_view(): shape") for extent in extents),
        element_dtype(dtype),
        None if pitch is None else integer(pitch, "heap_view(): pitch"),
    )
