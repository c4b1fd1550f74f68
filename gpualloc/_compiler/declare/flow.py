"""Where values flow in a function of Numba's IR, and how long its variables are needed."""

import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from numba.core import types

_PASSES_ON = None, "cast", "build_tuple"
"""The operations whose results hold their operands. A plain assignment has none."""


def is_a(statement: Any, name: str) -> bool:
    """Each of the three compilers has its own classes of statement."""
    return type(statement).__name__ == name


def operation_of(statement: Any) -> str | None:
    """Of the expression that an assignment has, such as "call"."""
    return getattr(statement.value, "op", None) if is_a(statement, "Assign") else None


def reads_and_write(statement: Any) -> tuple[set[str], str | None]:
    """The variables that a statement reads, and the one that it assigns, if any."""
    names = [variable.name for variable in statement.list_vars()]
    if not is_a(statement, "Assign"):
        return set(names), None
    names.remove(statement.target.name)
    return set(names), statement.target.name


def has_part(kind: Any, is_wanted: Callable[[Any], bool]) -> bool:
    """Whether a type is wanted, or is made of one that is, as a tuple or a bound method can be."""
    found = [kind]
    for each in found:  # which grows on the way
        if is_wanted(each):
            return True
        members = [m for v in vars(each).values() for m in (v if isinstance(v, tuple) else [v])]
        found += [m for m in members if isinstance(m, types.Type) and m not in found]
    return False


class Flow:
    def __init__(self, function: Any, state: Any) -> None:
        self.function, self._state, self.typemap = function, state, state.typemap
        self.statements = [each for block in function.blocks.values() for each in block.body]

    def derived(
        self, names: Iterable[str], can_hold: Callable[[Any], bool], by: Iterable[Any] | None = None
    ) -> set[str]:
        """These variables, and those of a fitting type that statements may make from them."""
        steps = [reads_and_write(each) for each in (self.statements if by is None else by)]
        found, new = set[str](), set(names)
        while new:
            found |= new
            written = {write for reads, write in steps if write and reads & new}
            new = {each for each in written - found if can_hold(self.typemap[each])}
        return found

    def passed_on(self, name: str) -> set[str]:
        """This variable, and those that assignments and tuples are sure to give its value."""
        steps = [s for s in self.statements if is_a(s, "Assign") and operation_of(s) in _PASSES_ON]
        return self.derived([name], lambda _: True, steps)

    def returning(self, names: set[str]) -> Any:
        """A statement that returns one of these variables, or None."""
        returns = (each for each in self.statements if is_a(each, "Return"))
        return next((each for each in returns if each.value.name in names), None)

    def needed_after(self, block: Any, statement: Any) -> set[str]:
        """The variables whose values from before the statement may be read after it."""
        live_at_start = self.function.variable_lifetime.livemap
        needed = set().union(*(live_at_start[label] for label in block.terminator.get_targets()))
        for later in itertools.takewhile(lambda each: each is not statement, reversed(block.body)):
            reads, write = reads_and_write(later)
            needed = needed - {write} | reads
        return needed - {reads_and_write(statement)[1]}


class Rewriter:
    """Statements that take the place of one in a block."""

    def __init__(self, state: Any, block: Any, statement: Any) -> None:
        self._state, self._block, self._statement = state, block, statement
        self._nodes: Any = inspect.getmodule(block)
        self.added: list[Any] = []

    def assign(self, value: Any, kind: Any, name: str | None = None) -> str:
        """Add an assignment to a new variable, or else to the one of this name."""
        if name is None:
            name = self._block.scope.redefine("$gpualloc", self._statement.loc).name
            self._state.typemap[name] = kind
        self.added.append(self._nodes.Assign(value, self.variable(name), self._statement.loc))
        return name

    def variable(self, name: str) -> Any:
        return self._nodes.Var(self._block.scope, name, self._statement.loc)

    def constant(self, value: int) -> str:
        return self.assign(self._nodes.Const(value, self._statement.loc), types.int64)

    def tuple_of(self, names: Iterable[str]) -> str:
        variables = list(map(self.variable, names))
        kind = types.Tuple([self._state.typemap[each.name] for each in variables])
        return self.assign(self._nodes.Expr.build_tuple(variables, self._statement.loc), kind)

    def call(
        self, function: Callable[..., Any], result: Any, *names: str, to: str | None = None
    ) -> str:
        state, where = self._state, self._statement.loc
        callee = state.typingctx.resolve_value_type(function)
        named = self.assign(self._nodes.Global(function.__name__, function, where), callee)
        call = self._nodes.Expr.call(self.variable(named), [*map(self.variable, names)], (), where)
        kinds = tuple(getattr(state, "own_typemap", state.typemap)[name] for name in names)
        found = callee.get_call_type(state.typingctx, kinds, {})
        if to == names[0]:  # it keeps its type, with any constants in that
            found = found.replace(return_type=kinds[0])
        state.calltypes[call] = found
        return self.assign(call, result, to)

    def finish(self) -> Any:
        body = self._block.body
        index = next(k for k, each in enumerate(body) if each is self._statement)
        body[index : index + 1] = self.added
        return self._block
