"""The package's folders are its layers, and imports run downward only."""

import ast
import re

import pytest
from threads import ROOT

PACKAGE = ROOT / "gpualloc"
PUBLIC = {"atomic", "heap", "numba", "cupy", "cpp", "dask", "mlir"}
LAYERS = [
    {"_base"},
    {"_primitives"},
    {"_compiler"},
    {"_memory"},
    {"_core"},
    {"_scatter", "_circular"},
    {"_debug"},
    {"_engine"},
    {"_containers", "_cpp"},
    {"_device"},
    {"_heap"},
    {"_pool"},
    PUBLIC,
    {"__init__"},
    {"_cli"},
    {"__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def _imports():
    """(the importer's layer, the full name of what it imports), for every import."""
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, module = getattr(node, "level", 0), getattr(node, "module", None)
                for alias in node.names:
                    names = *parts[:-level], module, alias.name
                    yield parts[1], ".".join(filter(None, names))


def _importers_of(*prefixes):
    return {layer for layer, name in _imports() if f"{name}.".startswith(prefixes)}


def test_the_top_holds_only_public_modules_and_the_layers():
    assert {path.stem for path in PACKAGE.glob("*.py")} == PUBLIC | {"__init__", "__main__"}
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert folders == HEIGHT.keys() - PUBLIC - {"__init__", "__main__"}


def test_no_layer_imports_from_beside_or_above_it():
    pairs = {(a, b.split(".")[1]) for a, b in _imports() if b.startswith("gpualloc.")}
    pairs = {(a, "__init__" if b == "__version__" else b) for a, b in pairs if a != b}
    assert len(pairs) > 20
    assert [(a, b) for a, b in pairs if HEIGHT[b] >= HEIGHT[a]] == []


def test_one_folder_calls_the_cuda_driver():
    bindings = {(layer, name) for layer, name in _imports() if name.startswith("cuda.bindings.")}
    assert {layer for layer, name in bindings if name != "cuda.bindings.nvjitlink"} == {"_memory"}


def test_one_folder_imports_numbas_private_modules():
    public = {"numba", "numba.config", "numba.cuda", "numba.types"}
    private = {
        layer for layer, name in _imports() if name.startswith("numba") and name not in public
    }
    assert private == {"_compiler"}
    reaching_in = ("cuda.devicearray", "cuda.cudadrv", "cuda.dispatcher", "numba.core", "numba.np")
    files = (p for p in PACKAGE.rglob("*.py") if any(text in p.read_text() for text in reaching_in))
    assert {path.relative_to(PACKAGE).parts[0] for path in files} == {"_compiler"}


def test_the_allocators_know_nothing_of_numba():
    allocators = {"_base", "_core", "_scatter", "_circular", "_containers", "_debug", "_device"}
    assert _importers_of("numba.", "llvmlite.") & allocators == set()


def test_the_table_of_patches_has_those_that_are_made_and_no_others():
    from gpualloc._compiler.patches import table

    source = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    made = re.findall(r'(?<![.\w])(?:patched|replaced?|wrap)\([\w.]+, "(\w+)"', source)
    assert set(made) == table.REASONS.keys()
    pytest.raises(AssertionError, table.replace, table, "anything", None).match("table of patches")
