"""Which keys are the same, and which are refused."""

import numpy as np
import pytest
from calls import add, as_dict, enter, get, over_keys, remove
from threads import NODE, assert_like_new, assert_refused, exhaust

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host

pytestmark = pytest.mark.only("scatter")
_ODD_NAN = np.array([-1]).view(np.float64)[0]


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_the_zeros_are_one_key_and_so_are_the_nans(h, dtype):
    keys = np.array([0.0, -0.0, np.nan, _ODD_NAN, -np.nan, np.inf, -np.inf, 1.5]).astype(dtype)
    over_keys(add, d := ga.Dict(h, dtype, np.int64), keys, 1)
    assert over_keys(get, d, keys).tolist() == [2, 2, 3, 3, 3, 1, 1, 1] and len(d) == 5
    np.testing.assert_array_equal(np.sort(to_host(d.keys())), np.unique(keys), strict=True)


def _add_fields(i, d, keys, x, out):
    d.add((keys[i]["tag"], keys[i]["weight"], keys[i]["next"]), x[i])


def test_a_records_padding_is_ignored_and_a_tuple_is_the_same_key(h):
    keys = np.random.default_rng(0).integers(0, 256, 4 * NODE.itemsize, np.uint8).view(NODE)
    keys["tag"], keys["weight"], keys["next"] = [1, 1, 1, 2], [0.0, -0.0, 0.5, 0.0], -7
    d = ga.Dict(h, NODE, np.int64)
    over_keys(add, d, keys, 1)
    over_keys(_add_fields, d, keys, 10)
    assert as_dict(d) == {(1, 0.0, -7): 22, (1, 0.5, -7): 11, (2, 0.0, -7): 11}


@pytest.mark.parametrize(
    ("dtype", "held", "others"),
    [
        ("i4", np.array([1, -(2**31)]), [2**32 + 1, 2**31]),
        ("u8", np.array([0, 2**63 - 1]), [-1, -(2**63)]),
        ("i1", np.array([1, 127], "u8"), [2**64 - 1, 255]),
        ("f4", np.array([2**24, -(2**63)]), [2**24 + 1, 2**63 - 1]),
        ("f4", np.array([0.5, np.inf]), [0.5 + 1e-12, 1e300]),
    ],
)
def test_a_key_that_does_not_fit_is_never_taken_for_another(h, dtype, held, others):
    d, keys = ga.Dict(h, dtype, np.int64), np.r_[held, np.array(others, held.dtype)]
    over_keys(add, d, keys, 1)
    assert over_keys(get, d, keys, -1).tolist() == [1, 1, -1, -1]
    pytest.raises(ga.InvalidKeyError, d.items).match("cannot hold exactly.* partial=True")
    pytest.raises(ga.InvalidKeyError, h.check).match("2 invalid calls")
    assert as_dict(d, partial=True) == dict.fromkeys(held.tolist(), 1) and d.dropped() == 0


def test_a_vector_of_another_length_is_refused(h):
    index = ga.Index(h, (np.int16, 3))
    assert over_keys(enter, index, [[1, 2, 3]]).tolist() == [0]
    assert over_keys(enter, index, [[1, 2, 3, 4]]).tolist() == [-1]
    pytest.raises(ga.InvalidKeyError, h.check).match("wrong shape")
    assert to_host(index.keys(partial=True)).tolist() == [[1, 2, 3]]


def _number_text(i, index, data, out):
    out[i] = index.add(data[: 2 * (i // 2) : 2])


def test_bytes_of_every_length_are_keys_of_their_own(either_heap, backend):
    data, out = np.tile(np.uint8([0, 9]), 50), to_backend(np.zeros(80, np.int64), backend)
    with ga.Index(either_heap, bytes) as index:
        for_each(_number_text, backend)(80, index, to_backend(data, backend), out)
        offsets, values = map(to_host, index.keys())
        assert np.array_equal(np.diff(offsets)[to_host(out)], np.arange(80) // 2)
        assert offsets.size == 41 and not values.any()
    either_heap.check()
    assert either_heap.occupancy().live_blocks == 0


def test_a_long_key_that_gets_no_memory_is_dropped_and_can_come_later(new_heap):
    h, keys = new_heap("1MiB", page_size=4096), np.arange(120, dtype=np.uint8).reshape(3, 40)
    s, spare = ga.Set(h, bytes), h.malloc(4096)
    exhaust(h)
    assert not over_keys(enter, s, keys).any() and (len(s), s.dropped()) == (0, 3)
    h.free(spare)
    assert over_keys(enter, s, keys).all() and over_keys(remove, s, keys[:1]).all()
    assert sorted(to_host(s.keys(partial=True)[1])) == list(range(40, 120))


def test_the_copies_of_removed_keys_go_back_to_the_heap(h, backend):
    count = 700 if backend == "simulator" else 5000
    with ga.Set(h, bytes) as s:
        for step in range(2 if backend == "simulator" else 12):
            keys = np.repeat(np.arange(count) + step * count, 3).view(np.uint8).reshape(count, 24)
            assert over_keys(enter, s, keys).all() and over_keys(remove, s, keys).all()
        with h._engine.access(None) as memory:
            still_in_slots = s._state(memory).taken
        assert h.occupancy().live_blocks == 2 + still_in_slots
        assert still_in_slots < (2 if backend == "simulator" else 4) * count  # of 2 or 12 times
    assert_like_new(h)


@pytest.mark.parametrize(
    ("key", "body", "message"),
    [
        ("i8", lambda i, d: d[i], r"has no d\[key\].* d.get.* d.add"),
        ("i8", lambda i, d: d.add(0.5, 1), r"add\(\): key must fit int64, but is float64"),
        ("i8", lambda i, d: d.min(i, 0.5), r"min\(\): x must fit int64"),
        ("i8", lambda i, d: d.get(i, (1, 2)), r"get\(\): default must fit int64"),
        ("3i4", lambda i, d: (i, i) in d, "key must fit 3-vectors of int32"),
        (bytes, lambda i, d: d.remove(i), r"remove\(\): key must be a 1-d array of uint8"),
    ],
)
def test_a_wrong_type_is_named(h, key, body, message):
    assert_refused(body, ga.Dict(h, key, np.int64), message)
