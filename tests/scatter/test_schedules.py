"""The shipped source under the interleaving explorer. `--long` explores much further."""

import pytest

pytest.importorskip("greenlet")

from explorer import schedules, source
from explorer.faults import ALLOCATOR, BLOCKING_FAULTS, FAULTS, HINTS
from explorer.machine import Machine, Violation
from explorer.scenarios import SCENARIOS, random_scenario
from explorer.world import World
from threads import python

pytestmark = pytest.mark.timeout(3600)
BATCHES = 6


@pytest.fixture(scope="module")
def shipped():
    return source.load()


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
def test_every_schedule_keeps_the_promises(shipped, name, long, record_property):
    kind, runs = schedules.explore_scenario(World(SCENARIOS[name], shipped), long)
    assert runs > 1
    record_property(f"schedules, {kind}", runs)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_schedules_of_whole_warps_keep_the_promises(shipped, batch, long, record_property):
    seeds = range(batch, 18_000 if long else 300, BATCHES)
    for seed in seeds:
        world = World(random_scenario(seed), shipped)
        for attempt in range(3):
            schedules.RandomRun(world, 3 * seed + attempt).to_the_end()
    record_property("schedules, random", 3 * len(seeds))


def test_a_search_ends_though_pruning_never_succeeds():
    """A stream of frees can defeat every prune, for longer than any scenario runs."""
    futile = HINTS, "            _prune(h, word)\n", "            pass\n"
    operations = source.load([futile])
    for seed, scenario in enumerate([*SCENARIOS.values(), *map(random_scenario, range(60))]):
        schedules.RandomRun(World(scenario, operations), seed).to_the_end()

    waiting = source.load([futile, (HINTS, "if skip == 0:", "if False:")])
    with pytest.raises(schedules.Failure, match="has not finished"):
        schedules.Run(World(SCENARIOS["prune-against-set"], waiting)).to_the_end()


def _mix_two_heaps_in_a_warp(operations):
    worlds = [World(SCENARIOS["open-for-two-classes"], operations) for _ in range(2)]
    machine, program = Machine(range(1 << 62)), (("need", 64), ("need", 64), ("drop", 0))
    machine.add_warp({n: lambda n=n: worlds[n % 2].perform(program) for n in range(6)})
    while runnable := machine.runnable(machine.lanes):
        machine.step(min(runnable, key=lambda lane: lane.request[0] == "arrival"), list)
    for world in worlds:
        world.machine = machine
        world.judge()


def test_the_lanes_of_a_warp_can_use_different_heaps(shipped):
    _mix_two_heaps_in_a_warp(shipped)
    for key in ("size_class", "page"):
        with pytest.raises(Violation):
            edit = ALLOCATOR, f"h.origin + {key})", f"{key})"
            _mix_two_heaps_in_a_warp(source.load([edit]))


def _stop_everywhere(scenario, operations, seeds):
    world = World(scenario, operations)
    return sum(schedules.stop_each_warp_everywhere(world, seed) for seed in range(seeds))


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_stopped_warp_blocks_no_other(shipped, name, long, record_property):
    runs = _stop_everywhere(SCENARIOS[name], shipped, 200 if long else 12)
    assert runs > 1
    record_property("schedules, with a warp stopped", runs)


@pytest.mark.slow
def test_a_stopped_warp_of_many_lanes_blocks_no_other(shipped, long, record_property):
    scenarios = map(random_scenario, range(400 if long else 40))
    # Filling what is left with the smallest blocks would take most of the time.
    quick = [s for s in scenarios if s.pages <= 9 and "('take', 16)" not in repr(s)]
    small = [s for s in quick if 8 < sum(map(len, s.warps)) <= 40]
    assert small
    runs = sum(_stop_everywhere(scenario, shipped, 1) for scenario in small)
    record_property("schedules, with a warp stopped", runs)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_seeded_fault_is_caught_and_its_schedule_replays(fault, record_property):
    name, *edits = FAULTS[fault]
    scenario, faulty = SCENARIOS[name], source.load(edits)
    with pytest.raises(schedules.Failure) as found:
        schedules.explore(World(scenario, faulty), scenario.preemptions)
    with pytest.raises(schedules.Failure) as replayed:
        schedules.Run(World(scenario, faulty), schedules.parse(found.value.text)).to_the_end()
    assert replayed.value.cause == found.value.cause
    record_property("seeded faults caught", 1)


@pytest.mark.parametrize("fault", BLOCKING_FAULTS)
def test_a_seeded_fault_that_blocks_is_caught(fault, record_property):
    name, *edits = BLOCKING_FAULTS[fault]
    with pytest.raises(AssertionError, match="was stopped after"):
        _stop_everywhere(SCENARIOS[name], source.load(edits), 12)
    record_property("seeded faults caught", 1)


def test_the_replay_command_prints_each_step():
    done = python("-m", "tests.explorer", "last-slot", "1x2.0x3")
    assert [line[:6] for line in done.stdout.splitlines()[:3]] == ["lane 1", "lane 1", "lane 0"]
    assert done.stdout.endswith("every check passed\n")
