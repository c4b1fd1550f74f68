"""Copying between the host and a heap's blocks, with the checks that keep a copy inside one."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.errors import InvalidListError
from .._base.sizes import integer
from .._containers.lists.header import find_list, refuse_header, require_told_of_losses
from .._engine.engine import Engine
from .._memory import Access


def inside_a_block(
    memory: Access, engine: Engine, p: int, nbytes: int, read_as: np.dtype[Any] | None = None
) -> int:
    p = integer(p, "p")
    block = engine.keeper.block_around(memory, p)
    if p not in block:
        raise ValueError(f"{p:#x} is not inside a live block of this heap")
    if read_as is not None:
        refuse_header(memory, engine.epoch, p, block, read_as)
    if p + nbytes > block.stop:
        raise ValueError(
            f"{nbytes} bytes at {p:#x} pass the end of its block, "
            f"which has {len(block)} bytes from {block.start:#x}"
        )
    return p


def read_array(
    memory: Access, engine: Engine, p: int, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[Any]:
    nbytes = math.prod(shape) * dtype.itemsize
    data = memory.read(inside_a_block(memory, engine, p, nbytes, dtype), nbytes)
    return np.ndarray(shape, dtype, data)


def read_list(memory: Access, engine: Engine, p: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    if p == 0:
        return np.empty(0, dtype)
    block = engine.keeper.block_around(memory, p)
    found = find_list(memory, engine.epoch, p, block)
    if found is None:
        raise InvalidListError(f"{p:#x} is not the address of a live list of this heap")
    if not found.holds(dtype):
        raise InvalidListError(found.other_dtype(dtype))
    if found.lost:
        require_told_of_losses(memory, engine)
    if found.length == 0:
        return np.empty(0, dtype)
    return read_array(memory, engine, found.data, (found.length,), dtype)
