"""A pool loses no memory to Ctrl-C, to reference cycles, or by being closed."""

import gc
import itertools

import numpy as np
import pytest
from interrupting import at_each_line
from test_pool import MIB, address, memory  # noqa: F401 - a fixture

from gpualloc import HeapClosedError, Pool, heap


def assert_apart(arrays):
    spans = sorted((address(each), each.nbytes) for each in arrays)
    assert all(sum(one) <= other[0] for one, other in itertools.pairwise(spans))


STEPS = {
    "the same again": lambda pool, held: (held.pop(), held.append(pool.empty(3000, np.uint8))),
    "merging": lambda pool, held: (held.pop(1), held.pop(1), held.append(pool.zeros(400))),
    "growing": lambda pool, held: held.append(pool.empty(3 * MIB, np.uint8)),
    "free": lambda pool, held: pool.free(held.pop()),
    "stats and trim": lambda pool, held: (held.pop(), pool.stats(), pool.trim()),
}


@pytest.mark.parametrize("size", [None, "4MiB"])
@pytest.mark.parametrize("step", STEPS)
def test_a_pool_works_on_after_an_interrupt_at_any_line(memory, size, step):  # noqa: F811
    pool, held = Pool(size, memory=memory), []

    def prepare():
        held[:] = [pool.empty(nbytes, np.uint8) for nbytes in (512, 1024, 2048, 512, 3000)]
        return lambda: STEPS[step](pool, held)

    def check():
        held.extend(pool.empty(nbytes, np.uint8) for nbytes in (3000, 512, 3000, 1024))
        assert_apart(held)
        assert pool.stats().live_arrays == len(held)
        held.clear()
        pool.trim()
        now = pool.stats()
        assert now.used_bytes == 0
        assert now.largest_free_block == now.reserved_bytes == (4 * MIB if size else 0)

    at_each_line(prepare, check)


def test_an_interrupted_close_can_be_repeated_and_spares_the_arrays_that_are_held(new_heap):
    h, held = new_heap("8MiB"), []

    def prepare():
        pool = Pool(heap=h)
        held[:] = pool, pool.empty(10), pool.empty(10), pool.empty(100_000)
        return pool.close

    def check():
        held.pop(0).close()
        for blocks in (2, 1, 1):
            assert h.occupancy().live_blocks == blocks
            held.pop()
        assert h.occupancy().live_blocks == 0

    at_each_line(prepare, check, most=100)


def test_a_closed_pool_gives_each_piece_back_with_its_last_array(memory):  # noqa: F811
    with Pool(memory=memory) as pool:
        reserve = pool._arena.reserve
        small, large = pool.zeros(10), pool.empty(20 * MIB, np.uint8)
    pytest.raises(HeapClosedError, pool.stats)
    del large
    assert 0 < sum(reserve.pieces.values()) <= 2 * MIB
    assert not np.asarray(small).any()
    pool.free(small)
    assert not reserve.pieces


def test_arrays_that_only_cycles_hold_are_collected_before_the_pool_fails(memory):  # noqa: F811
    pool = Pool("4MiB", memory=memory)
    gc.disable()
    try:
        for _ in range(3):
            frame = {"image": pool.empty(3 * MIB, np.uint8)}
            frame["self"] = frame
            del frame
    finally:
        gc.enable()
    assert pool.stats().peak_used_bytes == 3 * MIB


@pytest.mark.parametrize("debug", [False, True])
def test_a_pool_can_take_all_of_a_heap(new_heap, debug):
    h = new_heap("8MiB", debug=debug)
    assert Pool("100%", heap=h).size > 7 * MIB


@pytest.mark.parametrize("shape", [4.0, (4.0,), [2, 2.0], True, (True, 4), np.array([4])])
def test_a_wrong_shape_is_refused_whatever_came_before(shape):
    pool = Pool(memory="host")
    for right in (4, (4,), (2, 2), 1, (1, 4)):
        pool.empty(right)
    pytest.raises(TypeError, pool.empty, shape).match("^shape must be an integer, not")


def test_looking_at_a_heap_raises_nothing():
    h = heap.init("1MiB", backend="cpu")
    assert all(hasattr(h, name) for name in dir(h))
    h.close()
    assert hasattr(h, "value")
