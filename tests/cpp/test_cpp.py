"""The heap from CUDA C++."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.core import Linker, LinkerOptions, ObjectCode, Program, ProgramOptions
from threads import assert_like_new, assert_painted, assert_sound, block_size, free, malloc, paint

import gpualloc.cupy
from gpualloc import GpuAllocError, HeapClosedError, InvalidFreeError, cpp, heap
from gpualloc._cli.command import main
from gpualloc._cpp.linking import link

SOURCE = r"""
#include "gpualloc.h"
#define KERNEL(name) extern "C" __global__ void name(gpualloc_heap h, long long* p, long long* x)
#define I (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(allocate_and_paint) {
    char* block = (char*) heap_malloc(h, x[I]);
    for (int k = 0; block && k < x[I]; k++) block[k] = I % 100;
    p[I] = (long long) block;
}

KERNEL(sum_and_free) {
    char* block = (char*) p[I];
    long long sum = 0;
    for (int k = 0; k < x[I]; k++) sum += block[k];
    heap_free(h, block);
    x[I] = sum;
}

KERNEL(the_others) {
    p[0] = (long long) heap_realloc(h, heap_calloc(h, 100), 5000);
    p[1] = (long long) heap_malloc_aligned(h, 10, 2048);
    p[2] = (long long) heap_malloc_pitched(h, 700, 3, &x[2]);
    x[0] = heap_block_size(h, (void*) p[0]);
    x[1] = (long long) heap_malloc(h, -1);
}
"""
THREADS = 157 * 100


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def _launch(cupy, module, name, h, p, x, grid=((157,), (100,))):
    p, x = (cupy.asarray(array, np.int64) for array in np.broadcast_arrays(p, x))
    module.get_function(name)(*grid, (cpp.argument(h), p, x))
    return p.get(), x.get()


@pytest.mark.cuda
@pytest.mark.parametrize(("lto", "debug"), [(True, False), (False, False), (True, True)])
def test_blocks_pass_between_cpp_and_numba_both_ways(cupy, strategy, lto, debug):
    h = heap.init("64MiB", strategy=strategy, debug=debug)
    module = gpualloc.cupy.raw_module(h, SOURCE, lto=lto)
    sizes, colours = np.random.default_rng(0).integers(1, 1500, THREADS), np.arange(THREADS) % 100

    addresses, _ = _launch(cupy, module, "allocate_and_paint", h, 0, sizes)
    assert_sound(h, addresses, sizes)
    assert_painted(h, addresses, sizes, colours)
    free(h, addresses)

    addresses = malloc(h, sizes)
    paint(h, addresses, sizes, colours)
    _, sums = _launch(cupy, module, "sum_and_free", h, addresses, sizes)
    assert np.array_equal(sums, sizes * colours)
    h.check()

    _launch(cupy, module, "sum_and_free", h, addresses, 0)
    pytest.raises(InvalidFreeError, h.check).match(f"{THREADS}")

    p, x = _launch(cupy, module, "the_others", h, [0] * 3, 0, ((1,), (1,)))
    assert_sound(h, p, [5000, 10, 3 * 1024])
    assert_painted(h, p[:1], 100, 0)
    assert (p[1] % 2048, p[2] % 512, *x) == (0, 0, block_size(h, p[0])[0], 0, 1024)
    free(h, p)
    assert_like_new(h)


@pytest.mark.cuda
def test_a_module_serves_any_heap_of_its_kind_and_no_other(cupy):
    with heap.init("1MiB") as first:
        module = gpualloc.cupy.raw_module(first, SOURCE)
    pytest.raises(HeapClosedError, cpp.argument, first)
    same, other = heap.init("4MiB"), heap.init("4MiB", strategy="circular")
    with ThreadPoolExecutor() as pool:
        assert pool.submit(cpp.argument, same).result() == cpp.argument(same)
    assert _launch(cupy, module, "allocate_and_paint", same, 0, [16] * THREADS)[0].all()
    assert not _launch(cupy, module, "allocate_and_paint", other, 0, [16] * THREADS)[0].any()
    pytest.raises(gpualloc.WrongHeapError, other.check).match("another strategy or debug setting")
    assert_like_new(other)


@pytest.mark.cuda
def test_a_cpp_kernel_makes_a_heap_grow_and_its_module_serves_a_fixed_heap_too(cupy):
    h, fixed = heap.init(), heap.init("1MiB")
    module = gpualloc.cupy.raw_module(h, SOURCE)
    addresses, _ = _launch(cupy, module, "allocate_and_paint", h, 0, [10_000] * THREADS)
    assert_sound(h, addresses, 10_000)
    assert_painted(h, addresses, 10_000, np.arange(THREADS) % 100)
    granted, _ = _launch(cupy, module, "allocate_and_paint", fixed, 0, [10_000] * THREADS)
    assert 50 < np.count_nonzero(granted) < 105
    pytest.raises(gpualloc.HeapExhaustedError, fixed.check)

    _launch(cupy, gpualloc.cupy.raw_module(fixed, SOURCE), "allocate_and_paint", h, 0, granted * 0)
    pytest.raises(gpualloc.WrongHeapError, h.check).match("for fixed heaps")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "new" / "folder"
    assert main(["export", str(folder)]) == 0
    return folder


@pytest.mark.cuda
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_links_the_exported_files(cupy, exported):
    (exported / "own.cu").write_text(SOURCE)
    for command in (
        "nvcc -arch=native -dc own.cu gpualloc.ptx",
        "nvcc -arch=native -dlink -cubin own.o gpualloc.o -o own.cubin",
    ):
        subprocess.run(command.split(), cwd=exported, check=True)
    h, module = heap.init("4MiB"), cupy.RawModule(path=str(exported / "own.cubin"))
    assert_sound(h, _launch(cupy, module, "allocate_and_paint", h, 0, [48] * THREADS)[0], 48)


@pytest.mark.xdist_group("offline")
@pytest.mark.parametrize("form", ["ptx", "ltoir"])
def test_the_exported_files_link_for_a_newer_gpu(exported, form):
    options = {"arch": "sm_90", "link_time_optimization": form == "ltoir" or None}
    compiling = ProgramOptions(include_path=str(exported), relocatable_device_code=True, **options)
    own = Program(SOURCE, "c++", compiling).compile("ltoir" if form == "ltoir" else "cubin")
    code = getattr(ObjectCode, f"from_{form}")((exported / f"gpualloc.{form}").read_bytes())
    cubin = bytes(Linker(own, code, options=LinkerOptions(**options)).link("cubin").code)
    is_a_real_call = b"_growing_heap_malloc\0" in cubin
    assert b"allocate_and_paint" in cubin and is_a_real_call == (form == "ptx")


@pytest.mark.xdist_group("offline")
def test_source_gets_its_options_and_the_compilers_own_errors():
    source = SOURCE + "static_assert(ANSWER == 42);"
    assert link(source, "scatter", (7, 5), False, define_macro=("ANSWER", "42"))
    pytest.raises(GpuAllocError, link, source, "scatter", (7, 5), False).match('"ANSWER" is undef')


def test_bad_arguments_are_named(tmp_path, capsys):
    h = heap.init("1MiB", backend="cpu")
    pytest.raises(TypeError, cpp.argument, h).match("on a GPU, not backend='cpu'")
    pytest.raises(TypeError, gpualloc.cupy.raw_module, SOURCE, h).match("takes a heap, not str")
    pytest.raises(ValueError, cpp.export, tmp_path, strategy="ring").match("'ring'")
    (tmp_path / "file").write_text("kept")
    assert main(["export", str(tmp_path / "file")]) == 1
    assert "File exists" in capsys.readouterr().err and (tmp_path / "file").read_text() == "kept"
