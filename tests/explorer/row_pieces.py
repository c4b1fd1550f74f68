"""Finding every piece of a Ragged's memory, to check that no byte has two owners or none."""

import ctypes

from gpualloc._core.handle import GRANULE
from gpualloc._primitives.words import load

from .machine import Violation


class Pieces:
    """The pieces of a `RowWorld` whose lanes have finished or stopped.

    A link is followed only once it is known to be sound, so a fault cannot crash the checks.
    """

    def __init__(self, world):
        self.world, self.origin, self.place = world, world.h.origin, world.place
        self.chunks, self.chains, self.slabs = (
            world.operations.module(f"_containers.ragged.{name}")
            for name in ("chunks", "chains", "slabs")
        )
        self.owners = {}
        """For the address of each granule that has been found, what it is part of."""
        table, rows, _ = self.place
        listed = [
            load(self.slabs.slab_entry(table, rows, k)) for k in range(self.slabs.most_slabs(rows))
        ]
        self.slab_ranges = [self._block(slab, "a slab") for slab in listed if slab]
        if len(set(self.slab_ranges)) != len(self.slab_ranges):
            raise Violation("a slab is listed twice")
        shards = range(self.slabs._shards(rows) if listed else 0)
        self.cursors = [self.slabs._cursor(table, 1 + shard) for shard in shards]

    def _block(self, address, owner):
        if address not in self.world.owned:
            raise Violation(f"{owner}, at offset {address - self.origin}, is not a live block")
        return range(address, address + self.world.live[address])

    def _own(self, address, nbytes, owner, is_block=False):
        homes = [self._block(address, owner)] if is_block else self.slab_ranges
        if not any(home.start <= address <= home.stop - nbytes for home in homes):
            home = "its block" if is_block else "every slab"
            raise Violation(f"{owner}, at offset {address - self.origin}, lies outside {home}")
        if is_block and homes[0] in self.slab_ranges:
            raise Violation(f"{owner} overlaps a slab")
        for granule in range(address, address + nbytes, GRANULE):
            if granule in self.owners:
                raise Violation(f"{owner} overlaps {self.owners[granule]}")
            self.owners[granule] = owner

    def read_row(self, row):
        """Enter a row's pieces. Returns the bytes of each item, as the headers place them."""
        chunks, (table, rows, itemsize) = self.chunks, self.place
        tip, owner = load(chunks.tip_address(table, row)), f"a piece of row {row}"
        link, end, items = chunks.link_in(tip), None, []
        while link:
            address, code = chunks.address_in(self.origin, link), chunks.code_in(link)
            size = code & chunks.SIZE_MASK
            nbytes = chunks.chunk_bytes(size) if size else len(self._block(address, owner))
            self._own(address, nbytes, owner, is_block=code == 0 or code >= chunks.OWN)
            start, previous = self.chains.read_header(self.origin, link)
            if end is None:
                end = self.chains.base_under(self.origin, table, rows, row, tip)
                end += chunks.count_in(tip, itemsize)
            first = self.chains.first_item(self.origin, link)
            stop = first + (end - start) * itemsize
            if not first <= stop <= address + nbytes:
                raise Violation(f"{owner} has no room for its items {start} to {end}")
            items[:0] = [ctypes.string_at(at, itemsize) for at in range(first, stop, itemsize)]
            link, end = previous, start
        if end:
            raise Violation(f"the first piece of row {row} starts at item {end}")
        return items

    def enter_spare_chunks(self, used_rows):
        """Enter the chunks on the free lists of these rows, and what each cursor has left."""
        slabs, (table, rows, _) = self.slabs, self.place
        sizes = range(1, self.chunks.LARGEST_SLAB_SIZE + 1) if self.cursors else ()
        lists = {slabs._list_address(table, rows, row, s): s for row in used_rows for s in sizes}
        for address, size in lists.items():
            while (word := load(address)) >> self.chunks.OFFSET_SHIFT:
                address = self.chunks.address_in(self.origin, word)
                self._own(address, self.chunks.chunk_bytes(size), "a chunk on a free list")
        for word in map(load, self.cursors):
            if (left := slabs._units_left(word)) > 0:
                self._own(self.chunks.address_in(self.origin, word), left * slabs.UNIT, "a cursor")

    def require_no_claims(self):
        if any(load(at + self.slabs._SLAB_COUNT) & self.slabs._CLAIMED for at in self.cursors):
            raise Violation("a shard is still claimed")

    def require_none_lost(self, may_waste):
        """Chunks are cut in order, so only a slab's end can be unused: too little for a chunk."""
        largest = self.chunks.chunk_bytes(self.chunks.LARGEST_SLAB_SIZE)
        for slab in self.slab_ranges:
            unused = [granule for granule in slab[::GRANULE] if granule not in self.owners]
            if unused and unused[0] != slab.stop - len(unused) * GRANULE:
                raise Violation(f"the chunk at offset {unused[0] - self.origin} is lost")
            if len(unused) * GRANULE >= largest and not may_waste:
                raise Violation(f"a slab was left with {len(unused) * GRANULE} bytes unused")
