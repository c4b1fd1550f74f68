"""What the host does with any table."""

import functools
import secrets
from typing import Any, NamedTuple

import numpy as np

from ..._base.errors import HeapExhaustedError, InvalidKeyError
from ..._base.interrupts import finish, locked
from ..._base.sizes import format_size, integer
from ..._compiler.values.dtypes import item_dtype
from ..._compiler.values.handles import KernelArgument
from ..._compiler.values.keys import MOST_WORDS, TEXT, TEXT_DTYPE, width_of
from ..._core import report
from ..._engine.engine import HeapArgument, require_heap
from ..._memory import Access, Entry
from ..._primitives.simulator import in_simulated_kernel
from ..owner import Owner
from . import bulk, emptying, gates, moving
from .listing import Listing
from .slots import FIRST_SHIFT, MOST_SHIFT, Slots, slot_bytes

_WARPS_A_PROCESSOR = 32


class _State(NamedTuple):
    slots: Slots
    taken: int
    length: int
    dropped: int
    refused_keys: int
    rounds: int


def _threads(memory: Access) -> int:
    return 1 if memory.lanes == 1 else memory.processors * _WARPS_A_PROCESSOR * memory.lanes


def _clear(memory: Access, h: KernelArgument, table: int, width: int) -> None:
    memory.each(emptying.clear, _threads(memory), _threads(memory), h, table, width)


def _free(width: int, memory: Access, h: KernelArgument, table: int, seed: int) -> None:
    if width == TEXT:
        _clear(memory, h, table, width)
    memory.each(emptying.free_slots, 1, h, table)


def _shift_for(given: Any, name: str) -> int:
    """For slots that this many keys leave half empty."""
    if (count := integer(given, name)) < 0:
        raise ValueError(f"{name} cannot be negative, but is {count}")
    if count > (most := 1 << MOST_SHIFT - 1):
        raise ValueError(f"{name} is {count}, but a table has room for at most {most} keys")
    return (2 * count - 1).bit_length()


class Table(Owner):
    _FROM_PYTHON = "its methods for whole arrays, such as update() and keys()"
    _is_index = False

    def __init__(self, h: HeapArgument, key: Any, *value: np.dtype[Any], capacity: int) -> None:
        require_heap(h, name := type(self).__name__)
        dtype = TEXT_DTYPE if key is bytes else item_dtype(key, f"{name}'s key")
        if dtype.itemsize > 8 * MOST_WORDS:
            raise TypeError(
                f"{name}(): key can take at most {8 * MOST_WORDS} bytes, but {dtype} takes "
                f"{dtype.itemsize}; use bytes for longer keys"
            )
        shift, self._width = _shift_for(capacity, "capacity"), width_of(dtype)
        self._free_contents = functools.partial(_free, self._width)  # type: ignore[method-assign]
        nbytes = gates.HEADER_BYTES + (slot_bytes(self._width) << FIRST_SHIFT)
        super().__init__(h, (dtype, *value), nbytes, secrets.randbits(63))
        try:
            if shift > FIRST_SHIFT:
                self.reserve(capacity)
        except BaseException:
            self.free()
            raise

    @locked
    def __len__(self) -> int:
        if in_simulated_kernel():
            raise TypeError(f"in a kernel a {self._title} has no len()")
        with self._engine.access(None) as memory:
            return self._settled(memory).length

    @locked
    def dropped(self) -> int:
        """Count the calls that could not add their key, because the heap had no room.

        Returns:
            Their number since the table was made or cleared.
        """
        with self._engine.access(None) as memory:
            if dropped := self._state(memory).dropped:
                self._engine.incidents.acknowledge(memory)
            return dropped

    @locked
    def reserve(self, n: int) -> None:
        """Make room for this many keys in all, which only saves the time of growing later.

        Raises:
            HeapExhaustedError: The heap has no room. The table is then as it was.
        """
        shift = _shift_for(n, "n")
        with self._engine.access(None) as memory:
            if self._grow(memory, self._state(memory), shift).slots.shift < shift:
                nbytes = slot_bytes(self._width) << shift
                raise HeapExhaustedError(
                    f"the heap has no room for the {format_size(nbytes)} that {n} keys need. "
                    + self._engine.why_it_is_full(nbytes)
                )

    @locked
    def clear(self, *, stream: Any = None) -> None:
        """Remove every key, keep the room, and set the count of dropped keys to 0.

        Given a stream that is capturing a CUDA graph, it becomes part of the graph.

        Args:
            stream: The stream to wait for and work on. The default is to wait for all.
        """

        def work() -> None:
            with self._engine.access(stream, Entry.CAPTURABLE) as memory:
                self._require_current()
                _clear(memory, self._heap, self._own[0], self._width)

        finish(work)

    def keys(self, *, partial: bool = False) -> Any:
        """Copy the keys into an array, of the kind that `Ragged.to_csr` returns.

        An `Index` gives them in the order of their numbers, and the others in no set order.

        Args:
            partial: Whether to export the remaining keys if some were dropped or refused.

        Returns:
            The array, or for `bytes` keys `(offsets, values)`.

        Raises:
            HeapExhaustedError: Keys were dropped and `partial` is False, or the GPU has no room for
                the result.
            InvalidKeyError: A key was refused, since the dtype cannot hold it exactly, and
                `partial` is False.
        """
        return self._export(partial)[0]

    def __repr__(self) -> str:
        names = ("bytes" if each == TEXT_DTYPE else str(each) for each in self._columns)
        return (
            f"<gpualloc.{self._title} of {' to '.join(names)}{', freed' * self._holding.is_freed}>"
        )

    def _state(self, memory: Access) -> _State:
        self._require_current()
        table = self._own[0]
        header = memory.read(table, gates.HEADER_BYTES).view(np.int64)
        lines = header[gates.TOTALS // 8 :].reshape(-1, gates.LINE // 8)
        taken, gone, dropped = (
            int(lines[:, each // 8].sum()) for each in (gates.TAKEN, gates.GONE, gates.DROPPED)
        )
        slots = gates.slots_at(table, int(lines[1, 0]) >> gates.PLACE_SHIFT, self._width)
        refused, rounds = (int(header[each // 8]) for each in (gates.REFUSED_KEYS, gates.ROUNDS))
        return _State(slots, taken, taken - gone, dropped, refused, rounds & ~moving.CLAIM)

    def _grow(self, memory: Access, state: _State, shift: int) -> _State:
        while (
            state.slots.shift < shift
        ):  # another thread's kernel may have a round of its own first
            given = self._heap, self._own[0], self._width, state.rounds, shift
            memory.each(moving.grow, _threads(memory), *given)
            before, state = state, self._state(memory)
            if state.slots == before.slots:
                break
        return state

    def _settled(self, memory: Access) -> _State:
        """Grow a large table that is nearly due to, or a later kernel of a few threads would have
        to move it alone.
        """
        state = self._state(memory)
        shift = state.slots.shift
        is_due = shift >= moving.large_shift(self._width) and 2 * state.length > 1 << shift
        return self._grow(memory, state, min(shift + 1, MOST_SHIFT)) if is_due else state

    def _require_whole(self, memory: Access, dropped: int, has_refused: bool, cure: str) -> None:
        incidents = self._engine.incidents
        if has_refused:
            incidents.acknowledge(memory, report.MISUSE)
            raise InvalidKeyError(
                f"the {self._title} refused a key that {self._columns[0]} cannot hold exactly, or "
                f"that had the wrong shape. {cure}"
            )
        if dropped:
            incidents.acknowledge(memory)
            raise HeapExhaustedError(
                f"the heap ran out, and the {self._title} dropped {dropped} of the keys that it "
                f"was given. {self._engine.why_it_is_full()}. {cure}"
            )

    @locked
    def _export(self, partial: bool, with_values: bool = False) -> list[Any]:
        with self._engine.access(None) as memory:
            state = self._settled(memory)
            if not partial:
                cure = "Pass partial=True to export the rest"
                self._require_whole(memory, state.dropped, state.refused_keys != 0, cure)
            elif state.dropped:
                self._engine.incidents.acknowledge(memory)
            listing = Listing(memory, state.slots, state.length, self._is_index)
            keys = listing.keys(self._columns[0], self._own[1])
            return [keys, listing.values(self._columns[1])] if with_values else [keys]

    @locked
    def _for_each(
        self, call: int, name: str, given: Any, stream: Any, x: Any = 0, result: Any = None,
        partial: bool = True,
    ) -> Any:  # fmt: skip
        """Make one call for each key. Unless `partial`, raise if that has lost any."""
        with self._engine.access(stream) as memory:
            self._require_current()
            keys = bulk.keys_of(memory, given, self._columns[0], f"{name}(): keys")
            if call == bulk.SET:
                x = bulk.checked(x, self._columns[1], f"{name}(): values")
                if len(x) != keys.length:
                    raise ValueError(f"there are {keys.length} keys, but {len(x)} values")
            before = None if partial else self._state(memory)
            results = (
                0 if result is None else memory.new_result(keys.length, np.dtype(result)).array
            )
            bulk.run(memory, self._heap, call, self, keys, x, results)
            if before is not None:
                after = self._state(memory)
                losses = after.dropped - before.dropped, after.refused_keys > before.refused_keys
                self._require_whole(
                    memory, *losses, "It has the others. Pass partial=True to accept that"
                )
            return results
