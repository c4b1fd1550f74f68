"""What a pool holds."""

from dataclasses import asdict, dataclass

from .._base.sizes import format_size


@dataclass(frozen=True)
class PoolStats:
    """A pool's figures at one moment, from `Pool.stats()`. It prints as a table.

    Attributes:
        live_arrays: The arrays that have not come back, including those in overflow memory.
        used_bytes: What the live arrays take, each with its padding and rounded up to 512 bytes.
        free_bytes: What the pool has reserved and no array uses.
        reserved_bytes: All the memory that the pool holds, used or free.
        largest_free_block: The largest array, in bytes, that would fit without growing.
        peak_used_bytes: The highest `used_bytes` so far.
        peak_reserved_bytes: The highest `reserved_bytes` so far.
        overflow_used_bytes: What arrays take in overflow memory, which the byte counts above
            leave out.
        overflow_reserved_bytes: All the overflow memory that the pool holds.
        reservations: How many pieces of memory the pool has taken from the driver, the system or
            its heap.
    """

    live_arrays: int
    used_bytes: int
    free_bytes: int
    reserved_bytes: int
    largest_free_block: int
    peak_used_bytes: int
    peak_reserved_bytes: int
    overflow_used_bytes: int
    overflow_reserved_bytes: int
    reservations: int

    def to_dict(self) -> dict[str, int]:
        """Return the same figures as a dict, ready for `json.dumps`."""
        return asdict(self)

    def __str__(self) -> str:
        lines = []
        for name, value in self.to_dict().items():
            text = f"{value:,}" if name in ("live_arrays", "reservations") else format_size(value)
            lines.append(f"{name.removesuffix('_bytes').replace('_', ' '):<19}{text:>11}")
        return "\n".join(lines)
