"""Results as Markdown tables."""

from .allocators import BUILT_IN, GPUALLOC, STRATEGIES

FIRST_ONLY = "†"
"""Marks a time from the first round on a new heap, where there was no time for later rounds."""


def _best_known(figure):
    return "median" if "median" in figure else "first"


def total(figure, which=None):
    """A figure's steps added up, or None if it has no valid time. The default is its median."""
    if not figure or "void" in figure:
        return None
    times = figure.get(which or _best_known(figure))
    return sum(times.values()) if times else None


def number(value):
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"


def cell(figure, which=None, summed=False):
    if not figure:
        return "not run"
    if "void" in figure:
        return "void"
    if "stopped_after_seconds" in figure:
        return f"over {figure['stopped_after_seconds']:g} s"
    times = [total(figure, which)] if summed else figure[which or _best_known(figure)].values()
    return " / ".join(map(number, times)) + FIRST_ONLY * ("median" not in figure)


def table(header, rows):
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(map(number, line)) + " |" for line in lines)


def by_rows(title, rows):
    """`rows` is {name: {column: value}}, and a row need not have every column."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[name, *(row.get(column, "") for column in columns)] for name, row in rows.items()]
    return table([title, *columns], lines)


def by_columns(title, columns):
    """The first column has every row."""
    labels = next(iter(columns.values()))
    rows = [[label, *(c.get(label, "") for c in columns.values())] for label in labels]
    return table([title, *columns], rows)


def times_table(times):
    rows, names = [], list(times[GPUALLOC])
    for label, figures in times.items():
        rows.append([label, *(cell(figures.get(name)) for name in names)])
        if label in STRATEGIES:
            rows.append([f"{label}, first round", *(cell(figures[n], "first") for n in names)])
    peers = [label for label in times if label not in STRATEGIES and "floor" not in label]
    pairs = [(BUILT_IN, [BUILT_IN], ours) for ours in STRATEGIES if BUILT_IN in times]
    if set(peers) - {BUILT_IN}:
        pairs.append(("best other", peers, GPUALLOC))
    for label, group, ours in pairs:
        ratios = [_ratio([times[r].get(name) for r in group], times[ours][name]) for name in names]
        rows.append([f"**{label} ÷ {ours}**", *ratios])
    return table(["µs, malloc / free", *names], rows)


def fastest(figures):
    """The figure with the lowest time, or None if none has a time."""
    return min(filter(total, figures), key=total, default=None)


def _ratio(figures, own):
    """A first round is compared with a first round."""
    best = fastest(figures)
    if not (best and total(own)):
        return ""
    ratio = total(best) / (total(own, _best_known(best)) or total(own))
    return f"**{number(ratio)}**" + FIRST_ONLY * ("median" not in best)


def small_heaps_rows(results):
    """{peer: {workload: its cell}}"""
    return {
        name: {label: cell(figure, summed=True) for label, figure in figures.items()}
        for name, figures in results["small heaps"].items()
    }


def render(results):
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    divisor = results["settings"]["divisor"]
    scaled = f" Thread counts and heap sizes are divided by {divisor}." if divisor > 1 else ""
    parts = [f"{results['card']}; {versions}.{scaled}"]
    if "times" in results:
        parts.append(times_table(results["times"]))
    if "small heaps" in results:
        parts.append(by_rows("Peers on small heaps, µs", small_heaps_rows(results)))
    for name, figures in results.get("scaling", {}).items():
        rows = [[label, cell(f, "first"), cell(f)] for label, f in figures.items()]
        parts.append(table([name.replace("_", " ") + ", µs", "first round", "median"], rows))
    if space := results.get("space"):
        parts.append(by_columns("share of the heap", space_columns(space)))
    if traces := results.get("traces"):
        parts.append(by_rows("replayed on the CPU", traces))
    parts += [by_rows(title, rows) for title, rows in results.get("tables", {}).items()]
    if "costs" in results:
        parts.append(by_columns("cost", results["costs"]))
    return "\n\n".join(parts) + "\n"


def space_columns(space):
    page = space["scatter"]["size_sweep"]["page_size"]
    return {name: _space_cells(figures, page) for name, figures in space.items()}


def _space_cells(space, page):
    shares = dict(space.get("fills", {}))
    if "size_sweep" in space:
        shares.update(_worst_shares(space["size_sweep"], page))
    shares |= space.get("steady_churn", {}) | space["ageing"]
    shares |= {f"survivors: {label}": v for label, v in space.get("survivors", {}).items()}
    return {label: v if isinstance(v, bool) else f"{v:.1%}" for label, v in shares.items()}


def _worst_shares(sweep, page):
    """The page is the scatter heap's."""
    points = list(zip(sweep["sizes"], sweep["shares"], strict=True))
    for label, low, high in (
        ("64 B to a quarter page", 0, page // 4),
        ("a quarter page to four pages", page // 4, 4 * page),
        ("four pages to an eighth of the heap", 4 * page, sweep["heap_bytes"]),
        ("512 B to a sixteenth of the heap", 511, sweep["heap_bytes"] // 16),
    ):
        yield f"worst size, {label}", min(share for size, share in points if low < size <= high)
