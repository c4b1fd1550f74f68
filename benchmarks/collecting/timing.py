"""Timing whole programs against each other."""

import functools
from importlib.util import find_spec

from numba import cuda

from ..timing import median_wall_time, medians_in_turns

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
    theirs, ours = (_time_in_kernels(each, settings) for each in (rival, own))
    return {"rival's kernels, µs": theirs, "collect's kernels, µs": ours}


def _time_in_kernels(function, settings):
    """The mean time that a call spends in kernels and copies."""
    from torch import profiler

    function()
    cuda.synchronize()
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(settings.rounds):
            function()
        cuda.synchronize()
    events = (event for event in profile.events() if event.device_type.name == "CUDA")
    return sum(event.time_range.elapsed_us() for event in events) / settings.rounds


def add_gpu_times(tables, backend):
    """This comes last, because launches stay slower once a profiler has been attached."""
    can_profile = backend == "cuda" and find_spec("torch")
    for figures in (row for table in tables.values() for row in table.values()):
        if (measure := figures.pop("measure the GPU", None)) and can_profile:
            figures |= measure()
