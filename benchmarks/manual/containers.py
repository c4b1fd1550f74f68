"""The manual's tables about `collect`, small steps and hash tables."""

from ..row_programs import PROGRAMS
from ..tables import by_rows, table
from .run import excerpt

_BESIDE = {
    "The rival, µs": "rival, µs",
    "`collect`, µs": "collect, µs",
    "**Ratio**": "÷ the rival",
    "The rival's kernels, µs": "rival's kernels, µs",
    "Those of `collect`, µs": "collect's kernels, µs",
}


def headline_programs(gpu, cpu):
    found = gpu.table("collect: rows") | gpu.table("collect: atoms")
    labels = {
        "Factors": "The prime factors above",
        "Neighbours": "Each point's neighbours, 198 a row",
        "1,000,000 atoms": "The pairs among a million atoms, in four columns",
        "Short": "Filtering bytes, 4 items a row",
        "Small, 10,240 rows": "A small job of 10,240 rows",
    }
    rows = []
    for name, label in labels.items():
        rival, own = found[name]["rival, µs"], found[name]["collect, µs"]
        rows.append([label, f"{rival / 1e3:.2f}", f"{own / 1e3:.2f}", f"**{own / rival:.2f}**"])
    return table(["Whole program", "Count, then fill, ms", "`collect`, ms", "Ratio"], rows)


def collect_rows(gpu, cpu):
    columns = _BESIDE | {"Heap memory ÷ the result": "memory ÷ the result's"}
    return excerpt("", gpu.table("collect: rows"), columns=columns)


def collect_others(gpu, cpu):
    filters = {f"Keeping {name}": row for name, row in gpu.table("collect: a filter").items()}
    searches = {f"Searching {name}": row for name, row in gpu.table("collect: frontiers").items()}
    columns = _BESIDE | {"Ratio as a graph": "as a graph ÷ the rival"}
    return excerpt("", gpu.table("collect: atoms") | filters | searches, columns=columns)


def collect_calls(gpu, cpu):
    tiny, larger = gpu.table("collect: a call on 100"), gpu.table("collect: ten times")
    rows = {f"`{name}`, 100 rows": row for name, row in tiny.items()}
    return by_rows("", rows | {name.capitalize(): row for name, row in larger.items()})


def collect_on_the_cpu(gpu, cpu):
    found, names = cpu.table("collect: rows"), (*PROGRAMS, "Flat")
    rows = {
        label: {name: found[name + size]["÷ the rival"] for name in names}
        for label, size in {"The whole input": "", "A small input": ", small"}.items()
    }
    return by_rows("`collect` ÷ count, then fill", rows)


def small_steps(gpu, cpu):
    return by_rows("µs", gpu.table("A Ragged's small steps"))


def record_exports(gpu, cpu):
    return by_rows("", {f"`{name}`": row for name, row in gpu.table("Exporting records").items()})


def hash_tables(gpu, cpu):
    peer, rows = gpu.table("Tables: cuCollections"), {}
    for name, own in gpu.table("Tables: counting").items():
        rows[name] = {
            "No size given": own["no size, ms"],
            "With `capacity`": own["with capacity, ms"],
            "cuCollections": peer.get(name, {}).get("adding, ms", ""),
            "Finding": own["finding, ms"],
            "cuCollections, finding": peer.get(name, {}).get("finding, ms", ""),
            "Whole program": own["whole, ms"],
            "`torch.unique`": own["torch.unique, ms"],
            "Bytes a key": own["bytes a key"],
        }
    return by_rows("ms", rows)


def joins(gpu, cpu):
    return by_rows("A join", gpu.table("Tables: a join"))


TABLES = (
    *(headline_programs, collect_rows, collect_others, collect_calls, collect_on_the_cpu),
    *(small_steps, record_exports, hash_tables, joins),
)
