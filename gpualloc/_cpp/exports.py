"""What C++ calls: each public function, over a heap that is passed as an array of words.

| version | kind | origin | the handle ... |
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.cache import SOURCE_DIGEST
from .._compiler.link import c_abi
from .._compiler.link.c_abi import Capability, Words
from .._compiler.link.registry import device
from .._compiler.link.signatures import numba_type, word_count
from .._compiler.values.handles import KernelArgument
from .._core import operations, report, strategy
from .._engine.kinds import KINDS

VERSION, _KIND, _ORIGIN, _HANDLE = range(4)
WORDS = _HANDLE + max(word_count(numba_type(handle)) for handle in KINDS.values())
"""The same for every kind of heap, so that a wrong one can be told."""
_STRUCT = np.dtype([("words", np.int64, WORDS)])
_KIND_BITS = {name: 1 << number for number, name in enumerate(KINDS)}


class Export(NamedTuple):
    name: str
    work: Callable[..., Any]
    result: str
    parameters: tuple[str, ...]
    """In C++, after the heap."""


_SIZE, _ADDRESS = "long long nbytes", "const void* p"
EXPORTS = (
    Export("heap_malloc", operations.malloc, "void*", (_SIZE,)),
    Export("heap_free", operations.free, "void", (_ADDRESS,)),
    Export("heap_calloc", operations.calloc, "void*", (_SIZE,)),
    Export("heap_realloc", operations.realloc, "void*", (_ADDRESS, _SIZE)),
    Export(
        "heap_malloc_aligned",
        operations.malloc_aligned,
        "void*",
        (_SIZE, "long long alignment"),
    ),
    Export(
        "heap_malloc_pitched",
        operations.malloc_pitched,
        "void*",
        ("long long width_bytes", "long long height", "long long* pitch"),
    ),
    Export("heap_block_size", strategy.block_size, "long long", (_ADDRESS,)),
)


def version() -> int:
    return int(SOURCE_DIGEST, 16)


def symbol(kind: str, export: Export) -> str:
    """It holds the version, so that a header and code that were not made together fail to link."""
    return f"gpualloc_{SOURCE_DIGEST}_{kind}_{export.name}"


def as_struct(h: KernelArgument) -> NDArray[Any]:
    """The caller has checked that the heap is usable."""
    words = version(), _KIND_BITS[h._kind], h._handle.origin, *h._words
    return np.array(words + (0,) * (WORDS - len(words)), np.int64).view(_STRUCT)


@functools.cache
def code(kind: str, capability: Capability, lto: bool) -> bytes:
    functions = {symbol(kind, export): _for_c(kind, export) for export in EXPORTS}
    return c_abi.compile_for_c(functions, capability, lto)


def _for_c(name: str, export: Export) -> Callable[..., int]:
    function = export.work
    served = _KIND_BITS[name] | _KIND_BITS[name.replace("growing", "scatter")]
    handle_at = c_abi.handle_reader(KINDS[name], _HANDLE)

    def of_one(words: Words, x: int) -> int:
        if words[_KIND] & served == 0:
            return _refuse(words[_ORIGIN])
        return int(function(handle_at(words), x))

    def of_two(words: Words, x: int, y: int) -> int:
        if words[_KIND] & served == 0:
            return _refuse(words[_ORIGIN])
        return int(function(handle_at(words), x, y))

    def free(words: Words, p: int) -> int:
        if words[_KIND] & served == 0:
            return _refuse(words[_ORIGIN])
        function(handle_at(words), p)
        return 0

    def pitched(words: Words, width_bytes: int, height: int, pitch: Words) -> int:
        if words[_KIND] & served == 0:
            pitch[0] = 0
            return _refuse(words[_ORIGIN])
        p, pitch[0] = function(handle_at(words), width_bytes, height)
        return int(p)

    special = {"heap_free": free, "heap_malloc_pitched": pitched}
    plain = of_one if len(export.parameters) == 1 else of_two
    return special.get(export.name, plain)  # type: ignore[return-value]


@device
def _refuse(origin: int) -> int:
    report.note(origin, report.MISUSE, report.WRONG_KIND, 0, 0)
    return 0
