"""Loading a private copy of the allocator's source over the explorer's primitives."""

import ast
import functools
import importlib.abc
import importlib.util
import itertools
import sys
from pathlib import Path
from types import SimpleNamespace

import gpualloc
from gpualloc import _memory
from gpualloc._base import errors
from gpualloc._compiler.values import bulk
from gpualloc._memory import backing, limits, serving, space
from gpualloc._memory import words as host_words
from gpualloc._primitives import atomics, floats, foreign, instruction, integers, lanes, words

from . import machine

_ROOT = Path(gpualloc.__file__).parent
_numbers = itertools.count()


def _unchanged(function, *_, **__):
    return function


def _supplied_primitives(has_locks, plain_steps):
    """A task's whole warp has two lanes here."""
    names = [name for name, value in vars(atomics).items() if hasattr(value, "__closure__")]
    accesses = {name: machine.atomic(name) for name in names if machine.is_atomic(name)}
    stepped = ("load", "store", "store_pair") if plain_steps else ()
    return {
        "_primitives.atomics": accesses | {"load_four32_relaxed": machine.load_four},
        "_primitives.lanes": machine.LANE_PRIMITIVES
        | {"thread_number": lanes.thread_number, "WHOLE_WARP": 0b11}
        | ({"pause": machine.spin} if has_locks else {}),
        "_primitives.integers": vars(integers),
        "_primitives.instruction": vars(instruction),
        "_primitives.words": vars(words) | {n: machine.plain(vars(words)[n]) for n in stepped},
        "_compiler.values.bulk": vars(bulk),
        "_compiler.link.registry": dict.fromkeys(
            ("device", "large", "rare", "solitary", "pinned"), _unchanged
        ),
        "_compiler.link.generic": {
            "generic": _unchanged,
            "varying": lambda choose: lambda h, *args: choose(h)(h, *args),
        },
        "_compiler.link.units": {"HANDLES": {}},
        "_compiler.link.signatures": {"Function": object},
        "_compiler.link.tasks": {"task": _unchanged, "MOST_REGISTERS": {}, "THREADS_PER_BLOCK": 0},
        "_compiler.values.handles": {"KernelArgument": lambda backend, kind, handle: handle},
        "_base.errors": vars(errors),
        "_compiler.link.native": {"native": lambda f: f, "compiled": lambda f: f},
        "_primitives.floats": vars(floats),
        "_primitives.foreign": vars(foreign),
        "_memory": {k: v for k, v in vars(_memory).items() if k != "pieces"} | {"__path__": []},
        "_memory.backing": vars(backing),
        "_memory.serving": vars(serving),
        "_memory.words": vars(host_words),
        "_memory.limits": vars(limits),
        "_memory.space": vars(space),
    }


@functools.cache
def _compiled(text, path, constants):
    """Each constant is set just after its own definition, so that those made from it follow."""
    tree = ast.parse(text)
    for name, value in constants:
        places = [
            k
            for k, statement in enumerate(tree.body)
            if isinstance(statement, ast.Assign)
            and name in [getattr(node, "id", None) for node in ast.walk(statement.targets[0])]
        ]
        assert places, f"{path} does not define {name}"
        tree.body.insert(places[-1] + 1, ast.parse(f"{name} = {value}").body[0])
    return compile(tree, path, "exec")


class _Loader(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, package, edits, supplied):
        self.package, self.unused_edits = package, list(edits)
        self.supplied = supplied | {"": {"__path__": []}}

    def find_spec(self, name, path, target=None):
        if name.split(".")[0] == self.package:
            return importlib.util.spec_from_loader(name, self)
        return None

    def exec_module(self, module):
        name = module.__name__.partition(".")[2]
        if name in self.supplied:
            given = self.supplied[name].items()
            vars(module).update({k: v for k, v in given if k == "__path__" or k[:2] != "__"})
            return
        path = _ROOT.joinpath(*name.split("."))
        if path.is_dir():
            module.__path__ = []
            module.__package__ = module.__name__
            return
        path = path.with_suffix(".py")
        text, constants = path.read_text(), []
        for edit in [edit for edit in self.unused_edits if edit[0] == name]:
            _, old, new = edit
            if isinstance(new, int):
                constants.append((old, new))
            else:
                assert text.count(old) == 1, f"{old!r} stands {text.count(old)} times in {name}"
                text = text.replace(old, new)
                vars(module).update(self.supplied["_primitives.atomics"])  # for the new text
            self.unused_edits.remove(edit)
        exec(_compiled(text, str(path), tuple(constants)), vars(module))


def load(edits=(), strategy="scatter", plain_steps=False, supplied=(), modules=()):
    """The module `_core.operations`, after each edit.

    An edit is (module, old text, new text), or (module, a constant's name, an integer). With
    `plain_steps`, a lane also stops before each ordinary load and store. `supplied` replaces
    members of the primitives' modules, and `modules` are loaded too.

    The result also has the kind's class of `handle`, its `strategy`, and `module(name)` for any
    module of the copy.
    """
    supplied, others = _supplied_primitives(strategy == "circular", plain_steps), dict(supplied)
    supplied |= {name: supplied.get(name, {}) | members for name, members in others.items()}
    loader = _Loader(f"explored_{next(_numbers)}", edits, supplied)

    def module(name):
        return importlib.import_module(f"{loader.package}.{name}")

    sys.meta_path.insert(0, loader)
    try:
        handle, operations = module("_engine.kinds").KINDS[strategy], module("_core.operations")
        for name in ("rows", "writers") if strategy == "scatter" else ():
            module(f"_containers.ragged.{name}")
        for name in modules:
            module(name)
        if strategy == "growing":
            module("_scatter.growing_keeper")
            for name in ("_memory.pieces", "_scatter.mapping", "_scatter.answering"):
                vars(module(name)).update(load=words.load, store=words.store)  # under a lock
    finally:
        sys.meta_path.remove(loader)
    assert not loader.unused_edits, f"no module was loaded for {loader.unused_edits}"
    parts = {"handle": handle, "strategy": handle.strategy, "module": module}
    return SimpleNamespace(**vars(operations) | parts)
