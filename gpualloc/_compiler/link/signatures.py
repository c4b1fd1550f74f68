"""From the annotations of a plain Python function to Numba's and LLVM's types."""

import functools
import typing
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, datamodel, types
from numba.core.typing import templates

from ..._primitives.instruction import I32

Function = Callable[..., Any]

_SCALARS: dict[Any, Any] = {
    int: types.int64,
    I32: types.int32,
    bool: types.boolean,
    type(None): types.none,
}


def targets_gpu(context: Any) -> bool:
    """Whether a typing or target context compiles for CUDA."""
    return type(context).__module__.startswith(("numba.cuda", "numba_cuda_mlir"))


@functools.cache
def signature_of(function: Function) -> Any:
    """The Numba signature that a function's annotations describe."""
    hints = typing.get_type_hints(function, include_extras=True)
    result = numba_type(hints.pop("return"))
    return templates.signature(result, *map(numba_type, hints.values()))


@functools.cache
def numba_type(hint: Any) -> Any:
    """The Numba type of an annotation: a scalar, a tuple or a named tuple."""
    if hint in _SCALARS:
        return _SCALARS[hint]
    if typing.get_origin(hint) is tuple:
        return types.BaseTuple.from_types([numba_type(h) for h in typing.get_args(hint)])
    fields = typing.get_type_hints(hint, include_extras=True).values()
    return types.BaseTuple.from_types([numba_type(h) for h in fields], hint)


def llvm_type(kind: Any) -> Any:
    return datamodel.default_manager[kind].get_value_type()


def word_count(kind: Any) -> int:
    """The 64-bit words that an integer or a handle is packed into."""
    fields = kind if isinstance(kind, types.BaseTuple) else [kind]
    return -(-sum(int(field.bitwidth) for field in fields) // 64)


def unpack(builder: Any, kind: Any, words: list[Any]) -> Any:
    """Emit an integer or a handle, from the words that it is packed into."""
    if not isinstance(kind, types.BaseTuple):
        return builder.trunc(words[0], llvm_type(kind))
    fields, place = [], 0
    for field in kind:
        shifted = builder.lshr(words[place // 64], ir.IntType(64)(place % 64))
        fields.append(builder.trunc(shifted, llvm_type(field)))
        place += field.bitwidth
    return cgutils.make_anonymous_struct(builder, fields, llvm_type(kind))
