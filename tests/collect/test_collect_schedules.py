"""`collect`'s warps under the interleaving explorer. `--long` explores much further."""

import pytest

pytest.importorskip("greenlet")

from explorer import schedules
from explorer.collect_scenarios import FAULTS, SCENARIOS, random_scenario
from explorer.collecting import CollectWorld

pytestmark = pytest.mark.timeout(3600)


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_schedule_gives_the_result(name, long, record_property):
    world, seeds = CollectWorld(SCENARIOS[name]), range(3000 if long else 100)
    for seed in seeds:
        schedules.RandomRun(world, seed).to_the_end()
    record_property("collect schedules, random", len(seeds))


@pytest.mark.parametrize(("lanes", "count"), [(2, 200), (32, 8)])
def test_random_calls_give_the_result(lanes, count, long, record_property):
    seeds = range(count * (20 if long else 1))
    for seed in seeds:
        schedules.RandomRun(CollectWorld(random_scenario(seed, lanes)), seed).to_the_end()
    record_property("collect schedules, random", len(seeds))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_seeded_fault_is_caught(fault, record_property):
    name, *edits = FAULTS[fault]
    world = CollectWorld(SCENARIOS[name], edits)
    with pytest.raises(schedules.Failure):
        for seed in range(1000):
            schedules.RandomRun(world, seed).to_the_end()
    record_property("seeded faults caught", 1)
