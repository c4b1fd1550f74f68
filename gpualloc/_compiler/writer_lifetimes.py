"""Refuses a function in which a writer could outlast its state.

The state has one place for each call of `writer()` in the source, on the stack of the calling
function. It ends when that function returns, and when the same call runs again.
"""

from collections.abc import Iterator
from typing import Any

from numba.core import types as numba_types

from .rewriting import after_inference
from .writer_type import WriterType


def _statements(function: Any) -> Iterator[Any]:
    return (statement for block in function.blocks.values() for statement in block.body)


def _assigned(statement: Any) -> str | None:
    return statement.target.name if type(statement).__name__ == "Assign" else None


def _names_read(statement: Any) -> set[str]:
    names = [variable.name for variable in statement.list_vars()]
    if (target := _assigned(statement)) is not None:
        names.remove(target)
    return set(names)


def _opens_a_writer(statement: Any, types: Any) -> bool:
    if _assigned(statement) is None or getattr(statement.value, "op", None) != "call":
        return False
    callee, result = types[statement.value.func.name], types[statement.target.name]
    return isinstance(callee, numba_types.BoundFunction) and _holds_a_writer(result)


def _holds_a_writer(kind: Any) -> bool:
    """The name of a tuple's type, a bound method's and so on has those of its parts."""
    return f"{WriterType.NAME} of " in str(kind)


def _copies(function: Any, types: Any, name: str) -> set[str]:
    """The variables that may hold the writer that `name` was given."""
    found: set[str] = set()
    new = {name}
    while new:
        found |= new
        new = {
            target
            for statement in _statements(function)
            if (target := _assigned(statement))
            and _names_read(statement) & found
            and _holds_a_writer(types[target])
        } - found
    return found


def _is_read_later(function: Any, block: Any, opening: Any, name: str) -> bool:
    """Whether the value that the variable has before `opening` can be read after it."""
    paths = [block.body[block.body.index(opening) + 1 :]]
    seen: set[int] = set()
    while paths and name != opening.target.name:
        path = paths.pop()
        for statement in path:
            if name in _names_read(statement):
                return True
            if name == _assigned(statement):
                break
        else:
            labels = set(path[-1].get_targets()) - seen
            paths += [function.blocks[label].body for label in labels]
            seen |= labels
    return False


def _fault(function: Any, block: Any, opening: Any, types: Any) -> str | None:
    copies = _copies(function, types, opening.target.name)
    returned = {
        each.value.name for each in _statements(function) if type(each).__name__ == "Return"
    }
    if copies & returned or function.is_generator:
        return "must stay in the function that opened it. Open it in the caller, and pass it on"
    if any(kind.mutable and _holds_a_writer(kind) for kind in types.values()):
        return "cannot be kept in a list or a dict"
    if any(_is_read_later(function, block, opening, name) for name in copies):
        return (
            "is still used after that call has opened another. Close each before the next, "
            "or open them with two calls of writer()"
        )
    return None


@after_inference
class _CheckWriters:
    def match(self, function: Any, block: Any, types: Any, call_types: Any) -> bool:
        for each in block.body:
            if _opens_a_writer(each, types) and (fault := _fault(function, block, each, types)):
                raise TypeError(f"the writer opened at {each.loc.short()} {fault}")
        return False
