"""`Ragged.append` under the interleaving explorer."""

import pytest

pytest.importorskip("greenlet")

from explorer import schedules, source
from explorer.rows import (
    IMPATIENT,
    NOBODY_HELPS,
    ROW_FAULTS,
    ROW_SCENARIOS,
    RowWorld,
    random_row_scenario,
)

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture(scope="module")
def impatient():
    return source.load(IMPATIENT)


@pytest.mark.parametrize("name", ROW_SCENARIOS)
def test_no_schedule_loses_an_item(impatient, name, long, record_property):
    kind, runs = schedules.explore_scenario(RowWorld(ROW_SCENARIOS[name], impatient), long)
    assert runs > 1
    record_property(f"Ragged schedules, {kind}", runs)


def test_no_random_schedule_of_whole_warps_loses_an_item(impatient, long, record_property):
    seeds = range(3000 if long else 100)
    for seed in seeds:
        schedules.RandomRun(RowWorld(random_row_scenario(seed), impatient), seed).to_the_end()
    record_property("Ragged schedules, random", len(seeds))


@pytest.mark.parametrize("name", ROW_SCENARIOS)
def test_a_stopped_warp_keeps_no_other_from_appending(name, long, record_property):
    world = RowWorld(ROW_SCENARIOS[name], source.load())
    runs = sum(schedules.stop_each_warp_everywhere(world, s) for s in range(40 if long else 2))
    assert runs > 1
    record_property("Ragged schedules, with a warp stopped", runs)


@pytest.mark.parametrize("fault", ROW_FAULTS)
def test_a_seeded_fault_is_caught(fault, record_property):
    name, *edits = ROW_FAULTS[fault]
    world = RowWorld(ROW_SCENARIOS[name], source.load(IMPATIENT + edits))
    with pytest.raises(schedules.Failure):
        schedules.explore(world, world.scenario.preemptions)
    record_property("Ragged seeded faults caught", 1)


def test_waiting_for_ever_for_a_chunk_is_caught(record_property):
    world = RowWorld(ROW_SCENARIOS["row-next-chunk"], source.load([NOBODY_HELPS]))
    with pytest.raises(AssertionError, match=r"was stopped after.*has not finished"):
        schedules.stop_each_warp_everywhere(world, 0)
    record_property("Ragged seeded faults caught", 1)
