"""The demo's input, as UTF-8 bytes cut into lines."""

import sysconfig
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..._base.sizes import format_size
from ..._base.text import READ_ERRORS, decoded, opened
from ..._memory.gauges import free_host_bytes

SHORTEST_SHARE, LONGEST_LINE = 64, 16_384
"""A thread takes about that many bytes of shorter lines together, since each thread costs memory. A
longer line is cut at spaces, so that one thread is not left with a whole file."""

HOST_BYTES_PER_BYTE = 24
"""What the demo may need for a byte of text: copies, line offsets, and a heap on the host."""

IS_SPACE = np.isin(np.arange(256), list(b" \t\n\v\f\r"))


class InputError(Exception):
    """The text cannot be used. The message is one line."""


def standard_library() -> bytes:
    root = Path(sysconfig.get_path("stdlib"))
    skipped = {"site-packages", "dist-packages", "test"}
    sources = [
        source
        for entry in sorted(root.iterdir())
        if entry.name not in skipped
        for source in (sorted(entry.rglob("*.py")) if entry.is_dir() else [entry])
        if source.suffix == ".py"
    ]
    return b"\n".join(source.read_bytes() for source in sources)


def read_file(path: Path) -> bytes:
    free = free_host_bytes()
    limit = free // HOST_BYTES_PER_BYTE
    data = bytearray()
    try:
        fits = path.stat().st_size <= limit
        with opened(path) as file:  # a pipe or a packed file is measured as it is read
            while fits and (piece := file.read(1 << 24)):
                data += piece
                fits = len(data) <= limit
    except READ_ERRORS as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not fits:
        raise InputError(
            f"{path} is too large: with {format_size(free)} of memory free, "
            f"the demo takes up to {format_size(limit)} of text"
        )
    try:  # text in an older encoding can be split at ASCII spaces as it is, so its bytes pass
        return decoded(bytes(data), "surrogateescape").encode(errors="surrogateescape")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} starts as {error.encoding.upper()} text, but at byte {error.start}: "
            f"{error.reason}"
        ) from None


def line_offsets(text: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Where each line starts, and last the end of the text. LF, CRLF and CR all end a line."""
    ends_line = text == ord("\r")
    ends_line[:-1] &= text[1:] != ord("\n")
    ends_line |= text == ord("\n")
    ends_line[-1:] = True
    return np.concatenate(([0], np.flatnonzero(ends_line) + 1))


def join_short_lines(offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    edges = np.append(np.arange(0, offsets[-1], SHORTEST_SHARE), offsets[-1])
    return np.unique(offsets[np.searchsorted(offsets, edges)])


def cut_long_lines(text: NDArray[np.uint8], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    cuts = [offsets]
    for line in np.flatnonzero(np.diff(offsets) > LONGEST_LINE):
        start, end = offsets[line : line + 2]
        spaces = np.flatnonzero(IS_SPACE[text[start:end]])
        first_in_each_stretch = np.unique(spaces // LONGEST_LINE, return_index=True)[1]
        cuts.append(start + spaces[first_in_each_stretch[1:]])
    return np.unique(np.concatenate(cuts))
