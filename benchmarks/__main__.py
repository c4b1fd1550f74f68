"""Benchmark gpualloc beside the built-in malloc, and write a table and JSON."""

import argparse
import importlib
import json
import sys
import warnings
from dataclasses import asdict
from pathlib import Path

import gpualloc

from . import facts, isolated, scaling, space, tables, traces
from .allocators import BUILT_IN, BUMP, STORE_ONLY, STRATEGIES, allocator
from .peers import add_peers, read_peer
from .progress import bar
from .workloads import STANDARD, Settings, measure

_TABLES = {
    "compile": ["first_result"],
    "sizes": ["heap_sizes"],
    "running-out": ["running_out"],
    "containers": ["containers", "numpy_kernels"],
    "programs": ["programs"],
    "structures": ["structures"],
    "tables": ["hash_tables"],
    "pool": ["pool"],
    "cpp": ["cpp"],
    "mlir": ["mlir"],
    "rows": ["whole_programs"],
    "collect": ["collecting"],  # it ends with a profiler, after which launches stay slower
}
PARTS = ("times", "built-in", "costs", "scaling", "space", "traces", *_TABLES)


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--backend", choices=("cuda", "cpu"), help="default: the GPU, if any")
    parser.add_argument("--quick", action="store_true", help="1/64 of the work, and three rounds")
    parser.add_argument(
        "--divisor",
        type=int,
        choices=[1 << k for k in range(7)],
        help="of all thread counts and heap sizes (default: 1 on a GPU, 16 on the CPU)",
    )
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=PARTS[:3], help="default: the first three"
    )
    parser.add_argument(
        "--peer", nargs="+", type=Path, default=[], metavar="JSON", help="results to show beside"
    )
    parser.add_argument(
        "--time-limit",
        type=float,
        default=12,
        metavar="SECONDS",
        help="for one workload or program on the built-in malloc (default: %(default)s)",
    )
    parser.add_argument("--commit", help="the commit that is measured, to record with the results")
    parser.add_argument(
        "--output", type=Path, default=Path("benchmark"), help="writes OUTPUT.json and OUTPUT.md"
    )
    return parser.parse_args()


def choose_settings(arguments):
    backend = arguments.backend
    try:
        backend = gpualloc.heap.init("1MiB", backend=backend or "cuda").backend
    except gpualloc.NoDeviceError:
        if backend:
            raise
        backend = "cpu"
    if arguments.quick:
        return Settings(backend, divisor=arguments.divisor or 64, rounds=3)
    return Settings(backend, divisor=arguments.divisor or (1 if backend == "cuda" else 16))


def measure_times(arguments, settings):
    times = {}
    for name in (*STRATEGIES, BUMP, STORE_ONLY):
        tested, workloads = allocator(name, settings.backend), bar(STANDARD.items(), name)
        times[name] = {label: measure(tested, workload, settings) for label, workload in workloads}
    if "built-in" in arguments.parts:
        figures = isolated.measure_all(BUILT_IN, settings, arguments.time_limit)
        times[BUILT_IN] = dict(bar(figures, BUILT_IN, total=len(STANDARD)))
    return times


def measure_parts(arguments, settings, peers, results):
    """Adds to `results`, and yields after each step."""
    has_peers_times = any(peer["times"] for peer in peers.values())
    if has_peers_times or {"times", "built-in"} & set(arguments.parts):
        results["times"] = measure_times(arguments, settings)
    if peers or "times" in results:
        add_peers(results, peers)
        yield
    if "costs" in arguments.parts:
        results["costs"] = facts.fixed_costs(settings)
        yield
    if "scaling" in arguments.parts:
        experiments = bar(scaling.EXPERIMENTS, "scaling")
        results["scaling"] = {each.__name__: each(settings) for each in experiments}
        yield
    for strategy, figures in space.measure_all(settings) if "space" in arguments.parts else ():
        results.setdefault("space", {})[strategy] = figures
        yield
    for part, modules in _TABLES.items():
        for name in modules if part in arguments.parts else ():
            module = importlib.import_module(f".{name}", __package__)  # some need extras
            for title, table in bar(module.tables(settings, arguments.time_limit), name):
                results.setdefault("tables", {})[title] = table
                yield
    if "traces" in arguments.parts:
        results["traces"] = traces.replay_all()
        yield


def main():
    arguments = parse_arguments()
    warnings.filterwarnings("ignore", message=".*Grid size")
    warnings.filterwarnings("ignore", message=".*had not reported")  # heaps are filled on purpose
    try:
        settings = choose_settings(arguments)
        results = facts.machine(settings.backend) | {"settings": asdict(settings)}
        results["commit"] = arguments.commit
        peers = dict(read_peer(path, results["card"], settings) for path in arguments.peer)
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
    except (gpualloc.GpuAllocError, ValueError, OSError) as error:
        sys.exit(f"benchmarks: {error}")

    for _ in measure_parts(arguments, settings, peers, results):  # a run cut short keeps its parts
        Path(f"{arguments.output}.json").write_text(json.dumps(results, indent=1) + "\n")
        Path(f"{arguments.output}.md").write_text(tables.render(results), encoding="utf-8")
    print(tables.render(results))


if __name__ == "__main__":
    main()
