"""numba-cuda-mlir. `pytest -m mlir` also runs the tests of kernels' behaviour under it."""

import re
import sys

import machine_code
import numba
import numpy as np
import offline
import pytest
from numba import types
from offline import dict_type, ragged_type
from threads import NODE, assert_like_new, assert_sound, free, malloc, python

import gpualloc as ga
from benchmarks.compilers import under_mlir
from benchmarks.launch import for_each, to_host
from gpualloc._cli import info
from gpualloc._primitives.atomics import exchange_acq_rel, fetch_add_relaxed
from kernels import word_counts
from kernels.escape_strings import escape

if numba.config.ENABLE_CUDASIM:
    pytest.skip("the simulator compiles nothing", allow_module_level=True)
pytest.importorskip("numba_cuda_mlir")

from numba_cuda_mlir import cuda

import gpualloc.mlir
from gpualloc._compiler.declare import places
from gpualloc._compiler.link import gpu_units
from gpualloc._compiler.mlir import calls
from gpualloc._compiler.mlir.shims import shim_for

pytestmark = pytest.mark.xdist_group("mlir")
HEAP, WORDS, BYTES = offline.gpu_heap_type("growing"), types.int64[::1], types.uint8[::1]
VECTOR = np.dtype((np.float32, 3))


def _compile(body, *signature):
    with under_mlir():
        kernel = for_each(body, "cuda").kernel
    return offline.compile_under_mlir(kernel, (types.int64, types.Tuple(signature)))


def _use_blocks(i, h, out):
    p, pitch = ga.heap_malloc_pitched(h, 100, 3)
    ga.heap_view(p, 3, NODE, pitch=pitch)[1].weight = ga.heap_view(p, (3, 4), "f4", pitch)[1, 2]
    p = ga.heap_realloc(h, p, ga.heap_block_size(h, ga.heap_calloc(h, i)))
    scratch = ga.heap_zeros(h, (2, i), "complex64")
    ga.copy_array(scratch[0], out)
    ga.sort_array(out, scratch.T)
    ga.heap_free(h, scratch)


def _use_containers(i, h, r, out):
    items = ga.heap_list(h, NODE)
    items.append((1, 2.5 if i else 3.5, len(r)))
    last = items.pop()
    while items:
        this = items.pop()
        out[i], last = last.next + items[0].next, this
    for v in r.row(i):
        r.set(0, 0 if i else 1, (v[0], 1, 2))
    first = items[0]
    items.append(first)
    items[0], items[1] = items[1], first
    for node in items:
        out[i] += len(r.pop(node.next))


def _use_a_table(i, d, keys):
    d[i, 2] = d.setdefault(keys[i], 1)
    d[1, 2] = 0.5
    if (i, 3) in d and keys[0] not in d:
        d.min(keys[i], d.get((0, 0), 2.5) + d.remove(keys[1]))


@pytest.mark.parametrize(
    ("body", "signature"),
    [
        (_use_blocks, (HEAP, WORDS)),
        (_use_containers, (HEAP, ragged_type(HEAP, numba.from_dtype(VECTOR)), WORDS)),
        (word_counts.count_span, (dict_type(HEAP, bytes, np.int64), BYTES)),
        (_use_a_table, (dict_type(HEAP, (np.int32, 2), np.float32), types.int32[:, ::1])),
    ],
    ids=lambda given: getattr(given, "__name__", ""),
)
def test_kernels_compile_with_every_shim_inlined(body, signature):
    assert b"unit_shim" not in _compile(body, *signature)


def _escape_row(i, rows, offsets, data, replacements):
    out = rows.writer(i)
    escape(data, offsets[i], offsets[i + 1], replacements, out)
    out.close()


def test_a_writer_keeps_to_its_registers():
    rows = ragged_type(HEAP, types.uint8)
    assert offline.registers_in(_compile(_escape_row, rows, WORDS, BYTES, WORDS)) <= 48


def test_functions_of_one_name_get_shims_of_their_own():
    assert exchange_acq_rel.__qualname__ == fetch_add_relaxed.__qualname__
    shims = [shim_for(f, None, (types.int64,) * 2) for f in (exchange_acq_rel, fetch_add_relaxed)]
    exchange, add = (gpu_units.entry_text(shim.symbol) for shim in shims)
    assert ".exch." in exchange and ".add." in add and ".exch." not in add


def _allocate(h, out):
    out[cuda.grid(1)] = ga.heap_malloc(h, 48)


_OPTIONS = [{"lto": False}, {"fastmath": True, "max_registers": 40}, {"debug": True, "opt": False}]


@pytest.mark.parametrize("options", _OPTIONS, ids=str)
def test_it_takes_the_compilers_options(options):
    cubin = offline.compile_under_mlir(gpualloc.mlir.jit(**options)(_allocate), (HEAP, WORDS))
    assert (b"unit_shim" in cubin) == ("fastmath" not in options)


def _keep_a_writer(i, r):
    before = r.writer(0)
    for row in range(1, i):
        w = r.writer(row)
        before.close()
        before = w


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i, r: r.append(0, 0.5), r"^append\(\): x must fit int32, but is float64$"),
        (lambda i, r: ga.heap_malloc(r, 1), "takes a heap first, not a Ragged of int32"),
        (lambda i, r: r.to_csr(), "has no 'to_csr', only"),
        (lambda i, r: r[0], "a Ragged of int32 has no __getitem__"),
        (_keep_a_writer, "is still used after that call has opened another"),
    ],
)
def test_misuse_gets_the_same_errors(body, message):
    pytest.raises(TypeError, _compile, body, ragged_type(HEAP, types.int32)).match(message)


def test_a_captured_heap_is_refused():
    with ga.heap.init("1MiB", backend="cpu") as h:
        h._numba_type_ = HEAP
        refused = pytest.raises(TypeError, _compile, lambda i, out: ga.heap_free(h, out[0]), WORDS)
    refused.match("pass it as an argument")


def test_it_is_imported_only_when_asked_for_and_is_shown(monkeypatch):
    program = "import sys, gpualloc; assert 'numba_cuda_mlir' not in sys.modules"
    assert python("-c", program).returncode == 0
    assert "numba-cuda-mlir" in info.as_text(info.collect(""))
    monkeypatch.delitem(sys.modules, "gpualloc.mlir")
    monkeypatch.setitem(sys.modules, "numba_cuda_mlir", None)
    pytest.raises(ModuleNotFoundError, __import__, "gpualloc.mlir").match(r"gpualloc\[mlir\]")


@pytest.mark.mlir
@pytest.mark.parametrize("options", [{}, *_OPTIONS], ids=str)
def test_either_compiler_frees_what_the_other_allocated(options):
    @gpualloc.mlir.jit(**options)
    def release(h, addresses):
        ga.heap_free(h, addresses[cuda.grid(1)])

    h, out = ga.heap.init(), cuda.device_array(4096, np.int64)
    gpualloc.mlir.jit(**options)(_allocate)[16, 256](h, out)
    assert_sound(h, to_host(out), 48)
    free(h, to_host(out))
    release[16, 256](h, malloc(h, [100] * 4096))
    h.check()
    assert_like_new(h)


@pytest.mark.mlir
def test_a_launch_refuses_a_closed_heap_and_one_of_another_back_end():
    launch, out = gpualloc.mlir.jit(_allocate)[1, 1], cuda.device_array(1, np.int64)
    pytest.raises(TypeError, launch, ga.heap.init(backend="cpu"), out).match(
        "backend='cpu' belongs"
    )
    with ga.heap.init() as h:
        launch(h, out)
    pytest.raises(ga.HeapClosedError, launch, h, out)


@pytest.mark.mlir
def test_a_plain_device_function_can_use_a_writer_and_an_export_can_be_an_argument():
    @cuda.jit(device=True)
    def count_up(w, n):
        for k in range(n):
            w.append(k)

    @gpualloc.mlir.jit
    def fill(r):
        w = r.writer(cuda.grid(1))
        count_up(w, cuda.grid(1) + len(r))
        w.close()

    @gpualloc.mlir.jit
    def add_up(values, total):
        ga.atomic.add(total, 0, values[cuda.grid(1)])

    with ga.Ragged(ga.heap.init(), 2, np.int32) as r:
        fill[1, 2](r)
        assert r.to_list() == [[0, 1], [0, 1, 2]]
        add_up[1, 5](r.to_csr()[1], total := np.zeros(1, np.int64))
    assert total[0] == 4


def _grow_in_a_loop_over_the_view(i, h):
    items, other = ga.heap_list(h, np.int64), ga.heap_list(h, np.int64)
    for x in items.view():
        other.append(x)
    for x in items.view():
        items.append(x)


def test_a_loop_over_the_view_of_a_list_that_grows_is_refused():
    line = _grow_in_a_loop_over_the_view.__code__.co_firstlineno + 5
    with pytest.raises(TypeError, match=f":{line}: .* loop over the list itself"):
        _compile(_grow_in_a_loop_over_the_view, HEAP)


def _extend_in_a_loop(i, h, r):
    items = ga.heap_list(h, np.int16)
    for row in range(i):
        w = r.writer(row)
        w.extend(items)
        w.close()


def test_no_shim_moves_the_stack_pointer(tmp_path):
    cubin = _compile(_extend_in_a_loop, HEAP, ragged_type(HEAP, types.int32))
    instructions = machine_code.instructions(cubin, tmp_path)
    assert any("R1, R1," in text for text in instructions)
    assert [text for text in instructions if re.search(r"MOV\S* R1,", text)] == []


def _count_in_a_loop(i, h):
    queue = ga.heap_list(h, NODE)
    for node in queue:
        queue.append((1, 2.0, 3))
        node.next += 1


def test_a_loops_record_is_followed(monkeypatch):
    called, emit = [], calls.emit_call
    monkeypatch.setattr(calls, "emit_call", lambda *its: called.append(its[1]) or emit(*its))
    _compile(_count_in_a_loop, HEAP)
    assert places.follow in called
