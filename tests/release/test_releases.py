"""A program that was written for any release still works."""

import json
import re

import pytest
from interface import HERE, breaks, describe_header
from threads import on_the_default_backend, python, why_no_gpu

RELEASES = sorted(folder for folder in HERE.glob("[0-9]*") if folder.is_dir())
PROGRAMS = [path for folder in RELEASES for path in sorted(folder.glob("programs/*.py"))]


def _record(folder):
    return json.loads((folder / "interface.json").read_text())


@pytest.fixture(scope="module")
def present():
    done = python(HERE / "interface.py", "--print")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.xdist_group("releases")
@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_the_interface_of_a_release_is_kept(release, present):
    found = breaks(_record(release), present)
    assert not found, "\n".join(found)


def _programs():
    for path in PROGRAMS:
        has_kernels = "from numba import cuda" in path.read_text()
        marks = on_the_default_backend() if has_kernels else pytest.mark.cpu
        yield pytest.param(path, has_kernels, id=f"{path.parents[1].name}-{path.stem}", marks=marks)


@pytest.mark.parametrize(("program", "has_kernels"), list(_programs()))
def test_a_program_of_a_release_still_works(program, has_kernels, tmp_path):
    simulate = str(int(has_kernels and bool(why_no_gpu())))
    done = python(program, cwd=tmp_path, NUMBA_ENABLE_CUDASIM=simulate, PYTHONOPTIMIZE="")
    assert done.returncode == 0, done.stderr


def test_every_release_has_programs_and_the_guard_names_no_private_module():
    assert RELEASES and {path.parents[1] for path in PROGRAMS} == set(RELEASES)
    for path in [*PROGRAMS, HERE / "interface.py"]:
        assert not re.search(r"gpualloc(\.| import (\w+, )*)_[a-z]", path.read_text()), path


def _edited(name, before, after):
    """The first release's record, with one piece of one thing's JSON replaced."""
    record = _record(HERE / "0.1.0")
    text = json.dumps(record[name])
    assert before in text
    return record | {name: json.loads(text.replace(before, after, 1))}


def _parameter(name, kind="positional_or_keyword", **default):
    return json.dumps({"name": name, "kind": kind, **default})


def _flag(name, required):
    facts = {"required": required, "nargs": None, "default": "None", "choices": None}
    return f'"{name}": {json.dumps(facts)}, "--debug"'


H, NBYTES = _parameter("h"), _parameter("nbytes")
STREAM = _parameter("stream", "keyword_only", default="None")
PARTIAL = _parameter("partial", "keyword_only", default="False")
EXTRA = _parameter("extra", default="0")
MALLOC, TO_CSR = "gpualloc.heap_malloc", "gpualloc.Ragged.to_csr"
EXPORT, DEMO = "command gpualloc export", "command gpualloc demo"

BREAKING = {
    "parameter removed": (MALLOC, f", {NBYTES}", ""),
    "parameter renamed": (MALLOC, "nbytes", "size"),
    "parameters reordered": (MALLOC, f"{H}, {NBYTES}", f"{NBYTES}, {H}"),
    "optional parameter put in between": (MALLOC, NBYTES, f"{EXTRA}, {NBYTES}"),
    "required parameter added": (MALLOC, NBYTES, f"{NBYTES}, {_parameter('extra')}"),
    "parameter made keyword-only": (MALLOC, NBYTES, _parameter("nbytes", "keyword_only")),
    "parameter made positional-only": (MALLOC, H, _parameter("h", "positional_only")),
    "keyword renamed": (TO_CSR, "partial", "some"),
    "default changed": (TO_CSR, "False", "True"),
    "default removed": (TO_CSR, ', "default": "False"', ""),
    "options removed": ("gpualloc.heap_jit", f", {_parameter('options', 'var_keyword')}", ""),
    "method made a property": ("gpualloc.Heap.close", '"parameters": []', '"kind": "attribute"'),
    "property made a method": ("gpualloc.Heap.size", '"kind": "attribute"', '"parameters": []'),
    "constant changed": ("gpualloc.dask.HeapPlugin.name", '"gpualloc"', '"heap"'),
    "field renamed": ("Occupancy.classes[0]", "block_size", "size"),
    "field put in between": ("Occupancy.classes[0]", '"used_bytes"', '"extra", "used_bytes"'),
    "built-in base lost": ("gpualloc.HeapExhaustedError", '"MemoryError", ', ""),
    "own base lost": ("gpualloc.InvalidFreeError", ', "gpualloc.GpuAllocError"', ""),
    "flag renamed": (EXPORT, "--debug", "--guards"),
    "required flag added": (EXPORT, '"--debug"', _flag("--arch", True)),
    "flag given a value": (
        EXPORT,
        '"nargs": 0, "default": "False"',
        '"nargs": 1, "default": "False"',
    ),
    "choice removed": (EXPORT, '"circular", ', ""),
    "flag's default changed": (EXPORT, "'scatter'", "'circular'"),
    "argument made required": (DEMO, 'false, "nargs": "?"', 'true, "nargs": "?"'),
    "argument removed": (DEMO, "argument 1", "--file"),
    "key renamed": ("info --json", "cards", "gpus"),
    "key's type changed": ("info --json", "problems: list", "problems: str"),
    "C++ parameter changed": ("C++ heap_malloc", "long long", "int"),
    "C++ result changed": ("C++ heap_malloc", "void*", "char*"),
}
COMPATIBLE = {
    "optional parameter added": (MALLOC, NBYTES, f"{NBYTES}, {EXTRA}"),
    "default given": (MALLOC, NBYTES, _parameter("nbytes", default="0")),
    "keywords reordered": (TO_CSR, f"{PARTIAL}, {STREAM}", f"{STREAM}, {PARTIAL}"),
    "keyword also taken by position": (TO_CSR, "keyword_only", "positional_or_keyword"),
    "field added": ("Occupancy.classes[0]", '"reserved_bytes"', '"reserved_bytes", "extra"'),
    "base added": ("gpualloc.InvalidFreeError", '"Exception"', '"Exception", "ValueError"'),
    "flag added": (EXPORT, '"--debug"', _flag("--arch", False)),
    "choice added": (EXPORT, '"circular"', '"buddy", "circular"'),
    "argument made optional": (EXPORT, 'true, "nargs": null', 'false, "nargs": "?"'),
    "key added": ("info --json", '"cards: list"', '"cards: list", "extra: int"'),
}


@pytest.mark.parametrize("change", BREAKING)
def test_the_comparison_catches(change):
    found = breaks(_record(HERE / "0.1.0"), _edited(*BREAKING[change]))
    assert found and all(text.startswith(f"{BREAKING[change][0]}: ") for text in found)


@pytest.mark.parametrize("change", COMPATIBLE)
def test_the_comparison_allows(change):
    assert breaks(_record(HERE / "0.1.0"), _edited(*COMPATIBLE[change])) == []


def test_the_comparison_catches_the_loss_of_anything_and_allows_its_arrival():
    record = _record(HERE / "0.1.0")
    for name in record:
        without = {other: facts for other, facts in record.items() if other != name}
        assert breaks(record, without) == [f"{name}: it is gone"]
        assert breaks(without, record) == []


def test_a_cpp_function_may_gain_a_default_argument_but_no_other():
    old = describe_header("__device__ void* heap_get(const gpualloc_heap& h, int n) {")
    head = "__device__ __forceinline__ void *heap_get(\n  const gpualloc_heap &heap, int count"
    assert old == {"C++ heap_get": {"calls": ["void*(const gpualloc_heap&, int)"]}}
    assert breaks(old, describe_header(head + ", int more = 0) {")) == []
    assert breaks(old, describe_header(head + ", int more) {")) != []
