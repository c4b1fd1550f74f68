"""Timing whole programs against each other."""

import functools

from ..timing import median_wall_time, medians_in_turns
from ..whole_programs import device_times

_TURNS = 5


def whole_times(functions, settings):
    """By the host's clock, until the result is there."""
    timers = [functools.partial(median_wall_time, each, settings) for each in functions]
    return medians_in_turns(timers, _TURNS)


def beside(rival, own, settings):
    """The figures of a program on `collect`, beside its rival's."""
    theirs, ours = whole_times([rival, own], settings)
    figures = {"rival, µs": theirs, "collect, µs": ours, "÷ the rival": ours / theirs}
    return figures | {"measure the GPU": lambda: _on_the_gpu(rival, own, settings)}


def _on_the_gpu(rival, own, settings):
    theirs, ours = (sum(device_times(each, settings).values()) for each in (rival, own))
    return {"rival's kernels, µs": theirs, "collect's kernels, µs": ours}


def add_gpu_times(tables, backend):
    """This comes last, because launches stay slower once a profiler has been attached."""
    for figures in (row for table in tables.values() for row in table.values()):
        if (measure := figures.pop("measure the GPU", None)) and backend == "cuda":
            figures |= measure()
