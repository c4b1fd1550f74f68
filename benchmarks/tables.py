"""Results as Markdown tables."""

from .allocators import BUILT_IN, GPUALLOC, STRATEGIES


def total(figure, which="median"):
    """A figure's steps added up, or None if it has no time."""
    return sum(figure[which].values()) if figure and which in figure else None


def _number(value):
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:.3g}"


def _cell(figure, which="median"):
    if not figure:
        return "not run"
    if "void" in figure:
        return "void"
    if "stopped_after_seconds" in figure:
        return f"over {figure['stopped_after_seconds']:g} s"
    return " / ".join(map(_number, figure[which].values()))


def _table(header, rows):
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _by_columns(title, columns):
    """The first column has every row."""
    labels = next(iter(columns.values()))
    rows = [[label, *(_number(c.get(label, "")) for c in columns.values())] for label in labels]
    return _table([title, *columns], rows)


def times_table(times):
    rows, names = [], list(times[GPUALLOC])
    for label, figures in times.items():
        rows.append([label, *(_cell(figures.get(name)) for name in names)])
        if label in STRATEGIES:
            rows.append([f"{label}, first round", *(_cell(figures[n], "first") for n in names)])
    peers = [label for label in times if label not in STRATEGIES and "floor" not in label]
    pairs = [(BUILT_IN, [BUILT_IN], ours) for ours in STRATEGIES if BUILT_IN in times]
    if set(peers) - {BUILT_IN}:
        pairs.append(("best other", peers, GPUALLOC))
    for label, group, ours in pairs:
        ratios = [_ratio([times[r].get(name) for r in group], times[ours][name]) for name in names]
        rows.append([f"**{label} ÷ {ours}**", *ratios])
    return _table(["µs, malloc / free", *names], rows)


def _ratio(figures, own):
    best = min(filter(None, map(total, figures)), default=None)
    return f"**{_number(best / total(own))}**" if best and total(own) else ""


def render(results):
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    divisor = results["settings"]["divisor"]
    scaled = f" Thread counts and heap sizes are divided by {divisor}." if divisor > 1 else ""
    parts = [f"{results['card']}; {versions}.{scaled}"]
    if "times" in results:
        parts.append(times_table(results["times"]))
    for name, figures in results.get("scaling", {}).items():
        rows = [[label, _cell(f, "first"), _cell(f)] for label, f in figures.items()]
        parts.append(_table([name.replace("_", " ") + ", µs", "first round", "median"], rows))
    if space := results.get("space"):
        page = space["scatter"]["size_sweep"]["page_size"]
        columns = {name: _space_cells(figures, page) for name, figures in space.items()}
        parts.append(_by_columns("share of the heap", columns))
    if traces := results.get("traces"):
        rows = [[name, *map(_number, figures.values())] for name, figures in traces.items()]
        parts.append(_table(["replayed on the CPU", *next(iter(traces.values()))], rows))
    for title, table in results.get("tables", {}).items():
        columns = list(dict.fromkeys(column for row in table.values() for column in row))
        rows = [[name, *(_number(row.get(c, "")) for c in columns)] for name, row in table.items()]
        parts.append(_table([title, *columns], rows))
    if "costs" in results:
        parts.append(_by_columns("cost", results["costs"]))
    return "\n\n".join(parts) + "\n"


def _space_cells(space, page):
    shares = space["fills"] | dict(_worst_shares(space["size_sweep"], page)) | space["steady_churn"]
    shares |= space.get("ageing", {})
    survivors = {f"survivors: {label}": _number(v) for label, v in space["survivors"].items()}
    return {label: f"{share:.1%}" for label, share in shares.items()} | survivors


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
