"""The circular heap's source under the interleaving explorer."""

import pytest

pytest.importorskip("greenlet")

from explorer import schedules, source
from explorer.ring import FAULTS, SCENARIOS, RingWorld, random_scenario
from threads import python

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture(scope="module")
def shipped():
    return source.load(strategy="circular")


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_schedule_keeps_the_promises(shipped, name, long, record_property):
    kind, runs = schedules.explore_scenario(RingWorld(SCENARIOS[name], shipped), long)
    assert runs > 1
    record_property(f"circular schedules, {kind}", runs)


def test_random_schedules_of_several_warps_keep_the_promises(shipped, long, record_property):
    seeds = range(20_000 if long else 300)
    for seed in seeds:
        schedules.RandomRun(RingWorld(random_scenario(seed), shipped), seed).to_the_end()
    record_property("circular schedules, random", len(seeds))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_seeded_fault_is_caught(fault, record_property):
    name, *edits = FAULTS[fault]
    scenario, faulty = SCENARIOS[name], source.load(edits, "circular")
    with pytest.raises(schedules.Failure):
        schedules.explore(RingWorld(scenario, faulty), scenario.preemptions)
    record_property("circular seeded faults caught", 1)


def test_the_replay_command_knows_the_rings_scenarios():
    done = python("-m", "tests.explorer", "ring-split-one-segment", "0x7.1x20")
    assert "pause" in done.stdout and done.stdout.endswith("every check passed\n")
