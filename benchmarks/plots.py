"""Draw a run's results: python -m benchmarks.plots RESULTS.json FOLDER"""

import argparse
import itertools
import json
from pathlib import Path

from matplotlib.figure import Figure

from .allocators import GPUALLOC, STRATEGIES
from .tables import total

_TITLES = {
    "fixed_sizes": "Fixed sizes",
    "threads": "Threads, 64 B (per 2^20 requests)",
    "heap_sizes": "Heap sizes, 64 B",
    "small_heaps": "Many classes, by heap size",
    "nearly_full": "Empty and 90% full",
    "full": "Success and NULL",
    "ageing": "New, and after 1,000 rounds of Churn",
    "writing": "Writing the blocks, and a plain array",
    "lanes": "Lanes",
}
_COLOURS = {"malloc": "#1f6fb2", "free": "#f0a030", "kernel": "#6a6a6a"}


def _bars(axes, name, found):
    timed = {label: figure for label, figure in found.items() if "median" in figure}
    for row, (label, figure) in enumerate(timed.items()):
        scale, left = 2 ** (20 - int(label[2:])) if name == "threads" else 1, 0
        for step, time in figure["median"].items():
            axes.barh(row, time * scale, left=left, color=_COLOURS[step], label=step)
            left += time * scale
        axes.text(left, row, f" {left:,.0f}", va="center")
    axes.set_yticks(range(len(timed)), timed)
    axes.set(title=_TITLES[name], xlabel="µs", xlim=(0, 1.15 * axes.get_xlim()[1]))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))


def scaling(results):
    figure, legend = Figure((12, 14), layout="constrained"), {}
    first, *others = _TITLES
    panels = [[first, others[0]], [first, others[1]], others[2:4], others[4:6], others[6:]]
    for name, axes in figure.subplot_mosaic(panels).items():
        legend |= _bars(axes, name, results["scaling"][name])
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=3)
    figure.suptitle(f"gpualloc on {results['card']}, median of the rounds")
    return figure


def times(results):
    """A row of dots for each workload. An allocator with no figure for one has no dot."""
    figure = Figure((10, 5.5), layout="constrained")
    axes, workloads = figure.subplots(), list(results["times"][GPUALLOC])
    allocators = [name for name in results["times"] if "floor" not in name]
    for name, marker in zip(allocators, itertools.cycle("oDsv^<>pPX")):
        totals = [total(results["times"][name].get(workload)) for workload in workloads]
        style = {"markersize": 9} if name in STRATEGIES else {"fillstyle": "none"}
        axes.plot(totals, workloads, marker, label=name, **style)
    axes.set(title=f"malloc plus free on {results['card']}", xlabel="µs", xscale="log")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def space(results):
    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots()
    for strategy, found in results["space"].items():
        if sweep := found.get("size_sweep"):
            axes.plot(sweep["sizes"], [100 * share for share in sweep["shares"]], label=strategy)
    sweep = results["space"]["scatter"]["size_sweep"]
    page_size = sweep["page_size"]
    axes.axvline(page_size, color="grey", linestyle=":", label="a page of the scatter heap")
    axes.set_xscale("log", base=2)
    axes.set(
        title=f"A {sweep['heap_bytes'] >> 20} MiB heap filled with one size, on {results['card']}",
        xlabel="bytes asked for, each one above a class limit",
        ylabel="granted, % of the heap",
        ylim=(0, 100),
    )
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    return figure


def figures(results):
    """One for each part that the run had, by name."""
    return {p.__name__: p(results) for p in (times, scaling, space) if p.__name__ in results}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.plots", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    drawn = figures(json.loads(arguments.results.read_bytes()))
    if not drawn:
        parser.error(f"{arguments.results} has no results of --parts times, scaling or space")
    for name, figure in drawn.items():
        figure.savefig(arguments.folder / f"{name}.png", dpi=80)


if __name__ == "__main__":
    main()
