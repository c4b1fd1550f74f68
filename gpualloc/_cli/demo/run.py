"""Running the demo and saying what happened."""

import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from ..._base.errors import GpuAllocError, NoDeviceError
from ..._base.sizes import format_size
from ..._heap.heap import Heap
from ..._memory import choose_backend, source_for
from .text import cut_long_lines, join_short_lines, line_offsets, read_file, standard_library
from .words import SPACE, join_and_free_words, store_words


@dataclass
class _Reference:
    """The text as plain Python splits it, to check the kernels' result against."""

    joined: bytearray
    words: int = 0
    longest_word: int = 0


def _split_in_python(data: bytes, offsets: NDArray[np.int64]) -> _Reference:
    reference = _Reference(bytearray(b" ") * len(data))
    for start, end in pairwise(map(int, offsets)):
        if words := data[start:end].split():
            line = b" ".join(words)
            reference.joined[start : start + len(line)] = line
            reference.words += len(words)
            reference.longest_word = max(reference.longest_word, *map(len, words))
    return reference


def _pick_backend() -> tuple[str, str]:
    """The back end, and its description."""
    if choose_backend(None) == "simulator":
        return "cpu", "cpu (NUMBA_ENABLE_CUDASIM is set, and the simulator is too slow for this)"
    try:
        source_for("cuda", None)
    except NoDeviceError as error:
        return "cpu", f"cpu, since there is no GPU to use. {error.reason}."
    name = cuda.get_current_device().name
    return "cuda", f"cuda, on {name.decode() if isinstance(name, bytes) else name}"


def _say(label: str, text: str) -> None:
    print(f"{label:<12}{text}", flush=True)


def run(path: Path | None) -> None:
    data = standard_library() if path is None else read_file(path)
    backend, description = _pick_backend()
    text = np.frombuffer(data, np.uint8)
    offsets = line_offsets(text)
    lines, offsets = offsets.size - 1, cut_long_lines(text, join_short_lines(offsets))
    reference = _split_in_python(data, offsets)
    threads = offsets.size - 1
    # Size the heap for the worst case: a word's block takes twice its length or 16 bytes, and
    # each word also has a row in its line's table.
    size = 2 * len(data) + 36 * (reference.words + min(threads, reference.words)) + (64 << 20)

    with Heap(size, backend=backend) as h:
        _say("back end", description)
        source = path or "the Python standard library's source"
        amount = f"{lines:,} lines, {reference.words:,} words"
        _say("input", f"{source}: {format_size(len(data))}, {amount}")

        on_the_heaps_side = cuda.to_device if backend == "cuda" else np.asarray
        starts = on_the_heaps_side(offsets)
        arguments = h, on_the_heaps_side(text), starts
        store_words.flat(0, *arguments, heap=h)  # compile outside the timing
        began = time.perf_counter()
        tables = store_words.flat(threads, *arguments, heap=h)
        seconds = time.perf_counter() - began
        h.check()

        peak = h.occupancy()
        rate = f"{peak.live_blocks / seconds:,.0f} allocations a second, splitting included"
        _say("allocated", f"{peak.live_blocks:,} blocks in {seconds * 1e3:.2f} ms: {rate}")
        padded = format_size(reference.words * reference.longest_word)
        _say(
            "peak",
            f"{format_size(peak.used_bytes)}; padding each word to the longest "
            f"({reference.longest_word:,} bytes) would take {padded}",
        )

        joined = np.full(text.size, SPACE, np.uint8)
        counts = join_and_free_words.flat(threads, h, starts, tables, joined, heap=h)
        h.check()
        h.verify()
        if joined.data != reference.joined or np.sum(np.asarray(counts)) != reference.words:
            raise GpuAllocError("the words read back from the heap differ from plain Python's")
        _say("checked", "other threads read back and freed every word; all match plain Python")
        end = h.occupancy()
        _say("at the end", f"{end.live_blocks} live blocks, {format_size(end.used_bytes)} in use")
