"""The cache of compiled code is only a cache, and linking serves every way to compile a kernel."""

import json
import os
import pty
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numba import cuda
from threads import ROOT, python

import gpualloc as ga
from gpualloc._base import cache
from gpualloc._cli.command import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "kept"))
    return tmp_path / "kept"


def _refuse():
    raise AssertionError("it was compiled again")


def test_a_value_is_made_once_for_each_key_and_source(folder, monkeypatch):
    assert cache.cached(("a", 1), lambda: (b"code", {"calls": 2})) == (b"code", {"calls": 2})
    assert cache.cached(("a", 1), _refuse) == (b"code", {"calls": 2})
    assert cache.cached(("a", 2), lambda: "other") == "other"
    monkeypatch.setattr(cache, "SOURCE_DIGEST", "edited")
    assert cache.cached(("a", 1), lambda: "new") == "new"
    assert cache.size() == sum(path.stat().st_size for path in folder.iterdir()) > 0


def test_a_damaged_entry_is_made_again(folder):
    value = np.random.default_rng(0).bytes(300)
    cache.cached(("other",), lambda: b"other")
    (other,) = folder.iterdir()
    cache.cached(("key",), lambda: value)
    (path,) = set(folder.iterdir()) - {other}
    whole = path.read_bytes()
    cut = [whole[:k] for k in range(len(whole))]
    flipped = [whole[:k] + bytes([whole[k] ^ 4]) + whole[k + 1 :] for k in range(len(whole))]
    for damaged in (*cut, *flipped, bytes(len(whole)), other.read_bytes()):
        path.write_bytes(damaged)
        assert cache.cached(("key",), lambda: value) == value
        assert cache.cached(("key",), _refuse) == value


def test_a_cache_that_cannot_be_written_is_not_kept(folder, monkeypatch):
    folder.write_text("a file is in the folder's place")
    assert [cache.cached(("key",), lambda k=k: k) for k in (1, 2)] == [1, 2]
    assert cache.size() == 0
    folder.unlink()

    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert cache.cached(("key",), lambda: 3) == 3
    assert list(folder.iterdir()) == []


def test_the_entries_used_longest_ago_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 5000)
    rng = np.random.default_rng(1)
    first = cache.cached((0,), lambda: rng.bytes(1000))
    (folder / "notes.txt").write_bytes(bytes(9000))
    for k in range(1, 20):
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert cache.cached((0,), _refuse) == first
        cache.cached((k,), lambda: rng.bytes(1000))
    assert 4000 < cache.size() <= 5000 and (folder / "notes.txt").exists()
    assert cache.cached((1,), lambda: "gone") == "gone"


def test_a_terminal_is_told_once_and_a_pipe_is_not(folder):
    program = "from gpualloc._base.cache import cached; [cached((k, {}), int) for k in (1, 2)]"
    assert python("-c", program.format(0)).stderr == ""
    ours, theirs = pty.openpty()
    for _ in ("cold", "warm"):
        subprocess.run(
            [sys.executable, "-c", program.format(1)], cwd=ROOT, stderr=theirs, check=True
        )
    said = os.read(ours, 4096).decode()
    assert said.count("compiling the allocator") == 1 and str(folder) in said


_SIZE_OF_NOTHING = """
import numba, gpualloc as ga
h = ga.heap.init("1MiB", backend="cpu")
print(numba.njit(lambda h: ga.heap_block_size(h, 0))(h))
"""


def test_processes_that_fill_it_at_once_agree_and_edited_source_is_compiled_anew(folder, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: python("-c", _SIZE_OF_NOTHING), range(4)))
    assert [(done.stdout, done.stderr) for done in runs] == [("0\n", "")] * 4
    assert len(list(folder.iterdir())) == 1

    shutil.copytree(ROOT / "gpualloc", tmp_path / "gpualloc")
    source = tmp_path / "gpualloc/_scatter/allocator.py"
    old = "        return 0\n    if slots.is_live"
    source.write_text(source.read_text().replace(old, old.replace("0", "7")))
    assert python("-c", _SIZE_OF_NOTHING, cwd=tmp_path).stdout == "7\n"


def test_code_that_prints_for_numba_debug_jit_is_kept_apart(folder):
    assert "DEBUGJIT" in python("-c", _SIZE_OF_NOTHING, NUMBA_DEBUG_JIT="1").stdout
    assert python("-c", _SIZE_OF_NOTHING).stdout == "0\n"


def test_another_compiler_or_other_options_get_other_entries(folder, monkeypatch):
    from gpualloc._compiler.link import gpu_units, units
    from gpualloc._core.operations import times

    def entries_after(arch):
        gpu_units.ltoir.__wrapped__(units.SYMBOLS[times], True, arch, False, 3)
        return len(list(folder.iterdir()))

    first = entries_after("compute_80")
    assert (entries_after("compute_80"), entries_after("compute_86")) == (first, first + 1)
    monkeypatch.setattr(gpu_units, "_fingerprint", lambda library: "another release")
    assert entries_after("compute_80") == first + 2


_AFTER_WARMING = """
import numba, numpy as np, offline, gpualloc as ga
from gpualloc._base import cache
from offline import ragged_type
cache._announce = None  # a miss would call it

def use(h, r):
    items = ga.heap_list(h, np.int32)
    items.append(ga.heap_zeros(h, (2, 2), np.int32)[0, 0] + 1)
    r.store(0, items)
    r.append(0, 2)

h = ga.heap.init("1MiB", backend="cpu")
with ga.Ragged(h, 1, np.int32) as r:
    numba.njit(use)(h, r)
    assert r.to_list() == [[1, 2]]
kind = offline.gpu_heap_type()
offline.compile_kernel(use, (kind, ragged_type(kind, numba.int32)))
"""


@pytest.mark.xdist_group("offline")
@pytest.mark.slow
def test_after_warm_a_program_compiles_none_of_the_package(capsys):
    assert main(["warm", "--heap", "scatter", "--capability", "9.0"]) == 0
    done = python("-c", _AFTER_WARMING, cwd=ROOT / "tests")
    assert done.returncode == 0, done.stderr
    capsys.readouterr()
    main(["info", "--json"])
    found = json.loads(capsys.readouterr().out)["cache"]
    assert found["folder"] == os.environ[cache.VARIABLE] and found["bytes"] > 100_000


def test_warm_names_what_it_cannot_do(folder, capsys):
    for text in ("9", "7.0", "nine"):
        pytest.raises(SystemExit, main, ["warm", "--capability", text])
        assert "is no compute capability" in capsys.readouterr().err
    folder.write_text("")
    assert main(["warm"]) == 1
    assert "cannot write to the cache" in capsys.readouterr().err


def _fill_block(h, out):
    i = cuda.grid(1)
    block = ga.heap_zeros(h, i + 1, np.int64)
    block[i] = i
    out[i] = block[i] + block[0]
    ga.heap_free(h, block)


_from_a_device_function = cuda.jit(device=True)(_fill_block)


def _through_a_device_function(h, out):
    _from_a_device_function(h, out)


def _with_a_grid_barrier(h, out):
    _from_a_device_function(h, out)
    cuda.cg.this_grid().sync()


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (_fill_block, {"debug": True, "opt": False}),
        (_fill_block, {"lineinfo": True}),
        (_fill_block, {"lto": False}),
        (_fill_block, {"fastmath": True, "max_registers": 24}),
        (_fill_block, {"launch_bounds": (64, 2)}),
        (_through_a_device_function, {"lto": False, "lineinfo": True}),
        (_with_a_grid_barrier, {}),
    ],
    ids=lambda value: getattr(value, "__name__", None) or "-".join(value),
)
def test_kernels_work_with_numbas_options(function, options):
    kernel, out = cuda.jit(function, **options), np.zeros(128, np.int64)
    with ga.heap.init("8MiB") as h:
        kernel[2, 64](h, out)
        assert out.tolist() == list(range(128)) and h.occupancy().live_blocks == 0
    assert max(kernel.get_regs_per_thread().values()) <= options.get("max_registers", 255)


@pytest.mark.cuda
@pytest.mark.parametrize("lto", [True, False])
def test_a_kernel_links_its_own_code_too(lto):
    text = 'extern "C" __device__ int twice(long* out, long x) { *out = 2 * x; return 0; }'
    twice, out = cuda.declare_device("twice", "int64(int64)"), np.zeros(1, np.int64)

    @cuda.jit(link=[cuda.CUSource(text)], lto=lto)
    def kernel(h, out):
        out[0] = ga.heap_block_size(h, ga.heap_malloc(h, twice(24)))

    kernel[1, 1](ga.heap.init("1MiB"), out)
    assert out[0] == 48
