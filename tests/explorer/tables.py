"""Calls on a table, on warps that the explorer schedules.

The table starts with 16 slots and two gates. The heap is a stand-in with poisoned memory, and each
access must fall in a live block. At the end, each key's calls must have an order in which a Python
dict gives the same results, and which puts a call that had ended before any that began later.
"""

import ctypes
import functools
import itertools
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from gpualloc._compiler.values import keys
from gpualloc._primitives import atomics, words
from gpualloc._primitives.integers import wrap

from . import machine, source
from .machine import Machine, Violation

SLOTS, GATES, MOVING, WORK, VALUES, TEXT = MODULES = tuple(
    f"_containers.tables.{name}" for name in ("slots", "gates", "moving", "work", "values", "text")
)
_SMALL = (
    (SLOTS, "FIRST_SHIFT", 4),
    (GATES, "GATES_SHIFT", 1),
    (GATES, "LINE", 48),
    (GATES, "FULL_32NDS", 19),
    (MOVING, "_CLEARED_SHIFT", 3),
    (MOVING, "_LEAST_COPIED_SHIFT", 3),
    (MOVING, "_LEAP", 1),
    (WORK, "_HASTY_PROBES", 2),
)
_POISON, _BEFORE_THE_ORIGIN, _HEAP_BYTES = 0xA5, 4096, 1 << 15
READ, REMOVE, ENTER, NUMBER, ADD, MIN, MAX, SET, SET_DEFAULT = range(9)


@dataclass(frozen=True)
class TableScenario:
    """A key is a number. Its tens give its home among 32 slots, in steps of two."""

    name: str
    warps: tuple
    """For each lane of each, its calls as (operation, key, value)."""
    before: tuple = ()
    """The calls that one thread makes first."""
    width: int = keys.NARROW
    """The keys of a wider table have the same hash if their tens are the same."""
    blocks: int = 999
    """After this many, the heap refuses. With -1 it refuses only the first."""
    may_drop: bool = False
    """Whether keys collide so much that they may be dropped although the heap has room."""


class _Call(NamedTuple):
    operation: int
    x: int
    began: int
    ended: int
    was_there: bool
    value: int
    is_dropped: bool


_current = SimpleNamespace(world=None)


def _checked(function):
    def access(address, *values):
        _current.world.require_live(address)
        return function(address, *values)

    return access


def _one_step(function):
    """The address is checked when the step is taken, since its block may be freed before."""

    def access(address, *values):
        machine.atomic("load_relaxed")(address)
        return _checked(function)(address, *values)

    return access


def _checked_atomic(name):
    def access(address, *values):
        found = machine.atomic(name)(address, *values)
        _current.world.require_live(address)
        return found

    return access


@functools.cache
def _load(edits):
    names = [name for name in vars(atomics) if machine.is_atomic(name)]
    pairs = "load_pair_relaxed", "load_pair_acquire", "store_pair_relaxed", "add_float_relaxed"
    supplied = {
        "_primitives.atomics": {name: _checked_atomic(name) for name in names}
        | {name: _one_step(getattr(atomics, name)) for name in pairs},
        "_primitives.words": {"store_pair": _one_step(words.store_pair)},
        "_primitives.lanes": {"sleep": lambda: None},
        "_compiler.values.keys": vars(keys),
    }
    return source.load((*_SMALL, *edits), supplied=supplied, modules=MODULES)


def _after(value, call):
    """The key's value after a call, or None if it is absent. False if the call saw otherwise."""
    is_there, x = value is not None, call.x
    if call.is_dropped:
        return False if is_there else None
    shows_value = call.operation in (READ, NUMBER, SET_DEFAULT)
    if call.operation in (ADD, MIN, MAX, SET):  # they return nothing
        pass
    elif call.was_there != is_there or (is_there and shows_value and call.value != value):
        return False
    if call.operation in (READ, REMOVE):
        return value if call.operation == READ else None
    if not is_there:
        return call.value if call.operation == NUMBER else x
    return {ADD: value + x, MIN: min(value, x), MAX: max(value, x), SET: x}.get(
        call.operation, value
    )


def _has_an_order(calls, value=None):
    first_end = min((call.ended for call in calls), default=0)
    return not calls or any(
        _has_an_order(calls[:k] + calls[k + 1 :], after)
        for k, call in enumerate(calls)
        if call.began < first_end and (after := _after(value, call)) is not False
    )


class TableWorld:
    STEP_LIMIT = 20_000

    def __init__(self, scenario, edits=()):
        self.scenario, self.machine, loaded = scenario, None, _load(tuple(edits))
        self.code = SimpleNamespace(**{n.split(".")[-1]: loaded.module(n) for n in MODULES})
        self.code.work.hash_of = self._hash_of
        self.memory = np.zeros((_BEFORE_THE_ORIGIN + _HEAP_BYTES) // 16, np.complex128).view("u1")
        self.table = origin = self.memory.ctypes.data + _BEFORE_THE_ORIGIN
        strategy = SimpleNamespace(
            malloc=self._malloc, free=self._free, malloc_together=lambda *_: 0
        )
        self.h, self._texts = SimpleNamespace(origin=origin, strategy=strategy), {}

    def _hash_of(self, seed, key):
        if key.width == keys.TEXT:
            return wrap(words.load(key.words[2] + 16) // 10 << 60)
        return wrap(key.words[key.width > 0] // 10 << 60) + key.words[0] * (key.width == 0)

    def _key(self, number):
        width, given = self.scenario.width, (number, 0, 0)
        if width == keys.TEXT:
            text = self._texts.setdefault(number, np.array([7, 7, number]))
            given = text.ctypes.data, text.nbytes, 1
        elif width:
            given = 7, number, 0
        return keys.KeyWords((*given, 0, 0, 0, 0, 0), width, True)

    # The heap.

    def _malloc(self, h, nbytes, alignment):
        machine.atomic("load_relaxed")(self.table)
        if self.granted == self.scenario.blocks or not (
            self.scenario.blocks + 1 or self.was_refused
        ):
            self.was_refused = True
            return 0
        nbytes, self.granted = -(-nbytes // 16) * 16, self.granted + 1
        self.live[self.top], self.top = nbytes, self.top + nbytes + 16
        assert self.top <= self.table + _HEAP_BYTES, "the scenario needs a larger heap"
        return self.top - nbytes - 16

    def _free(self, h, p):
        if p == self.table or p not in self.live:
            raise Violation("a block is freed that is not live")
        ctypes.memset(p, _POISON, self.live.pop(p))
        return True

    def require_live(self, address):
        is_report = 0 < self.table - address <= _BEFORE_THE_ORIGIN
        if not (is_report or any(p <= address < p + n for p, n in self.live.items())):
            raise Violation(f"an access at offset {address - self.table}, outside every live block")

    # What the schedules need.

    def _make(self, calls):
        for operation, key, x in calls:
            began, given = next(self._clock), (self._key(key), operation, keys.ValueBits(x, 8, 0))
            outcome, value = self.code.work._operate(self.h, self.table, 0, *given)
            is_dropped = operation >= ENTER and outcome == self.code.slots.ABSENT
            facts = outcome == self.code.slots.FOUND, value, is_dropped
            self.calls.setdefault(key, []).append(
                _Call(operation, x, began, next(self._clock), *facts)
            )

    def begin(self):
        _current.world, self.code.work.hash_of = self, self._hash_of
        nbytes = self.code.gates.HEADER_BYTES + 16 * self.code.slots.slot_bytes(self.scenario.width)
        self.memory[:], self.memory[: _BEFORE_THE_ORIGIN + nbytes] = _POISON, 0
        self.live, self.top = {self.table: nbytes}, self.table + nbytes + 16
        self.granted, self.was_refused, self.calls, self._clock = 0, False, {}, itertools.count()
        self._make(self.scenario.before)
        start = self.memory.ctypes.data
        self.machine = Machine(range(start, start + self.memory.size))
        self.warps = [
            self.machine.add_warp(
                {n: functools.partial(self._make, calls) for n, calls in enumerate(lanes)},
                entropy=k,
            )
            for k, lanes in enumerate(self.scenario.warps)
        ]

    def end(self):
        for lane in self.machine.lanes if self.machine else ():
            lane.throw()

    def step(self, lane, pick_company):
        self.machine.step(lane, pick_company)
        if lane.steps > self.STEP_LIMIT:
            raise Violation(f"lane {lane.index} has not finished after {lane.steps} steps")

    def page_touched_by(self, lane):
        return None

    def require_reachable(self, touched):
        """With a warp stopped, the others need only finish."""

    def _counted(self, offset):
        gates = self.code.gates
        lines = (gates.gate_address(self.table, k) for k in range(-1, gates.GATES))
        return sum(words.load(line + offset) for line in lines)

    def judge(self):
        self.machine.require_finished(self.machine.lanes)
        gates, slots = self.code.gates, self.code.slots
        found = {words.load(gates.gate_address(self.table, k)) for k in range(gates.GATES)}
        is_claimed = words.load(self.table + gates.ROUNDS) & self.code.moving.CLAIM
        if len(found) != 1 or found.pop() & gates.SHUT + gates.INSIDE or is_claimed:
            raise Violation("a gate or a round was left unfinished")
        dropped = sum(call.is_dropped for calls in self.calls.values() for call in calls)
        if dropped != self._counted(gates.DROPPED):
            raise Violation("the count of dropped keys is wrong")
        if dropped and not (self.was_refused or self.scenario.may_drop):
            raise Violation("a key was dropped although the heap had room")

        self._make([(READ, key, 0) for key in self.calls])
        for key, calls in self.calls.items():
            if not _has_an_order(calls):
                raise Violation(f"no order explains the calls on key {key}: {calls}")
        last = [calls[-1] for calls in self.calls.values() if calls[-1].was_there]
        is_index = any(call.operation == NUMBER for each in self.calls.values() for call in each)
        if is_index and sorted(call.value for call in last) != list(range(len(last))):
            raise Violation("the numbers have a gap")

        table = gates.slots_at(self.table, gates.place_of(self.table), self.scenario.width)
        taken = [
            at for k in range(1 << table.shift) if words.load(at := slots.slot_address(table, k))
        ]
        live = sum(words.load(at) & ~slots.HASH_BITS == slots.LIVE for at in taken)
        counts = self._counted(gates.TAKEN), self._counted(gates.TAKEN) - self._counted(gates.GONE)
        if counts != (len(taken), live) or live != len(last):
            raise Violation("the counts or the slots disagree with the keys")
        copies = {words.load(at + slots.KEY) for at in taken if self.scenario.width == keys.TEXT}
        if self.live.keys() - {self.table, table.address} != copies - {0}:
            raise Violation("a block was not freed")
