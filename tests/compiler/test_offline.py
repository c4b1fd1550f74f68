"""The device functions compile for real GPUs, checked without one."""

import contextlib
import functools
import gc
import operator

import numba
import numpy as np
import offline
import pytest
from numba import cuda, types
from numba.core.registry import cpu_target
from threads import NODE

import gpualloc as ga
from benchmarks import kernels, requests
from gpualloc._compiler import registry, shortcuts
from gpualloc._compiler.container_types import ragged_type
from gpualloc._compiler.handle_type import KernelArgument
from gpualloc._compiler.launch import for_each
from gpualloc._containers import chunks, packing
from gpualloc._memory import gpu_scan

pytestmark = pytest.mark.xdist_group("offline")
CAPABILITIES = [(7, 5), (9, 0)]


def _signature(**heap_options):
    return types.void(offline.gpu_heap_type(**heap_options), types.int64[::1])


def _compile(function, capability, debug=False, strategy="scatter", **options):
    signature = _signature(debug=debug, strategy=strategy)
    return offline.compile_kernel(function, signature, capability, **options)


def _allocate(h, values):
    i = cuda.grid(1)
    if i < values.size:
        values[i] = ga.heap_malloc(h, values[i])


def _free(h, values):
    i = cuda.grid(1)
    if i < values.size:
        ga.heap_free(h, values[i])


def _everything_else(h, values):
    i = cuda.grid(1)
    p = ga.heap_realloc(h, ga.heap_calloc(h, values[i]), values[i + 1])
    image, pitch = ga.heap_malloc_pitched(h, values[i], 3)
    ga.heap_view(image, (3, values[i]), np.uint8, pitch)[2, 0] = ga.heap_block_size(h, p)
    values[i] = ga.heap_malloc_aligned(h, values[i], values[i + 1])


def _allocate_and_free(h, values):
    i = cuda.grid(1)
    ga.heap_free(h, ga.heap_malloc(h, values[i]))


@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize("kernel", [_allocate, _free, _everything_else])
def test_kernels_compile_without_spills(kernel, capability, strategy):
    compiled = _compile(kernel, capability, strategy=strategy)
    assert (compiled.spilled_bytes, compiled.stack_bytes) == (0, 0)


@pytest.mark.parametrize(("kernel", "limit"), [(_allocate, 40), (_free, 32)])
def test_registers_stay_within_their_budget(kernel, limit, strategy):
    assert _compile(kernel, (9, 0), strategy=strategy).registers <= limit


@pytest.mark.parametrize("sizes", [requests.fixed, requests.mixed])
def test_the_benchmarks_malloc_kernels_keep_every_warp_resident(sizes, strategy):
    """The count follows the bytecode, so it can differ between versions of Python."""
    kernel = kernels.allocate(ga.heap_malloc, sizes, "cuda").kernel.py_func
    signature = types.void(
        types.int64, types.Tuple((*_signature(strategy=strategy).args, types.int64))
    )
    assert offline.compile_kernel(kernel, signature).registers <= 32


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_a_debug_heap_compiles_and_only_it_holds_the_debug_code(capability):
    plain = _compile(_allocate_and_free, capability)
    assert len(_compile(_allocate_and_free, capability, debug=True).cubin) > len(plain.cubin)


def test_a_kernel_holds_the_code_of_one_strategy():
    scatter, circular = (
        offline.nameless_ptx(_free, _signature(strategy=name)) for name in ("scatter", "circular")
    )
    assert "bar.warp.sync" in scatter and "bar.warp.sync" not in circular
    assert "atom.release.gpu.global.and.b64" in circular
    assert "atom.release.gpu.global.and.b64" not in scatter


def _use_containers(h, r, values):
    i = cuda.grid(1)
    nodes, zeros = ga.heap_list(h, NODE), ga.heap_zeros(h, (values[i], 2), np.int8)
    nodes.append((zeros[0, 0], 0.5, len(r)))
    for node in nodes:
        r.append(i, node)
    values[i] = r.get(i, 0).next + nodes.view()[0].next
    r.store(i, nodes)


def test_containers_compile_for_the_oldest_gpu_without_spills():
    h, values = _signature().args
    signature = types.void(h, ragged_type(h, numba.from_dtype(NODE)), values)
    assert offline.compile_kernel(_use_containers, signature, (7, 5)).spilled_bytes == 0


def test_the_exports_kernels_compile():
    word, words = types.int64, functools.partial(types.UniTuple, types.int64)
    sum_spans, scan_spans = gpu_scan.kernels(chunks.length_at_rest)
    for kernel, arguments in (
        (sum_spans, (word, word, words(4))),
        (scan_spans, (word, word, word, words(4))),
        (for_each(packing._copier(4, 8), "cuda").kernel, (word, words(8))),
    ):
        assert offline.compile_kernel(kernel.py_func, types.void(*arguments)).spilled_bytes == 0


def test_kernels_compile_for_a_profiler_and_for_a_debugger():
    assert b".debug_line" in _compile(_allocate_and_free, (9, 0), lineinfo=True).cubin
    assert b".debug_info" in offline.compile_for_a_debugger(_allocate_and_free, _signature())


def test_the_launcher_passes_a_heaps_words():
    from numba.cuda.dispatcher import _Kernel  # which the simulator lacks

    h = KernelArgument("cuda", "scatter", ga.heap.init("1MiB", backend="cpu")._handle)
    launcher, passed = _Kernel.__new__(_Kernel), []
    launcher.extensions = []
    launcher._prepare_args(h._numba_type_, h, 0, [], passed)
    assert passed == list(h._words)


def test_the_compilers_shortcuts_change_no_instruction(monkeypatch):
    quick = offline.nameless_ptx(_allocate_and_free, _signature())
    assert "atom." in quick
    monkeypatch.setattr(registry, "_compiled", {})
    monkeypatch.setattr(registry, "shortcuts", contextlib.nullcontext)
    assert offline.nameless_ptx(_allocate_and_free, _signature()) == quick
    assert registry._compiled


def test_the_compilers_shortcuts_are_undone_after_an_error():
    context = cpu_target.typing_context
    context.refresh()
    addition = context.resolve_value_type(operator.add)
    before = addition.get_call_type
    with pytest.raises(KeyError), shortcuts.shortcuts(context):
        with shortcuts.shortcuts(context):
            pass
        assert addition.get_call_type != before and not gc.isenabled()
        raise KeyError
    assert addition.get_call_type == before and gc.isenabled()
