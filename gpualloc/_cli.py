"""The `gpualloc` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import __version__
from ._demo.run import run
from ._demo.text import InputError
from ._errors import GpuAllocError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("gpualloc", description="malloc and free for Numba kernels.")
    parser.add_argument("--version", action="version", version=f"gpualloc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "keep every word of a text in a block of its own size, on the GPU if there is one"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument(
        "text_file",
        metavar="TEXT_FILE",
        nargs="?",
        type=Path,
        help="default: the Python standard library's source",
    )
    try:
        run(parser.parse_args(arguments).text_file)
    except (GpuAllocError, InputError, MemoryError) as error:
        print(f"gpualloc: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0
