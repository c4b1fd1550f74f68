"""The manual's tables about malloc and free, and the pool. Each takes the GPU's and CPU's runs."""

from ..allocators import BUILT_IN, BUMP, CIRCULAR, GPUALLOC, STORE_ONLY
from ..tables import by_rows, cell, fastest, small_heaps_rows, space_columns, table, times_table
from .run import excerpt


def machine(gpu, cpu):
    versions = ", ".join(f"{name} {version}" for name, version in gpu["versions"].items())
    rows = {"Card": gpu["card"], "Commit": gpu["commit"], "Versions": versions}
    rows["The CPU back end's figures"] = f"commit {cpu['commit']}, on a machine with {cpu['card']}"
    return "\n".join(f"- {name}: {value}" for name, value in rows.items())


def headline_malloc(gpu, cpu):
    workloads = {
        "A million threads, 64 B each": "64 B",
        "A million threads, 4 KiB each": "4 KiB",
        "A million threads, mixed sizes": "Mixed",
        "16 million blocks allocated and freed in one kernel": "Churn",
        "4,096 threads, 1 MiB each": "Large",
    }
    found, rows = gpu["times"], []
    peers = [name for name in found if name not in (GPUALLOC, CIRCULAR, BUILT_IN, BUMP, STORE_ONLY)]
    for label, name in workloads.items():
        best = fastest(found[peer].get(name) for peer in peers)
        figures = found[GPUALLOC][name], best, found[BUILT_IN][name]
        rows.append([label, *(cell(figure, summed=True) for figure in figures)])
    return table(["µs", GPUALLOC, "The fastest peer", "CUDA's in-kernel `malloc`"], rows)


def times(gpu, cpu):
    return times_table(gpu["times"])


def small_heaps(gpu, cpu):
    own = gpu.table("Small heaps")
    rows = {
        "gpualloc": own["that heap"],
        "gpualloc, the same work on 16 GiB": own["16 GiB"],
        "gpualloc, the same work on `heap.init()` once it has grown": own["no size"],
    }
    return by_rows("µs, malloc plus free", rows | small_heaps_rows(gpu))


def growth(gpu, cpu):
    rows = {
        "The first round, with its growth and its frees, ms": "first round, ms",
        "The size reached ÷ the bytes asked for": "size reached ÷ bytes asked for",
        "A later round, µs": "later rounds, µs",
        "A later round ÷ one on a fixed heap of that size": "later rounds ÷ a fixed heap's",
        "`trim()` once all is freed, ms": "trim(), ms",
        "The size after `trim()`, MiB": "size after trim(), MiB",
    }
    return excerpt("", gpu.table("A heap that grows"), rows, {"Figure": "figure"})


def using_blocks(gpu, cpu):
    rows = {"One packed array": "a packed array", "A heap of 1 GiB": "1 GiB"}
    rows |= {"A heap of 16 GiB": "16 GiB", "`heap.init()`": "no size"}
    columns = {"Write": "write", "Read": "read"}
    columns |= {"`sum_squares.py`": "sum_squares.py", "`heap_calloc`": "calloc"}
    return excerpt("µs", gpu.table("Using the blocks"), rows, columns)


def running_out(gpu, cpu):
    return excerpt("Refused ÷ served", gpu.table("Running out"))


def space(gpu, cpu):
    rows = {f"2 GiB, with {n} B": f"{n} B" for n in (16, 48, 1050, 5000)}
    rows["2 GiB, with sizes uniform up to 8 KiB"] = "uniform"
    for mib in (16, 4):
        rows[f"{mib} MiB, with sizes log-uniform from 16 B to 8 KiB"] = f"log-uniform, {mib} MiB"
    columns = {
        f"{strategy.title()}, {place}": shares
        for place, run in (("GPU", gpu), ("CPU", cpu))
        for strategy, shares in space_columns(run["space"]).items()
    }
    for name in columns["Scatter, GPU"]:
        if name.startswith("worst size"):
            rows[name.replace("worst size,", "512 MiB, with the worst size from")] = name
    rows["Survivors: the share of freed blocks that can be had again"] = "survivors: regained"
    rows["Replacing: how full the pages in use stay"] = (
        "random lifetimes: share of the pages in use"
    )
    rows["Ageing: the most in use with no request refused"] = "ageing: the most in use with no NULL"
    found = {name: {k: v.get(name, "") for k, v in columns.items()} for name in rows.values()}
    return excerpt("Share of the heap", found, rows)


def traces(gpu, cpu):
    columns = {"Calls": "calls", "Peak, MiB": "peak, MiB"}
    columns |= {name.title(): f"heap ÷ peak, {name}" for name in ("scatter", "circular")}
    return excerpt("Program", cpu["traces"], columns=columns)


def fixed_costs(gpu, cpu):
    rows = {
        "Bookkeeping in a heap of 64 MiB, %": "bookkeeping of 64 MiB, %",
        "Bookkeeping in a heap of 16 GiB, %": "bookkeeping of 16384 MiB, %",
        '`heap.init("16GiB")`, ms': "heap.init, ms",
        "Registers of a kernel that allocates one size": "malloc kernel, registers",
        "Registers of a kernel that allocates mixed sizes": "Mixed malloc kernel, registers",
        "Registers of a kernel that only frees": "free kernel, registers",
        "A launch with an integer, µs of Python": "launch with an integer, µs of Python",
        "A launch with a heap, µs of Python": "launch with a heap, µs of Python",
    }
    found = {name: {k: v[name] for k, v in gpu["costs"].items()} for name in rows.values()}
    return excerpt("Cost", found, rows, {"Scatter": GPUALLOC, "Circular": CIRCULAR})


def pool_calls(gpu, cpu):
    return excerpt("µs", gpu.table("Getting and dropping"))


def pool_small_arrays(gpu, cpu):
    return excerpt("Arrays of 512 B", gpu.table("Arrays of 512 B"))


def pool_pyramid(gpu, cpu):
    return excerpt("Images from", gpu.table("The image pyramid"))


def cpp(gpu, cpu):
    return excerpt("µs, malloc plus free", gpu.table("µs, malloc plus free"))


TABLES = (
    *(machine, headline_malloc, times, small_heaps, growth, using_blocks, running_out),
    *(space, traces, fixed_costs, pool_calls, pool_small_arrays, pool_pyramid, cpp),
)
