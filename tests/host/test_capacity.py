"""Filling a heap: what `capacity` promises, and that nothing is lost on the way."""

import functools

import numba
import numpy as np
import pytest
from threads import (
    assert_like_new,
    assert_sound,
    block_size,
    exhaust,
    free,
    malloc,
    overwrite,
    paint,
    raw_bytes,
    run,
)

from benchmarks.launch import device_function
from benchmarks.space import ages_well, share_after_churn
from gpualloc import HeapExhaustedError, heap_malloc
from gpualloc._memory import source_for


def fill(h, size, extra=9):
    """Ask at once for more blocks than there is room for. Returns those that were granted."""
    addresses = malloc(h, np.full(h.capacity(size) + extra, size))
    return addresses[addresses != 0]


@pytest.fixture
def small(backend):
    """The smallest size that the back end fills a heap with quickly."""
    return 1008 if backend == "simulator" else 16


@pytest.mark.parametrize("size", [None, 1050, 2048, 2049, 4097, 70_000])
def test_an_empty_heap_grants_exactly_its_capacity_round_after_round(tiny, size, small):
    size = size or small
    expected = tiny.capacity(size)
    assert expected * size > 0.45 * tiny.size
    for _ in range(3):
        addresses = fill(tiny, size)
        assert addresses.size == expected
        assert tiny.capacity(size) == 0
        assert_sound(tiny, addresses, size)
        free(tiny, np.random.default_rng(2).permutation(addresses))
    assert tiny.occupancy().failed_allocations == 27
    assert_like_new(tiny)


@pytest.mark.parametrize("size", [None, 1500, 4096, 12_000])
def test_a_used_heap_grants_at_least_its_capacity(tiny, size, small):
    size, rng = size or small, np.random.default_rng(3)
    addresses = malloc(tiny, np.exp(rng.uniform(5, 10, tiny.size // 9000)))
    free(tiny, addresses[rng.random(addresses.size) < 0.7])
    tiny.check()
    promised = tiny.capacity(size)
    assert promised > 0
    assert_sound(tiny, malloc(tiny, np.full(promised, size)), size)


@pytest.mark.only("scatter")
def test_a_heap_of_four_pages_serves_every_size(new_heap):
    h = new_heap(4 * 262144 + 600_000, page_size=262144)
    assert h.capacity(262144) == 4
    for size, count in ((131072, 8), (262145, 2), (786432, 1), (30_000, 32), (1048577, 0)):
        addresses = fill(h, size)
        assert addresses.size == count
        free(h, addresses)
    assert_like_new(h)


def test_every_freed_block_is_regained_among_survivors(tiny, small):
    first = fill(tiny, small)
    freed = first[np.arange(first.size) % 16 != 0]
    free(tiny, freed)
    assert np.array_equal(np.sort(fill(tiny, small)), np.sort(freed))


def test_a_full_heap_works_again_after_one_free(tiny):
    addresses = fill(tiny, 2000)
    fill(tiny, 1)
    assert not malloc(tiny, [1, 2000, 5000]).any()
    free(tiny, addresses[77])
    assert malloc(tiny, 2000)[0] == addresses[77]


@pytest.mark.only("scatter")
def test_the_last_slot_of_a_larger_class_serves_a_small_request(tiny):
    addresses = fill(tiny, 2048)
    free(tiny, addresses[5])
    assert tiny.capacity(16) == 1
    assert malloc(tiny, 16)[0] == addresses[5]


def _fail_often(i, h, out, times):
    for k in range(times[i]):
        out[i] |= heap_malloc(h, 16 << (i + k) % 12)


def test_a_million_failures_leave_no_trace(tiny, new_heap, crowd, backend):
    if tiny.strategy == "circular":  # each failure visits every page twice
        tiny = new_heap("1MiB", page_size="128KiB")
    addresses = np.append(fill(tiny, 2048, extra=0), fill(tiny, 16, extra=0))
    times = 12 if backend == "simulator" else 1_000_000 // crowd + 1
    assert not run(_fail_often, tiny, np.full(crowd, times)).any()
    with pytest.raises(HeapExhaustedError, match=f"^{crowd * times} allocations"):
        tiny.check()
    free(tiny, addresses)
    assert_like_new(tiny)


def test_pages_forget_their_class_when_they_empty(tiny, small):
    sizes = [small, 1500, 20_000, 800, small]
    for size, expected in [(size, tiny.capacity(size)) for size in sizes]:
        addresses = fill(tiny, size)
        assert addresses.size == expected
        free(tiny, addresses)


def test_a_thousand_small_blocks_leave_room_for_half_the_heap(new_heap, backend):
    h, rng = new_heap("512MiB"), np.random.default_rng(4)
    for _ in range(1 if backend == "simulator" else 8):
        addresses = malloc(h, np.exp(rng.uniform(2.7, 9, 1000)))
        h.free(h.malloc(h.size // 2))
        free(h, addresses)
    h.check()


@pytest.mark.only("scatter")
def test_holes_are_filled_before_pages_are_opened(new_heap, backend):
    if backend == "simulator":
        pytest.skip("a steady state takes too long to simulate")
    h = new_heap("128MiB", page_size=32768)
    assert share_after_churn(h, blocks=200_000, largest=512, turns=100) > 0.5


@functools.cache
def in_one_thread(body, backend):
    each = device_function(body, backend)

    @numba.njit
    def launch(n, *args):
        for i in range(n):
            each(i, *args)

    return launch


@pytest.mark.only("scatter")
def test_an_old_heap_serves_shifting_sizes_with_a_fifth_in_use(h, backend):
    if backend != "cpu":
        pytest.skip("a crowd of threads opens more pages, which the space benchmark measures")
    assert ages_well(h, 0.1, in_one_thread)


@pytest.mark.only("scatter")
def test_a_run_is_found_wherever_it_fits(tiny):
    pages = np.sort(fill(tiny, 4096))
    free(tiny, pages[29:70])
    assert tiny.occupancy().largest_free_block == 41 * 4096
    assert malloc(tiny, 41 * 4096 + 1)[0] == 0
    assert malloc(tiny, 41 * 4096)[0] == pages[29]


@pytest.mark.parametrize("size", [2**20, 2**20 + 1, 1_234_567, 3 * 2**20 - 1])
@pytest.mark.parametrize("debug", [False, True])
def test_a_heap_of_odd_size_stays_inside_its_bytes(new_heap, backend, monkeypatch, size, debug):
    source, margin = type(source_for(backend, None)), 4096 + 16
    reserve = source.reserve

    def with_margins(self, nbytes):
        memory = reserve(self, nbytes + 2 * margin)
        with memory.access(None) as access:
            access.write(memory.address, np.full(nbytes + 2 * margin, 0x5A, np.uint8))
        memory.address += margin
        return memory

    monkeypatch.setattr(source, "reserve", with_margins)
    h = new_heap(size, debug=debug)
    for block in (1900, 3 * h.page_size):
        addresses = fill(h, block)
        paint(h, addresses, block_size(h, addresses), 0xFF)
        assert_sound(h, addresses, block)
        free(h, addresses)
    start = h._engine.memory.address
    assert (raw_bytes(h, start - margin, margin) == 0x5A).all()
    assert (raw_bytes(h, start + size, margin) == 0x5A).all()


@pytest.mark.parametrize("size", ["64MiB", "100MB", "1GiB"])
def test_bookkeeping_takes_little(new_heap, size):
    h = new_heap(size)
    # A circular heap keeps two bits for each granule, two words for each page, and its report.
    least = {
        "scatter": 0.985 * h.size,
        "circular": h.size / (1 + 2 / 128 + 16 / h.page_size) - 8192,
    }
    assert h.occupancy().largest_free_block > least[h.strategy]


@pytest.mark.only("scatter")
def test_any_cursor_value_is_safe(tiny):
    layout = tiny._handle
    noise = np.random.default_rng(5).integers(0, 256, layout.states - layout.cursors, np.uint8)
    for cursors in (noise, np.full_like(noise, 255)):
        for size in (1500, 9000):
            overwrite(tiny, layout.cursors, cursors)
            expected, addresses = tiny.capacity(size), fill(tiny, size)
            assert addresses.size == expected
            free(tiny, addresses)
    assert_like_new(tiny)


def test_the_error_adds_up_the_bytes_refused_since_the_last_one(tiny):
    exhaust(tiny)
    for sizes, total in (([1000, 24, 1000, -5, 1 << 62, 1048], "3.00 KiB"), ([16] * 32, "512 B")):
        assert not malloc(tiny, sizes).any()
        pytest.raises(HeapExhaustedError, tiny.check).match(f"and {total} were refused in all$")


@pytest.mark.only("scatter")
def test_pages_that_a_few_survivors_hold_are_shown_and_explained(tiny):
    addresses = np.sort(fill(tiny, 1024, extra=0))
    free(tiny, np.delete(addresses, np.s_[::4]))
    now = tiny.occupancy()
    assert now.free_slot_bytes == now.free_bytes == 1024 * addresses.size * 3 // 4
    assert "in pages in use" in str(now)
    assert malloc(tiny, 2000)[0] == 0
    for refused in (tiny.check, lambda: tiny.malloc(2000)):
        pytest.raises(HeapExhaustedError, refused).match("smaller blocks still hold.*page_size")
