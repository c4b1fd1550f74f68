"""Faults to seed into a private copy of the source: (module, its text, the faulty text).

Each is listed with a scenario that shows it.
"""

PAGES, SLOTS, RUNS = "_scatter.pages", "_scatter.slots", "_scatter.runs"
HINTS, SEARCH, ALLOCATOR = "_scatter.hints", "_scatter.search", "_scatter.allocator"
SPANS = "_scatter.spans"

FAULTS = {
    "a failed reservation is not undone": [
        "last-slot",
        (PAGES, "if granted < wanted:", "if False:"),
    ],
    "a plain store opens a page": [
        "open-one-page",
        (
            PAGES,
            "seen = cas_acquire(address, state, blank + count * ONE_RESERVATION)",
            "seen = state; store_relaxed(address, blank + count * ONE_RESERVATION)",
        ),
    ],
    "the load is trusted, not the add's result": [
        "page-changes-class",
        (
            PAGES,
            "        if (class_in(state) == size_class) & (count_in(state) < capacity):",
            "        if count_in(state) < capacity:",
        ),
    ],
    "an emptied page is not announced": [
        "two-last-frees",
        (PAGES, "(joined == FREE) | (count", "(count"),
    ],
    "a page with new room is not announced": [
        "last-free-first-malloc",
        (PAGES, " | (count_in(before) >= capacity_in(before))", ""),
    ],
    "no second look after a hint is cleared": [
        "last-free-other-class",
        (PAGES, "if (due != stale) & (stale != FREE):", "if True:"),
    ],
    "a hint set earlier in the call is trusted": [
        "reopened-under-a-searcher",
        (PAGES, "& (stale != FREE):", "& ((stale != FREE) | (due == announce)):"),
    ],
    "FREE is cleared before ROOM is set": [
        "searchers-open-a-page",
        (
            PAGES,
            "        if announce != NO_LIST:\n",
            "        if stale == FREE:\n            _clear(h, FREE, page)\n"
            "        if announce != NO_LIST:\n",
        ),
    ],
    "the search does not look at ROOM again": [
        "two-columns",
        (SEARCH, "if scope > _ROOM_AGAIN:", "if scope > _HEAP_FREE:"),
    ],
    "a detour offers a page that has no room": [
        "detour-against-free",
        (SEARCH, "if (count == 0) | ((class_in", "if (count >= 0) | ((class_in"),
    ],
    "a guessed slot is taken untested": [
        "fill-against-free",
        (SLOTS, "return shift_right(taken, bit) & 1 == 0", "return True"),
    ],
    "frees of one slot are not deduplicated": [
        "double-free-slot",
        (
            SLOTS,
            "return shift_right(taken, bit) & 1 != 0",
            "return shift_right(taken, bit) & 1 != 0 or offset != 0",
        ),
    ],
    "a warp subtracts its lanes, not the bits it cleared": [
        "double-free-in-a-warp",
        (ALLOCATOR, " & ballot(warp, was_slot)", ""),
    ],
    "a run's length is read and then zeroed": [
        "double-free-run",
        (
            RUNS,
            "narrow(exchange_acq_rel(state_address(h, head) + RUN_LENGTH_OFFSET, 0))",
            "length_of(h, head); store_release(state_address(h, head) + RUN_LENGTH_OFFSET, 0)",
        ),
    ],
    "a blocked run is not rolled back": [
        "overlapping-runs",
        (SPANS, "elif page > first:", "elif False:"),
    ],
    "a lane keeps its stretch of a run that failed": [
        "warp-run-against-run",
        (RUNS, "if has_all and not is_whole:", "if False:"),
    ],
    "a warp's run keeps its head though it failed": [
        "warp-run-against-run",
        (RUNS, "elif lane == 0:", "elif False:"),
    ],
    "a warp's run needs only its first lane's stretch": [
        "warp-run-against-run",
        (RUNS, "ballot(warp, not has_all) == 0", "ballot(warp, not has_all) & 1 == 0"),
    ],
    "a grab counts pages that it did not get": [
        "grab-gets-too-few",
        (RUNS, "shift_left(end - head, h.page_shift)", "shift_left(length, h.page_shift)"),
    ],
    "a run's pages are given back by a store": [
        "page-becomes-a-run",
        (
            SPANS,
            "add_relaxed(state_address(h, page), -first_state if page == first else -TAIL_STATE)",
            "store_release(state_address(h, page), 0)",
        ),
    ],
    "a setter leaves no TOUCHED": ["prune-against-set", (HINTS, "bit | _TOUCHED)", "bit)")],
    "a pruner leaves KNOWN": [
        "prune-against-set",
        (HINTS, "(seen & ~KNOWN) + _ONE_VERSION", "seen + _ONE_VERSION"),
    ],
    "a pruner does not look at the word again": [
        "prune-against-set",
        (HINTS, "seen & BITS == 0 and ", ""),
    ],
    "KNOWN is restored after a prune": [
        "prune-against-mark",
        (HINTS, " & (narrow(seen >> _VERSION_SHIFT) == version)", ""),
    ],
    "a vote names all 32 lanes": [
        "two-last-frees",
        (ALLOCATOR, "ballot(warp, was_slot)", "ballot(-1, was_slot)"),
    ],
    "a lane leaves before its warp's last vote": [
        "double-free-in-a-warp",
        (
            ALLOCATOR,
            "    was_slot = slots.release(h, page, offset)\n",
            "    was_slot = slots.release(h, page, offset)\n"
            "    if not was_slot:\n        return offset == 0 and runs.free(h, page)\n",
        ),
    ],
    "a party takes more than its leader reserved": [
        "party-gets-too-few",
        (ALLOCATOR, "waiting = seat >= shuffle(", "waiting = 0 == shuffle("),
    ],
}

BLOCKING_FAULTS = {
    "a request waits for another's undo": [
        "party-gets-too-few",
        (
            PAGES,
            "    state = load_relaxed(address)\n",
            "    state = load_relaxed(address)\n"
            "    while count_in(state) > capacity_in(state) > 0:\n"
            "        state = load_relaxed(address)\n",
        ),
    ],
    "a setter relies on an earlier one to climb": [
        "two-sets-under-one-summary",
        (HINTS, "    while seen & KNOWN == 0:\n", "    while seen & (KNOWN | BITS) == 0:\n"),
    ],
}
