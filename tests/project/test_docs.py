"""The docs' examples and the notebooks run, and the public names are documented."""

import importlib
import re

import nbformat
import pytest
from nbclient import NotebookClient
from threads import ROOT, on_the_default_backend, python, why_no_gpu

from gpualloc._compiler.patches.table import REASONS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
FEWER_THREADS = {"1_000_000": "200", "[3907, 256]": "[4, 64]"}


def _programs():
    """A block that begins with an import starts a program, and any other goes on with it."""
    for page in PAGES:
        programs = []
        for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.S):
            programs.append(block if block.startswith("import") else programs.pop() + block)
        for k, program in enumerate(programs):
            marks = pytest.mark.cuda if "import cupy" in program else on_the_default_backend()
            marks = pytest.mark.mlir if "gpualloc.mlir" in program else marks
            yield pytest.param(program, id=f"{page.stem}-{k}", marks=marks)


@pytest.mark.parametrize("program", list(_programs()))
def test_an_example_runs(program, tmp_path):
    for library in re.findall(r"^import (cupy|torch|awkward)", program, re.M):
        pytest.importorskip(library)
    for many, few in FEWER_THREADS.items() if why_no_gpu() else ():
        program = program.replace(many, few)
    (tmp_path / "example.py").write_text(program)
    done = python("example.py", cwd=tmp_path, NUMBA_ENABLE_CUDASIM=str(int(bool(why_no_gpu()))))
    assert done.returncode == 0, done.stderr


SHOWN = {
    "1-tour": [
        "<table>",
        "[1, 2, 3, 4, 6, 7, 12, 14, 21, 28, 42, 84]",
        " primes are below ",
        "image/png",
        "invalid calls",
        "allocations failed",
        "past the end",
    ],
    "2-ragged": ["neighbours.append", "image/png", "padded rows"],
    "3-benchmarks": ["image/png", "Gallatin"],
}


@pytest.mark.slow
@on_the_default_backend()
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    client = NotebookClient(notebook, resources={"metadata": {"path": path.parent}})
    client.execute()
    outputs = str([cell.get("outputs") for cell in notebook.cells])
    assert [text for text in SHOWN[path.stem] if text not in outputs] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_the_readme_leads_to_every_page():
    links = re.findall(r"\]\((docs/[^)#]*)", PAGES[0].read_text())
    assert {ROOT / link for link in links} == set(ROOT.glob("docs/**/*.md"))


def test_the_guide_is_short():
    assert 0 < sum(len(page.read_text().split()) for page in ROOT.glob("docs/guide/*")) <= 14_000


def test_the_page_of_hooks_names_every_patch():
    page = (ROOT / "docs/internals/hooks.md").read_text()
    assert [name for name in REASONS if f"`{name}`" not in page] == []


def _public_names():
    for path in [ROOT / "gpualloc", *ROOT.glob("gpualloc/[!_]*.py")]:
        if path.stem == "mlir" and not importlib.util.find_spec("numba_cuda_mlir"):
            continue  # it needs Python 3.11
        module = importlib.import_module(f"gpualloc.{path.stem}" if path.suffix else "gpualloc")
        yield module.__name__, module
        for name in module.__all__:
            thing = getattr(module, name)
            yield name, thing
            bases = [
                c for c in getattr(thing, "__mro__", ()) if c.__module__.startswith("gpualloc")
            ]
            for member, value in (item for each in bases for item in vars(each).items()):
                if not member.startswith("_") and (callable(value) or isinstance(value, property)):
                    yield member, value


def test_every_public_name_has_a_docstring_and_is_in_the_manual():
    manual, names = "".join(page.read_text() for page in PAGES), list(_public_names())
    assert len(names) > 90
    assert [name for name, thing in names if not thing.__doc__] == []
    assert {name for name, _ in names if name not in manual} == {"setup", "teardown"}  # Dask's
