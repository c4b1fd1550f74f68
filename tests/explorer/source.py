"""Loading a private copy of the allocator's source over the explorer's primitives."""

import importlib.abc
import importlib.util
import itertools
import sys
from pathlib import Path
from types import SimpleNamespace

import gpualloc
from gpualloc._compiler import bulk
from gpualloc._primitives import atomics, instruction, integers, lanes, words

from . import machine

_ROOT = Path(gpualloc.__file__).parent
_numbers = itertools.count()


def _supplied_primitives(has_locks):
    names = [name for name, value in vars(atomics).items() if hasattr(value, "__closure__")]
    accesses = {name: machine.atomic(name) for name in names if machine.is_atomic(name)}
    return {
        "_primitives.atomics": accesses | {"load_four32_relaxed": machine.load_four},
        "_primitives.lanes": machine.LANE_PRIMITIVES
        | {"thread_number": lanes.thread_number}
        | ({"pause": machine.spin} if has_locks else {}),
        "_primitives.integers": vars(integers),
        "_primitives.instruction": vars(instruction),
        "_primitives.words": vars(words),
        "_compiler.bulk": vars(bulk),
        "_compiler.registry": dict.fromkeys(("device", "large"), lambda f, *_, **__: f),
        "_compiler.tasks": {"task": lambda f: f},
    }


class _Loader(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, package, edits, has_locks):
        self.package, self.unused_edits = package, list(edits)
        self.supplied = _supplied_primitives(has_locks) | {"": {"__path__": []}}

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
        text = path.with_suffix(".py").read_text()
        for edit in [edit for edit in self.unused_edits if edit[0] == name]:
            _, old, new = edit
            assert text.count(old) == 1, f"{old!r} stands {text.count(old)} times in {name}"
            text = text.replace(old, new)
            self.unused_edits.remove(edit)
        exec(compile(text, str(path.with_suffix(".py")), "exec"), vars(module))


def load(edits=(), strategy="scatter"):
    """A strategy's `Operations`, after each (module, old text, new text) edit.

    The work behind a Ragged is its attribute `rows`, and the strategy itself `strategy`.
    """
    loader = _Loader(f"explored_{next(_numbers)}", edits, has_locks=strategy == "circular")
    sys.meta_path.insert(0, loader)
    try:

        def module(name):
            return importlib.import_module(f"{loader.package}.{name}")

        kind = module("_linked.kinds").KINDS[strategy]
    finally:
        sys.meta_path.remove(loader)
    assert not loader.unused_edits, f"no module was loaded for {loader.unused_edits}"
    return SimpleNamespace(**kind.operations._asdict(), rows=kind.rows, strategy=kind.strategy)
