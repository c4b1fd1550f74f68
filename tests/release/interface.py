"""Describes gpualloc's public interface, and finds what a later one breaks of an earlier one.

`python tests/release/interface.py` records this checkout under its version, and `--print` only
prints it. A description maps each public thing's name to the facts that programs rely on.
Everything is reached as a user would reach it, so private modules are free to move.
"""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest brings it

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PROTOCOLS = {
    *("__len__", "__bool__", "__iter__", "__contains__", "__getitem__", "__setitem__"),
    *("__enter__", "__exit__", "__call__", "__eq__", "__hash__", "__str__", "_repr_html_"),
}
POSITIONAL = ("positional_only", "positional_or_keyword")
NAMED = ("positional_or_keyword", "keyword_only")
DEPENDS_ON_THE_MACHINE = {"CUDA driver", "NVRTC", "nvJitLink"}


def describe():
    """The interface of this checkout. It needs a process in which the simulator is off."""
    import gpualloc.numba

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    found = dict(_modules())
    manager = getattr(gpualloc.numba, "_numba_memory_manager", None)
    if inspect.isclass(manager):
        found["gpualloc.numba._numba_memory_manager"] = {"value": manager.interface_version}
    found.update(_from_the_simulator())
    found.update({f"extra {name}": {} for name in project["optional-dependencies"]})
    for name, target in project["scripts"].items():
        found.update(_command(f"command {name}", _parser_of(pkgutil.resolve_name(target))))
    found.update(_info(pkgutil.resolve_name(project["scripts"]["gpualloc"])))
    found.update(_cpp())
    return found


def _modules():
    import gpualloc

    inner = [each.name for each in pkgutil.iter_modules(gpualloc.__path__) if each.name[0] != "_"]
    if sys.version_info < (3, 11):  # which numba-cuda-mlir needs
        inner.remove("mlir")
    for path in ["gpualloc", *(f"gpualloc.{name}" for name in inner)]:
        module = importlib.import_module(path)
        yield f"module {path}", {}
        for name in module.__all__:
            thing, label = getattr(module, name), f"{path}.{name}"
            facts = {"parameters": _parameters(thing)} if callable(thing) else {}
            yield label, facts
            # `heap.init` is promised as a call. That it is the class itself is incidental.
            if inspect.isclass(thing) and label != "gpualloc.heap.init":
                yield from _class(label, thing, facts)
    if isinstance(getattr(gpualloc, "__version__", None), str):
        yield "gpualloc.__version__", {}


def _is_ours(cls):
    return cls.__module__.split(".")[0] == "gpualloc"


def _class(label, cls, facts):
    """The class and its members, whichever of gpualloc's own classes they are inherited from."""
    import gpualloc

    exported = {name: getattr(gpualloc, name) for name in gpualloc.__all__}
    bases = [f"gpualloc.{name}" for name, base in exported.items() if base in cls.__mro__]
    bases += [base.__name__ for base in cls.__mro__[:-1] if not _is_ours(base)]
    facts = facts | {"bases": sorted(set(bases) - {label})}
    if dataclasses.is_dataclass(cls):
        facts["fields"] = [field.name for field in dataclasses.fields(cls)]
    yield label, facts

    names = {name for base in cls.__mro__ if _is_ours(base) for name in vars(base)}
    for name in sorted(names - set(facts.get("fields", ()))):
        member = getattr(cls, name, None)
        if name in PROTOCOLS:
            if member is not None:
                yield f"{label}.{name}", {}
        elif name.startswith("_") or (member.__doc__ or "").startswith("Private"):
            continue
        elif callable(member):
            takes_self = inspect.isfunction(inspect.getattr_static(cls, name))
            yield f"{label}.{name}", {"parameters": _parameters(member)[takes_self:]}
        else:
            value = {"value": member} if isinstance(member, str | int) else {}
            yield f"{label}.{name}", {"kind": "attribute"} | value


def _parameters(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An error class that has the built-in constructor has no signature.
        return [{"name": "args", "kind": "var_positional"}]
    return [
        {"name": each.name, "kind": each.kind.name.lower()}
        | ({} if each.default is each.empty else {"default": repr(each.default)})
        for each in parameters
    ]


def _from_the_simulator():
    done = subprocess.run(
        [sys.executable, __file__, "--handed-out"],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def describe_handed_out():
    """What users are handed and do not import. Only in the simulator are these Python objects."""
    import numpy as np
    from numba import cuda

    import gpualloc

    made = {}

    @cuda.jit
    def make_each(h, r):
        made["heap_list()"] = gpualloc.heap_list(h, np.int64)
        made["Ragged.row()"] = r.row(0)
        made["Ragged.writer()"] = r.writer(0)

    with gpualloc.heap.init("1MiB") as h, gpualloc.Pool(memory="host") as pool:
        make_each[1, 1](h, gpualloc.Ragged(h, 1, np.int64))
        h.malloc(64)
        now = h.occupancy()
        return {
            **dict(fact for name in made for fact in _class(name, type(made[name]), {})),
            **dict(_class("Occupancy.classes[0]", type(now.classes[0]), {})),
            "Occupancy.to_dict()": {"keys": _keys(now.to_dict())},
            "Occupancy.to_dict()['classes'][0]": {"keys": _keys(now.to_dict()["classes"][0])},
            "PoolStats.to_dict()": {"keys": _keys(pool.stats().to_dict())},
        }


def _keys(mapping, without=()):
    return [f"{key}: {type(mapping[key]).__name__}" for key in mapping if key not in without]


def _parser_of(main):
    """Run the command as far as its parsing, and take the parser from there."""

    class Reached(BaseException):
        pass

    def stop(parser, *arguments, **options):
        raise Reached(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop):
            main()
    except Reached as reached:
        return reached.args[0]
    raise AssertionError("the command no longer parses its arguments with argparse")


def _command(label, parser):
    """Its arguments by flag, or by position, since a user never types a positional one's name."""
    arguments, inner, position = {}, {}, 0
    for action in parser._actions:
        facts = {"required": action.required, "nargs": action.nargs}
        facts["default"] = repr(action.default)
        facts["choices"] = None if action.choices is None else sorted(map(str, action.choices))
        if action.nargs == argparse.PARSER:
            inner = action.choices
        position += not action.option_strings
        arguments |= dict.fromkeys(action.option_strings or [f"argument {position}"], facts)
    yield label, {"arguments": arguments}
    for name, each in inner.items():
        yield from _command(f"{label} {name}", each)


def _info(main):
    """A card's own keys need a GPU, so one of the frozen programs checks those."""
    printed = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["gpualloc", "info", "--json"]),
        contextlib.redirect_stdout(printed),
    ):
        main()
    info = json.loads(printed.getvalue())
    yield "info --json", {"keys": _keys(info)}
    yield "info --json versions", {"keys": _keys(info["versions"], DEPENDS_ON_THE_MACHINE)}


def _cpp():
    import gpualloc.cpp

    with tempfile.TemporaryDirectory() as folder:
        files = {f"exported {path.name}": {} for path in gpualloc.cpp.export(folder)}
        return files | describe_header(Path(folder, "gpualloc.h").read_text())


def describe_header(header):
    """Each way to call each function. An overload or a default argument adds a way."""
    found = {}
    pattern = r"__device__\s+(?:__forceinline__\s+)?([\w\s*]+?)\s*\b(heap_\w+)\(([^)]*)\)"
    for result, name, inside in re.findall(pattern, header):
        parameters = inside.split(",")
        kinds = [re.sub(r"\w+\s*(=.*)?$", "", each, flags=re.S) for each in parameters]
        for count in range(sum("=" not in each for each in parameters), len(kinds) + 1):
            call = " ".join(f"{result}({', '.join(k.strip() for k in kinds[:count])})".split())
            found.setdefault(f"C++ {name}", {"calls": []})["calls"].append(
                re.sub(r" (?=[*&])", "", call)
            )
    return found


def breaks(old, new):
    """A sentence for each way in which a program written for `old` could fail on `new`."""
    found = []
    for name, facts in old.items():
        if name not in new:
            found.append(f"{name}: it is gone")
            continue
        for fact, before in facts.items():
            if fact not in new[name]:
                found.append(f"{name}: it no longer has its {fact}")
            else:
                found += [f"{name}: {text}" for text in _RULES[fact](before, new[name][fact])]
    return found


def _unchanged(old, new):
    if old != new:
        yield f"{old!r} became {new!r}"


def _none_lost(old, new):
    yield from (f"{each!r} is gone" for each in old if each not in new)


def _only_appended_to(old, new):
    yield from _unchanged(old, new[: len(old)])


def _takes_the_same_calls(old, new):
    positional = [each for each in new if each["kind"] in POSITIONAL]
    matched = []
    for place, before in enumerate(old):
        name, kind = before["name"], before["kind"]
        if kind == "positional_only":
            now = positional[place : place + 1]
        elif kind in NAMED:
            now = [each for each in new if each["name"] == name and each["kind"] in NAMED]
        else:
            now = [each for each in new if each["kind"] == kind]
        matched += now
        if not now:
            yield f"the parameter {name} is gone"
        elif kind in POSITIONAL and now != positional[place : place + 1]:
            yield f"the parameter {name} is no longer at position {place}"
        elif kind == "var_positional" and len(positional) > place:
            yield f"a new parameter takes what went to *{name}"
        elif "default" in before and now[0].get("default") != before["default"]:
            yield f"the default of {name} is no longer {before['default']}"
    for each in new:
        if each not in matched and "default" not in each and not each["kind"].startswith("var_"):
            yield f"the new parameter {each['name']} is required"


def _takes_the_same_command_lines(old, new):
    for name, before in old.items():
        now = new.get(name)
        if now is None:
            yield f"{name} is gone"
            continue
        if now["required"] and not before["required"]:
            yield f"{name} is now required"
        if not before["required"] and now["default"] != before["default"]:
            yield f"the default of {name} is no longer {before['default']}"
        wider = {None: ("?", "*", "+"), "?": ("*",), "+": ("*",)}.get(before["nargs"], ())
        if now["nargs"] not in (before["nargs"], *wider):
            yield f"{name} takes another number of values"
        if now["choices"] is not None and before["choices"] is None:
            yield f"{name} no longer takes any value"
        elif now["choices"] is not None:
            yield from _none_lost(before["choices"], now["choices"])
    yield from (f"the new {n} is required" for n in new if n not in old and new[n]["required"])


_RULES = {
    "kind": _unchanged,
    "value": _unchanged,
    "bases": _none_lost,
    "keys": _none_lost,
    "calls": _none_lost,
    "fields": _only_appended_to,
    "parameters": _takes_the_same_calls,
    "arguments": _takes_the_same_command_lines,
}


def as_json(description):
    """One line for each thing, so that two releases can be compared with diff."""
    lines = [f" {json.dumps(name)}: {json.dumps(facts)}" for name, facts in description.items()]
    return "{\n" + ",\n".join(sorted(lines)) + "\n}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--print", action="store_true", help="print it, and record nothing")
    parser.add_argument("--handed-out", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    # The description is of this checkout, and is the same with a GPU as without one.
    sys.path.insert(0, str(ROOT))
    os.environ.update(NUMBA_ENABLE_CUDASIM=str(int(given.handed_out)), CUDA_VISIBLE_DEVICES="")
    if given.handed_out or given.print:
        print(as_json(describe_handed_out() if given.handed_out else describe()), end="")
        return

    from gpualloc import __version__

    record = HERE / __version__ / "interface.json"
    if record.exists():
        sys.exit(f"{record} exists, and the record of a release is never rewritten")
    text = as_json(describe())
    record.parent.mkdir(exist_ok=True)
    record.write_text(text)
    print(record)


if __name__ == "__main__":
    main()
