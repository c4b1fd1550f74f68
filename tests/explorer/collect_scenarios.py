"""The races of `collect`, and faults that they must catch. A warp has two lanes."""

import random

from .collecting import BOOKS, ENDING, GROUPS, ORDERING, STAGE, SUPPLY, WINDOWS, CollectScenario

_SCENARIOS = [
    CollectScenario("collect-tails", (1, 2, 0, 1)),
    CollectScenario("collect-empty", (0, 0, 0), is_slow=True),
    CollectScenario("collect-a-slow-heap", (7, 5, 1, 3), warps=3, is_slow=True),
    CollectScenario("collect-flat", (2, 1, 0, 0, 1), keeps_rows=False),
    CollectScenario("collect-two-lanes-spill", (3, 3)),
    CollectScenario("collect-a-lane-falls-behind", (7, 3)),
    CollectScenario("collect-large-items", (2, 3), itemsize=48),
    CollectScenario("collect-groups-share-a-segment", (3, 0, 0, 3)),
    CollectScenario("collect-two-workers", (3, 1, 0, 3), warps=3),
    CollectScenario("collect-two-shards", (1, 0, 3, 1, 0, 2, 1, 1, 1), 32, 2, 2, 1),
    CollectScenario("collect-two-spans", (1, 0) * 9, keeps_rows=False),
    CollectScenario("collect-no-directory", (1, 3), slabs=0),
    CollectScenario("collect-no-second-segment", (7, 5), slabs=1),
    CollectScenario("collect-no-record", (2, 2, 2, 2), slabs=1),
]
SCENARIOS = {each.name: each for each in _SCENARIOS}


def random_scenario(seed, lanes=2):
    rng = random.Random(seed)
    most = rng.choice([2, 4, 6] if lanes == 2 else [1, 3, 20, 40])
    lengths = tuple(rng.randint(0, most) for _ in range(rng.randint(1, 3 * lanes + 2)))
    itemsize = rng.choice([32, 48] if lanes == 2 else [4, 12, 32, 48])
    shape = (
        rng.randint(2, 3) if lanes == 2 else 1,
        rng.randint(2, 3),
        rng.randint(0, 1) * (lanes == 2),
    )
    slabs, keeps_rows = rng.choice([1, 3, 99, 99, 99]), rng.random() < 0.7
    name = f"collect-random-{lanes}-{seed}"
    return CollectScenario(
        name, lengths, itemsize, *shape, slabs, keeps_rows, lanes, rng.random() < 0.3
    )


def named(name):
    if name in SCENARIOS:
        return SCENARIOS[name]
    lanes, seed = map(int, name.split("-")[2:])
    return random_scenario(seed, lanes)


def _without(module, line):
    return module, line, "pass"


FAULTS = {
    "a chunk's number is taken without an atomic": (
        "collect-two-lanes-spill",
        (
            STAGE,
            "take_number(room + CHUNKS)",
            "read32(room + CHUNKS); write32(room + CHUNKS, number + 1)",
        ),
    ),
    "a slow lane uses the newest segment": (
        "collect-a-lane-falls-behind",
        (STAGE, "while index < 0:", "while False:"),
    ),
    "a segment is shown before it is chained": (
        "collect-a-lane-falls-behind",
        (STAGE, "    store_pair(base, previous[0], previous[1])\n", ""),
        (STAGE, "number & 0xFFFF_FFFF)\n", "number & 0xFFFF_FFFF); store_pair(base, *previous)\n"),
    ),
    "every lane that has no place adds a segment": (
        "collect-two-lanes-spill",
        (STAGE, "if index == narrow(word >> 32):", "if True:"),
    ),
    "a lane that waited never adds a segment": (
        "collect-a-lane-falls-behind",
        (STAGE, "if index == narrow(word >> 32):", "if False:"),
        (STAGE, "_LARGEST_SEGMENT", 64),
    ),
    "a failed segment is not announced": (
        "collect-no-second-segment",
        (
            STAGE,
            "    if start == 0:\n        write32(room + HAS_FAILED, 1)\n",
            "    if start == 0:\n",
        ),
    ),
    "a cut may pass the slab's end": (
        "collect-a-lane-falls-behind",
        (SUPPLY, "if _left(word) >= granules:", "if _left(word) > 0:"),
    ),
    "a full heap is not announced": (
        "collect-no-record",
        _without(SUPPLY, "store_relaxed(shard + IS_FULL, 1)"),
    ),
    "the supplier does not wait for the groups": (
        "collect-tails",
        _without(SUPPLY, "add_relaxed(shard + UNFINISHED, groups)"),
    ),
    "the directory lies in the room for cuts": (
        "collect-tails",
        (SUPPLY, "slab + (least - LEAST_SLAB), nbytes", "slab, nbytes"),
    ),
    "nobody waits for the directory": (
        "collect-empty",
        (SUPPLY, "while (directory == 0) & (patience != 0):", "while False:"),
    ),
    "a worker leaves without counting its groups": (
        "collect-tails",
        (GROUPS, "-read(room + stage.DONE))", "0)"),
    ),
    "a group is filed while a lane still looks at it": (
        "collect-two-lanes-spill",
        (
            GROUPS,
            "    sync_lanes(WHOLE_WARP)  # the first lane may now change the warp's words\n",
            "",
        ),
    ),
    "a group that lost chunks is filed": (
        "collect-no-second-segment",
        (GROUPS, "(flags != 0) & (read32(room + HAS_FAILED) == 0)", "flags != 0"),
        (GROUPS, "| (flags != 0) & (record == 0):", ":"),
    ),
    "a group takes the last one's chunks too": (
        "collect-groups-share-a-segment",
        _without(GROUPS, "write32(room + stage.FIRST_CHUNK, end)"),
    ),
    "the last round of groups is left out": (
        "collect-two-shards",
        (BOOKS, "rounds + (group_of(shape.shards_shift, shard, rounds) < shape.groups)", "rounds"),
    ),
    "the first span to finish adds up the spans": (
        "collect-two-spans",
        (ORDERING, "== spans - 1:", "== 0:"),
    ),
    "runs are counted before the counts are clear": (
        "collect-a-lane-falls-behind",
        (WINDOWS, "    sync_lanes(WHOLE_WARP)  # the last window", "    # the last window"),
    ),
    "runs are copied before they are all listed": (
        "collect-a-lane-falls-behind",
        (WINDOWS, "narrow(chunks - step)\n    sync_lanes(WHOLE_WARP)", "narrow(chunks - step)"),
    ),
    "a team's members take the same windows": (
        "collect-a-lane-falls-behind",
        (WINDOWS, "narrow(member * WINDOW_CHUNKS)", "0"),
    ),
    "a call that failed keeps its slabs": (
        "collect-no-record",
        (ENDING, "(trouble == 0) & (count == 0) & (not fewest <= total <= most)", "trouble != 0"),
    ),
}
