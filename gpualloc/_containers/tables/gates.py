"""A table's *header*, which never moves, and the *gates* in it.

    | rounds, and flags | a round's work | totals | gate 0 | gate 1 | ... | the first slots |

A warp passes a gate on its way into the slots, and again on its way out. So a table can be moved
once all its gates are shut and nobody is inside. There are many gates, each on a cache line of its
own, because one word would make a GPU's warps queue. A gate's line also has a share of the counts.

    gate  | the slots' place | SHUT | how many warps are inside |

A *place* gives the slots' address and shift. It is 0 for the first slots, so a header of zeros is
an empty table.
"""

from ..._compiler.link.registry import device
from ..._primitives.atomics import add_relaxed, fetch_add_relaxed, load_relaxed
from ..._primitives.instruction import I32
from ..._primitives.integers import scramble
from ..._primitives.lanes import entropy, pause, sleep
from .slots import FIRST_SHIFT, Slots

GATES_SHIFT, LINE = 7, 128
GATES = 1 << GATES_SHIFT

ROUNDS, FILLED, STALLED, REFUSED_KEYS, FREED = range(0, 40, 8)
"""FILLED is roughly how many slots are taken. STALLED says that a wait has been given up."""
WORK, LEFT, NEW_PLACE, HAS_FAILED = LINE, 2 * LINE, 2 * LINE + 8, 2 * LINE + 16
NUMBERS = 3 * LINE
"""How many numbers an `Index` has given out."""
TOTALS = 4 * LINE
"""It is laid out as a gate's line, and has the counts up to the last round."""
TAKEN, GONE, DROPPED = 8, 16, 24
"""In a gate's line: slots that were claimed, those among them that are removed, and lost keys."""
HEADER_BYTES = TOTALS + LINE + GATES * LINE

SHUT, PLACE_SHIFT, _SHIFT_BITS = 1 << 20, 21, 5
INSIDE = SHUT - 1
FULL_32NDS = 17
"""A table grows once this share of its slots is taken."""
_SHORT_WAITS, _PAUSES = 256, 4
PATIENCE = 1 << 19
"""The most turns of a wait, which is about 15 s on a GPU."""


@device
def gate_address(table: int, number: I32) -> int:
    return table + TOTALS + LINE + number * LINE


@device
def any_number() -> I32:
    return scramble(entropy()) & GATES - 1


@device
def any_gate(table: int) -> int:
    return gate_address(table, any_number())


@device
def make_place(table: int, address: int, shift: int) -> int:
    return address - table - HEADER_BYTES >> 4 << _SHIFT_BITS | shift - FIRST_SHIFT


@device
def slots_at(table: int, place: int, width: int) -> Slots:
    shift = FIRST_SHIFT + (place & (1 << _SHIFT_BITS) - 1)
    return Slots(table + HEADER_BYTES + (place >> _SHIFT_BITS << 4), shift, width)


@device
def place_of(table: int) -> int:
    """For a caller under whom the table cannot move."""
    return load_relaxed(gate_address(table, 0)) >> PLACE_SHIFT


@device
def count(table: int, gate: int, shift: int, taken: I32, gone: I32) -> bool:
    """Add to a gate's counts, from inside it. Returns whether the table is found to be full.

    A gate passes its count on to FILLED in steps, which thus lags by at most a 64th of the table.
    """
    if gone != 0:
        add_relaxed(gate + GONE, gone)
    if taken == 0:
        return False
    before, step = fetch_add_relaxed(gate + TAKEN, taken), max(shift - GATES_SHIFT - 6, 0)
    more = (before + taken >> step) - (before >> step) << step
    return more != 0 and fetch_add_relaxed(table + FILLED, more) + more > FULL_32NDS << shift >> 5


@device
def wait(table: int, turn: I32, patience: I32) -> bool:
    """Wait for a moment, or return False if it is time to give up.

    After one wait has been given up, the others end early, so that a kernel's waits cannot add up.
    """
    if turn < _SHORT_WAITS:
        for _ in range(_PAUSES):
            pause()
        return True
    sleep()
    return turn < patience and load_relaxed(table + STALLED) == 0
