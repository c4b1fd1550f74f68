"""Whole programs on `collect`, each beside its rival. docs/results/collect.md describes them."""

from importlib.util import find_spec

from ..whole_programs import new_heap
from . import atoms, frontier, rows, steps
from .timing import add_gpu_times


def tables(settings, time_limit):
    if settings.backend == "cuda" and not find_spec("cupy"):
        yield "collect", {"all programs": {"not run": "the rivals need CuPy"}}
        return
    with new_heap(settings) as h:
        found = {
            "collect: rows": {name: rows.compare(name, h, settings) for name in rows.NAMES},
            "collect: a filter": rows.filters(h, settings),
            "collect: ten times the work": rows.scaling(h, settings),
        }
        if settings.backend == "cuda":
            found["collect: atoms"] = atoms.table(h, settings)
            found["collect: frontiers"] = frontier.table(h, settings)
            found["collect: a call on 100 rows"] = rows.tiny_calls(h)
            found["A Ragged's small steps, µs"] = steps.small_steps(h, settings)
            found["Exporting records"] = steps.record_exports(h, settings)
        add_gpu_times(found, settings.backend)
    yield from found.items()
