"""A table's warps under the interleaving explorer. `--long` explores much further."""

import pytest

pytest.importorskip("greenlet")

from explorer import schedules
from explorer.table_scenarios import FAULTS, IMPATIENT, SCENARIOS, random_scenario
from explorer.tables import TableWorld

pytestmark = pytest.mark.timeout(3600)


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_schedule_has_an_order_that_explains_it(name, long, record_property):
    world, seeds = TableWorld(SCENARIOS[name]), range(3000 if long else 50)
    for seed in seeds:
        schedules.RandomRun(world, seed).to_the_end()
    record_property("table schedules, random", len(seeds))


def test_so_do_random_calls(long, record_property):
    seeds = range(10_000 if long else 200)
    for seed in seeds:
        schedules.RandomRun(TableWorld(random_scenario(seed)), seed).to_the_end()
    record_property("table schedules, random", len(seeds))


@pytest.mark.parametrize("name", ["table-a-new-key", "table-a-move"])
def test_no_warp_waits_for_ever_for_one_that_has_stopped(name, record_property):
    runs = schedules.stop_each_warp_everywhere(TableWorld(SCENARIOS[name], IMPATIENT), 0)
    assert runs > 10
    record_property("table schedules, with a warp stopped", runs)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_seeded_fault_is_caught(fault, record_property):
    name, *edits = FAULTS[fault]
    world = TableWorld(SCENARIOS[name], edits)
    with pytest.raises(schedules.Failure):
        for seed in range(1000):
            schedules.RandomRun(world, seed).to_the_end()
    record_property("seeded faults caught", 1)
