"""The manual's tables about whole programs. Each takes the GPU's and the CPU's runs."""

from ..allocators import BUILT_IN
from ..row_programs import APPEND, HAND_TUNED, PROGRAMS, STORE, TWO_PASSES, WRITER
from ..tables import by_rows
from .run import excerpt

_RATIO, _MEMORY = "÷ count, then fill", "memory ÷ the CSR's"


def _for_each_program(gpu, lines, size=""):
    """`lines` maps a label to a variant and one of its figures."""
    found = {name: gpu.table(f"{size}{name}, ") for name in PROGRAMS}
    return {
        label: {name: table.get(variant, {}).get(figure, "") for name, table in found.items()}
        for label, (variant, figure) in lines.items()
    }


def whole_programs(gpu, cpu):
    lines = {
        "Count, then fill, µs": (TWO_PASSES, "whole"),
        "**A writer ÷ count, then fill**": (WRITER, _RATIO),
        "`r.append` ÷ count, then fill": (APPEND, _RATIO),
        "A list and `r.store` ÷ count, then fill": (STORE, _RATIO),
        "Filling by warps ÷ count, then fill": (HAND_TUNED, _RATIO),
    }
    small = {f"{label}, small": line for label, line in lines.items()}
    return by_rows("Time", _for_each_program(gpu, lines) | _for_each_program(gpu, small, "Small "))


def memory(gpu, cpu):
    ways = {"A writer": WRITER, "`r.append`": APPEND, "A list and `r.store`": STORE}
    lines = {label: (way, _MEMORY) for label, way in ways.items()}
    return by_rows("Memory ÷ the CSR's", _for_each_program(gpu, lines))


def reading(gpu, cpu):
    found = gpu.table("Summing each row")
    ways = {"`for x in r.row(i)`": "r.row ÷ CSR", "`r.get(i, k)`": "r.get ÷ CSR"}
    rows = {label: {name: found[name][way] for name in PROGRAMS} for label, way in ways.items()}
    return by_rows("Time ÷ reading a CSR", rows)


def first_result(gpu, cpu):
    on_cpu = cpu.table("First result")
    rows = {
        name: {
            "Warm cache, s": found["s"],
            "÷ a plain kernel": found["÷ a plain kernel"],
            "Empty cache, s": found["s with a cold cache"],
            "CPU, warm, s": on_cpu.get(name, {}).get("s", ""),
            "CPU, empty, s": on_cpu.get(name, {}).get("s with a cold cache", ""),
        }
        for name, found in gpu.table("First result").items()
    }
    return by_rows("Program", rows)


def appends(gpu, cpu):
    columns = {"µs": "µs", "Heap bytes for each item": "heap bytes an item"}
    return excerpt("", gpu.table("Ragged.append"), columns=columns)


def numpy_in_kernels(gpu, cpu):
    rows = {"`heap_jit`": "gpualloc", "CUDA's in-kernel `malloc`": BUILT_IN}
    return excerpt("", gpu.table("np.zeros"), rows, {"µs": "µs", "÷ `heap_jit`": "÷ gpualloc"})


def mlir_workloads(gpu, cpu):
    found = gpu.table("Each compiler: malloc")
    ratios = {name: f"{row['ratio']:.2f}" for name, row in found.items()}
    return by_rows("numba-cuda-mlir ÷ numba-cuda", {"malloc plus free": ratios})


def mlir_programs(gpu, cpu):
    found = gpu.table("Each compiler: a writer")
    parts = {"The whole program": "", "The writer's kernel": ", its kernel"}
    parts["A kernel that only counts, without gpualloc"] = ", only counting"
    rows = {
        label: {name: f"{found[name + part]['ratio']:.2f}" for name in PROGRAMS}
        for label, part in parts.items()
    }
    return by_rows("numba-cuda-mlir ÷ numba-cuda", rows)


def mlir_launches(gpu, cpu):
    columns = {name: name for name in ("numba-cuda", "numba-cuda-mlir")}
    rows = {"With an integer": "an integer", "With a heap": "a heap"}
    return excerpt("A launch, µs of Python", gpu.table("Each compiler: a launch"), rows, columns)


def examples(gpu, cpu):
    programs = {"Neighbours": "Neighbours:", "Sparse product": "Product:", "Graph": "Graph:"}
    columns = {"From nothing, ms": "ms", "Warm, ms": "warm ms", "Peak, MiB": "peak MiB"}
    found = {
        f"{label}: {way}": figures
        for label, title in programs.items()
        for way, figures in gpu.table(title).items()
    }
    return excerpt("", found, columns=columns)


def structures(gpu, cpu):
    columns = {"gpualloc, µs": "gpualloc", "The rival, µs": "the rival"}
    return excerpt("", gpu.table("Structures"), columns=columns | {"Ratio": "gpualloc ÷ the rival"})


def one_batch(gpu, cpu):
    columns = {
        f"{batch.title()} batch, {clock}": f"{batch}, {clock}, µs"
        for batch in ("first", "later")
        for clock in ("host", "GPU")
    }
    return excerpt("µs", gpu.table("A batch of"), columns=columns)


def steady_graph(gpu, cpu):
    return excerpt("Used MiB", gpu.table("Used MiB"))


TABLES = (
    *(whole_programs, memory, reading),
    *(first_result, appends, numpy_in_kernels, mlir_workloads, mlir_programs, mlir_launches),
    *(examples, structures, one_batch, steady_graph),
)
