"""Warps of coroutines on sequentially consistent memory, advanced one step at a time.

A lane stops before every atomic and every warp collective. What happens next is
entirely the caller's choice, so a list of choices replays a run exactly.
"""

import ctypes
import re
import sys

from greenlet import getcurrent, greenlet

_ATOMIC_NAME = re.compile(
    r"(load|store|add|fetch_add|fetch_or|fetch_and|fetch_min|fetch_max|exchange|cas)(32)?_"
    r"(relaxed|cached|consume|acquire|release|acq_rel|system)"
)
_UPDATES = {
    "store": lambda old, new: new,
    "exchange": lambda old, new: new,
    "add": lambda old, value: old + value,
    "fetch_add": lambda old, value: old + value,
    "fetch_or": lambda old, value: old | value,
    "fetch_and": lambda old, value: old & value,
    "fetch_min": lambda old, value: min(old % 2**32, value % 2**32),
    "fetch_max": lambda old, value: max(old % 2**32, value % 2**32),
    "cas": lambda old, expected, new: new if old == expected else old,
}
ATOMIC, ARRIVAL, COLLECTIVE, SPIN, SLEEP = "atomic", "arrival", "collective", "spin", "sleep"
AT_ONCE, WHEN_IDLE, LAST_OF_ALL, NEVER = range(4)
"""When a sleeping lane may wake. It must wait for all lanes that have a lower number."""


class Violation(Exception):
    """The allocator broke a promise."""


def is_atomic(name):
    return _ATOMIC_NAME.fullmatch(name) is not None


def atomic(name):
    operation, narrow, _ = _ATOMIC_NAME.fullmatch(name).groups()
    word_at = (ctypes.c_int32 if narrow else ctypes.c_int64).from_address
    update, width = _UPDATES.get(operation), 4 if narrow else 8

    def access(address, *values):
        lane = getcurrent()
        scheduled = isinstance(lane, Lane)
        if scheduled:
            if address not in lane.machine.memory or address % width:
                raise Violation(f"{name} at {address:#x}: outside the heap, or misaligned")
            lane.wait((ATOMIC, name, address))
        word = word_at(address)
        old = word.value
        if update:
            word.value = update(old, *values)
        if scheduled:
            lane.last_seen = word, old
            lane.turn.setdefault(address, (word, word.value, operation == "store"))
            lane.observe(old if operation not in ("store", "add") else 0)
        return old

    return access


def plain(function):
    """Make a step of an ordinary access, whose first argument is its address."""

    def access(address, *values):
        lane = getcurrent()
        if not isinstance(lane, Lane):
            return function(address, *values)
        if address not in lane.machine.memory:
            raise Violation(f"{function.__name__} at {address:#x}: outside the heap")
        lane.wait((ATOMIC, function.__name__, address))
        return lane.observe(function(address, *values) or 0)

    return access


def load_four(address):
    load = atomic("load32_relaxed")
    return tuple(load(address + 4 * k) for k in range(4))


def _collective(name, combine):
    """`combine(own arguments, {lane number: its arguments})` is a lane's result."""

    def take_part(warp, *arguments):
        lane = getcurrent()
        own_bit = 1 << lane.number if isinstance(lane, Lane) else 1
        if not warp & own_bit:
            raise Violation(f"{name} with the mask {warp:#x}, which leaves its caller out")
        if warp != own_bit and not isinstance(lane, Lane):
            raise Violation(f"{name} with the mask {warp:#x}, in a thread that runs alone")
        if warp == own_bit:  # nothing that another thread could tell from the next step
            return combine(arguments, {own_bit.bit_length() - 1: arguments})
        return lane.observe(combine(arguments, lane.wait((COLLECTIVE, name, warp, arguments))))

    return take_part


def _match(own, everyone):
    return sum(1 << number for number, its in everyone.items() if its == own)


def _shuffle(own, everyone):
    if own[1] not in everyone:
        raise Violation(f"shuffle from lane {own[1]}, which is not taking part")
    return everyone[own[1]][0]


def _active_lanes():
    lane = getcurrent()
    if not isinstance(lane, Lane):
        return 1
    if len(lane.warp) == 1:
        return 1 << lane.number
    return lane.observe(lane.wait((ARRIVAL, sys._getframe(1).f_code)))


def spin():
    """A `pause` in a loop on one word. Until that changes, another turn would repeat this one."""
    lane = getcurrent()
    if not isinstance(lane, Lane):
        raise Violation("a thread that runs alone waits for a lock")
    lane.wait((SPIN, "pause", *lane.last_seen))


def sleep_until(urgency):
    """`urgency()` says when the lane may wake, such as AT_ONCE."""
    lane = getcurrent()
    if not isinstance(lane, Lane):
        raise Violation("a thread that runs alone waits for another")
    lane.wait((SLEEP, "sleep", urgency))
    lane.turn = {}


def _sleep():
    """A loop's next turn would repeat this one, until a word that it touched has changed."""
    turn = _own("turn")

    def urgency():
        changed = [was_store for word, value, was_store in turn.values() if word.value != value]
        return NEVER if not changed else WHEN_IDLE if all(changed) else AT_ONCE

    sleep_until(urgency)


def _own(attribute):
    return getattr(getcurrent(), attribute, 0)


LANE_PRIMITIVES = {
    "active_lanes": _active_lanes,
    "lanes_below": lambda: (1 << _own("number")) - 1,
    "warp_size": lambda: 2,
    "lane_number": lambda: _own("number"),
    "from_below": None,
    "sync_block": None,
    "grid_threads": lambda: 0,
    "match_any": _collective("match_any", _match),
    "match_any64": _collective("match_any64", _match),
    "shuffle": _collective("shuffle", _shuffle),
    "ballot": _collective(
        "ballot", lambda own, everyone: sum(1 << n for n, it in everyone.items() if it[0])
    ),
    "sync_lanes": _collective("sync_lanes", lambda own, everyone: 0),
    "fence_acq_rel": lambda: None,
    "pause": lambda: None,
    "sleep": _sleep,
    "milliseconds": lambda: _own("machine") and _own("machine").read_clock(),
    "entropy": lambda: _own("entropy"),
}


class Lane(greenlet):
    def __init__(self, machine, program, warp, number, entropy):
        super().__init__(program)
        self.machine, self.warp, self.number, self.entropy = machine, warp, number, entropy
        self.index = len(machine.lanes)
        self.request = None
        """What the lane is about to do, or None once it has finished."""
        self.history = 0
        """A hash of all that the lane has seen, which determines its local state."""
        self.steps = 0
        self.turn = {}
        """The words that it has touched since it last slept."""
        self.is_daemon = False
        """Whether it may go on sleeping when the run ends."""

    def wait(self, request):
        self.request = request
        return self.parent.switch()

    def observe(self, value):
        # Python hashes integers modulo 2^61 - 1, so a 64-bit word goes in as two halves.
        self.history = hash((self.history, value >> 32 & 0xFFFF_FFFF, value & 0xFFFF_FFFF))
        return value

    def advance(self, *reply):
        self.request = None
        self.steps += 1
        self.switch(*reply)


class Machine:
    def __init__(self, memory, read_clock=None):
        """`memory` contains the addresses that atomics may touch."""
        self.memory, self.read_clock, self.lanes = memory, read_clock, []

    def add_warp(self, programs, entropy=0):
        """`programs` maps lane numbers to functions. Each runs up to its first step."""
        warp = {}
        for number, program in programs.items():
            warp[number] = Lane(self, program, warp, number, entropy)
            self.lanes.append(warp[number])
        for lane in warp.values():
            lane.advance()
        return warp

    def partners(self, lane):
        """The lanes that a collective names, or None while one of them is elsewhere."""
        head, mask = lane.request[:3], lane.request[2]
        named = [other for other in lane.warp.values() if mask >> other.number & 1]
        complete = len(named) == mask.bit_count()
        if complete and all(other.request and other.request[:3] == head for other in named):
            return named
        return None

    def runnable(self, lanes):
        """Those of `lanes` that can step. A collective is offered once, by its lowest lane."""
        ready = [
            lane
            for lane in lanes
            if lane.request
            and (lane.request[0] != SPIN or lane.request[2].value != lane.request[3])
            and (
                lane.request[0] != COLLECTIVE
                or (lane.request[2] & (1 << lane.number) - 1 == 0 and self.partners(lane))
            )
        ]
        if self.read_clock is None:  # then no lane sleeps
            return ready
        ranks = [lane.request[2]() if lane.request[0] == SLEEP else AT_ONCE for lane in ready]
        first = min([*ranks, LAST_OF_ALL])
        return [lane for lane, rank in zip(ready, ranks, strict=True) if rank == first]

    def step(self, lane, pick_company):
        """Run one step. `pick_company` chooses among the lanes that could arrive with `lane`."""
        kind = lane.request[0]
        if kind in (ATOMIC, SPIN, SLEEP):
            lane.advance()
        elif kind == ARRIVAL:
            others = [o for o in lane.warp.values() if o is not lane and o.request == lane.request]
            together = [lane, *(pick_company(others) if others else ())]
            mask = sum(1 << member.number for member in together)
            for member in together:
                member.advance(mask)
        else:
            together = self.partners(lane)
            everyone = {member.number: member.request[3] for member in together}
            for member in together:
                member.advance(everyone)

    def require_finished(self, lanes):
        for lane in lanes:
            if lane.is_daemon:
                continue
            if lane.request and lane.request[0] == SPIN:
                raise Violation(f"lane {lane.index} waits for ever for a lock")
            if lane.request and lane.request[0] == SLEEP:
                raise Violation(f"lane {lane.index} sleeps for ever")
            if lane.request:
                _, name, mask, _ = lane.request
                raise Violation(
                    f"lane {lane.number} waits for ever in {name}, with the mask {mask:#x}"
                )
