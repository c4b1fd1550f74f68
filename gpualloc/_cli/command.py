"""Reading the command line, and running a sub-command."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import __version__, cpp
from .._base.errors import GpuAllocError
from .._engine.kinds import KINDS, STRATEGIES
from . import info, warm
from .demo.run import run
from .demo.text import InputError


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
    summary = "show each GPU's memory, the versions in use, and what is known not to work"
    about = commands.add_parser("info", help=summary, description=summary)
    about.add_argument("--json", action="store_true", help="print JSON, with sizes in bytes")
    summary = "write the heap's functions for CUDA C++: a header, PTX and LTO-IR"
    export = commands.add_parser("export", help=summary, description=summary)
    export.add_argument("folder", metavar="FOLDER", type=Path)
    export.add_argument("--strategy", choices=STRATEGIES, default="scatter")
    export.add_argument("--debug", action="store_true", help="for heaps made with debug=True")
    export.add_argument("--fixed", action="store_true", help="leave out the code for growing heaps")
    summary = "compile the allocator into the cache now, so that no later program waits for it"
    ahead = commands.add_parser("warm", help=summary, description=summary)
    ahead.add_argument("--backend", choices=("cuda", "cpu"), help="default: both")
    ahead.add_argument(
        "--capability",
        nargs="+",
        action="extend",
        type=warm.capability,
        metavar="X.Y",
        help="compile for such GPUs, which need not be here (default: those that are)",
    )
    ahead.add_argument("--heap", nargs="+", choices=KINDS, help="default: every kind of heap")
    given = parser.parse_args(arguments)
    try:
        if given.command == "demo":
            run(given.text_file)
        elif given.command == "export":
            kind = {"strategy": given.strategy, "debug": given.debug, "fixed": given.fixed}
            print(*cpp.export(given.folder, **kind), sep="\n")
        elif given.command == "warm":
            warm.run(given.backend, given.capability or [], given.heap)
        else:
            found = info.collect(__version__)
            print(json.dumps(found, indent=1) if given.json else info.as_text(found))
    except (GpuAllocError, InputError, MemoryError, OSError) as error:
        print(f"gpualloc: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0
