"""Replay a failure step by step: python -m tests.explorer SCENARIO SCHEDULE"""

import sys

from . import (
    collect_scenarios,
    collecting,
    growth,
    growth_scenarios,
    machine,
    ring,
    row_scenarios,
    rows,
    scenarios,
    schedules,
    source,
    table_scenarios,
    tables,
)
from .world import World


class _Printing(schedules.Run):
    def take_step(self, lane):
        frame = lane.gr_frame
        while frame.f_code.co_filename == machine.__file__:
            frame = frame.f_back
        what = lane.request[1] if isinstance(lane.request[1], str) else "active_lanes"
        if lane.request[0] == machine.ATOMIC:
            what += f" at origin{lane.request[2] - self.world.h.origin:+}"
        print(f"lane {lane.index:<3}{frame.f_code.co_name + f':{frame.f_lineno}':<26}{what}")
        super().take_step(lane)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    if sys.argv[1].startswith("row-"):
        world = rows.RowWorld(row_scenarios.named(sys.argv[1]))
    elif sys.argv[1].startswith("growth-"):
        world = growth.GrowthWorld(growth_scenarios.named(sys.argv[1]), growth.load())
    elif sys.argv[1].startswith("collect-"):
        world = collecting.CollectWorld(collect_scenarios.named(sys.argv[1]))
    elif sys.argv[1].startswith("table-"):
        world = tables.TableWorld(table_scenarios.named(sys.argv[1]))
    elif sys.argv[1].startswith("ring-"):
        world = ring.RingWorld(ring.named(sys.argv[1]), source.load(strategy="circular"))
    else:
        world = World(scenarios.named(sys.argv[1]), source.load())
    try:
        _Printing(world, schedules.parse(sys.argv[2])).to_the_end()
    except schedules.Failure as failure:
        sys.exit(failure.cause)
    print("every check passed")
