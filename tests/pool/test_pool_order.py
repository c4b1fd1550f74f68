"""The pool's bookkeeping against a model of streams, which needs no GPU."""

import random

import pytest

from gpualloc._pool.arena import Arena
from gpualloc._pool.lease import ANY_STREAM, Lease
from gpualloc._pool.reserves import Pieces, Span

UNIT, CARD = 512, 96


class Card:
    """Memory in units, and the work in flight on each: {unit: (stream, when it was dropped)}."""

    name, granule, addresses = "a model", 4 * UNIT, range(64 * UNIT, (64 + 8 * CARD) * UNIT)

    def __init__(self):
        self.piece_of, self.busy, self.now, self.marked_at, self.waits = {}, {}, 0, 0, 0
        self.leases = {}

    def available(self):
        return (CARD - len(self.piece_of)) * UNIT

    def map(self, address, nbytes):
        if nbytes > self.available() or any(u in self.piece_of for u in units(address, nbytes)):
            return False
        self.piece_of |= dict.fromkeys(units(address, nbytes), address)
        return True

    def reserve(self, nbytes):
        return next((start for start in self.addresses[::UNIT] if self.map(start, nbytes)), 0)

    def release(self, address, nbytes):
        for unit in units(address, nbytes):
            assert self.piece_of.pop(unit) == address and unit not in self.busy

    def mark(self):
        self.marked_at = self.now

    def has_passed_mark(self):
        return all(when > self.marked_at for _, when in self.busy.values())

    def finish_until(self, moment):
        self.busy = {unit: work for unit, work in self.busy.items() if work[1] > moment}

    def wait(self, everything=False):
        self.busy, self.waits = {}, self.waits + 1

    wait_if_alive = wait

    def take(self, arena, nbytes, stream):
        """The address of a new block, or 0."""
        if not arena.lend(lease := Lease(), nbytes, stream):
            return 0
        self.leases[lease.address] = lease
        return lease.address

    def drop(self, arena, block):
        self.now += 1
        self.busy |= dict.fromkeys(units(block[2], block[0]), (block[1], self.now))
        self.leases.pop(block[2]).share_with(block[1])


def units(address, nbytes):
    return range(address // UNIT, (address + nbytes) // UNIT)


def new_arena(kind):
    card = Card()
    arena = Arena((Span if kind == "span" else Pieces)(card), card)
    if kind == "fixed":
        arena.fix_size(CARD * UNIT)
    return card, arena


def longest_gap(live):
    taken = {unit for nbytes, _, address in live for unit in units(address, nbytes)}
    marks = "".join(" x"[unit not in taken] for unit in range(64, 64 + CARD))
    return max(map(len, marks.split()), default=0) * UNIT


@pytest.mark.parametrize("kind", ["span", "pieces", "fixed"])
@pytest.mark.parametrize("seed", range(8))
def test_no_block_is_reused_while_another_stream_works_on_it(kind, seed):
    (card, arena), rng, live, reuses = new_arena(kind), random.Random(seed), [], 0
    for _ in range(3000):
        choice = rng.random()
        if choice < 0.42 and live:
            nbytes, stream, address = live.pop(rng.randrange(len(live)))
            card.drop(arena, (nbytes, ANY_STREAM if rng.random() < 0.2 else stream, address))
        elif choice < 0.53:
            card.finish_until(card.now - rng.randrange(4))
        elif choice < 0.54:
            arena.trim()
        elif choice < 0.55:
            arena.rebuild()
        else:
            nbytes, stream = (
                UNIT * rng.choice([1, 1, 2, 3, 7, 20]),
                rng.choice([ANY_STREAM, 0, 1, 2]),
            )
            block = nbytes, stream, card.take(arena, nbytes, stream)
            if not block[2]:
                assert kind != "fixed" or longest_gap(live) < nbytes  # it merged and waited first
                continue
            own = units(block[2], nbytes)
            assert not any(unit in own for other in live for unit in units(other[2], other[0]))
            assert len({card.piece_of[unit] for unit in own}) == 1 or kind == "span"
            workers = {card.busy[unit][0] for unit in own if unit in card.busy}
            assert workers <= {stream} - {ANY_STREAM}
            reuses += bool(workers)
            live.append(block)
    assert reuses > 50
    for block in live:
        card.drop(arena, block)
    arena.trim()
    assert (arena.live_blocks, arena.used_bytes) == (0, 0)
    assert arena.largest_free_block() == arena.reserve.nbytes == (kind == "fixed") * CARD * UNIT


@pytest.mark.parametrize("kind", ["span", "pieces", "fixed"])
def test_streams_that_have_room_never_wait(kind):
    card, arena = new_arena(kind)
    for turn in range(200):
        nbytes, stream = UNIT * (1 + turn % 7), turn % 3
        card.drop(arena, (nbytes, stream, card.take(arena, nbytes, stream)))
    assert card.waits == 0


def test_what_a_finished_stream_dropped_serves_another_without_a_wait():
    card, arena = new_arena("span")
    first = card.take(arena, 8 * UNIT, 1)
    card.drop(arena, (8 * UNIT, 1, first))
    assert card.take(arena, 8 * UNIT, 2) != first
    card.finish_until(card.now)
    assert (card.take(arena, 8 * UNIT, 2), card.waits) == (first, 0)


def test_a_host_that_runs_ahead_waits_rather_than_take_the_whole_card(monkeypatch):
    monkeypatch.setattr("gpualloc._pool.arena._SPARE_BYTES", 0)
    card, arena = new_arena("span")
    for _ in range(60):
        card.drop(arena, (4 * UNIT, ANY_STREAM, card.take(arena, 4 * UNIT, ANY_STREAM)))
    assert arena.reserve.peak_bytes == 6 * 4 * UNIT and card.waits < 10
