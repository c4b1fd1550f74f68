"""The tasks that clear a table and free it. Each can safely run twice."""

from ..._compiler.link.generic import generic
from ..._compiler.link.tasks import task
from ..._compiler.values.keys import TEXT
from ..._core.handle import Handle
from ..._core.operations import free
from ..._primitives.words import load, store, store_pair
from . import gates, text
from .slots import KEY, slot_address, slot_bytes


@task
@generic
def clear(thread: int, threads: int, h: Handle, table: int, width: int) -> None:
    """It finds the slots itself, since they may have moved since a graph was captured."""
    if load(table + gates.FREED) != 0:
        return
    slots = gates.slots_at(table, gates.place_of(table), width)
    if width == TEXT:
        for index in range(thread, 1 << slots.shift, threads):
            slot = slot_address(slots, index)
            text.free_copy(h, (load(slot + KEY), load(slot + KEY + 8)))
            store_pair(slot, 0, 0)
            store_pair(slot + KEY, 0, 0)
    else:
        for at in range(16 * thread, slot_bytes(width) << slots.shift, 16 * threads):
            store_pair(slots.address + at, 0, 0)
    for number in range(thread - 1, gates.GATES, threads):  # the totals come just before gate 0
        for count in (gates.TAKEN, gates.GONE, gates.DROPPED):
            store(gates.gate_address(table, number) + count, 0)
    if thread == 0:
        for word in (gates.FILLED, gates.STALLED, gates.REFUSED_KEYS, gates.NUMBERS):
            store(table + word, 0)


@task
@generic
def free_slots(_: int, h: Handle, table: int) -> None:
    if load(table + gates.FREED) == 0 and gates.place_of(table) != 0:
        store(table + gates.FREED, 1)
        free(h, gates.slots_at(table, gates.place_of(table), 0).address)
