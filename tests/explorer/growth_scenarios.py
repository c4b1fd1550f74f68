"""The races of growing and trimming that are explored, and the faults that they must show."""

import random

from .growth import ANSWERING, GROWING, KEEPER, MAPPING, ROUNDS, GrowthScenario
from .scenarios import THIRD, apart, give, take, together
from .world import HALF, PAGE


def ask(size):
    return (("ask", size),)


def demand(size):
    return (("demand", size),)


def grow(pages):
    return (("grow", pages),)


HOST, CLOCK, TRIM = (("serve", 0),), (("tick", 0),), (("trim", 0),)
_LATE, _FULL = (("time_passes", 0),), take(PAGE)
_TO_THE_LIMIT = (("be_refused", 3 * PAGE),)


def _scenario(name, pages, setup, programs, preemptions=1, **more):
    return GrowthScenario(f"growth-{name}", pages, setup, apart(*programs), preemptions, **more)


_SCENARIOS = [
    _scenario("one-slot", 2, _FULL, (demand(HALF), HOST), None),
    _scenario("two-slots", 3, _FULL, (demand(HALF), demand(THIRD), HOST)),
    _scenario("two-open-chunks", 7, _FULL, (demand(3 * PAGE), demand(PAGE), HOST)),
    _scenario("run-across-the-old-top", 3, (), (demand(3 * PAGE), HOST), None),
    _scenario("to-the-limit", 2, _FULL, (ask(PAGE), ask(PAGE), HOST)),
    _scenario("card-is-full", 4, _FULL, (ask(3 * PAGE), demand(PAGE), HOST), card_pages=2),
    _scenario("free-meanwhile", 2, _FULL, (demand(HALF), give(0), HOST)),
    _scenario("wrong-free-meanwhile", 2, _FULL, (demand(HALF), (("free_nothing", 1),), HOST)),
    _scenario("dead-host", 2, _FULL, (ask(HALF), ask(PAGE), CLOCK)),
    _scenario("late-host", 3, _FULL, (ask(HALF) + ask(PAGE), _LATE, HOST, CLOCK)),
    _scenario("two-wake-late", 3, _FULL, (ask(PAGE), ask(PAGE), _LATE, HOST, CLOCK), 0),
    _scenario("host-grows-too", 5, _FULL, (demand(HALF), grow(3), HOST)),
    _scenario("trim-against-slot", 3, _FULL + grow(3), (demand(HALF), TRIM, HOST)),
    _scenario("trim-against-run", 5, _FULL + grow(3), (demand(2 * PAGE), TRIM, HOST)),
    _scenario("trim-against-free", 3, _FULL + grow(3) + take(HALF), (give(1), TRIM), None),
    _scenario(
        "borrowing", 6, _FULL, (demand(2 * PAGE), demand(HALF), HOST), card_pages=2, host_pages=4
    ),
    _scenario(
        "unmapping-waits", 8, _FULL + grow(3), (demand(PAGE), TRIM, HOST), unmapping_waits=True
    ),
    _scenario("trim-at-the-limit", 3, _FULL + grow(3) + _TO_THE_LIMIT, (demand(PAGE), TRIM, HOST)),
    _scenario("hole-is-filled", 5, _FULL + grow(5) + take(2 * PAGE) + TRIM, (demand(PAGE), HOST)),
    GrowthScenario(
        "growth-lanes-of-one-warp", 3, _FULL, together(demand(HALF), demand(PAGE)) + apart(HOST), 1
    ),
]
SCENARIOS = {scenario.name: scenario for scenario in _SCENARIOS}


def random_scenario(seed):
    """Warps that outgrow the heap, while the host trims it. In every other one, time is short."""
    rng = random.Random(seed)
    sizes, is_patient = rng.sample([512, THIRD, HALF, PAGE, 2 * PAGE, 3 * PAGE], 3), seed % 2 == 0

    def program():
        calls = [(demand if is_patient else ask)(rng.choice(sizes)) for _ in range(2)]
        return calls[0] + (("drop", 0),) * rng.randint(0, 1) + calls[1]

    warps = tuple(
        {lane: program() for lane in sorted(rng.sample(range(32), rng.choice([1, 2, 3])))}
        for _ in range(rng.randint(2, 3))
    )
    host = apart(HOST, TRIM + TRIM) + (() if is_patient else apart(_LATE * 2, CLOCK))
    pages = 200 if is_patient else rng.choice([4, 9, 40])
    return GrowthScenario(f"growth-random-{seed}", pages, grow(rng.randint(1, 4)), warps + host)


def named(name):
    return SCENARIOS.get(name) or random_scenario(int(name.removeprefix("growth-random-")))


FAULTS = {
    "new slot bits are not cleared": [
        "growth-one-slot",
        (ROUNDS, "while nbytes > 0:", "while False:"),
    ],
    "every thread that sees the offer opens its pages": [
        "growth-two-wake-late",
        (ROUNDS, "if _begin(h, state, OPENING):", "if _begin(h, state, OPENING) or True:"),
    ],
    "chunks are handed out by a load and a store": [
        "growth-two-open-chunks",
        (
            ROUNDS,
            "work = fetch_add_acquire(growth_address(h) + WORK, CHUNK_PAGES)",
            "store_relaxed(growth_address(h) + WORK, work + CHUNK_PAGES)",
        ),
    ],
    "every chunk ends the round": [
        "growth-two-open-chunks",
        (ROUNDS, "LEFT, -1) == 1:", "LEFT, -1) >= 1:"),
    ],
    "the top stays where it was": [
        "growth-run-across-the-old-top",
        (ROUNDS, "if (end > top) | (first == end):", "if False:"),
    ],
    "an old offer is taken for the new one": [
        "growth-two-slots",
        (ROUNDS, "if number != next_round(state):", "if number == 0:"),
    ],
    "a wait has no limit": [
        "growth-dead-host",
        (ROUNDS, "        if is_late:", "        if False:"),
    ],
    "a refusal holds for smaller requests too": [
        "growth-card-is-full",
        (ROUNDS, "(refused != 0) & (length >= refused)", "refused != 0"),
    ],
    "a free looks at slot bits that have no memory": [
        "growth-wrong-free-meanwhile",
        (GROWING, "return _may_start_a_block(h, address) and allocator", "return allocator"),
    ],
    "trim trusts its survey": [
        "growth-trim-against-slot",
        (KEEPER, "return set(pieces) - lost", "return set(pieces)"),
    ],
    "trim keeps half of a piece that it lost": [
        "growth-trim-against-slot",
        (KEEPER, "self._run(memory, rounds.let_go, spare)", "pass"),
    ],
    "an offer is made before the last one is done": [
        "growth-host-grows-too",
        (ANSWERING, " or load_system(load(ledger + MAILBOX) + DONE) != load(ledger + ROUND)", ""),
    ],
    "slot bits are not mapped with their pages": [
        "growth-one-slot",
        (MAPPING, "_bits_of(ledger, first), _bits_of(ledger, end), marks)", "0, 0, marks)"),
    ],
    "trim unmaps while it holds the lock": [
        "growth-unmapping-waits",
        (
            KEEPER,
            "            self.space.backing.release(piece.start, piece.stop - piece.start)",
            "            self.space.table[pieces.LOCK] = 1\n"
            "            self.space.backing.release(piece.start, piece.stop - piece.start)\n"
            "            self.space.table[pieces.LOCK] = 0",
        ),
    ],
    "a refusal at the limit outlasts the start of a trim": [
        "growth-trim-at-the-limit",
        (ANSWERING, "_NEW_TOP if mapping.is_whole(ledger) else 0", "0"),
    ],
    "a full card is taken for the limit": [
        "growth-card-is-full",
        (ANSWERING, "if mapping.is_whole(ledger) else length", "if True else length"),
    ],
    "a full card borrows nothing": [
        "growth-borrowing",
        (ANSWERING, "IN_REGION, True)", "IN_REGION, False)"),
    ],
}
