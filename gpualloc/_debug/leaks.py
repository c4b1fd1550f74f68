"""The list of a debug heap's live blocks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._base.sizes import format_size

HOST = -1
_ROWS_PRINTED = 10


@dataclass(frozen=True, eq=False)
class Leaks:
    """The live blocks of a debug heap, from `Heap.leaks()`.

    `len(leaks)` is the number of blocks. It prints the ten largest groups by size and by thread.

    Attributes:
        addresses: Each block's address, in rising order.
        sizes: The bytes that were asked for, for each block.
        threads: The thread that asked for each block: its flat index in the grid, its
            `threading.get_ident()` on the CPU back end, or -1 for `Heap.malloc`.
    """

    addresses: NDArray[np.int64]
    sizes: NDArray[np.int64]
    threads: NDArray[np.int64]

    def __len__(self) -> int:
        return self.addresses.size

    def by_size(self) -> dict[int, tuple[int, int]]:
        """Group the blocks by the size that was asked for.

        Returns:
            `{size: (blocks, bytes)}`, starting with the group that has the most bytes.
        """
        return self._grouped(self.sizes)

    def by_thread(self) -> dict[int, tuple[int, int]]:
        """Group the blocks by the thread that asked for them.

        Returns:
            `{thread: (blocks, bytes)}`, starting with the group that has the most bytes.
        """
        return self._grouped(self.threads)

    def __str__(self) -> str:
        blocks = f"{len(self):,} live block{'' if len(self) == 1 else 's'}"
        lines = [f"{blocks}, {format_size(int(self.sizes.sum()))} in all"]
        for title, groups in (("size", self.by_size()), ("thread", self.by_thread())):
            lines += [f"{title:>16}{'blocks':>12}{'bytes':>16}"] if groups else []
            for key, (count, nbytes) in list(groups.items())[:_ROWS_PRINTED]:
                lines.append(f"{'host' if key == HOST else key:>16}{count:>12,}{nbytes:>16,}")
            if len(groups) > _ROWS_PRINTED:
                lines.append(f"{'...':>16} and {len(groups) - _ROWS_PRINTED:,} more")
        return "\n".join(lines)

    def _grouped(self, keys: NDArray[np.int64]) -> dict[int, tuple[int, int]]:
        values, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
        totals = np.bincount(group, self.sizes).astype(np.int64)
        order = np.argsort(-totals, kind="stable")
        pairs = zip(counts[order].tolist(), totals[order].tolist(), strict=True)
        return dict(zip(values[order].tolist(), pairs, strict=True))
