"""The arrays that an export fills: new ones, or those that the user gives as `out=`."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..._compiler.values.gpu_arrays import GpuArray, gpu_array, layout_of
from ..._memory import SMALLEST_ROOM, Access, Entry, Room, current_stream_of
from . import columns
from .columns import AT_ONCE, Columns
from .inputs import on_the_host

INDEX, _NARROW_INDEX = np.dtype(np.int64), np.dtype(np.int32)
_ROW_NUMBERS = -1


class Part(NamedTuple):
    """What one column takes of each item."""

    name: str
    dtype: np.dtype[Any]
    offset: int


ROWS = Part("rows", INDEX, _ROW_NUMBERS)


def not_on_the_gpu(name: str) -> TypeError:
    return TypeError(f"{name} must be on the GPU, since this call does not wait to copy anything")


def _can_widen(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    is_wider = source.itemsize < target.itemsize <= 8 and target.isnative and target != np.float16
    return is_wider and {source.kind, target.kind} <= set("biuf") and np.can_cast(source, target)


@functools.lru_cache(1024)
def _form(part: Part, itemsize: int, target: np.dtype[Any], low_address: int) -> int:
    source, step = part.dtype.base, math.gcd(part.offset, itemsize, 8)
    if part.offset == _ROW_NUMBERS:
        return columns.make_form(0, 1, 8, target.itemsize, 0, columns.IS_ROW)
    if source == target:
        unit = math.gcd(step, part.dtype.itemsize, low_address)
        return columns.make_form(part.offset, part.dtype.itemsize // unit, unit, unit, unit, 0)
    flags = {"f": columns.IS_FLOAT, "i": columns.IS_SIGNED}.get(source.kind, 0)
    flags |= columns.TO_FLOAT * (target.kind == "f")
    widths = source.itemsize, target.itemsize, math.gcd(step, source.itemsize)
    return columns.make_form(part.offset, math.prod(part.dtype.shape), *widths, flags)


class Target:
    """One of the user's arrays. A host array for a GPU's heap is filled through a copy."""

    def __init__(self, memory: Access, given: Any, name: str, dtype: np.dtype[Any] | None) -> None:
        """With no `dtype` it is for offsets or row numbers."""
        self._memory, self._given, self.name = memory, given, name
        self._on_the_host: Any = None
        if (array := gpu_array(given, name)) is None:
            array = self._read_host_array()
        elif not memory.reaches(given):
            raise TypeError(f"{name} are on a GPU, but the heap is in host memory")
        elif array.device not in (None, memory.device):
            raise ValueError(f"{name} are on GPU {array.device}, but the heap on {memory.device}")
        else:
            memory.wait_for_array(given)
        self.address, shape, strides, self.base, _, is_read_only = array
        if dtype is None and self.base != INDEX and self.base != _NARROW_INDEX:
            raise TypeError(f"{name} must be int64 or int32, not {self.base}")
        if dtype is not None and self.base != dtype.base and not _can_widen(dtype.base, self.base):
            wider = "; a wider type that holds every value will do too" * _can_widen(
                dtype.base, np.dtype(np.float64)
            )
            raise TypeError(f"{name} must be {dtype.base}, not {self.base}{wider}")
        inner = () if dtype is None else dtype.shape
        if not shape or shape[1:] != inner or layout_of(shape, strides, self.base.itemsize) != "C":
            form = f"the shape (n, {', '.join(map(str, inner))})" if inner else "one dimension"
            raise ValueError(f"{name} must have {form}, with no gaps between the items")
        if is_read_only:
            raise ValueError(f"{name} are read-only")
        if self.address % self.base.alignment:
            raise ValueError(f"{name} must be aligned to {self.base.alignment} bytes")
        self.length, self._itemsize = shape[0], self.base.itemsize * math.prod(inner)
        self.bytes = range(self.address, self.address + self.length * self._itemsize)
        if self._on_the_host is not None:
            self.address = memory.new_bytes(len(self.bytes))

    def _read_host_array(self) -> GpuArray:
        given, name = self._given, self.name
        if not hasattr(given, "__array__"):
            raise TypeError(f"{name} must be an array, not {type(given).__name__}")
        array = on_the_host(given, name)
        if array.size and not np.may_share_memory(array, np.asarray(given)):
            raise TypeError(f"{name} cannot be filled: {type(given).__name__} gives only a copy")
        if not self._memory.reaches(array):
            if self._memory.is_queued:
                raise not_on_the_gpu(name)
            self._on_the_host = array
        facts = array.ctypes.data, array.shape, array.strides, array.dtype
        return GpuArray(*facts, None, not array.flags.writeable)

    def require_length(self, length: int) -> None:
        if self.length < length:
            raise ValueError(
                f"{self.name} must have a length of at least {length}, not {self.length}"
            )

    def finish(self, length: int) -> Any:
        if (array := self._on_the_host) is not None:
            data = self._memory.read(self.address, length * self._itemsize)
            array[:length] = data.view(self.base).reshape(length, *array.shape[1:])
        return self._given[:length]


def entry_for(stream: Any, out: Any, count: Any) -> tuple[Any, Entry]:
    """The stream of an export, and how it waits."""
    if count is None:
        return stream, Entry.AHEAD
    if out is None:
        raise TypeError("count= needs out=, since new arrays' length is known only after a wait")
    return (
        (current_stream_of(count), Entry.QUEUED_LAST) if stream is None else (stream, Entry.QUEUED)
    )


def count_array(memory: Access, given: Any, name: str) -> Target:
    """One int64 where the heap lives. It may have any number of axes."""
    if getattr(given, "shape", (1,)) != (1,) and math.prod(given.shape) == 1:
        given = given.reshape(1)
    target = Target(memory, given, name, INDEX)
    if target.length != 1:
        raise ValueError(f"{name} must be an array of one int64, but has {target.length} entries")
    return target


class Destination:
    """Offsets if the result has them, and a column for each part."""

    offsets, offset_bytes, capacity = 0, 8, 0
    """The offsets' address or 0, and the number of items that every column has room for."""
    words: list[int]
    """Each column's address and form."""

    def __init__(self, parts: list[Part], itemsize: int) -> None:
        self._parts, self._itemsize = parts, itemsize
        self.has_rows = parts[0] is ROWS

    @property
    def row_bytes(self) -> int:
        return columns.target_bytes(self.words[1])

    @property
    def takes_whole_items(self) -> bool:
        """Whether the last column takes each item as it is."""
        is_whole = self._parts[-1].dtype.itemsize == self._itemsize
        return is_whole and columns.copied_bytes(self.words[-1]) != 0

    def launches(self, words: list[int]) -> list[Columns]:
        """The arguments of the launches that fill these of its columns."""
        groups = [words[k : k + 2 * AT_ONCE] for k in range(0, len(words), 2 * AT_ONCE)]
        return [
            Columns(len(each) // 2, self.has_rows, *each, *[0] * (2 * AT_ONCE - len(each)))
            for each in groups
        ]


class NewArrays(Destination):
    def __init__(self, memory: Access, parts: list[Part], itemsize: int, rows: int | None) -> None:
        """With None for `rows` there are no offsets."""
        super().__init__(parts, itemsize)
        self._memory = memory
        self._offsets = None if rows is None else memory.new_room(8 * (rows + 1))
        self._rooms: list[Room] = []
        if self._offsets is not None:
            self.offsets = self._offsets.address

    def reserve(self, length: int, only_if_idle: bool = False) -> bool:
        """With `only_if_idle`, it may fail rather than take more memory from the driver."""
        self._rooms, words, capacities, widest = [], list[int](), [], 0
        for part in self._parts:
            dtype = part.dtype
            if (room := self._memory.new_room(length * dtype.itemsize, only_if_idle)) is None:
                return False
            self._rooms.append(room)
            words += room.address, _form(part, self._itemsize, dtype.base, 0)
            capacities.append(room.size // dtype.itemsize)
            widest = max(widest, dtype.itemsize)
        self.capacity = min(capacities)
        self.least_worth_it = 0 if length * widest <= SMALLEST_ROOM else length // 2
        """With fewer items, these arrays would hold too much memory."""
        self.words = words
        return True

    def arrays(self, rows: int, total: int) -> list[Any]:
        first = [] if self._offsets is None else [self._offsets.array((rows + 1,), INDEX)]
        pairs = zip(self._rooms, self._parts, strict=True)
        return first + [room.array((total,), part.dtype) for room, part in pairs]


class UsersArrays(Destination):
    def __init__(
        self, memory: Access, parts: list[Part], itemsize: int, given: Any, has_offsets: bool
    ) -> None:
        super().__init__(parts, itemsize)
        self._offsets = Target(memory, given[0], "out's offsets", None) if has_offsets else None
        self._columns, words = [], list[int]()
        for part, array in zip(parts, given[has_offsets:], strict=True):
            wanted = None if part is ROWS else part.dtype
            self._columns.append(target := Target(memory, array, f"out's {part.name}", wanted))
            words += target.address, _form(part, itemsize, target.base, target.address & 7)
        self.words = words
        self.capacity = min([target.length for target in self._columns])
        self.most_rows = (1 << 31) if self.has_rows and self._columns[0].base != INDEX else 1 << 62
        if self._offsets is not None:
            self.offsets, self.offset_bytes = self._offsets.address, self._offsets.base.itemsize
            self.most_rows = self._offsets.length - 1
            self.capacity = min(self.capacity, (1 << 8 * self.offset_bytes - 1) - 1)

    def require_rows(self, rows: int, *others: Target) -> None:
        """Raise unless it has room for these rows, and no two arrays share memory."""
        if self._offsets is not None:
            self._offsets.require_length(rows + 1)
        if rows > self.most_rows:
            raise ValueError(f"out's rows are int32, too narrow for {rows} rows")
        targets = [each for each in (self._offsets, *self._columns, *others) if each and each.bytes]
        for k, one in enumerate(targets):
            for other in targets[k + 1 :]:
                if one.bytes.start < other.bytes.stop and other.bytes.start < one.bytes.stop:
                    name = other.name.removeprefix("out's ")
                    raise ValueError(f"{one.name} and {name} overlap in memory")

    def require_items(self, total: int) -> None:
        for target in self._columns:
            target.require_length(total)
        if total > self.capacity:
            raise ValueError(f"out's offsets are int32, too narrow for {total} items")

    def arrays(self, rows: int, total: int) -> list[Any]:
        first = [] if self._offsets is None else [self._offsets.finish(rows + 1)]
        return first + [target.finish(total) for target in self._columns]
