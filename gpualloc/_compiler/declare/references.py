"""A *reference*: what a kernel sees of a container. Its class is the container's declaration.

    class Stack(Reference, title="stack", words=1):
        @method(work.push)
        def push(self, x: Item) -> bool:
            "Add an item."

From that come its Numba type, the compiled code of its methods, their shims for numba-cuda-mlir,
and their entries for `gpualloc warm`. An instance of the class is what the simulator runs.
"""

import functools
import operator
from typing import Any, ClassVar

import numpy as np
from numba.core import types
from numba.core.extending import lower_builtin
from numba.core.typing import templates

from ..link.registry import MEANINGS
from ..link.signatures import Function
from ..patches.rewriting import after_inference
from ..values.dtypes import numba_item
from ..values.handles import KernelArgument, WordsType, describe, interpreted_handle
from . import lifetimes  # noqa: F401 - it installs its rewrite
from .derived import DERIVED, contains
from .types import ContainerType, container_type, packed

OPERATORS: dict[Any, tuple[str, tuple[int, ...]]] = {
    len: ("__len__", (1,)),
    bool: ("__bool__", (1,)),
    sum: ("sum", (1, 2)),
    operator.truth: ("__bool__", (1,)),
    operator.contains: ("__contains__", (2,)),
    operator.getitem: ("__getitem__", (2,)),
    operator.setitem: ("__setitem__", (3,)),
}
"""The method that each stands for, and the numbers of operands that it takes."""
_VIEW = "_view"


class Reference:
    """Its class takes these keywords.

    title: What an error calls the container.
    words: How many 64-bit words of its own it has.
    holds: For a part of another container, what it has beyond those: `int`, or the class of a
        named tuple. That is a *state*, which each work takes, and returns before its result.
    is_owned: Whether the host has an owner of it, and passes that to kernels.
    """

    _declaration: ClassVar[Any]
    _title: ClassVar[str]
    _own_words: ClassVar[int]
    _holds: ClassVar[Any]
    _is_owned: ClassVar[bool]
    _methods: ClassVar[dict[str, Any]]

    def __init_subclass__(
        cls, title: str = "", words: int = 0, holds: Any = None, is_owned: bool = False
    ) -> None:
        if title:
            cls._declaration, cls._title, cls._own_words, cls._holds = cls, title, words, holds
            cls._is_owned = is_owned
            cls._methods = {n: f.declared for n, f in vars(cls).items() if hasattr(f, "declared")}
            if "__iter__" in cls._methods:
                cls.__contains__ = contains  # type: ignore[operator]

    def __init__(
        self,
        argument: KernelArgument | None,
        own: tuple[int, ...],
        columns: tuple[np.dtype[Any], ...],
        held: Any = None,
    ) -> None:
        """`argument` is the kernel's argument that leads to the container, if that is another."""
        self._through, self._own, self._columns, self._held = argument, own, columns, held
        self._dtype = packed(columns)

    @property
    def _argument(self) -> Any:
        return self if self._through is None else self._through

    @functools.cached_property
    def _kernel_type(self) -> ContainerType:
        heap = getattr(self._argument._numba_type_, "heap", self._argument._numba_type_)
        columns = (numba_item(each, self._title) for each in self._columns)
        return container_type(self._declaration, heap, *columns)

    def _run(self, name: str, work: Function, *arguments: Any) -> Any:
        """As `Site.run`."""
        first = (
            interpreted_handle(self._argument, name, WordsType),
            *self._own,
            self._dtype.itemsize,
        )
        if self._holds in (None, int):
            return work(*first, *[self._held] * (self._holds is int), *arguments)
        self._held, result = work(*first, self._held, *arguments)
        return result


def function_for(kind: Any, name: str) -> Function | None:
    """What a call of the method of this name is compiled as, if the type has one."""
    methods = kind.methods if isinstance(kind, ContainerType) else {}
    if name in methods:
        return methods[name].template.key  # type: ignore[no-any-return]
    needed, derived = DERIVED.get(name, ("", None))
    return derived if needed in methods else None


def find_method(kind: ContainerType, name: str) -> Any:
    """The method's typing template."""
    if (name := "view" if name == _VIEW else name) not in kind.methods:
        known = ", ".join(each for each in kind.methods if each[0] != "_")
        raise TypeError(f"in a kernel {describe(kind)} has no {name!r}, only {known}")
    return kind.methods[name].template


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):  # type: ignore[misc]
    key = ContainerType

    def generic_resolve(self, kind: ContainerType, name: str) -> Any:
        return types.BoundFunction(find_method(kind, name), kind)


def _define_operator(symbol: Any, name: str, operands: tuple[int, ...]) -> None:
    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
            if len(args) in operands and (function := function_for(args[0], name)):
                return MEANINGS[function].typer(self.context, *map(types.unliteral, args))
            return None

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        function: Any = function_for(sig.args[0], name)
        return MEANINGS[function].lower(context, builder, sig, args)

    templates.infer_global(symbol)(Template)
    for count in operands:
        lower_builtin(symbol, ContainerType, *[types.Any] * (count - 1))(lower)


for _symbol, _meaning in OPERATORS.items():
    _define_operator(_symbol, *_meaning)


@after_inference
class _RenameView:
    """Numba allows the attribute `view` on arrays alone, and checks that after this has run."""

    def match(self, function: Any, block: Any, typemap: Any, call_types: Any) -> bool:
        self._block = block
        self._uses = [
            use for use in block.find_exprs("getattr")
            if use.attr == "view" and isinstance(typemap[use.value.name], ContainerType)
        ]  # fmt: skip
        return bool(self._uses)

    def apply(self) -> Any:
        for use in self._uses:
            use.attr = _VIEW
        return self._block
