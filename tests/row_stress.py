"""Stress rows with stamped items: python -m tests.row_stress

Two Ragged objects share a heap, and kernels on several streams change both at once. Each has rows
that one thread fills, shortens and clears, and rows that all threads add to. An item says where it
belongs, so a chunk that was handed out twice shows as a wrong item.
"""

import argparse
import collections
import faulthandler
import itertools
import time
import warnings
from typing import NamedTuple

import numpy as np
from numba import cuda
from numba.extending import register_jitable

import gpualloc as ga
from benchmarks.allocators import address_of
from benchmarks.launch import for_each, to_backend, to_host, wait
from benchmarks.requests import mix
from gpualloc._primitives.atomics import fetch_add_relaxed
from tests.stress import SECONDS_TO_HANG

COUNTERS = ("taken", "dropped", "wrong rows")
SHARED_ROWS, LONGEST_GROUP = 61, 7
"""The first rows are shared. A *group* is the items of one `append` or `extend` to such a row."""
STREAMS_EACH = 2


class Phase(NamedTuple):
    heap_bytes: int
    rows: int
    rounds: int
    """The first only adds items, so its chunks are cut from slabs. Later ones reuse chunks."""


PHASES = (
    Phase(4 << 30, 1 << 20, 2),
    Phase(96 << 20, 1 << 18, 6),
    Phase(1 << 30, 1 << 17, 10),
    Phase(8 << 20, 1 << 14, 10),
)


@register_jitable
def stamp(row, k):
    """Item k of a row that one thread owns."""
    return np.int64(mix(mix(row) + k))


def group_table():
    """For each shared row, the items from which a group is the last few. They count down to 0."""
    rows, left = np.ogrid[:SHARED_ROWS, LONGEST_GROUP - 1 : -1 : -1]
    return (rows + 1) * LONGEST_GROUP + left


@register_jitable
def _change_own_row(r, row, length, random, may_remove):
    """Returns the new length, the items that were dropped, and whether a wrong item was popped."""
    choice, count = random % 16, (random >> 4) % (8 if random >> 16 & 7 else 200)
    dropped, is_wrong = 0, False
    if choice < 8:
        w = r.writer(row)
        for _ in range(count):
            dropped += not w.append(stamp(row, length + len(w)))
        length += len(w)
        w.close()
    elif choice < 12:
        for _ in range(count):
            is_taken = r.append(row, stamp(row, length))
            length, dropped = length + is_taken, dropped + (not is_taken)
    elif may_remove and choice < 14:
        for _ in range(min(count, length)):
            length -= 1
            is_wrong |= r.pop(row) != stamp(row, length)
    elif may_remove:
        r.clear_row(row)
        length = 0
    return length, dropped, is_wrong


def _work(i, r, lengths, groups, counters, stream, seed, may_remove):
    row, taken, dropped, wrong = SHARED_ROWS + STREAMS_EACH * i + stream, 0, 0, 0
    length = lengths[row]
    for step in range(4):
        random = np.int64(mix(mix(seed + row) + step))
        now, lost, is_wrong = _change_own_row(r, row, length, random, may_remove)
        taken, dropped, wrong = taken + max(now - length, 0), dropped + lost, wrong | is_wrong
        length = now
        if mix(int(random)) % 16 == 0:
            shared = np.int64(mix(seed + (i >> 5 if step % 2 else i))) % SHARED_ROWS
            count = 1 + random % LONGEST_GROUP if random >> 20 & 7 == 0 else 1
            group = groups[shared, LONGEST_GROUP - count :]
            if r.append(shared, group[0]) if count == 1 else r.extend(shared, group):
                fetch_add_relaxed(counters + 8 * (len(COUNTERS) + int(shared)), count)
                taken += count
            else:
                dropped += count
    lengths[row] = length
    totals = np.int64(taken), np.int64(dropped), np.int64(wrong)
    for k in range(len(totals)):
        total = totals[k]
        if total != 0:
            fetch_add_relaxed(counters + 8 * k, total)


def count_wrong_row(i, r, lengths, counters):
    row, k, is_wrong = SHARED_ROWS + i, 0, False
    for item in r.row(row):
        is_wrong, k = is_wrong or item != stamp(row, k), k + 1
    if is_wrong or k != lengths[row]:
        fetch_add_relaxed(counters + 16, 1)


def check_shared_rows(offsets, values, expected_lengths):
    assert np.array_equal(np.diff(offsets), expected_lengths), "a shared row has a wrong length"
    row, left = np.divmod(values, LONGEST_GROUP)
    assert np.array_equal(row - 1, np.repeat(np.arange(SHARED_ROWS), expected_lengths))
    assert (np.r_[values[1:], 0] == values - 1)[left != 0].all(), "a group is torn apart"


class _Subject:
    """A Ragged, and what it should hold."""

    def __init__(self, h, rows):
        self.backend, self.own_rows = h.backend, rows
        self.r = ga.Ragged(h, SHARED_ROWS + rows, np.int64)
        self.lengths, self.counters = (
            to_backend(np.zeros(n, np.int64), h.backend)
            for n in (len(self.r), len(COUNTERS) + SHARED_ROWS)
        )
        self.groups = to_backend(group_table(), h.backend)
        self.streams = [
            {"stream": cuda.stream()} if h.backend == "cuda" else {} for _ in range(STREAMS_EACH)
        ]

    def start(self, seed, may_remove):
        arguments = self.r, self.lengths, self.groups, address_of(self.counters)
        for k, stream in enumerate(self.streams):
            threads = self.own_rows // STREAMS_EACH
            for_each(_work, self.backend)(threads, *arguments, k, seed, may_remove, **stream)

    def audit(self):
        arguments = self.r, self.lengths, address_of(self.counters)
        for_each(count_wrong_row, self.backend)(self.own_rows, *arguments)
        offsets, values = self.r.to_csr(partial=True)
        offsets, counters = to_host(offsets), to_host(self.counters)
        counted = dict(zip(COUNTERS, counters.tolist(), strict=False))
        assert counted["wrong rows"] == 0, counted
        assert counted["dropped"] == self.r.dropped(), counted
        assert np.array_equal(np.diff(offsets)[SHARED_ROWS:], to_host(self.lengths)[SHARED_ROWS:])
        shared = to_host(values[: offsets[SHARED_ROWS]])
        check_shared_rows(offsets[: SHARED_ROWS + 1], shared, counters[len(COUNTERS) :])
        return counted


def run_phase(phase, backend, seed, **options):
    """Returns the counters."""
    totals = collections.Counter()
    with ga.heap.init(phase.heap_bytes, backend=backend, **options) as h:
        subjects = [_Subject(h, phase.rows) for _ in range(2)]
        for turn in range(phase.rounds):
            wait(backend)
            for k, subject in enumerate(subjects):
                subject.start(int(mix(mix(seed) + 2 * turn + k)), may_remove=turn > 0)
            h.check(exhaustion=False)
            found = [subject.audit() for subject in subjects]
        for subject, counted in zip(subjects, found, strict=True):
            totals.update(counted)
            subject.r.free()
        h.check(exhaustion=False)
        h.verify()
        assert h.occupancy().live_blocks == 0, "memory was lost"
    return totals


def main():
    parser = argparse.ArgumentParser("python -m tests.row_stress", description=__doc__)
    parser.add_argument("--items", type=float, default=1e10, help="items taken or dropped")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*Grid size")
    totals, began = collections.Counter(), time.monotonic()
    for seed, phase in enumerate(itertools.cycle(PHASES), arguments.seed):
        faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
        totals.update(run_phase(phase, "cuda", seed))
        print(f"{time.monotonic() - began:5.0f} s", *(f"{n:,} {k};" for k, n in totals.items()))
        if totals["taken"] + totals["dropped"] >= arguments.items:
            break
    print(cuda.get_current_device().name)


if __name__ == "__main__":
    main()
