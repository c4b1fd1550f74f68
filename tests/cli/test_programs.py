"""The demo, the first program and the benchmark, run as a user runs them."""

import gzip
import json
import re
import shutil

import numba
import numpy as np
import pytest
from threads import ROOT, python, why_no_gpu

from benchmarks.programs import dynamic_graph, steady_graph
from benchmarks.programs.memory import Memory
from benchmarks.workloads import Settings
from gpualloc import heap
from gpualloc._cli.command import main
from gpualloc._cli.demo.text import HOST_BYTES_PER_BYTE

CHINESE = "今天天气很好我们一起去公园散步上午看书下午打球\n" * 5
TEXT = "naïve café  au\tlait\n\nsecond line here\n"


def demo(capsys, *arguments):
    status = main(["demo", *map(str, arguments)])
    return status, *capsys.readouterr()


def test_the_demo_runs_on_the_standard_library(capsys):
    status, out, err = demo(capsys)
    assert (status, err) == (0, "")
    assert ("cpu, since there is no GPU" if why_no_gpu() else "cuda, on ") in out
    for fact in ("allocations a second", "padding each word", "match plain Python", "0 live"):
        assert fact in out


@pytest.mark.parametrize(
    ("data", "counts"),
    [
        *((TEXT.encode(e), "3 lines, 7 words") for e in ("utf-8", "utf-8-sig", "latin-1")),
        *((TEXT.encode(e), "3 lines, 7 words") for e in ("utf-16", "utf-16-be", "utf-32")),
        (TEXT.replace("\n", "\r\n").encode(), "3 lines, 7 words"),
        (TEXT.replace("\n", "\r").encode("utf-16"), "3 lines, 7 words"),
        *((CHINESE.encode(e), "5 lines, 5 words") for e in ("utf-16-le", "utf-32-be", "gbk")),
        (("“Hello” said " + TEXT).encode("utf-16-le"), "3 lines, 9 words"),
        (b"one two three".ljust(61, b"\0") + b"\nfour five\0\0\n", "2 lines, 5 words"),
        (b"\x1b[31mred\x1b[0m \xff\n" * 3, "3 lines, 6 words"),
        (b"", "0 lines, 0 words"),
        (b"\xef\xbb\xbf", "0 lines, 0 words"),
        (b" \n \n", "2 lines, 0 words"),
        (b"word " * 300_000, "1 lines, 300,000 words"),
        (b"x" * 1_000_000, "1 lines, 1 words"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[:4].hex(),
)
def test_the_demo_reads_text_as_people_save_it(capsys, tmp_path, data, counts):
    (tmp_path / "text").write_bytes(data)
    status, out, err = demo(capsys, tmp_path / "text")
    assert (status, err) == (0, "")
    assert re.search(counts.replace("s", "s?"), out) and "0 live blocks" in out


def test_the_demo_unpacks_a_file(capsys, tmp_path):
    (tmp_path / "text.gz").write_bytes(gzip.compress(TEXT.encode("utf-16")))
    assert "3 lines, 7 words" in demo(capsys, tmp_path / "text.gz")[1]


def test_a_file_that_cannot_be_used_gets_one_line(capsys, tmp_path):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(1 << 40)
    (tmp_path / "cut").write_bytes(TEXT.encode("utf-16")[:-1])
    causes = {"missing": "No such file", ".": "directory", "huge": "too large", "cut": "UTF-16"}
    (tmp_path / "cut.gz").write_bytes(gzip.compress(TEXT.encode())[:-9])
    for name, cause in (causes | {"cut.gz": "ended before"}).items():
        status, out, err = demo(capsys, tmp_path / name)
        assert (status, out, err.count("\n")) == (1, "", 1)
        assert cause in err


def test_the_demo_runs_from_a_built_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "gpualloc", source / "gpualloc")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    options = "--no-deps", "--no-build-isolation", "--no-index"
    built = python("-m", "pip", "wheel", *options, source, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    python("-m", "pip", "install", *options, "--target", site, *tmp_path.glob("*.whl"))
    shutil.rmtree(source)
    assert sorted(path.name for path in site.glob("[!g]*")) == ["bin"]
    (tmp_path / "text").write_text(TEXT)
    # The working directory comes first on the path, so the installed copy is the one that runs.
    done = python("-m", "gpualloc", "demo", tmp_path / "text", cwd=site)
    assert "7 words" in done.stdout and done.returncode == 0, done.stderr


def test_the_first_program_runs(backend):
    if backend == "cpu":
        pytest.skip("it is a CUDA kernel")
    done = python("kernels/sum_squares.py")
    assert "sums are right" in done.stdout, done.stderr


def test_the_guide_shows_the_first_programs_kernel():
    kernel = re.search(
        r"@cuda\.jit\n.*?heap_free\(h, p\)", (ROOT / "docs/guide/malloc.md").read_text(), re.S
    )
    assert kernel[0] in (ROOT / "kernels/sum_squares.py").read_text()


@pytest.mark.slow
def test_the_quick_benchmark_writes_a_table_and_json(backend, tmp_path):
    if backend == "simulator":
        pytest.skip("the simulator is not benchmarked")
    done = python("-m", "benchmarks", "--quick", "--backend", backend, "--output", tmp_path / "b")
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "b.json").read_text())
    assert results["card"] in (tmp_path / "b.md").read_text()
    ours = ["gpualloc", "gpualloc, circular"]
    assert list(results["times"]) == [*ours, "bump floor", "store floor", "built-in malloc"]
    assert all("median" in figure for name in ours for figure in results["times"][name].values())


@pytest.fixture
def compiled_backend(backend):
    """One CPU thread, since thousands of tiny parallel loops crawl on a busy machine."""
    if backend == "simulator":
        pytest.skip("the example programs are not simulated")
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    yield backend
    numba.set_num_threads(threads)


@pytest.mark.xdist_group("examples")
@pytest.mark.parametrize("hubs_move", [False, True], ids=["hubs stay", "hubs move"])
@pytest.mark.parametrize("container", steady_graph.CONTAINERS)
@pytest.mark.slow
def test_a_graph_of_steady_size_stops_taking_memory(compiled_backend, container, hubs_move):
    make, memory = steady_graph.CONTAINERS[container], Memory(Settings(compiled_backend))
    with heap.init("32MiB", backend=compiled_backend) as h:
        found = steady_graph.follow(make, hubs_move, h, 4096, (2000, 4000), memory)
        h.verify()
    (edges, used), (later_edges, later_used) = found.values()
    assert 0.8 * edges < later_edges < 1.25 * edges
    assert later_used < 1.1 * used


@pytest.mark.xdist_group("examples")
@pytest.mark.slow
def test_the_graph_in_lists_equals_the_rebuilt_csr(compiled_backend):
    settings = Settings(compiled_backend, divisor=256)
    problem = dynamic_graph.Problem(settings)
    with heap.init("32MiB", backend=compiled_backend) as h:
        (depths,) = problem.on_heap(h, Memory(settings))()
    assert np.array_equal(depths, problem.count_then_fill(Memory(settings))()[0])
    assert depths.max() > 2


_PEAK = """
import resource, sys
from gpualloc._cli.command import main
for path in sys.argv[1:]:
    main(["demo", path])
    print(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=sys.stderr)
"""


def test_the_demo_keeps_within_its_memory_on_a_column_of_digits(tmp_path):
    (tmp_path / "few").write_bytes(b"0\n1\n")
    (tmp_path / "many").write_bytes(b"0\n1\n" * 2_000_000)
    done = python("-c", _PEAK, tmp_path / "few", tmp_path / "many", CUDA_VISIBLE_DEVICES="")
    few, many = map(int, done.stderr.split())
    assert "4,000,000 words" in done.stdout and many - few < HOST_BYTES_PER_BYTE * 8_000_000
