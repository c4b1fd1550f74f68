"""Stress heaps with stamped blocks: python -m tests.stress

Kernels on several streams swap blocks through a shared table, so a block is checked and
freed by whichever thread, SM and stream happens to evict it. Stamps are plain stores,
which makes this a test of the allocator's memory ordering too.
"""

import argparse
import collections
import contextlib
import faulthandler
import itertools
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numba import cuda
from numba.extending import register_jitable

import gpualloc as ga
from benchmarks.allocators import address_of
from benchmarks.launch import for_each, to_backend, to_host, wait
from benchmarks.progress import bar
from benchmarks.requests import mix
from gpualloc._primitives.atomics import exchange_acq_rel, fetch_add_relaxed
from tests.full_card import borrowed, full_card, repay_at_the_next_call
from tests.threads import block_size

STREAMS = 4
COUNTERS = ("granted", "freed", "null", "bad stamps")
SECONDS_TO_HANG = 120


class Phase(NamedTuple):
    heap_bytes: int
    page_size: int
    pressure: float
    """The bytes that would be live if no request failed, over the heap's size."""
    grows: bool = False
    """Then `heap_bytes` is its `max_size`, and the host trims and grows it while kernels run."""
    borrows: bool = False
    """Then its card looks full, and it moves onto the card between two sets of kernels."""


PHASES = (
    Phase(2 << 30, 1 << 17, 0.95),
    Phase(256 << 20, 1 << 14, 1.05),
    Phase(16 << 20, 1 << 12, 0.9),
    Phase(16 << 20, 1 << 14, 2.0),
    Phase(8 << 30, 1 << 18, 0.25),
    Phase(4 << 30, 1 << 17, 0.3, grows=True),
    Phase(256 << 20, 1 << 14, 1.05, grows=True),
    Phase(512 << 20, 1 << 16, 0.3, grows=True, borrows=True),
)
STEPS = {"scatter": 3000, "circular": 100}
"""For each thread in a phase. On a circular heap that is full, every NULL takes two laps."""
_STEPS_ON_A_LOAN = 100
"""Atomics are far slower in the host's memory."""


@register_jitable
def size_of(r, scale, page_size):
    """Mostly up to `scale` bytes; one in 64 up to a page; one in 512 up to four pages."""
    limit = scale + (r % 64 == 0) * page_size + (r % 512 == 0) * 3 * page_size
    return 16 + (r >> 9) % limit // 8 * 8


@register_jitable
def _next_stamp(k, words):
    """Every word of the first 128 bytes, then one every 4 KiB, and the last."""
    following = k + 1 if k < 15 else (k | 511) + 1
    return words - 1 if k < words - 1 < following else following


@register_jitable
def _stamp(p, nbytes, tag):
    block = ga.heap_view(p, nbytes // 8, np.int64)
    block[0], k = tag << 24 | nbytes, 1
    while k < block.size:
        block[k], k = tag ^ p + k, _next_stamp(k, block.size)


@register_jitable
def _check_and_free(h, p, expected_tag):
    """Returns 1 for a bad stamp. The scribble must not reach the block's next owner."""
    first = ga.heap_view(p, 1, np.int64)[0]
    tag, nbytes = first >> 24, first & 0xFF_FFFF
    if not 16 <= nbytes <= ga.heap_block_size(h, p) or (expected_tag >= 0 and tag != expected_tag):
        return 1
    block, bad, k = ga.heap_view(p, nbytes // 8, np.int64), 0, 1
    while k < block.size:
        bad |= block[k] != tag ^ p + k
        block[k], k = -1, _next_stamp(k, block.size)
    block[0] = -1
    ga.heap_free(h, p)
    return bad


def _work(i, h, table, slots, counters, seed, steps, scale, page_size):
    granted = freed = null = bad = own = own_tag = 0
    warp_seed = mix(seed + i // 32)
    for step in range(steps - mix(seed + i) % (1 + steps // 8)):
        mood, r = mix(warp_seed + step), mix(mix(seed - i) + step)
        old, old_tag = 0, -1
        if mood % 8 != 0 or r % 3 == 0:  # now and then most of a warp sits a step out
            nbytes = size_of(mix(mood) if mood % 4 == 1 else r, scale, page_size)
            p = ga.heap_malloc_aligned(h, nbytes, 16 if mood % 16 != 2 else 128)
            granted, null = granted + (p != 0), null + (p == 0)
            if p != 0:
                _stamp(p, nbytes, r)
            if mix(r) % 4 == 0:  # kept by this thread, with no fence but the allocator's own
                old, old_tag, own, own_tag = own, own_tag, p, r
            else:
                old = exchange_acq_rel(table + 8 * (mix(r + 1) % slots), p)
        if old != 0:
            bad, freed = bad + _check_and_free(h, old, old_tag), freed + 1
    if own != 0:
        bad, freed = bad + _check_and_free(h, own, own_tag), freed + 1
    counts = np.int64(granted), np.int64(freed), np.int64(null), np.int64(bad)
    for k in range(len(counts)):
        fetch_add_relaxed(counters + 8 * k, counts[k])


def _empty_table(i, h, table, counters):
    p = exchange_acq_rel(table + 8 * i, 0)
    if p != 0:
        fetch_add_relaxed(counters + 8, 1)
        fetch_add_relaxed(counters + 24, _check_and_free(h, p, -1))


def _audit(h, table):
    """At rest, the table's blocks are apart, and are all that the heap holds."""
    h.check(exhaustion=False)
    h.verify()
    addresses = to_host(table)
    addresses = np.sort(addresses[addresses != 0])
    sizes, now = block_size(h, addresses), h.occupancy()
    assert sizes.all() and (np.diff(addresses) >= sizes[:-1]).all(), "live blocks overlap"
    assert (now.live_blocks, now.used_bytes) == (sizes.size, sizes.sum()), "memory was lost"
    return now.used_bytes / h.size


@contextlib.contextmanager
def _resizing(h, borrows):
    """Grow and trim the heap from another thread. `h.trim()` would wait for the kernels."""
    is_over = threading.Event()

    def resize():
        while not is_over.wait(0.005):
            with h._lock, h._engine.access(stream) as memory:
                with (
                    contextlib.suppress(ga.HeapExhaustedError)
                    if borrows
                    else contextlib.nullcontext()
                ):
                    h._engine.growing.grow(memory, min(h.size + h.max_size // 8, h.max_size))
                h._engine.growing.trim(memory)

    stream = cuda.stream() if h.backend == "cuda" else None
    with ThreadPoolExecutor(1) as pool:
        resized = pool.submit(resize)
        try:
            yield
        finally:
            is_over.set()
        resized.result()


def run_phase(phase, backend, threads, steps, seed, **options):
    """Returns the counters, and the share of the heap that was in use at the end."""
    scale = int(np.random.default_rng(seed).choice([64, 512, 2048]))
    mean = size_of(mix(np.arange(1 << 16)), scale, phase.page_size).mean()
    blocks = int(phase.pressure * phase.heap_bytes / mean)
    threads = min(threads, blocks // (2 * STREAMS))  # each keeps a block of its own
    slots = blocks - threads * STREAMS
    table, counters = (to_backend(np.zeros(n, np.int64), backend) for n in (slots, len(COUNTERS)))
    streams = [{"stream": cuda.stream()} if backend == "cuda" else {} for _ in range(STREAMS)]
    sizes = {"size": 1 << 20, "max_size": phase.heap_bytes}
    options |= sizes if phase.grows else {"size": phase.heap_bytes}
    with ga.heap.init(backend=backend, page_size=phase.page_size, **options) as h:
        new = h.occupancy()

        def launch_all(first_seed, steps):
            with _resizing(h, phase.borrows) if phase.grows else contextlib.nullcontext():
                for k, stream in enumerate(streams):
                    stream_seed = int(mix(first_seed * STREAMS + k))
                    arguments = address_of(table), slots, address_of(counters), stream_seed
                    work = for_each(_work, backend)
                    work(threads, h, *arguments, steps, scale, h.page_size, **stream)
                wait(backend)

        if phase.borrows:
            with full_card(h):
                launch_all(~seed, min(steps, _STEPS_ON_A_LOAN))
            assert borrowed(h), "nothing was borrowed"
            repay_at_the_next_call(h)
            h.check(exhaustion=False)
            assert not borrowed(h), "the loan was not repaid"
        launch_all(seed, steps)
        share = _audit(h, table)
        for_each(_empty_table, backend)(slots, h, address_of(table), address_of(counters))
        h.check(exhaustion=False)
        h.verify()
        counted = dict(zip(COUNTERS, to_host(counters).tolist(), strict=True))
        assert counted["bad stamps"] == 0, counted
        assert counted["granted"] == counted["freed"], counted
        assert counted["null"] == h.occupancy().failed_allocations, counted
        h.trim()
        assert h.size == new.size
        h.free(h.malloc(new.largest_free_block))
    return counted, share


def main():
    parser = argparse.ArgumentParser("python -m tests.stress", description=__doc__)
    parser.add_argument("--operations", type=float, default=1e10, help="blocks granted and freed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--strategy", choices=STEPS, default="scatter")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*(Grid size|borrowed)")
    strategy = arguments.strategy
    totals, began = collections.Counter(), time.monotonic()
    progress = bar(None, "operations", total=arguments.operations, unit_scale=True)
    phases = [phase for phase in PHASES if strategy == "scatter" or not phase.grows]
    for seed, phase in enumerate(itertools.cycle(phases), arguments.seed):
        faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
        counted, share = run_phase(phase, "cuda", 1 << 16, STEPS[strategy], seed, strategy=strategy)
        totals.update(counted)
        seconds = time.monotonic() - began
        progress.write(
            f"{seconds:5.0f} s {phase.heap_bytes >> 20:5} MiB, {share:4.0%} used {counted}"
        )
        progress.update(min(counted["granted"] + counted["freed"], progress.total - progress.n))
        if totals["granted"] + totals["freed"] >= arguments.operations:
            break
    progress.close()
    print(cuda.get_current_device().name, *(f"{n:,} {name};" for name, n in totals.items()))


if __name__ == "__main__":
    main()
