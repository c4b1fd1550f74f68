"""The races on a Ragged that are explored.

Items take 16 bytes unless a scenario says otherwise. A row's first chunk then holds two, and its
second seven. A slab is eight units: a first chunk takes one of them, and a second chunk four.
"""

import random

from .rows import (
    BUSY,
    CHUNKS,
    DROPPED,
    NO_SLABS,
    ONE_SHARD,
    SLABS,
    SUPPLY,
    TABLE_SLOT,
    TWO_SHARDS,
    WRITERS,
    RowScenario,
)
from .scenarios import apart, give, take, together
from .world import HALF, PAGE


def _calls(name):
    return lambda *rows: tuple((name, row) for row in rows)


append, pop, clear, open_writer = map(_calls, ("append", "pop", "clear", "open"))
CLOSE = (("close", None),)


def put(count):
    return (("put", None),) * count


def write(row, count):
    return open_writer(row) + put(count) + CLOSE


def extend(row, count):
    return (("extend", (row, count)),)


def store(row, count):
    return (("store", (row, count)),)


def cut(units):
    """Use up so many units of the first shard's slabs, on rows that no race has."""
    return append(*range(30, 30 - units, -1))


def full_heap(spare=0, size=TABLE_SLOT):
    """Leave room for so many chunks of up to `size` bytes, but not for a slab.

    Block 1 is a slot of that size, which a thread can give back.
    """
    return (*take(size, 1 + spare), ("fill_heap", None), *give(*range(2, 2 + spare)))


def whole_warp(*programs):
    return (dict(enumerate(programs)),)


def race(name, setup, warps, preemptions=None, pages=6, **options):
    return RowScenario(f"row-{name}", pages, setup, warps, preemptions, **options)


def tight(name, setup, warps, preemptions=None, pages=2, **options):
    return race(name, setup, warps, preemptions, pages, refusal=DROPPED, **options)


_IN_THE_HEAP = {"rows": NO_SLABS, "heap_steps": True}
_FULL = append(0, 0)
_APPENDS = [
    race("last-place", append(0), apart(append(0), append(0)), **_IN_THE_HEAP),
    race("first-chunk", (), apart(append(0), append(0)), 1, **_IN_THE_HEAP),
    race("first-block", (), apart(append(0), append(0)), rows=NO_SLABS),
    race("next-chunk", _FULL, apart(append(0, 0), append(0)), 2, **_IN_THE_HEAP),
    race("three-threads", _FULL, apart(*[append(0)] * 3), 1, **_IN_THE_HEAP),
    race(
        "party-spans-chunks",
        append(0),
        together(append(0), append(0)) + apart(append(0)),
        1,
        **_IN_THE_HEAP,
    ),
    race("for-each-lane", (), together(append(0), append(1)) + apart(append(1)), 1, rows=NO_SLABS),
    race("lanes-in-the-heap", (), together(append(0), append(1)), 1, **_IN_THE_HEAP),
    tight("starves", full_heap(1) + _FULL, apart(append(0, 0), append(0)), 2, rows=NO_SLABS),
    tight("one-chunk-left", full_heap(1), apart(append(0), append(0)), 1, **_IN_THE_HEAP),
    tight(
        "memory-returns", full_heap(), apart(append(0, 0), give(1) + append(0)), 1, **_IN_THE_HEAP
    ),
    tight(
        "smaller-chunk", _FULL + full_heap(2, 64), apart(append(0), append(0)), 2, 3, rows=NO_SLABS
    ),
    race("first-chunk-of-a-slab", cut(1), apart(append(0), append(0))),
    race("next-chunk-of-a-slab", _FULL, apart(append(0), append(0))),
    race("pusher-is-overtaken", _FULL, apart(append(0), append(0) * 8), 1),
    race("chunks-outgrow-slabs", append(0) * 9, apart(append(0), append(0)), 2),
    race("party-in-a-slab", append(0), together(append(0), append(0)) + apart(append(0)), 1),
]

_OWES_LITTLE = ((SLABS, "_MOST_OWED", 1),)
_TWO_PAGES = (SLABS, "_SLAB_BYTES_A_ROW", 256), (SLABS, "_USUAL_SLAB_BYTES", 2 * PAGE)
_NEAR_WRAPPING = (1 << 26) - 2
"""Two more failed cuts of one unit, and the count of units left is the least that it can be."""
_SLABS = [
    race("two-cuts", cut(1), apart(append(0), append(1))),
    race("three-cuts", _FULL, apart(append(0), append(1), append(2)), 1),
    race("last-unit", cut(7), apart(append(0), append(1))),
    race("cut-passes-the-end", _FULL + cut(4), apart(append(0), append(1)), 2),
    race("first-slab", (), apart(append(0), append(1)), 2),
    race("first-slab-from-the-heap", (), apart(append(0), append(1)), 1, heap_steps=True),
    race("three-seek", cut(8), apart(append(0), append(1), append(2)), 1),
    race("lanes-seek", (), together(append(0), append(1)) + apart(append(2)), 1),
    race("other-shard", (), apart(append(0), append(1), append(32)), 1, rows=TWO_SHARDS),
    race("next-shard", cut(8) + append(63), apart(append(0, 1), append(2)), 2, rows=TWO_SHARDS),
    race("pages-for-a-slab", (), apart(append(0), append(1)), 2, constants=_TWO_PAGES),
    race(
        "pages-against-malloc",
        (),
        apart(write(0, 1), take(PAGE)),
        2,
        pages=4,
        heap_steps=True,
        constants=_TWO_PAGES,
    ),
    race(
        "fewer-pages-than-asked",
        take(HALF, 3) + give(1, 2),
        apart(write(0, 1), give(3)),
        pages=3,
        constants=_TWO_PAGES,
    ),
    race("last-slab", cut(16), apart(append(0), append(1)), 2),
    race("after-the-last-slab", cut(24), apart(append(0), append(1)), 2),
    tight("no-room-for-a-slab", full_heap(2), apart(append(0), append(1)), 2, pages=1),
    tight(
        "scrape-the-cursor",
        cut(7) + clear(30) + append(30) + full_heap(),
        apart(append(0), append(1)),
        2,
    ),
    tight(
        "scrape-a-larger-chunk",
        append(2, 2, 2, 3, 4, 5) + pop(2, 2) + full_heap(),
        apart(append(0), append(1)),
        2,
    ),
    tight(
        "scrape-nothing-too-small",
        _FULL + cut(7) + clear(30) + full_heap(),
        apart(append(0), append(1)),
        2,
    ),
    race("cursor-set-back", cut(8), apart(append(0), append(1)), 2, constants=_OWES_LITTLE),
    tight(
        "cursor-near-wrapping",
        (*cut(8), *full_heap(), ("owe", _NEAR_WRAPPING)),
        apart(append(0, 0), append(1)),
        1,
        constants=((SLABS, "_MOST_OWED", _NEAR_WRAPPING),),
    ),
]

_THREE_FREE = cut(3) + clear(30, 29, 28)
_GIVING_UP = [
    race("two-reuse", _THREE_FREE, apart(append(0), append(1))),
    race("last-free-chunk", cut(1) + clear(30), apart(append(0), append(1))),
    race("reusing-takes-no-slab", cut(8) + clear(30), apart(append(0), append(1))),
    race("two-put-back", append(0, 1), apart(clear(0), clear(1))),
    race("free-list-aba", _THREE_FREE, apart(append(0), append(1, 2) + clear(1)), 2),
    race("clear-against-append", append(0, 0, 0, 1, 1), apart(clear(0), append(1, 2)), 2),
    race("clear-against-writer", append(0, 0, 0), apart(clear(0), write(1, 3)), 2),
    race("pop-against-append", append(0, 0, 0, 1, 1), apart(pop(0, 0) + append(0), append(1)), 2),
    race("store-against-append", append(0, 0, 0, 1, 1), apart(store(0, 2), append(1, 2)), 2),
    race(
        "blocks-change-rows", append(0, 0, 0, 1, 1), apart(clear(0), append(1, 2)), 2, rows=NO_SLABS
    ),
    race("pop-into-a-long-extend", extend(0, 8) + append(0), apart(pop(0, 0), extend(1, 1))),
    race(
        "pop-unlinks-an-empty-chunk",
        append(0, 0, 0, 1, 1) + pop(0) + extend(0, 8) + pop(0) * 7,
        apart(pop(0, 0), append(1)),
        2,
    ),
    race("two-pops", append(0, 0), apart(pop(0), pop(0)), refusal=BUSY),
    race("append-after-store", store(0, 3) + pop(0), apart(append(0), append(0)), 2),
    race("append-after-pop", extend(0, 8) + append(0) + pop(0, 0), apart(append(0), append(0)), 2),
    tight(
        "clear-feeds-a-full-heap", cut(8) + full_heap(), apart(clear(30), append(0), append(1)), 1
    ),
]

_WARP_OF_TWO = (
    (WRITERS, "_WARP_LANES", 2),
    (WRITERS, "_MOST_EMPTY_LANES", 1),
)
_WRITERS = [
    race("two-writers", cut(1), apart(write(0, 3), write(1, 3)), 2),
    race("two-buffered-writers", (), apart(write(0, 5), write(1, 6)), 1, itemsize=8),
    race("writer-against-append", cut(7), apart(write(0, 1), append(1))),
    race(
        "writers-resume", write(0, 3) + append(1) * 8, apart(write(0, 6), write(1, 1)), itemsize=4
    ),
    race("writers-outgrow-slabs", (), apart(write(0, 3), write(1, 3)), rows=NO_SLABS),
    race("writer-after-blocks", store(0, 1) + extend(1, 8), apart(write(0, 1), write(1, 1)), 2),
    race("writer-never-closed", (), apart(open_writer(0) + put(3), write(1, 1)), rows=NO_SLABS),
    race("writers-for-an-empty-row", cut(1), apart(write(0, 1), write(0, 2)), refusal=BUSY),
    race(
        "writers-for-one-row",
        write(0, 3),
        apart(write(0, 2), write(0, 6)),
        refusal=BUSY,
        itemsize=4,
    ),
    race(
        "append-to-an-open-row", open_writer(0), apart(put(3) + CLOSE, append(0, 0)), refusal=BUSY
    ),
    race(
        "append-as-a-writer-closes",
        write(0, 3) + open_writer(0),
        apart(put(2) + CLOSE, append(0) * 3),
        refusal=BUSY,
        itemsize=8,
    ),
    race(
        "writer-opens-during-an-append",
        append(0),
        apart(write(0, 5), append(0)),
        refusal=BUSY,
        itemsize=4,
    ),
    race(
        "writer-opens-as-a-chunk-is-pushed", _FULL, apart(write(0, 1), append(0)), 2, refusal=BUSY
    ),
    race(
        "writer-opens-during-an-extend",
        append(0),
        apart(write(0, 2), extend(0, 3)),
        2,
        refusal=BUSY,
        itemsize=8,
    ),
    race(
        "extend-an-open-row",
        append(0) + open_writer(0),
        apart(put(1) + CLOSE, extend(0, 1)),
        refusal=BUSY,
    ),
    tight("writers-starve", full_heap(1), apart(write(0, 5), write(1, 1)), 1, pages=1, itemsize=8),
    tight("writer-gets-memory", full_heap(), apart(write(0, 3), give(1)), 1, pages=1),
    race(
        "warp-cuts-first-chunks",
        cut(1),
        whole_warp(write(0, 1), write(1, 2)) + apart(append(2)),
        1,
        constants=_WARP_OF_TWO,
    ),
    race(
        "warps-for-the-last-units",
        cut(5),
        whole_warp(write(0, 1), write(1, 0)) + whole_warp(write(2, 0), write(3, 1)),
        1,
        constants=_WARP_OF_TWO,
    ),
    race(
        "warp-proves-sparse",
        cut(1),
        whole_warp(write(0, 0) + write(2, 1), write(1, 0) + write(3, 0)),
        2,
        constants=_WARP_OF_TWO,
    ),
    race(
        "warp-waits-for-roomy-chunks",
        (),
        whole_warp(write(0, 4), write(1, 0)) + apart(append(2)),
        1,
        constants=(*_WARP_OF_TWO, (SUPPLY, "narrow(plenty(h) - ", "2 or narrow(")),
    ),
    race(
        "warp-with-a-used-row",
        append(1),
        whole_warp(write(0, 1), write(1, 1)),
        constants=_WARP_OF_TWO,
    ),
]

_EXTENDS = [
    race("extends-share-a-chunk", append(0) * 3, apart(extend(0, 2), extend(0, 3))),
    race("extends-for-the-last-places", append(0) * 6, apart(extend(0, 2), extend(0, 2))),
    race("extends-of-an-empty-row", (), apart(extend(0, 2), extend(0, 8))),
    race("extend-against-append", append(0), apart(extend(0, 2), append(0, 0))),
    race("long-extend-against-append", _FULL, apart(extend(0, 8), append(0, 0)), 2),
    race("extend-after-store", store(0, 2), apart(extend(0, 8) + extend(0, 1), append(0)), 2),
    race("jumps-merge", extend(0, 8) * 3, apart(extend(0, 8), append(0)), 2),
    race("party-extends", append(0), together(extend(0, 2), extend(0, 3)) + apart(append(0)), 1),
    race("extend-in-the-heap", append(0), apart(extend(0, 2), extend(0, 2)), 2, **_IN_THE_HEAP),
    tight("extends-starve", full_heap(1), apart(extend(0, 3), extend(0, 3), append(0)), 1, pages=1),
]
ROW_SCENARIOS = {s.name: s for s in _APPENDS + _SLABS + _GIVING_UP + _WRITERS + _EXTENDS}

_WHOLE_WARPS = (
    (CHUNKS, "LARGEST_SLAB_SIZE", 6),
    (SLABS, "_SLAB_BYTES_A_ROW", 64),
    (SLABS, "_USUAL_SLAB_BYTES", 2048),
    (SLABS, "_ROWS_IN_A_GROUP", 32),
)
"""Slabs of 2 KiB, which hold the first chunks of 32 lanes, and several groups of rows."""


def random_row_scenario(seed):
    """Two or three warps, on a heap with room or on one that runs out.

    Threads append to and extend a few shared rows. Each also has a row of its own while there are
    any, on which it makes every kind of call. Every fifth scenario has a whole warp of 32 lanes.
    """
    rng = random.Random(seed)
    is_tight, has_whole_warp = seed % 3 == 0, seed % 5 == 0
    rows = TWO_SHARDS if has_whole_warp else rng.choice([NO_SLABS, ONE_SHARD, TWO_SHARDS])
    unused = rng.sample(range(rows), rows)
    shared = [unused.pop() for _ in range(rng.randint(1, 2))]
    own_share = rng.choice([0, 0.5, 1])

    def call(own):
        count = rng.choice([1, 2, 3, 9])
        if own is None or rng.random() >= own_share:
            row = rng.choice(shared)
            return rng.choice([append(row), append(row, row), extend(row, count)])
        adding = [append(own) * count, write(own, count), write(own, 0), extend(own, count)]
        return rng.choice([*adding, pop(own) * count, clear(own), store(own, count)])

    def program(calls, writes_first=False):
        own = unused.pop() if unused else None
        first = write(own, rng.randint(0, 3)) if writes_first else ()
        return sum((call(own) for _ in range(calls)), first)

    warps = [{lane: program(1, writes_first=True) for lane in range(32)}] if has_whole_warp else []
    for size in rng.choices([1, 2, 5, 12], [3, 3, 3, 1], k=rng.randint(2, 3) - len(warps)):
        lanes = sorted(rng.sample(range(32), size))
        warps.append({lane: program(rng.randint(1, 4)) for lane in lanes})
    return RowScenario(
        f"row-random-{seed}",
        rng.randint(2, 4) if is_tight else 60,
        append(shared[0]),
        tuple(warps),
        rows=rows,
        itemsize=rng.choice([2, 4, 8, 12, 16, 40]),
        refusal=DROPPED if is_tight else None,
        heap_steps=seed % 2 == 0,
        constants=_WHOLE_WARPS if has_whole_warp else rng.choice([(), _OWES_LITTLE]),
    )


def named(name):
    return ROW_SCENARIOS.get(name) or random_row_scenario(int(name.removeprefix("row-random-")))
