"""Compiling kernels for a GPU that is not there, by the route that a launch takes."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from cuda.pathfinder import find_nvidia_binary_utility
from numba import cuda

from gpualloc._primitives.handle_type import heap_type

GPU_HEAP = heap_type("cuda", "scatter")


@dataclass
class Compiled:
    ptx: str
    cubin: bytes
    registers: int
    spilled_bytes: int
    stack_bytes: int


def compile_kernel(function, signature, capability, **options):
    device = SimpleNamespace(compute_capability=capability)
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        ptx, _ = cuda.compile_ptx(function, signature, cc=capability, **options)
    with tempfile.TemporaryDirectory() as folder:
        source, output = os.path.join(folder, "kernel.ptx"), os.path.join(folder, "kernel.cubin")
        with open(source, "w") as file:
            file.write(ptx)
        architecture = re.search(r"\.target (\w+)", ptx)[1]
        command = [find_nvidia_binary_utility("ptxas"), "-v", f"-arch={architecture}"]
        command += ["-e", re.search(r"\.entry (\w+)", ptx)[1], source, "-o", output]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        with open(output, "rb") as file:
            cubin = file.read()

    def largest(pattern):
        return max(int(number) for number in re.findall(pattern, log))

    return Compiled(
        ptx,
        cubin,
        registers=largest(r"Used (\d+) registers"),
        spilled_bytes=largest(r"(\d+) bytes spill"),
        stack_bytes=largest(r"(\d+) bytes stack frame"),
    )
