"""The workloads as CUDA C++ kernels under CuPy, beside Numba's."""

import functools
from pathlib import Path

import numpy as np

import gpualloc.cpp
import gpualloc.cupy

from .allocators import GPUALLOC, address_of, allocator
from .tables import total
from .workloads import STANDARD, measure

SOURCE = Path(__file__).with_suffix(".cu")
_WORKLOADS = "64 B", "4 KiB", "Mixed", "Shuffled", "Churn"


class _Kernels:
    """As the module `kernels`."""

    def __init__(self, lto):
        with gpualloc.heap.init("1MiB") as h:
            self.module = gpualloc.cupy.raw_module(h, SOURCE.read_text(), lto=lto)

    def allocate(self, malloc, request, backend, every):
        return self._launcher(request.__name__)

    def release(self, free, backend, every):
        return self._launcher("release")

    def release_shuffled(self, free, backend):
        return self._launcher("release_shuffled")

    def churn(self, malloc, free, backend, stamped):
        return self._launcher("churn_stamped" if stamped else "churn")

    def _launcher(self, name):
        return functools.partial(_launch, self.module.get_function(name))


def _launch(kernel, n, h, *arguments):
    words = (np.int64(a if isinstance(a, int) else address_of(a)) for a in arguments)
    kernel((max(-(-n // 256), 1),), (256,), (np.int64(n), gpualloc.cpp.argument(h), *words))


def tables(settings, time_limit):
    if settings.backend != "cuda":
        return
    numba = allocator(GPUALLOC, "cuda")
    rows = {"Numba": _times(numba, settings)}
    for name, lto in (("C++, link-time optimised", True), ("C++, plain calls", False)):
        kernels = _Kernels(lto)
        rows[name] = _times(numba._replace(kernels=kernels), settings)
        rows[name]["malloc's registers"] = kernels.module.get_function("fixed").num_regs
    yield "µs, malloc plus free", rows


def _times(tested, settings):
    return {name: total(measure(tested, STANDARD[name], settings)) for name in _WORKLOADS}
