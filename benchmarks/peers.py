"""Reading another library's results. docs/results/method.md gives the file's shape."""

import json

from .allocators import BUILT_IN, BUMP, STORE_ONLY, STRATEGIES
from .workloads import SMALL, STANDARD

_STEPS = {"pair": ["malloc", "free"], "shuffled": ["free"], "churn": ["kernel"]}
_TABLE_STEPS = ["adding, ms", "finding, ms"]
_SECTIONS = {"times": STANDARD, "small heaps": {name: each[1] for name, each in SMALL.items()}}


def read_peer(path, card, settings):
    """(name, {section: {workload: figure}}), or a ValueError that says what is wrong."""
    try:
        peer = json.loads(path.read_bytes())
        name, its_card = peer["name"], peer["card"]
        figures = {section: dict(peer.get(section, {})) for section in (*_SECTIONS, "hash table")}
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a JSON object of results: {error}") from None
    except KeyError as error:
        raise ValueError(f"{path} has no {error} field") from None
    if name in (*STRATEGIES, BUILT_IN, BUMP, STORE_ONLY):
        raise ValueError(f"{path}: the name {name!r} is taken by a row of this run")
    if its_card != card:
        raise ValueError(f"{path} was measured on {its_card!r}, but this run is on {card!r}")
    if peer.get("divisor", 1) != settings.divisor:
        raise ValueError(f"{path} was not measured with this run's divisor of {settings.divisor}")
    for section, workloads in _SECTIONS.items():
        for label, figure in figures[section].items():
            if label not in workloads:
                raise ValueError(f"{path}: {label!r} is not one of {', '.join(workloads)}")
            steps = _STEPS[workloads[label].kind]
            if not _is_figure(figure, steps):
                needs = f"a 'median' or a 'first' with positive {steps}, in order"
                raise ValueError(f"{path}: {label!r} needs {needs}")
    for label, times in figures["hash table"].items():
        if not _has_times(times, _TABLE_STEPS):
            raise ValueError(f"{path}: {label!r} needs positive {_TABLE_STEPS}, in order")
    if not any(figures.values()):
        raise ValueError(f"{path} has no figures under any of {list(figures)}")
    return name, figures


def add_peers(results, peers):
    """`peers` is a dict of what `read_peer` has returned."""
    for name, sections in peers.items():
        for section, figures in sections.items():
            if figures and section == "hash table":
                results.setdefault("tables", {})[f"Tables: {name}"] = figures
            elif figures:
                results.setdefault(section, {})[name] = figures


def _is_figure(figure, steps):
    if not isinstance(figure, dict):
        return False
    if "void" in figure or _is_positive(figure.get("stopped_after_seconds")):
        return True
    rounds = [figure[which] for which in ("first", "median") if which in figure]
    return bool(rounds) and all(_has_times(times, steps) for times in rounds)


def _has_times(times, steps):
    is_shaped = isinstance(times, dict) and list(times) == steps
    return is_shaped and all(map(_is_positive, times.values()))


def _is_positive(value):
    return isinstance(value, int | float) and value > 0
