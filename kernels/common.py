"""What the example programs share: running with a GPU or without one, and the command line."""

import argparse
import contextlib
import functools
import itertools
import sys
from pathlib import Path

import numba
import numpy as np
from numba import cuda

import gpualloc
from gpualloc._base.text import READ_ERRORS


@functools.cache
def parallel(body, backend):
    """A function `(n, *args)` that runs `body(i, *args)` for each i below n."""
    if backend == "cpu":
        each = numba.njit(body)

        @numba.njit(parallel=True)
        def loop(n, args):
            for i in numba.prange(n):
                each(np.int64(i), *args)

        return lambda n, *args: loop(n, args)

    each = cuda.jit(body, device=True)

    @cuda.jit
    def kernel(n, args):
        i = cuda.grid(1)
        if i < n:
            each(i, *args)

    return lambda n, *args: kernel[max(-(-int(n) // 128), 128), 128](n, args)


def to_backend(backend, *arrays):
    """Numba cannot copy an array in every order that pandas or NumPy may leave it in."""
    arrays = map(np.ascontiguousarray, arrays)
    return tuple(map(cuda.to_device, arrays) if backend == "cuda" else arrays)


def to_host(*arrays):
    return tuple(a.copy_to_host() if hasattr(a, "copy_to_host") else a for a in arrays)


def made_up_text(lines=20_000):
    """Lines of up to 40 words. A few words are very common, and most are rare, as in a language."""
    rng, letters = np.random.default_rng(0), np.array(list("abcdefghijklmnopqrstuvwxyzéß<>&'\""))
    words = ["".join(rng.choice(letters, n)) for n in rng.integers(1, 12, lines // 4 + 1)]
    ends = np.cumsum(rng.integers(0, 41, lines))
    chosen = np.array(words, object)[(len(words) ** rng.random(ends[-1])).astype(int) - 1].tolist()
    return "\n".join(" ".join(chosen[a:b]) for a, b in itertools.pairwise([0, *ends]))


def command_line(description, file_help, columns=None):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help=f"{file_help} (default: a made-up one)")
    parser.add_argument("--heap", help="a fixed size for the heap (default: it grows)")
    if columns:
        meaning = f"the file's columns for {columns}, by name, or from 1 if it has no names"
        parser.add_argument("--columns", nargs="+", metavar="NAME", help=meaning)
    return parser


def run(parser, read, make_up, solve):
    """Call `solve(heap, input, arguments)`."""
    arguments = parser.parse_args()
    given = read_input(arguments, read, make_up)
    with errors_in_one_line(arguments), new_heap(arguments.heap) as h:
        print(f"back end: {h.backend}")
        solve(h, given, arguments)


def read_input(arguments, read, make_up):
    options = {"columns": arguments.columns} if getattr(arguments, "columns", None) else {}
    if options and not arguments.file:
        sys.exit("--columns needs a file, which must come before it")
    try:
        return read(arguments.file, **options) if arguments.file else make_up()
    except (*READ_ERRORS, ValueError, OverflowError) as error:
        sys.exit(f"cannot read {arguments.file}: {error}".strip())


@contextlib.contextmanager
def errors_in_one_line(arguments):
    try:
        yield
    except gpualloc.HeapExhaustedError as error:
        sys.exit(f"--heap {arguments.heap} does not do: {error}" if arguments.heap else str(error))
    except (gpualloc.GpuAllocError, ValueError) as error:
        sys.exit(str(error))


def new_heap(size=None):
    """On the GPU if there is one, and on the CPU back end if not."""
    try:
        return gpualloc.heap.init(size)
    except gpualloc.NoDeviceError:
        return gpualloc.heap.init(size, backend="cpu")
