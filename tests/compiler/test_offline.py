"""The device functions compile for real GPUs, checked without one."""

import contextlib
import functools
import operator

import numba
import numpy as np
import offline
import pytest
from numba import cuda, types
from numba.core.registry import cpu_target
from offline import ragged_type
from threads import NODE

import gpualloc as ga
from benchmarks import kernels, requests
from gpualloc._compiler.link import tasks, units
from gpualloc._compiler.patches import shortcuts
from gpualloc._compiler.values.handles import KernelArgument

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


@pytest.mark.slow
@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize("kernel", [_allocate, _free, _everything_else])
@pytest.mark.only("scatter", "circular", "growing")
def test_kernels_compile_without_spills(kernel, capability, strategy):
    compiled = _compile(kernel, capability, strategy=strategy)
    assert (compiled.spilled_bytes, compiled.stack_bytes) == (0, 0)


@pytest.mark.parametrize(("kernel", "limit"), [(_allocate, 40), (_free, 32)])
@pytest.mark.only("scatter", "circular", "growing")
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


@pytest.mark.slow
def test_containers_compile_for_the_oldest_gpu_without_spills():
    h, values = _signature().args
    signature = types.void(h, ragged_type(h, numba.from_dtype(NODE)), values)
    assert offline.compile_kernel(_use_containers, signature, (7, 5)).spilled_bytes == 0


def _write_rows(r, h, values):
    i = cuda.grid(1)
    w = r.writer(i)
    for k in range(values[i]):
        if values[k] > i:
            w.append(k)
    w.close()


def _append_to_rows(r, h, values):
    r.append(values[cuda.grid(1)], 1)


def _compile_for_rows(kernel, capability=(9, 0), **options):
    h, values = _signature().args
    signature = types.void(ragged_type(h, types.int32), h, values)
    return offline.compile_kernel(kernel, signature, capability, **options)


@pytest.mark.parametrize("kernel", [_write_rows, _append_to_rows])
def test_a_rows_rare_path_costs_its_kernel_no_registers(kernel):
    compiled = _compile_for_rows(kernel)
    assert compiled.registers <= 48 and compiled.spilled_bytes == 0


@pytest.mark.parametrize(
    ("options", "limit"), [({"max_registers": 24}, 24), ({"launch_bounds": (1024, 2)}, 32)]
)
def test_the_rare_path_keeps_to_a_kernels_limit_on_registers(options, limit):
    assert _compile_for_rows(_write_rows, **options).registers <= limit


@pytest.mark.parametrize("lto", [True, False])
def test_a_writer_compiles_for_a_profiler(lto):
    assert b".debug_line" in _compile_for_rows(_write_rows, lineinfo=True, lto=lto).cubin


def test_the_rare_path_does_not_inflate_a_shared_malloc():
    write, allocate = (cuda.jit(each, device=True) for each in (_write_rows, _allocate_often))

    def kernel(r, h, values):
        write(r, h, values)
        allocate(h, values)

    assert _compile_for_rows(kernel).registers <= 104


@pytest.mark.slow
def test_the_packages_own_kernels_compile_for_the_oldest_gpu():
    for task in tasks.TASKS:
        for kind in (
            ("growing", "scatter", "growing_debug") if task in units.GENERIC else ["scatter"]
        ):
            cubin, name = tasks.for_gpu(units.version_of(task, kind), (7, 5))
            assert cubin.startswith(b"\x7fELF") and name.encode() in cubin


@pytest.mark.parametrize("lto", [True, False])
def test_kernels_compile_for_a_profiler(lto):
    assert b".debug_line" in _compile(_allocate_and_free, (9, 0), lineinfo=True, lto=lto).cubin


def test_kernels_compile_for_a_debugger():
    assert b".debug_info" in _compile_with_debug_information(_allocate_and_free).cubin


def _compile_with_debug_information(function):
    return offline.compile_kernel(function, _signature(), debug=True, opt=False)


def _divide(h, values):
    values[0] = np.float32(values[1]) / np.float32(ga.heap_block_size(h, values[2]))


def test_linking_leaves_a_kernels_fast_maths_as_it_was():
    fast, exact = (
        offline.linked_ptx(cuda.jit(_divide, fastmath=option), _signature())
        for option in (True, False)
    )
    assert "div.approx.ftz.f32" in fast and "div.rn.f32" in exact and ".ftz" not in exact


def _allocate_often(h, values):
    values[0], values[1] = ga.heap_malloc(h, values[0]), ga.heap_malloc(h, values[1])
    values[2], values[3] = ga.heap_malloc(h, values[2]), ga.heap_malloc(h, values[3])
    values[4], values[5] = ga.heap_malloc(h, values[4]), ga.heap_malloc(h, values[5])


@pytest.mark.parametrize("lto", [True, False])
def test_many_calls_share_one_copy_of_malloc(lto):
    one, six = (_compile(kernel, (9, 0), lto=lto) for kernel in (_allocate, _allocate_often))
    assert len(six.cubin) < 1.5 * len(one.cubin) and six.spilled_bytes == 0


def test_the_launcher_passes_a_heaps_words():
    from numba.cuda.dispatcher import _Kernel  # which the simulator lacks

    h = KernelArgument("cuda", "scatter", ga.heap.init("1MiB", backend="cpu")._handle)
    launcher, passed = _Kernel.__new__(_Kernel), []
    launcher.extensions = []
    launcher._prepare_args(h._numba_type_, h, 0, [], passed)
    assert passed == list(h._words)


def test_the_compilers_shortcuts_change_no_instruction(monkeypatch, tmp_path):
    from gpualloc._compiler.link import gpu_units

    quick = offline.nameless_ptx(_free, _signature())
    assert "atom." in quick
    monkeypatch.setenv("GPUALLOC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(gpu_units, "_source", functools.cache(gpu_units._source.__wrapped__))
    monkeypatch.setattr(units, "_compiled", {})
    monkeypatch.setattr(units, "shortcuts", contextlib.nullcontext)
    assert offline.nameless_ptx(_free, _signature()) == quick
    assert units._compiled


def test_the_compilers_shortcuts_are_undone_after_an_error():
    context = cpu_target.typing_context
    context.refresh()
    addition = context.resolve_value_type(operator.add)
    before = addition.get_call_type
    with pytest.raises(KeyError), shortcuts.shortcuts(context):
        with shortcuts.shortcuts(context):
            pass
        assert addition.get_call_type != before
        raise KeyError
    assert addition.get_call_type == before
