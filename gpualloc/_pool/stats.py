"""What a pool holds."""

from dataclasses import asdict, dataclass

from .._base.sizes import format_size


@dataclass(frozen=True)
class PoolStats:
    """A pool's figures at one moment. An array's bytes include its padding."""

    live_arrays: int
    """Spilled ones too."""
    used_bytes: int
    free_bytes: int
    reserved_bytes: int
    largest_free_block: int
    peak_used_bytes: int
    peak_reserved_bytes: int
    overflow_used_bytes: int
    """What has spilled to pinned memory, which the figures above leave out."""
    overflow_reserved_bytes: int
    reservations: int
    """How many pieces of memory the pool has taken from the driver, the system or its heap."""

    def to_dict(self) -> dict[str, int]:
        """The same figures, ready for JSON."""
        return asdict(self)

    def __str__(self) -> str:
        lines = []
        for name, value in self.to_dict().items():
            text = f"{value:,}" if name in ("live_arrays", "reservations") else format_size(value)
            lines.append(f"{name.removesuffix('_bytes').replace('_', ' '):<19}{text:>11}")
        return "\n".join(lines)
