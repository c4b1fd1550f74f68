"""On a full card a heap borrows the host's memory, and moves onto the card once there is room."""

import threading
import warnings
from unittest import mock

import numpy as np
import pytest
from full_card import backing_of, borrowed, full_card, repay_at_the_next_call, set_free_host_bytes
from threads import assert_like_new, assert_painted, assert_sound, free, malloc, paint, python, run

import gpualloc as ga
from gpualloc._memory import caches

MIB = 1 << 20
SIZES, COLOURS = np.full(48, MIB), np.arange(48) + 1
pytestmark = [
    pytest.mark.only("scatter"),
    pytest.mark.xdist_group("growing"),
    pytest.mark.filterwarnings("ignore:.*borrowed"),
]


@pytest.fixture
def h(new_heap):
    return new_heap("8MiB", max_size="512MiB")


def _painted_on_a_loan(h):
    with full_card(h):
        addresses = malloc(h, SIZES)
        paint(h, addresses, 4096, COLOURS)
        h.check()
        assert borrowed(h) >= 40 * MIB
        assert_sound(h, addresses, SIZES)
        assert_painted(h, addresses, 4096, COLOURS)
    repay_at_the_next_call(h)
    return addresses


def test_nothing_is_lost_and_the_next_call_moves_it_onto_the_card(h):
    with warnings.catch_warnings(record=True) as told:
        warnings.filterwarnings("always", category=RuntimeWarning)
        for _ in range(2):
            addresses, size = _painted_on_a_loan(h), h.size
            h.check()
            assert (borrowed(h), h.size) == (0, size)
            assert h.backend == "cuda" or backing_of(h).driver.bytes_on_the_host() == 0
            assert_painted(h, addresses, 4096, COLOURS)
            free(h, addresses)
            h.trim()
            assert_like_new(h)
    assert sum("borrowed" in str(each.message) for each in told) == 1


def test_it_takes_at_most_half_of_the_hosts_memory_and_says_so(h, tmp_path):
    set_free_host_bytes(h, tmp_path, 30 * MIB)  # which stays, so 30 more were free before the loan
    with full_card(h):
        assert 16 < np.count_nonzero(malloc(h, SIZES)) < 40 and 12 * MIB < borrowed(h) <= 30 * MIB
        pytest.raises(ga.HeapExhaustedError, h.check).match("is full.*half of the host's free")
        set_free_host_bytes(h, tmp_path, 1000 * MIB)
        assert_sound(h, malloc(h, SIZES), SIZES)


def test_it_stays_within_max_size(new_heap):
    h = new_heap("8MiB", max_size="32MiB")
    with full_card(h):
        assert 24 < np.count_nonzero(malloc(h, SIZES)) < 32 and h.size == 32 * MIB
        pytest.raises(ga.HeapExhaustedError, h.check).match("max_size")


def test_a_block_larger_than_one_loan_is_served(new_heap):
    h = new_heap("8MiB", max_size="1GiB")
    with full_card(h):
        pytest.raises(ga.HeapExhaustedError, h.grow, "100MiB").match("to spare")
        assert malloc(h, 300 * MIB).all() and h.malloc("300MiB")
    h.verify()


def _fill(i, r, out, lengths):
    w = r.writer(i)
    for k in range(lengths[i]):
        w.append(k)
    w.close()


def test_rows_on_a_loan_are_exported(h, backend):
    lengths = np.full(4, 50) if backend == "simulator" else np.full(3000, 1000)
    with full_card(h):
        h.malloc(h.occupancy().largest_free_block)
        r = ga.Ragged(h, lengths.size, np.int32)
        run(_fill, r, lengths)
        assert r.to_list() == [list(range(n)) for n in lengths] and borrowed(h)


def test_blocks_stay_where_another_thread_could_launch_but_free_pieces_go(h, backend):
    if backend == "simulator":
        pytest.skip("a heap never sees the thread that launches a simulated kernel")
    has_launched, may_end = threading.Event(), threading.Event()

    def use():
        free(h, 0)
        has_launched.set()
        may_end.wait(60)

    (other := threading.Thread(target=use)).start()
    has_launched.wait(60)
    addresses = _painted_on_a_loan(h)
    before = borrowed(h)
    free(h, addresses[8:])
    h.check()
    assert 0 < borrowed(h) < before
    may_end.set()
    other.join()
    repay_at_the_next_call(h)
    h.check()
    assert borrowed(h) == 0
    assert_painted(h, addresses[:8], 4096, COLOURS[:8])


@pytest.mark.cpu
@pytest.mark.parametrize("function", ["cuMemCreate", "cuMemAddressReserve", "cuMemcpy", "cuMemMap"])
def test_a_move_that_fails_changes_nothing(function):
    with ga.heap.init("8MiB", max_size="512MiB", backend="cpu") as h:
        addresses, before = _painted_on_a_loan(h), borrowed(h)
        backing_of(h).driver.failing.add(function)
        h.check()
        assert borrowed(h) == before == backing_of(h).driver.bytes_on_the_host()
        assert_painted(h, addresses, 4096, COLOURS)


@pytest.mark.cuda
def test_caches_are_emptied_once_for_a_loan_and_never_where_there_is_room():
    caches.register(cache := mock.Mock())
    with ga.heap.init("8MiB", max_size="512MiB") as h, ga.Pool() as pool:
        assert malloc(h, SIZES).all()
        h.grow("100MiB")
        ga.Ragged(h, 10, np.int32).to_csr()
        pool.empty(MIB, np.uint8)
        assert not cache._empty_cache.called
        with full_card(h):
            assert malloc(h, 200 * MIB).all()
            for _ in range(3):
                h.check()
        assert cache._empty_cache.call_count == 1 and pool.stats().reserved_bytes == 0


_ON_A_REAL_CARD = """
import sys, time, warnings, cupy, torch, numpy as np, gpualloc as ga
from full_card import borrowed
from numba import cuda

@cuda.jit
def fill(r, n):
    w = r.writer(cuda.grid(1))
    for k in range(n):
        w.append(k)
    w.close()

def free_bytes():
    return cuda.current_context().get_memory_info().free

def in_numba():
    idle = cuda.device_array(2**32, "u1")
    return cuda.device_array(free_bytes() - 2**28, "u1")

def in_an_export():
    with ga.Ragged(big := ga.heap.init("5GiB"), 2**18, np.int32) as r:
        fill[1024, 256](r, 4000)
        r.to_csr()
    return big, cuda.device_array(free_bytes() - 2**28, "u1")

def in_a_pool():
    (pool := ga.Pool()).empty(free_bytes() - 2**28, "u1")
    return pool

CACHES = [
    lambda: torch.empty(free_bytes() - 2**28, dtype=torch.uint8, device="cuda").size(),
    lambda: cupy.empty(free_bytes() - 2**28, "u1").size,
    in_numba, in_an_export, in_a_pool,
]
NEEDS = [
    lambda h, r: h.grow("2GiB"),
    lambda h, r: h.malloc("1GiB"),
    lambda h, r: r.to_csr(),
    lambda h, r: ga.Pool().empty(2**30, "u1"),
    lambda h, r: ga.Pool("1GiB"),
    lambda h, r: ga.heap.init("1GiB", max_size="2GiB"),
    lambda h, r: ga.heap.init("1GiB"),
]
torch.zeros(1, device="cuda")
for fill_a_cache in CACHES:
    with ga.heap.init() as h, warnings.catch_warnings(record=True) as told:
        r = ga.Ragged(h, 2**18, np.int32)
        fill[1024, 256](r, 0)
        kept = fill_a_cache()
        fill[1024, 256](r, 500)
        cuda.synchronize()
        assert borrowed(h) > 2**28
        assert r.dropped() == 0 and borrowed(h) == 0
        assert (cupy.asarray(r.to_csr()[1]).reshape(-1, 500) == cupy.arange(500)).all()
        assert sum("borrowed" in str(each.message) for each in told) == 1
    del kept
    ga._memory.caches.empty_idle_caches()
for need in NEEDS:
    with ga.heap.init() as h:
        fill[1024, 256](r := ga.Ragged(h, 2**18, np.int32), 500)
        h.check()
        CACHES[0]()
        need(h, r)
        assert borrowed(h) == 0
with ga.heap.init() as h:  # now the card is really full
    fill[1024, 256](r := ga.Ragged(h, 2**18, np.int32), 1)
    r.to_arrow()
    ga._memory.caches.empty_idle_caches()
    hog = cuda.device_array(free_bytes() - 2**27, "u1")
    fill[1024, 256](r, 500)
    assert np.array_equal(r.to_arrow().values[-500:], np.arange(500)) and borrowed(h)
    h.check()
    h.verify()
    h.reset()
"""


@pytest.mark.cuda
@pytest.mark.alone
def test_beside_other_libraries_on_a_card_that_their_caches_fill():
    pytest.importorskip("torch"), pytest.importorskip("cupy")
    done = python("-c", "import sys; sys.path.append('tests')\n" + _ON_A_REAL_CARD)
    assert done.returncode == 0, done.stderr
