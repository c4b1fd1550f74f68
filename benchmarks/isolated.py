"""Measuring an allocator in a process of its own, so that a workload can be cut short."""

import multiprocessing
import warnings

from .allocators import allocator
from .workloads import STANDARD, VoidFigureError, measure

_STARTED = "started"


def measure_all(name, settings, time_limit):
    """Yields (workload name, figure) for each standard workload."""
    remaining = list(STANDARD)
    context = multiprocessing.get_context("spawn")
    while remaining:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(name, remaining, settings, sender))
        worker.start()
        sender.close()
        try:
            while remaining:
                receiver.recv()  # the kernels are compiled, and the clock starts
                if not receiver.poll(time_limit):
                    yield remaining.pop(0), {"stopped_after_seconds": time_limit}
                    break
                figure = receiver.recv()
                yield remaining.pop(0), figure
                if "void" in figure:
                    break
        finally:
            worker.kill()
            worker.join()


def _work(name, workloads, settings, sender):
    warnings.filterwarnings("ignore", message=".*Grid size")
    for workload in workloads:
        try:
            figure = measure(
                allocator(name, settings.backend),
                STANDARD[workload],
                settings,
                on_start=lambda: sender.send(_STARTED),
            )
        except VoidFigureError as error:
            figure = {"void": str(error)}
        sender.send(figure)
