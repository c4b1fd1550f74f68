"""A Ragged's appends, writers and slabs under the interleaving explorer."""

import pytest

pytest.importorskip("greenlet")

from explorer import schedules
from explorer.row_faults import BLOCKING_ROW_FAULTS, ROW_FAULTS
from explorer.row_scenarios import ROW_SCENARIOS, random_row_scenario
from explorer.rows import RowWorld
from threads import python

pytestmark = pytest.mark.timeout(3600)


@pytest.mark.parametrize("name", ROW_SCENARIOS)
def test_no_schedule_loses_an_item_or_shares_a_chunk(name, long, record_property):
    kind, runs = schedules.explore_scenario(RowWorld(ROW_SCENARIOS[name]), long)
    assert runs > 1
    record_property(f"Ragged schedules, {kind}", runs)


def test_no_random_schedule_loses_an_item_or_shares_a_chunk(long, record_property):
    seeds = range(1500 if long else 100)
    for seed in seeds:
        schedules.RandomRun(RowWorld(random_row_scenario(seed)), seed).to_the_end()
    record_property("Ragged schedules, random", len(seeds))


@pytest.mark.parametrize("name", ROW_SCENARIOS)
def test_a_stopped_warp_blocks_no_other(name, long, record_property):
    world = RowWorld(ROW_SCENARIOS[name], is_patient=True)
    runs = sum(schedules.stop_each_warp_everywhere(world, s) for s in range(12 if long else 1))
    assert runs > 1
    record_property("Ragged schedules, with a warp stopped", runs)


@pytest.mark.parametrize("fault", ROW_FAULTS)
def test_a_seeded_fault_is_caught_and_its_schedule_replays(fault, record_property):
    name, *edits = ROW_FAULTS[fault]
    world = RowWorld(ROW_SCENARIOS[name], edits)
    with pytest.raises(schedules.Failure) as found:
        schedules.explore(world, world.scenario.preemptions)
    with pytest.raises(schedules.Failure) as replayed:
        schedules.Run(world, schedules.parse(found.value.text)).to_the_end()
    assert replayed.value.cause == found.value.cause
    record_property("Ragged seeded faults caught", 1)


@pytest.mark.parametrize("fault", BLOCKING_ROW_FAULTS)
def test_a_seeded_fault_that_blocks_is_caught(fault, record_property):
    name, *edits = BLOCKING_ROW_FAULTS[fault]
    world = RowWorld(ROW_SCENARIOS[name], edits, is_patient=True)
    with pytest.raises(AssertionError, match=r"was stopped after.*has not finished"):
        schedules.stop_each_warp_everywhere(world, 0)
    record_property("Ragged seeded faults caught", 1)


def test_the_replay_command_prints_each_step():
    steps = python("-m", "tests.explorer", "row-two-cuts", "1x2.0x1").stdout.splitlines()
    assert [line[:6] for line in steps[:3]] == ["lane 1", "lane 1", "lane 0"]
    assert sum(" _advance:" in line for line in steps) == 2
    assert steps[-1] == "every check passed"
