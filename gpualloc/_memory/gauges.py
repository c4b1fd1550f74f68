"""How much memory this process could take now, within the limits of its container or job.

Native functions read it through *gauges*. A gauge names a figure in a file, and gives the free
bytes as `limit + scale * figure`.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from .._compiler.link.registry import device
from .._primitives.foreign import atoll, close_file, open_file, read_file, strlen, strstr
from .._primitives.words import load, store
from .words import Words

_LIMITS = {
    "": ("memory.max", "anon"),
    "memory": ("memory.limit_in_bytes", "total_rss"),
}
"""For cgroups of version 2 and 1: the controller, the limit's file, and the figure that is held."""
_PATH, _LABEL, _LIMIT, _SCALE, _GAUGE_BYTES = range(0, 40, 8)
_TEXT_BYTES = 4096
"""The gauges follow this much room for a file's text."""
_NO_LIMIT = 1 << 62
_READING = os.O_RDONLY | os.O_CLOEXEC


def _groups(root: Path) -> Iterator[tuple[int, Path, str, int]]:
    """For each cgroup with a limit: that, the file and the name of what it holds, and the bytes."""
    lines = []
    with contextlib.suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controller, path in (line.split(":", 2) for line in lines):
        if controller in _LIMITS:
            limit, held = _LIMITS[controller]
            for group in (Path(path), *Path(path).parents):
                stat = root / "sys/fs/cgroup" / controller / group.relative_to("/") / "memory.stat"
                with contextlib.suppress(OSError, KeyError, ValueError):  # it has no limit
                    figures = dict(map(str.split, stat.read_text().splitlines()))
                    yield int(stat.with_name(limit).read_text()), stat, held, int(figures[held])


def free_host_bytes(root: Path = Path("/")) -> int:
    in_groups = (limit - held for limit, _, _, held in _groups(root))
    return min([int(psutil.virtual_memory().available), *in_groups])


def new_gauges(root: Path = Path("/")) -> Words:
    gauges = [(root / "proc/meminfo", "MemAvailable:", 0, 1024)]
    gauges += [(stat, f"{name} ", limit, -1) for limit, stat, name, _ in _groups(root)]
    words = Words(_TEXT_BYTES + _GAUGE_BYTES * (len(gauges) + 1))
    for k, (path, label, limit, scale) in enumerate(gauges):
        gauge = _TEXT_BYTES + _GAUGE_BYTES * k
        words.point(gauge + _PATH, os.fsencode(path))
        words.point(gauge + _LABEL, label.encode())
        words[gauge + _LIMIT], words[gauge + _SCALE] = limit, scale
    return words


@device
def read_gauges(text: int) -> int:
    """As `free_host_bytes`, given the address of `new_gauges()`."""
    free, gauge = _NO_LIMIT, text + _TEXT_BYTES
    while load(gauge + _PATH) != 0:
        descriptor = open_file(load(gauge + _PATH), _READING)
        if descriptor >= 0:
            store(text + (max(read_file(descriptor, text, _TEXT_BYTES - 16), 0) + 7 & -8), 0)
            close_file(descriptor)
            line = strstr(text, load(gauge + _LABEL))
            if line != 0:
                figure = atoll(line + strlen(load(gauge + _LABEL)))
                free = min(free, load(gauge + _LIMIT) + load(gauge + _SCALE) * figure)
        gauge += _GAUGE_BYTES
    return max(free, 0)
