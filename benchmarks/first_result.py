"""The time from `heap.init` to a first result, in a new process, beside a plain kernel's."""

import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_PLAIN = "a plain kernel"
_TEMPLATE = """
import time, warnings, numba, numpy as np, gpualloc as ga
{imports}
warnings.simplefilter("ignore")
began = time.perf_counter()
{before}
@{decorator}
def kernel({arguments}, a):
    {each_i}
        a[i] += {novelty}
        {body}
a = {to_backend}(np.arange(4096) % 100)
kernel{launch}({arguments}, a)
{to_host}
{after}
print(time.perf_counter() - began)
"""
_CPP = """
import cupy, gpualloc.cpp, gpualloc.cupy, time
began = time.perf_counter()
h, a = gpualloc.heap.init(), cupy.empty(256, "i8")
source = '''#include "gpualloc.h"
extern "C" __global__ void kernel(gpualloc_heap h, long long* a) {{
    void* p = heap_malloc(h, {novelty}); a[threadIdx.x] = (long long) p; heap_free(h, p); }}'''
kernel = gpualloc.cupy.raw_module(h, source).get_function("kernel")
kernel((1,), (256,), (gpualloc.cpp.argument(h), a))
h.check()
print(time.perf_counter() - began)
"""
_COLLECT = """
import time, numpy as np, gpualloc as ga
from numba import cuda
began = time.perf_counter()
@ga.collect(np.int64)
def rows(i, out, a):
    out.append(a[i] + {novelty})
a = {to_backend}(np.arange(4096) % 100)
rows.csr(4096, a, heap=ga.heap.init(backend={backend!r}))
print(time.perf_counter() - began)
"""
_CONTAINERS = {"r": "ga.Ragged(h, 4096, np.int64)", "d": "ga.Dict(h, np.int64, np.int64)"}
_BACKENDS = {
    "cuda": {
        "decorator": "cuda.jit",
        "each_i": "i = cuda.grid(1)\n    if i < a.size:",
        "to_backend": "cuda.to_device",
        "launch": "[16, 256]",
        "to_host": "a.copy_to_host()",
    },
    "cpu": {
        "decorator": "numba.njit",
        "each_i": "for i in range(a.size):",
        "to_backend": "",
        "launch": "",
        "to_host": "",
    },
}


class Program(NamedTuple):
    lines: list[str]
    after: str = "h.check()"
    heap: str | None = ""
    """The heap's options, or None for no heap."""
    decorator: str | None = None
    imports: str = "from numba import cuda"


_MALLOC_AND_FREE = ["ga.heap_free(h, ga.heap_malloc(h, a[i] % 100))"]
_LIST = [
    "items = ga.heap_list(h, np.int64)",
    "items.append(a[i])",
    "a[i] = items[0]",
    "items.free()",
]


def _appends(n, heap=""):
    return Program([f"r.append(i, a[i] + {k})" for k in range(n)], "r.to_csr()", heap)


def _programs(backend):
    programs = {
        _PLAIN: Program(["pass"], "", None),
        "malloc and free, then check and occupancy": Program(
            _MALLOC_AND_FREE, "h.check(), h.occupancy()"
        ),
    }
    for n in (1, 8, 32):
        lines = [f"a[i] = ga.heap_malloc(h, a[i] % 100 + {k})" for k in range(n)]
        programs[f"{n} × heap_malloc"] = Program(lines)  # noqa: RUF001
    for n in (1, 8, 32):
        programs[f"{n} × append, then to_csr"] = _appends(n)  # noqa: RUF001
    programs |= {
        "a writer, then to_csr": Program(
            ["w = r.writer(i)", "w.append(a[i])", "w.close()"], "r.to_csr()"
        ),
        "collect": _COLLECT,
        "a Dict, then items": Program(["d.add(a[i], 1)"], "d.items()"),
        "a list": Program(_LIST),
        "append on a debug heap": _appends(1, "debug=True"),
        "append on a circular heap": _appends(1, "size='1GiB', strategy='circular'"),
    }
    if backend == "cuda":
        programs["heap_jit"] = Program(
            ["a[i] = np.zeros(a[i] % 100 + 1, np.int64)[0]"], decorator="ga.heap_jit(h)"
        )
        if find_spec("numba_cuda_mlir"):
            imports = "from numba_cuda_mlir import cuda; import gpualloc.mlir"
            for name in (_PLAIN, "1 × heap_malloc", "a writer, then to_csr"):  # noqa: RUF001
                decorator = "cuda.jit" if name == _PLAIN else "ga.mlir.jit"
                under_mlir = programs[name]._replace(decorator=decorator, imports=imports)
                programs[f"{name}, under numba-cuda-mlir"] = under_mlir
        if find_spec("cupy"):
            programs["raw_module"] = _CPP
    return programs


def _source(program, backend):
    """A random number makes the kernel new, also to NVIDIA's own cache."""
    novelty = random.randrange(1, 1 << 16)
    if isinstance(program, str):
        return program.format(novelty=novelty, backend=backend, **_BACKENDS[backend])
    body, before = "\n        ".join(program.lines), "h = 0"
    if program.heap is not None:
        before = f"h = ga.heap.init(backend={backend!r}, {program.heap})"
    name = next((each for each in _CONTAINERS if f"{each}." in body), "h")
    before += f"\n{name} = {_CONTAINERS.get(name, 'h')}"
    parts = _BACKENDS[backend] | {"arguments": name}
    parts |= {"decorator": program.decorator or parts["decorator"], "imports": program.imports}
    return _TEMPLATE.format(**parts, before=before, body=body, novelty=novelty, after=program.after)


def _seconds(program, backend, cache):
    command = [sys.executable, "-c", _source(program, backend)]
    variables = os.environ | {"GPUALLOC_CACHE_DIR": str(cache)}
    return float(subprocess.check_output(command, cwd=Path(__file__).parents[1], env=variables))


def tables(settings, time_limit):
    backend, programs = settings.backend, _programs(settings.backend)
    with tempfile.TemporaryDirectory() as folder:
        caches = [Path(folder, str(k)) for k in range(len(programs))]
        # The cold runs are slow, so they share the machine, with two cores for each.
        with ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) // 2, 1)) as pool:
            cold = list(
                pool.map(lambda *its: _seconds(its[0], backend, its[1]), programs.values(), caches)
            )
        warm = [
            _seconds(program, backend, cache)
            for program, cache in zip(programs.values(), caches, strict=True)
        ]
        plain = sorted([warm[0], *(_seconds(programs[_PLAIN], backend, folder) for _ in "ab")])[1]
    warm[0] = plain
    yield (
        "First result",
        {
            name: {"s": seconds, "÷ a plain kernel": seconds / plain, "s with a cold cache": first}
            for name, seconds, first in zip(programs, warm, cold, strict=True)
        },
    )
