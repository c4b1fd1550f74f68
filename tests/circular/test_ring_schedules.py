"""The circular heap's source under the interleaving explorer."""

import pytest

pytest.importorskip("greenlet")

from explorer import schedules, source
from explorer.ring import FAULTS, SCENARIOS, RingWorld, block, random_scenario
from explorer.scenarios import apart, give, take
from explorer.world import Scenario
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


@pytest.mark.parametrize("arcs", [2, 5])
def test_a_search_for_a_long_block_does_not_visit_each_short_room(shipped, arcs):
    def steps(blocks_an_arc):
        blocks = 12 * blocks_an_arc
        setup = take(block(1 / blocks_an_arc), blocks) + give(*range(0, blocks, 3))
        world = RingWorld(Scenario("ring-holes", 12, setup, apart(take(block(arcs)))), shipped)
        schedules.RandomRun(world, 0).to_the_end()
        return world.machine.lanes[0].steps

    assert steps(16) == steps(4)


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
