"""A whole container in one file: a fixed number of (key, value) pairs, which threads add to."""

import numpy as np

from gpualloc._compiler.declare.iteration import runs
from gpualloc._compiler.declare.keys import Key
from gpualloc._compiler.declare.methods import method
from gpualloc._compiler.declare.references import Reference
from gpualloc._compiler.declare.roles import Item
from gpualloc._compiler.link.generic import generic
from gpualloc._compiler.values.keys import KeyWords
from gpualloc._containers.owner import Owner
from gpualloc._core.handle import Handle
from gpualloc._primitives.atomics import fetch_add_relaxed
from gpualloc._primitives.words import load, load_bytes


@generic
def add(h: Handle, block: int, room: int, itemsize: int) -> int:
    k = fetch_add_relaxed(block, 1)
    return block + 16 + k * itemsize if k < room else 0


@generic
def length(h: Handle, block: int, room: int, itemsize: int) -> int:
    return min(load(block), room)


@generic
def count(h: Handle, block: int, room: int, itemsize: int, key: KeyWords) -> int:
    found = 0
    for k in range(length(h, block, room, itemsize)):
        at = block + 16 + k * itemsize  # columns are packed, so a key may not be aligned
        found += load_bytes(at, 4) | load_bytes(at + 4, 4) << 32 == key.words[0]
    return found


@generic
def run(h: Handle, block: int, room: int, itemsize: int, done: int, _: int) -> tuple[int, int, int]:
    return 1, block + 16, 0 if done else length(h, block, room, itemsize)


class TallyReference(Reference, title="Tally", words=2, is_owned=True):
    @method(add)
    def add(self, *values: Item) -> bool: ...
    @method(count)
    def count(self, key: Key) -> int: ...
    @method(length)
    def __len__(self) -> int: ...
    @runs(run)
    def __iter__(self): ...


class Tally(Owner, TallyReference):
    def __init__(self, h, room):
        super().__init__(h, (np.dtype(np.int64), np.dtype(np.float32)), 16 + 16 * room, room)
