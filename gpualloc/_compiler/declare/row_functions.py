"""A user's function for one row: what it may not do, and how the CPU gets a copy of it."""

import dis
import inspect
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
from numba import cuda

_FORBIDDEN = {
    "grid", "gridsize", "threadIdx", "blockIdx", "blockDim", "gridDim", "laneid", "lanemask_lt",
    "shared", "cg", "syncthreads", "syncthreads_and", "syncthreads_count", "syncthreads_or",
    "syncwarp", "activemask", "shfl_sync", "shfl_up_sync", "shfl_down_sync", "shfl_xor_sync",
    "all_sync", "any_sync", "eq_sync", "ballot_sync", "match_any_sync", "match_all_sync",
}  # fmt: skip


def thread_refusal(function_name: str, what: str) -> TypeError:
    return TypeError(
        f"{function_name}() cannot use {what}, because collect chooses its threads. The row's "
        "number is the function's first argument, and cuda.local.array gives it scratch memory"
    )


def python_of(function: Any) -> Any:
    """The Python function inside a jitted one, or the value itself."""
    return getattr(function, "py_func", function) if callable(function) else function


def _variables(function: FunctionType) -> dict[str, Any]:
    names, values = function.__code__.co_freevars, dict[str, Any]()
    for name, cell in zip(names, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # it has not been assigned yet
            continue
    return function.__globals__ | values


def _uses(code: CodeType, variables: dict[str, Any]) -> Iterator[tuple[Any, str, Any]]:
    """For each global, and each attribute of a module: the module or None, the name, the value."""
    value = None
    for step in dis.get_instructions(code):
        name = step.argval
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            yield None, name, (value := variables.get(name))
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            yield value, name, (value := getattr(value, name, None))
        elif step.opname != "EXTENDED_ARG":
            value = None
            if isinstance(name, CodeType):
                yield from _uses(name, variables)


def refuse_threads(function: FunctionType) -> None:
    """Raise if the function, or one that it calls, deals with the threads around it."""
    stubs = {id(getattr(cuda, name)): name for name in _FORBIDDEN if hasattr(cuda, name)}
    found = [function]
    for each in found:  # which grows on the way
        for module, name, value in _uses(each.__code__, _variables(each)):
            if id(value) in stubs or (module is cuda and name in _FORBIDDEN):
                where = f" in {each.__name__}()" * (each is not function)
                raise thread_refusal(function.__name__, f"cuda.{stubs.get(id(value), name)}{where}")
            callee = python_of(value)
            is_the_users = isinstance(callee, FunctionType) and (
                callee is not value
                or not callee.__module__.startswith(("gpualloc.", "numba", "numpy"))
            )
            if is_the_users and callee not in found:
                found.append(callee)


def for_the_cpu(function: FunctionType, jit: Callable[[Any], Any], made: dict[Any, Any]) -> Any:
    """Jit a copy of the function, in which each device function is replaced by such a copy."""
    if function not in made:
        names, scope = function.__code__.co_freevars, dict(function.__globals__)
        cells = dict(zip(names, (CellType() for _ in names), strict=True))
        copy = FunctionType(
            function.__code__, scope, None, function.__defaults__, (*cells.values(),)
        )
        made[function], variables = jit(copy), _variables(function)
        for name in cells.keys() & variables.keys():
            cells[name].cell_contents = variables[name]
        for module, name, value in _uses(function.__code__, variables):
            if module is None and type(value).__name__ == "CUDADispatcher":
                replacement = for_the_cpu(value.py_func, numba.njit, made)
                if name in cells:
                    cells[name].cell_contents = replacement
                else:
                    scope[name] = replacement
    return made[function]


def parameters_of(function: Any) -> list[inspect.Parameter]:
    """Those after the row's number and `out`."""
    if not isinstance(function, FunctionType):
        raise TypeError(f"collect() decorates a function, not {type(function).__name__}")
    name, parameters = function.__name__, list(inspect.signature(function).parameters.values())
    if inspect.isgeneratorfunction(function):
        raise TypeError(f"{name}() must give its items to out.append(), and not yield them")
    for each in parameters:
        if each.kind not in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            raise TypeError(f"{name}() can have only plain positional parameters, unlike '{each}'")
    if len(parameters) < 2:
        raise TypeError(f"{name}() must take a row's number and out first, as in {name}(i, out)")
    return parameters[2:]
