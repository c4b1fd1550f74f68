"""The report of a debug heap's live blocks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._base.sizes import format_size

HOST = -1
_ROWS_PRINTED = 10


@dataclass(frozen=True, eq=False)
class Leaks:
    """The live blocks of a debug heap, by address, from `Heap.leaks()`. It prints as tables."""

    addresses: NDArray[np.int64]
    sizes: NDArray[np.int64]
    """The bytes that were asked for."""
    threads: NDArray[np.int64]
    """Who asked: a flat index in the grid, `threading.get_ident()` on the CPU, -1 for the host."""

    def __len__(self) -> int:
        return self.addresses.size

    def by_size(self) -> dict[int, tuple[int, int]]:
        """{size: (blocks, bytes)}, most bytes first."""
        return self._grouped(self.sizes)

    def by_thread(self) -> dict[int, tuple[int, int]]:
        """{thread: (blocks, bytes)}, most bytes first."""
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
