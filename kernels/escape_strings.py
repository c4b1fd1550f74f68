"""Escape a column of strings for HTML in one pass, though each one's new length is not known.

python -m kernels.escape_strings [TEXT_FILE]
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba.extending import register_jitable

from gpualloc import collect

from . import common
from .reading import read_text

ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#x27;"}
REPLACEMENTS = np.array(
    [int.from_bytes(ESCAPES.get(chr(k), chr(k)).encode("latin-1"), "little") for k in range(256)]
)
"""For each byte, the bytes that stand for it, with the first lowest."""


@register_jitable
def escape(data, start, end, replacements, out):
    for k in range(start, end):
        rest = replacements[data[k]]
        while True:
            out.append(rest & 255)
            rest >>= 8
            if rest == 0:
                break


@collect(np.uint8)
def escape_row(i, out, offsets, data, replacements):
    escape(data, offsets[i], offsets[i + 1], replacements, out)


def as_arrays(column):
    """The offsets and the bytes of a new Arrow array of large strings."""
    _, offsets, data = column.buffers()
    return np.frombuffer(offsets, np.int64)[: len(column) + 1], np.frombuffer(data, np.uint8)


def escape_column(h, column):
    arrays = common.to_backend(h.backend, *as_arrays(column), REPLACEMENTS)
    csr = common.to_host(*escape_row.csr(len(column), *arrays, heap=h))
    return pa.LargeStringArray.from_buffers(len(column), *map(pa.py_buffer, csr))


def solve(h, text, arguments):
    column = pa.array(text.removesuffix("\n").split("\n"), pa.large_string())
    escaped = escape_column(h, column)
    before, after = (pc.sum(pc.binary_length(each)).as_py() for each in (column, escaped))
    print(f"{len(column):,} strings of {before:,} bytes in all now have {after:,}")
    for old, new in ESCAPES.items():
        column = pc.replace_substring(column, old, new)
    assert escaped.equals(column)
    print("pyarrow.compute agrees")


def main():
    parser = common.command_line(__doc__, "text, with a string on each line")
    common.run(parser, read_text, common.made_up_text, solve)


if __name__ == "__main__":
    main()
