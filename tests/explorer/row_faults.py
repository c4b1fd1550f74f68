"""Faults to seed into a Ragged's protocols: for each, a scenario that shows it, and its edits."""

from .rows import APPENDING, EXTENDING, ROWS, SLABS, SUPPLY, WRITERS


def _in_two_steps(address, new):
    """The text of a plain load and a plain store that stand for one atomic. `old` is the load's."""
    return f"(old := load_relaxed({address}), store_relaxed({address}, {new}))[0]"


def _cas_in_two_steps(address, expected, new):
    return _in_two_steps(address, f"{new} if old == {expected} else old")


_APPENDS = {
    "a place is taken by a load and a store": [
        "row-last-place",
        (
            APPENDING,
            "fetch_add_consume(address, count_bits(party))",
            _in_two_steps("address", "old + count_bits(party)"),
        ),
    ],
    "a plain store makes a chunk the tip": [
        "row-next-chunk",
        (APPENDING, "cas_release(address, old, fresh)", "old; store_release(address, fresh)"),
    ],
    "a chunk is pushed over a rival's": [
        "row-first-chunk",
        (APPENDING, "& _same_chunk(seen, old)", ""),
        (APPENDING, "& (count_in(seen, itemsize) == count_in(old, itemsize))", ""),
    ],
    "the loser keeps its block": [
        "row-first-chunk",
        (APPENDING, "give_back(h, table, rows, row, fresh)", "pass"),
    ],
    "the loser keeps a chunk that it cut": [
        "row-next-chunk-of-a-slab",
        (APPENDING, "slabs.put_back(h.origin, table, rows, row, fresh)", "pass"),
    ],
    "a chunk's start counts those who wait": [
        "row-next-chunk",
        (APPENDING, "count = count_in(tip, itemsize)", "count = tip & COUNT_MASK"),
    ],
    "a chunk's start is read from the table, which lags": [
        "row-pusher-is-overtaken",
        (
            APPENDING,
            "chains.base_under(h.origin, table, rows, row, tip)",
            "chains.base_under(h.origin, table, rows, row, 0)",
        ),
    ],
    "the base grows by a load and a store": [
        "row-pusher-is-overtaken",
        (APPENDING, "add_relaxed(base, growth)", _in_two_steps("base", "old + growth")),
    ],
    "a count is set back to zero": [
        "row-starves",
        (APPENDING, " | capacity(code_in(tip), itemsize)", ""),
    ],
    "a chunk is pushed before its header is written": [
        "row-pusher-is-overtaken",
        (APPENDING, "if size > chunks.FIRST_SIZE:", "if False:"),
        (
            APPENDING,
            "fresh + wanted, count):\n        return fresh\n    slabs",
            "fresh + wanted, count):\n"
            "        chains.write_header(h.origin, fresh, previous, start)\n"
            "        return fresh\n    slabs",
        ),
    ],
    "a push does not set HAS_BLOCKS": [
        "row-chunks-outgrow-slabs",
        (APPENDING, "if is_block(fresh):", "if False:"),
    ],
    "a dropped item is not counted": [
        "row-starves",
        (SUPPLY, "address, count * count_bits(party))", "address, 0)"),
    ],
}

_CLAIM = "fetch_or_acquire(_cursor(table, shard) + _SLAB_COUNT, _CLAIMED)"
_SET_BACK = "fetch_or_relaxed(cursor, _LOW_MASK)"
_SLABS = {
    "a cursor moves by a load and a store": [
        "row-two-cuts",
        (
            SLABS,
            "fetch_add_consume(cursor, wide_product(_units(size), _ONE_UNIT))",
            _in_two_steps("cursor", "old + _units(size) * _ONE_UNIT"),
        ),
    ],
    "a chunk passes its slab's end": [
        "row-cut-passes-the-end",
        (SLABS, "return _units_left(word) >= _units(size)", "return _units_left(word) > 0"),
    ],
    "a shard is not claimed": [
        "row-first-slab",
        (SLABS, _CLAIM, "load_acquire(_cursor(table, shard) + _SLAB_COUNT)"),
    ],
    "a shard is claimed by a load and a store": [
        "row-first-slab",
        (SLABS, _CLAIM, _in_two_steps("_cursor(table, shard) + _SLAB_COUNT", "old | _CLAIMED")),
    ],
    "no second look after a claim": [
        "row-first-slab",
        (SLABS, "elif _is_spent(_cursor(table, shard)):", "elif True:"),
    ],
    "a needless claim is kept": [
        "row-first-slab",
        (SLABS, "store_release(_cursor(table, shard) + _SLAB_COUNT, count)", "pass"),
    ],
    "a slab's first chunk stays on the cursor": [
        "row-first-slab",
        (SLABS, " + wide_product(_units(size), _ONE_UNIT)", ""),
    ],
    "a shard takes a slab after its last": [
        "row-after-the-last-slab",
        (SLABS, "count < _SLABS_IN_A_SHARD", "count <= _SLABS_IN_A_SHARD"),
    ],
    "a failed slab does not start the reusing": [
        "row-no-room-for-a-slab",
        (SUPPLY, "if link == 0:", "if False:"),
    ],
    "a Ragged that is reusing takes slabs": [
        "row-reusing-takes-no-slab",
        (SUPPLY, "if _is_reusing(table):", "if False:"),
    ],
    "a Ragged that is reusing cuts from its shards": [
        "row-reusing-takes-no-slab",
        (SUPPLY, "FREE_LISTS if _is_reusing(table) else ", ""),
    ],
    "a slab is taken to be as large as was asked": [
        "row-fewer-pages-than-asked",
        (
            SUPPLY,
            "claim, slab, nbytes, size",
            "claim, slab, _slab_bytes(h, rows, claim), size",
        ),
    ],
    "a cursor is never set back": ["row-cursor-near-wrapping", (SLABS, _SET_BACK, "pass")],
    "a cursor is set back by an add": [
        "row-cursor-set-back",
        (SLABS, _SET_BACK, "fetch_add_relaxed(cursor, _MOST_OWED)"),
    ],
    "a chunk is scraped that cannot follow another": [
        "row-scrape-nothing-too-small",
        (SUPPLY, "range(least, ", "range(1, "),
    ],
}

_GIVING_UP = {
    "a free list does not count its changes": [
        "row-free-list-aba",
        (SLABS, "head + 1 &", "head &"),
    ],
    "a chunk is reused by a load and a store": [
        "row-two-reuse",
        (
            SLABS,
            "cas_acq_rel(address, head, _changed(head, after))",
            _cas_in_two_steps("address", "head", "_changed(head, after)"),
        ),
    ],
    "a chunk is put back by a load and a store": [
        "row-two-put-back",
        (
            SLABS,
            "cas_acq_rel(address, head, _changed(head, link))",
            _cas_in_two_steps("address", "head", "_changed(head, link)"),
        ),
    ],
    "a header is read after its chunk is given up": [
        "row-blocks-change-rows",
        (
            ROWS,
            "give_up(h, table, rows, row, old)",
            "give_up(h, table, rows, row, old); link = chains.read_header(h.origin, old)[1]",
        ),
    ],
    "pop gives up the chunk of the item that it returns": [
        "row-pop-against-append",
        (
            ROWS,
            "store_release(tip_address(table, row), link | last - base)",
            "store_release(tip_address(table, row), link | last - base)\n"
            "    if last == start != 0:\n"
            "        store(address, 0); store(tip_address(table, row), previous | start)\n"
            "        give_up(h, table, rows, row, link)",
        ),
    ],
    "pop forgets HAS_BLOCKS": [
        "row-append-after-pop",
        (ROWS, "load(address) & HAS_BLOCKS | base", "base"),
    ],
    "store does not set HAS_BLOCKS": [
        "row-store-against-append",
        (ROWS, "length | HAS_BLOCKS", "length"),
    ],
}

_TIP = "chunks.tip_address(table, row)"
_WRITERS = {
    "OPEN is set by a load and a store": [
        "row-writers-for-an-empty-row",
        (WRITERS, f"fetch_or_relaxed({_TIP}, OPEN)", _in_two_steps(_TIP, "old | OPEN")),
    ],
    "a row is released before its writer has finished": [
        "row-writers-for-one-row",
        (
            WRITERS,
            "    if w.link & OPEN:\n",
            "    if w.link & OPEN:\n"
            "        n = capacity(code_in(w.link), itemsize) - w.left\n"
            "        store(chunks.base_address(table, rows, w.row), w.end - w.left - n)\n"
            "        store_release(chunks.tip_address(table, w.row), link_in(w.link) | n)\n",
        ),
        (
            WRITERS,
            "store_release(chunks.tip_address(table, w.row), link_in(w.link) | count",
            "(count",
        ),
    ],
    "an append goes into an open row": [
        "row-append-as-a-writer-closes",
        (APPENDING, "if tip & OPEN == 0:", "if tip != _DROPPED:"),
    ],
    "a resumed writer stores a whole granule": [
        "row-writers-resume",
        (WRITERS, "limit & GRANULE - 1 != 0", "False"),
    ],
    "a writer trusts a base that lags": [
        "row-writer-opens-as-a-chunk-is-pushed",
        (WRITERS, " and is_settled(h.origin, table, rows, row, tip)", ""),
    ],
    "pop does not take its row": [
        "row-two-pops",
        (ROWS, "fetch_or_relaxed(tip_address(table, row), OPEN)", "load(tip_address(table, row))"),
    ],
    "a writer does not set HAS_BLOCKS": [
        "row-writers-outgrow-slabs",
        (WRITERS, "end |= HAS_BLOCKS", "end |= 0"),
    ],
    "an open writer's block is not entered in the table": [
        "row-writer-never-closed",
        (WRITERS, "if is_block(link):", "if False:"),
    ],
    "a warp's lanes share one first chunk": [
        "row-warp-cuts-first-chunks",
        (WRITERS, "count_bits(warp & lanes_below())", "0"),
    ],
    "a warp's first chunks are too few": [
        "row-warp-cuts-first-chunks",
        (WRITERS, "(rows, row), size + _WARP_SHIFT)", "(rows, row), size)"),
    ],
    "first chunks are cut though a lane's row is not empty": [
        "row-warp-with-a-used-row",
        (WRITERS, "(tip == 0) & (home", "(home"),
    ],
}

_EXTENDS = {
    "room is taken by a load and a store": [
        "row-extends-share-a-chunk",
        (
            EXTENDING,
            "cas_acquire(address, tip, tip + count)",
            _cas_in_two_steps("address", "tip", "tip + count"),
        ),
    ],
    "a push misses an item that came meanwhile": [
        "row-extend-against-append",
        (APPENDING, "& (count_in(seen, itemsize) == count_in(old, itemsize))", ""),
    ],
    "an extend that loses keeps its block": [
        "row-extends-of-an-empty-row",
        (EXTENDING, "try_free(h, block)", "pass"),
    ],
    "a party's lanes share their room": [
        "row-party-extends",
        (EXTENDING, "room + before * itemsize", "room"),
    ],
    "an extend goes into an open row": [
        "row-extend-an-open-row",
        (EXTENDING, "if tip & chunks.OPEN:", "if False:"),
    ],
}
ROW_FAULTS = _APPENDS | _SLABS | _GIVING_UP | _WRITERS | _EXTENDS

BLOCKING_ROW_FAULTS = {
    "nobody helps to bring a chunk": [
        "row-next-chunk",
        (APPENDING, "polls - (polls > 0)", "polls"),
    ],
    "a claimed shard is awaited for ever": ["row-first-slab", (SLABS, "_ATTEMPTS", 1 << 30)],
}
