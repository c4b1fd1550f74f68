"""Many threads use a table at once, while it grows."""

import collections

import numpy as np
import pytest
from calls import add, as_dict, enter, get, over_keys, remove
from threads import assert_like_new

import gpualloc as ga
from benchmarks.launch import for_each, to_backend, to_host
from gpualloc._containers.tables import slots
from gpualloc._memory.limits import is_under_the_sanitizer

SET, ADD, MIN, MAX, DEFAULT, REMOVE, GET, HAS = range(8)
one_heap = pytest.mark.only("scatter")


@pytest.fixture
def many(backend):
    """Enough keys to make a table grow."""
    return {"cuda": 300_007, "cpu": 30_011, "simulator": 1300}[backend]


def _any_call(i, d, keys, x, out):
    """The low bits of x choose the call, and the next the length of a `bytes` key."""
    call, value, key = x[i] & 7, x[i] >> 9, keys[i]
    if call == SET:
        d[key] = value
    elif call == ADD:
        d.add(key, value)
    elif call == MIN:
        d.min(key, value)
    elif call == MAX:
        d.max(key, value)
    elif call == DEFAULT:
        out[i] = d.setdefault(key, value)
    elif call == REMOVE:
        out[i] = d.remove(key)
    elif call == GET:
        out[i] = d.get(key, value)
    else:
        out[i] = key in d


def _some_calls_on_text(i, d, keys, x, out):
    call, value, key = x[i] & 7, x[i] >> 9, keys[i, : x[i] >> 3 & 63]
    if call == ADD:
        d.add(key, value)
    elif call == REMOVE:
        out[i] = d.remove(key)
    else:
        out[i] = d.get(key, value)


def _in_python(model, call, key, value):
    old, was_there = model.get(key, value), key in model
    if call == REMOVE:
        model.pop(key, None)
    elif call < REMOVE:
        model[key] = [value, old * was_there + value, min(old, value), max(old, value), old][call]
    return {DEFAULT: old, GET: old, REMOVE: was_there, HAS: was_there}.get(call, 0)


def _pool_of(kind, count, rng):
    """The dtype, different keys, their lengths, and what each is in Python."""
    if kind == "numbers":
        keys = np.arange(count) - 5 << 32
        return np.int64, keys, 0 * keys, keys.tolist()
    rows = np.zeros((count, 40), np.uint8)
    lengths = rng.integers(3, 41, count) if kind == "bytes" else np.full(count, 40)
    for k in range(3):  # keys differ only at their ends
        rows[np.arange(count), lengths - 1 - k] = np.arange(count) >> 8 * k & 255
    if kind == "bytes":
        return bytes, rows, lengths, [bytes(row[:n]) for row, n in zip(rows, lengths, strict=True)]
    return (np.int32, 10), rows.view(np.int32), lengths, list(map(tuple, rows.view("i4").tolist()))


def _default_heap(backend):
    """compute-sanitizer allows no growth during a kernel, so there it has a fixed size."""
    return ga.heap.init("1GiB" if is_under_the_sanitizer() else None, backend=backend)


@one_heap
@pytest.mark.parametrize("kind", ["numbers", "vectors", "bytes"])
def test_random_steps_agree_with_a_python_dict(backend, strategy, many, kind):
    rng, model, h = np.random.default_rng(0), {}, _default_heap(backend)
    dtype, keys, lengths, in_python = _pool_of(kind, min(many, 40_000) * 3 // 2, rng)
    body, calls = _any_call, np.arange(8)
    if kind == "bytes":
        body, calls = _some_calls_on_text, np.array([ADD, ADD, REMOVE, GET])
    with ga.Dict(h, dtype, np.int64) as d:
        for step in range(4 if backend == "simulator" else 16):
            chosen = rng.permutation(len(keys))[: int(len(keys) ** rng.uniform(0.85, 1))]
            call, value = rng.choice(calls, chosen.size), rng.integers(-999, 999, chosen.size)
            steps = zip(call.tolist(), chosen, value.tolist(), strict=True)
            right = [_in_python(model, c, in_python[k], x) for c, k, x in steps]
            x = value << 9 | lengths[chosen] << 3 | call
            assert over_keys(body, d, keys[chosen], x).tolist() == right
            assert as_dict(d) == model
            if step % 5 == 2:
                d.reserve(3 * len(model))
                h.trim()
            elif step == 10:
                d.clear()
                model.clear()
    h.check()
    assert h.occupancy().live_blocks == 0


def test_no_add_is_lost_while_it_grows(either_heap, many):
    rng = np.random.default_rng(1)
    keys = np.r_[rng.permutation(many), rng.zipf(1.3, many), rng.integers(0, many, many // 4)]
    with ga.Dict(either_heap, np.int64, np.int64) as d:
        over_keys(add, d, keys, 1)
        assert as_dict(d) == collections.Counter(keys.tolist())
    either_heap.check()
    assert either_heap.occupancy().live_blocks == 0


@one_heap
def test_exactly_one_thread_adds_or_removes_a_key(h, many):
    keys = np.repeat(np.arange(many), 2)
    keys = np.r_[keys, keys[::-1]][:: 1 + (h.backend == "simulator")]
    with ga.Set(h, np.int64) as s:
        for body, length in ((enter, many), (remove, 0), (enter, many)):
            winners = keys[over_keys(body, s, keys) != 0]
            assert np.array_equal(np.sort(winners), np.arange(many)) and len(s) == length
        assert np.array_equal(np.sort(to_host(s.keys())), np.arange(many))
    assert_like_new(h)


@one_heap
def test_an_index_has_no_gaps_and_its_numbers_never_change(h, many):
    keys = np.random.default_rng(2).integers(-2 * many, 2 * many, 2 * many)
    with ga.Index(h, np.int64) as index:
        first = over_keys(enter, index, keys[:100])
        numbers, listed = over_keys(enter, index, keys), to_host(index.keys())
        assert np.array_equal(listed[numbers], keys) and np.array_equal(first, numbers[:100])
        assert len(index) == listed.size == np.unique(keys).size


def _share_a_block(i, h, d, keys, out):
    mine = ga.heap_malloc(h, 8)
    ga.heap_view(mine, 1, np.int64)[0] = keys[i]
    block = d.setdefault(keys[i], mine)
    out[i] = ga.heap_view(block, 1, np.int64)[0]
    if block != mine:
        ga.heap_free(h, mine)


@one_heap
def test_a_value_can_be_the_address_of_what_a_thread_has_just_written(h, backend, crowd):
    keys, d = np.arange(crowd) % (crowd // 7), ga.Dict(h, np.int64, np.int64)
    out = to_backend(0 * keys, backend)
    for_each(_share_a_block, backend)(crowd, h, d, to_backend(keys, backend), out)
    assert np.array_equal(to_host(out), keys)
    d.free()
    assert h.occupancy().live_blocks == crowd // 7


def _add_to_either(i, one, other, keys):
    (one if i % 3 else other).add(keys[i], 1)


@one_heap
def test_the_lanes_of_a_warp_can_use_different_tables(h, backend, many):
    keys, tables = np.arange(2 * many), [ga.Dict(h, np.int64, np.int64) for _ in "ab"]
    for_each(_add_to_either, backend)(keys.size, *tables, to_backend(keys, backend))
    assert as_dict(tables[0]) == dict.fromkeys(keys[keys % 3 != 0].tolist(), 1)
    assert as_dict(tables[1]) == dict.fromkeys(keys[::3].tolist(), 1)


def _combine(i, d, keys, x, out):
    d.add(3 * keys[i], x[i])
    d.min(3 * keys[i] + 1, x[i])
    d.max(3 * keys[i] + 2, x[i])


@one_heap
@pytest.mark.parametrize("dtype", ["i4", "u4", "u8", "f4", "f8"])
def test_values_of_each_type_combine(h, crowd, dtype):
    rng, count = np.random.default_rng(3), min(crowd, 5000)
    keys, x = rng.integers(0, 5, count), rng.integers(-99, 99, count).astype(dtype)
    if dtype[0] == "f":
        x[:2], keys[:2], x[2], keys[2] = np.nan, (0, 9), -np.inf, 1
    d = ga.Dict(h, np.int64, dtype)
    over_keys(_combine, d, keys, x)
    right = [
        each.reduce(x[keys == key], dtype=dtype)
        for key in np.unique(keys)
        for each in (np.add, np.fmin, np.fmax)
    ]
    found, values = map(to_host, d.items())
    np.testing.assert_array_equal(values[found.argsort()], right, strict=True)
    np.testing.assert_array_equal(over_keys(get, d, np.sort(found), x[3], dtype), right)


def test_when_memory_runs_out_each_key_is_there_or_counted(new_heap, backend):
    if backend == "simulator":
        pytest.skip("a full table takes too long to simulate")
    h, keys = new_heap("2MiB", page_size=4096), np.arange(60_000)
    d, hog = ga.Dict(h, np.int64, np.int64), h.malloc(1_400_000)
    over_keys(add, d, keys, keys)
    pytest.raises(ga.HeapExhaustedError, d.items).match("dropped .* Pass partial=True")
    kept = np.array(list(found := as_dict(d, partial=True)))
    assert 10_000 < kept.size == keys.size - d.dropped() and list(found.values()) == kept.tolist()
    over_keys(add, d, kept, 1)
    assert np.array_equal(over_keys(get, d, kept), kept + 1) and kept.size == len(d)
    pytest.raises(ga.HeapExhaustedError, h.check)
    pytest.raises(ga.HeapExhaustedError, d.reserve, 10**6).match("no room for the 32.00 MiB")

    d.clear()
    h.free(hog)
    over_keys(add, d, keys[: kept.size + 1000], 1)  # with the memory back, it grows again
    assert len(as_dict(d)) == kept.size + 1000


@one_heap
def test_an_index_that_runs_out_gives_minus_one_and_leaves_no_gap(new_heap, backend):
    if backend == "simulator":
        pytest.skip("a full table takes too long to simulate")
    h, keys = new_heap("1MiB", page_size=4096), np.arange(80_000)
    numbers = over_keys(enter, index := ga.Index(h, np.int64), keys)
    assert 0 < index.dropped() == (numbers == -1).sum()
    assert np.array_equal(
        to_host(index.keys(partial=True))[numbers[numbers >= 0]], keys[numbers >= 0]
    )
    assert len(index) == (numbers >= 0).sum()


def _with_hashes(table, hashes):
    """The keys that have them. Only the table's private seed makes that possible."""
    return np.array([slots.unmix(each) ^ table._own[1] for each in hashes])


@one_heap
def test_keys_whose_hashes_look_like_markers_or_like_each_other_are_kept_apart(h):
    d = ga.Dict(h, np.int64, np.int64)
    hashes = [(top << 62) + low for top in (-2, -1, 0, 1) for low in (0, 1, 2**62 - 1, 2**62 - 2)]
    keys = np.r_[_with_hashes(d, hashes), 0, -1, 1, 2**63 - 1, -(2**63)]
    over_keys(add, d, keys, np.arange(keys.size))
    for _ in range(2):
        assert as_dict(d) == {key: k for k, key in enumerate(keys.tolist())}
        assert over_keys(get, d, keys).tolist() == list(range(keys.size))
        d.reserve(2000)


@one_heap
def test_keys_that_collide_neither_hang_nor_take_memory(h, backend):
    if backend == "simulator":
        pytest.skip("it takes too long to simulate")
    victim, other = (ga.Dict(h, np.int64, np.int64) for _ in "ab")
    keys, empty = _with_hashes(victim, range(5000)), h.occupancy().used_bytes
    over_keys(add, other, keys, 1)
    usual = h.occupancy().used_bytes - empty
    over_keys(add, victim, keys, 1)
    assert len(victim) + victim.dropped() == len(other) == 5000 and len(victim) >= slots.PROBES
    assert h.occupancy().used_bytes - empty <= 2 * usual


@one_heap
def test_memory_follows_the_keys(backend, strategy):
    if backend == "simulator":
        pytest.skip("it takes too long to simulate")
    h, count = _default_heap(backend), 2_700_000
    with ga.Set(h, (np.int64, 8)):
        assert h.occupancy().used_bytes <= 256 << 10
    with ga.Dict(h, np.int64, np.int64) as d:
        over_keys(add, d, np.arange(count), 1)
        assert len(d) == count and h.occupancy().used_bytes <= 70 * count
        assert h.occupancy().live_blocks == 2
    with ga.Dict(h, np.int64, np.int64, capacity=100_000) as d:
        room, used = h.occupancy().used_bytes, []
        for step in range(40):
            over_keys(add, d, np.arange(50_000) + 50_000 * step, 1)
            over_keys(remove, d, np.arange(50_000) + 50_000 * (step - 1))
            used.append(h.occupancy().used_bytes)
        assert len(d) == 50_000 and set(used) == {room}
        d.clear()
        assert len(d) == 0 and h.occupancy().used_bytes == room
