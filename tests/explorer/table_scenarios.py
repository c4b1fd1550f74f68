"""The races of a table, and faults that they must catch."""

import random

from gpualloc._compiler.values import keys

from .tables import (
    ADD,
    ENTER,
    GATES,
    MAX,
    MIN,
    MOVING,
    NUMBER,
    READ,
    REMOVE,
    SET,
    SET_DEFAULT,
    SLOTS,
    TEXT,
    VALUES,
    WORK,
    TableScenario,
)


def _alone(*threads):
    """Each thread, which is a list of calls, has a warp to itself."""
    return tuple((tuple(calls),) for calls in threads)


def _together(*calls):
    """A warp whose lanes make one call each."""
    return tuple((call,) for call in calls)


def _filled(count, operation=SET):
    """Keys that are spread out. The tenth makes the table grow."""
    return tuple((operation, 20 * (k % 8) + k // 8, k + 1) for k in range(count))


_NEARLY_FULL = _filled(9)
_LITTERED = (*_NEARLY_FULL, *((REMOVE, key, 0) for _, key, _ in _NEARLY_FULL[1:6]))
_TIPS = SET, 61, 7
_SCENARIOS = [
    TableScenario("table-a-new-key", _alone([(ADD, 1, 1)], [(ADD, 1, 2)], [(READ, 1, 0)] * 2)),
    TableScenario("table-one-slot", _alone([(ENTER, 1, 0)], [(ENTER, 2, 0)], [(ENTER, 1, 0)])),
    TableScenario("table-defaults", _alone([(SET_DEFAULT, 1, 5)], [(SET_DEFAULT, 1, 6)])),
    TableScenario(
        "table-extremes",
        _alone([(MAX, 1, 5)], [(MAX, 1, 7)], [(MAX, 1, 6), (MIN, 1, 9)]),
        ((SET, 1, 1),),
    ),
    TableScenario(
        "table-a-key-comes-back",
        _alone(
            [(REMOVE, 1, 0), (ADD, 1, 4)],
            [(REMOVE, 1, 0), (ENTER, 1, 0)],
            [(ADD, 1, 2), (READ, 1, 0)],
        ),
        ((SET, 1, 1),),
    ),
    TableScenario(
        "table-lanes-add-together",
        (_together((ADD, 1, 1), (ADD, 2, 2), (ADD, 1, 4), (ADD, 1, 8), (READ, 1, 0)),),
        ((SET, 1, 16),),
    ),
    TableScenario(
        "table-numbers",
        (
            _together((NUMBER, 1, 0), (NUMBER, 21, 0), (NUMBER, 1, 0)),
            _together((NUMBER, 41, 0), (NUMBER, 21, 0)),
        ),
    ),
    TableScenario(
        "table-wide-keys-collide",
        _alone([(SET, 1, 1)], [(SET, 2, 2)], [(READ, 2, 0), (ADD, 1, 4)]),
        width=2,
    ),
    TableScenario(
        "table-a-move",
        _alone(
            [_TIPS, (READ, 20, 0)], [(ADD, 0, 8), (ADD, 20, 8)], [(READ, 40, 0), (REMOVE, 60, 0)]
        ),
        _NEARLY_FULL,
    ),
    TableScenario(
        "table-two-tip-it",
        (_together(_TIPS, (SET, 81, 1)), _together((SET, 101, 2), (SET, 121, 3))),
        _NEARLY_FULL,
        2,
    ),
    TableScenario(
        "table-two-moves",
        _alone(
            *([(SET, 20 * k + 11 + n, k) for k in range(4 * n, 4 * n + 4)] for n in range(2)),
            [(SET, 10, 1), (SET, 30, 1), (ADD, 0, 9)],
        ),
        _NEARLY_FULL,
    ),
    TableScenario("table-a-purge", _alone([_TIPS], [(SET, 20, 9)], [(READ, 0, 0)] * 2), _LITTERED),
    TableScenario(
        "table-text-is-purged",
        _alone([_TIPS], [(READ, 40, 0), (SET, 20, 9)], [_TIPS]),
        _LITTERED,
        keys.TEXT,
    ),
    TableScenario(
        "table-text-gets-no-memory",
        _alone([(NUMBER, 1, 0)], [(NUMBER, 2, 0)], [(NUMBER, 1, 0)]),
        (),
        keys.TEXT,
        -1,
    ),
    TableScenario("table-a-crowded-home", _alone(*([(SET, k, k)] for k in range(1, 5)))),
    TableScenario(
        "table-no-room",
        _alone([(SET, 2, 1), (SET, 3, 1)], [(SET, 4, 1), (ADD, 0, 8)], [(SET, 21, 1)]),
        _NEARLY_FULL,
        blocks=0,
    ),
    TableScenario(
        "table-refusal-after-refusal",
        _alone([(SET, 5, 1), (SET, 6, 1)], [(READ, 60, 0)] * 12, [(SET, 7, 1), (SET, 8, 1)]),
        tuple((SET, k, k) for k in (1, 2, 3, 4, 60)),
        blocks=0,
    ),
]
SCENARIOS = {each.name: each for each in _SCENARIOS}


def random_scenario(seed):
    rng = random.Random(seed)
    operations = rng.choice([(NUMBER, NUMBER, READ), (ENTER, REMOVE, READ), (ADD,), range(ADD, 9)])
    if NUMBER not in operations and ENTER not in operations:
        operations = (*operations, READ, REMOVE)
    pool = [10 * rng.randrange(16) + rng.randrange(3) for _ in range(rng.choice([5, 12, 30]))]

    def calls(count):
        return tuple(
            (rng.choice(operations), rng.choice(pool), rng.randint(1, 99)) for _ in range(count)
        )

    warps = tuple(
        tuple(calls(rng.randint(1, 3)) for _ in range(rng.randint(1, 3)))
        for _ in range(rng.randint(2, 3))
    )
    before = _filled(rng.choice([0, 8, 9]), operations[0])
    shape = (
        rng.choice([keys.NARROW, keys.NARROW, 3, keys.TEXT]),
        rng.choice([-1, 0, 1, 11, 999, 999]),
    )
    return TableScenario(f"table-random-{seed}", warps, before, *shape, may_drop=True)


def named(name):
    return SCENARIOS.get(name) or random_scenario(int(name.split("-")[2]))


def _without(module, line):
    return module, line, "pass"


FAULTS = {
    "a slot is claimed without an atomic": (
        "table-one-slot",
        (SLOTS, "word = cas_relaxed(slot, 0, own | BUSY)", "store_relaxed(slot, own | BUSY)"),
    ),
    "a key shows before its value": (
        "table-a-new-key",
        (
            SLOTS,
            "word = cas_relaxed(slot, 0, own | BUSY)",
            "word = cas_relaxed(slot, 0, own | LIVE)",
        ),
    ),
    "a busy slot is passed over": (
        "table-defaults",
        (
            SLOTS,
            "if word == own | BUSY:\n            return narrow(AGAIN), index, 0",
            "word += word == own | BUSY",
        ),
    ),
    "a removed key comes back without an atomic": (
        "table-a-key-comes-back",
        (SLOTS, "cas_relaxed(slot, word, own | BUSY) == word", "True"),
    ),
    "two threads remove one key": (
        "table-a-key-comes-back",
        (WORK, "own | REMOVED) == own | LIVE", "own | REMOVED) != 0"),
    ),
    "an extreme is tried only once": ("table-extremes", (VALUES, "if found == seen:", "if True:")),
    "every lane adds its warp's total": (
        "table-lanes-add-together",
        (VALUES, "is_adding & (peers & lanes_below() == 0)", "is_adding"),
    ),
    "lanes with different calls go together": (
        "table-lanes-add-together",
        (WORK, "table + operation)", "table)"),
    ),
    "a warp's new keys share a number": (
        "table-numbers",
        (WORK, " + count_bits(takers & lanes_below())", ""),
    ),
    "wide keys are told apart by their hashes": (
        "table-wide-keys-collide",
        (SLOTS, " and _holds(slot, key)", ""),
    ),
    "long keys are told apart by their lengths": (
        "table-text-is-purged",
        (TEXT, "return start >= key[3]", "return True"),
    ),
    "a shut gate lets a warp in": (
        "table-a-move",
        (WORK, "if not is_shut:", "if True:"),
    ),
    "a round does not wait for the gates to empty": (
        "table-a-move",
        (MOVING, "load_acquire(gate) & gates.INSIDE != 0", "False"),
    ),
    "two warps claim a round": (
        "table-two-tip-it",
        (
            MOVING,
            "cas_acquire(table + ROUNDS, now, now + CLAIM) == now",
            "fetch_or_acquire(table + ROUNDS, CLAIM) >= 0",
        ),
    ),
    "a piece is taken without an atomic": (
        "table-a-move",
        (
            MOVING,
            "work = fetch_add_acquire(table + WORK, 1)",
            "store_relaxed(table + WORK, work + 1)",
        ),
    ),
    "a phase begins before the last has ended": (
        "table-a-move",
        (MOVING, "fetch_add_acq_rel(table + gates.LEFT, -1) == 1", "not _has_a_piece(work + 1)"),
    ),
    "a phase is offered before its count": (
        "table-a-move",
        _without(MOVING, "store_relaxed(table + gates.LEFT, pieces)"),
        (
            MOVING,
            "| pieces) << _PIECE_BITS)",
            "| pieces) << _PIECE_BITS); store_relaxed(table + gates.LEFT, pieces)",
        ),
    ),
    "the claim ends before the gates open": (
        "table-refusal-after-refusal",
        (
            MOVING,
            "_MOVE if has_moved else _REFUSAL)",
            "(_MOVE if has_moved else _REFUSAL) - CLAIM)",
        ),
        _without(MOVING, "add_release(table + ROUNDS, -CLAIM)"),
    ),
    "removed keys stay in the counts": (
        "table-a-purge",
        _without(MOVING, "store_relaxed(table + TOTALS + GONE, 0)"),
    ),
    "the copies of removed keys are not freed": (
        "table-text-is-purged",
        (MOVING, "(phase == _COPYING and not has_copies)", "phase == _COPYING"),
    ),
    "a key that got no memory takes a number": (
        "table-text-gets-no-memory",
        (WORK, "_next_numbers(crew, is_new)", "_next_numbers(crew, outcome >= CLAIMED)"),
    ),
    "a hasty search drops its key": ("table-a-crowded-home", (WORK, " & is_thorough & ", " & ")),
    "a refused round leaves the gates shut": (
        "table-no-room",
        (MOVING, "is_last = not _begin(", "is_last = False; _begin("),
    ),
}
IMPATIENT = (GATES, "_SHORT_WAITS", 1), (GATES, "PATIENCE", 8)
