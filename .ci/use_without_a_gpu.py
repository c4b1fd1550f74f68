"""Check an installed gpualloc. The argument is PTX that another installation exported."""

import runpy
import sys
from importlib import metadata
from pathlib import Path

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda, types

import gpualloc

offline = runpy.run_path(str(Path(__file__).parents[1] / "tests/offline.py"))


def count_up(r):
    w = r.writer(cuda.grid(1))
    for k in range(cuda.grid(1)):
        w.append(k)
    w.close()


assert "site-packages" in gpualloc.__file__
signature = (offline["ragged_type"](offline["gpu_heap_type"](), types.int32),)
assert offline["compile_kernel"](count_up, signature).registers <= 48
exported = ObjectCode.from_ptx(Path(sys.argv[1]).read_bytes())
Linker(exported, options=LinkerOptions(arch="sm_90")).link("cubin")
print("works with cuda-bindings", metadata.version("cuda-bindings"))
