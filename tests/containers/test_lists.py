"""Growable lists, against Python's."""

import numba
import numpy as np
import offline
import pytest
from numba import cuda, types
from threads import NODE, assert_like_new, assert_refused, run

import gpualloc as ga
from benchmarks.launch import device_function, for_each, to_backend, to_host

APPEND, APPEND_FIRST, POP, GET, SET, CLEAR, SUM, SUM_VIEW, IS_TRUE = range(9)
INSERT, POP_AT, SWAP_WITH_FIRST, SWAP_LAST_WITH, FREE = range(9, 14)


def _new(i, h, out, unused):
    out[i] = ga.heap_address(ga.heap_list(h, np.int32))


def _obey(i, h, addresses, commands, out):
    for step in range(commands.shape[1]):
        items = ga.heap_list_at(h, addresses[i], np.int32)
        command, x, result = commands[i, step, 0], commands[i, step, 1], 0
        if command <= APPEND_FIRST:
            result = items.append(x if command == APPEND else items[0])
        elif command == POP:
            result = items.pop()
        elif command == GET:
            result = items[x]
        elif command == SET:
            items[x] = 1000 + step
        elif command == CLEAR:
            items.clear()
        elif command == SUM:
            for item in items:
                result += item
        elif command == SUM_VIEW:
            for item in items.view():
                result += item
        elif command == IS_TRUE:
            result = len(items) if items else -1
        elif command == INSERT:
            result = items.insert(x, 2000 + step)
        elif command == POP_AT:
            result = items.pop(x)
        elif command == SWAP_WITH_FIRST:
            items.swap(x, 0)
        elif command == SWAP_LAST_WITH:
            items.swap(-1, x)
        else:
            items.free()
        out[i, step] = result


def obey(h, addresses, commands):
    """Each thread carries out its (command, argument) pairs on its list. Returns their results."""
    addresses = np.array(addresses, np.int64, ndmin=1)
    commands = np.broadcast_to(commands, (addresses.size, *np.shape(commands)[-2:])).copy()
    arrays = addresses, commands, np.zeros(commands.shape[:2], np.int64)
    there = [to_backend(array, h.backend) for array in arrays]
    for_each(_obey, h.backend)(addresses.size, h, *there)
    return to_host(there[-1]).tolist()


def _script(rng, items, steps):
    """Valid commands, with what they give on the Python list `items`."""
    for step in range(steps):
        command = rng.choice(FREE, p=np.array([50, 10, 15, 8, 8, 1, 2, 2, 4, 15, 7, 4, 4]) / 130)
        if not items and (APPEND_FIRST <= command <= SET or command > INSERT):
            command = APPEND
        x, result = int(rng.integers(-len(items), max(len(items), 1))), 0
        if command <= APPEND_FIRST:
            items.append(x if command == APPEND else items[0])
            result = 1
        elif command in (POP, GET):
            result = items.pop() if command == POP else items[x]
        elif command == SET:
            items[x] = 1000 + step
        elif command == CLEAR:
            items.clear()
        elif command == INSERT:
            x, result = int(rng.integers(-len(items) - 3, len(items) + 4)), 1
            items.insert(x, 2000 + step)
        elif command == POP_AT:
            result = items.pop(x)
        elif command > POP_AT:
            other = 0 if command == SWAP_WITH_FIRST else -1
            items[x], items[other] = items[other], items[x]
        else:
            result = len(items) or -1 if command == IS_TRUE else sum(items)
        yield command, x, result


def test_lists_behave_as_pythons_across_launches_and_leave_nothing(either_heap, backend):
    h, rng = either_heap, np.random.default_rng(6)
    references = [[] for _ in range(3 if backend == "simulator" else 70)]
    addresses = run(_new, h, np.zeros(len(references)))
    for _ in range(3):
        scripts = np.array([list(_script(rng, items, 120)) for items in references])
        assert obey(h, addresses, scripts[..., :2]) == scripts[..., 2].tolist()
        assert [h.read_list(p, np.int32).tolist() for p in addresses] == references
        addresses, references = addresses[::-1], references[::-1]
    obey(h, addresses, [(FREE, 0)])
    h.check()
    assert h.occupancy().live_blocks == 0


@pytest.mark.parametrize(
    ("commands", "error", "message"),
    [
        ([(GET, 1)], IndexError, "index 1, in a list or a row of length 1"),
        ([(SET, -2)], ga.InvalidIndexError, "index -2, in a list"),
        ([(GET, -(2**63))], ga.InvalidIndexError, "index -9223372036854775808"),
        ([(POP, 0), (POP, 0)], ga.EmptyPopError, r"pop\(\) from an empty list"),
        ([(POP, 0), (POP_AT, 0)], ga.EmptyPopError, r"pop\(\) from an empty list"),
        ([(FREE, 0), (FREE, 0)], ga.InvalidListError, "heap_list_at of 0x"),
    ],
)
def test_misuse_is_recorded_and_reads_as_zero(h, commands, error, message):
    assert obey(h, run(_new, h, 0), [(APPEND, 7), *commands])[0][-1] == 0
    with pytest.raises(ga.MisuseError, match=f"^1 invalid call.*{message}") as raised:
        h.check()
    assert isinstance(raised.value, error)
    h.verify()


@pytest.mark.parametrize("command", [POP_AT, SWAP_WITH_FIRST, SWAP_LAST_WITH])
@pytest.mark.parametrize("index", [2, -3, -(2**63)])
def test_a_bad_index_to_pop_or_swap_changes_nothing(h, command, index):
    (p,) = run(_new, h, 0)
    assert obey(h, p, [(APPEND, 7), (APPEND, 8), (command, index)]) == [[1, 1, 0]]
    assert h.read_list(p, np.int32).tolist() == [7, 8]
    with pytest.raises(ga.InvalidIndexError, match=f"^1 invalid call.*index {index}, .*length 2"):
        h.check()


def test_insert_takes_any_index_beyond_an_end_for_that_end(h):
    (p,) = run(_new, h, 0)
    obey(h, p, [(INSERT, 5), (INSERT, 2**63 - 1), (INSERT, -(2**63)), (INSERT, -1)])
    assert h.read_list(p, np.int32).tolist() == [2002, 2000, 2003, 2001]
    h.check()


def _rearrange(i, h, given, popped, address):
    items = ga.heap_list(h, given.dtype)
    for k in range(len(given)):
        items.insert(k // 2, given[k])
    while len(items) < 70:  # the item is read before the list moves it
        items.insert(1, items[-2])
    items.swap(2, -1)
    items.swap(3, 3)
    popped[0] = items.pop(4)
    popped[1] = items.pop(k=-3)
    address[0] = ga.heap_address(items)


@pytest.mark.only("scatter")
@pytest.mark.parametrize(
    "dtype",
    [np.uint8, np.complex128, NODE, *([(name, part) for name in "abc"] for part in ("i2", "f4"))],
    ids=["1 byte", "16 bytes", "24 bytes", "6 bytes", "12 bytes"],
)
def test_items_of_any_size_move_whole(new_heap, backend, dtype):
    h, dtype = new_heap(debug=True), np.dtype(dtype, align=True)
    given = (np.arange(9 * dtype.itemsize) % 61).astype(np.uint8).view(dtype)
    expected = []
    for k, item in enumerate(given.tolist()):
        expected.insert(k // 2, item)
    while len(expected) < 70:
        expected.insert(1, expected[-2])
    expected[2], expected[-1] = expected[-1], expected[2]
    there = [to_backend(a, backend) for a in (given, np.zeros(2, dtype), np.zeros(1, np.int64))]
    for_each(_rearrange, backend)(1, h, *there)
    assert to_host(there[1]).tolist() == [expected.pop(4), expected.pop(-3)]
    assert h.read_list(to_host(there[2])[0], dtype).tolist() == expected
    h.check()


@pytest.mark.cpu
def test_moving_items_compiles_for_the_oldest_gpu_and_takes_no_stack():
    nodes = numba.from_dtype(NODE)[::1]
    signature = types.void(types.int64, offline.gpu_heap_type(), nodes, nodes, types.int64[::1])
    compiled = offline.compile_kernel(_rearrange, signature, (7, 5))
    assert (compiled.spilled_bytes, compiled.stack_bytes) == (0, 0)


def _fill_to_capacity(i, h, out, capacities):
    items = ga.heap_list(h, np.int16, capacity=capacities[i])
    before = ga.heap_address(items.view())
    for k in range(min(capacities[i], 300)):
        items.append(k)
    out[i] = ga.heap_address(items) if ga.heap_address(items.view()) == before else -1


def test_a_list_takes_its_capacity_without_moving(either_heap):
    h, capacities = either_heap, [0, 1, 32, 33, 300]
    addresses = run(_fill_to_capacity, h, capacities)
    for p, capacity in zip(addresses, capacities, strict=True):
        assert h.read_list(p, np.int16).tolist() == list(range(capacity))
    h.check()


@pytest.mark.parametrize("capacity", [-1, 2**40, 2**63 - 1])
def test_a_capacity_that_cannot_be_had_makes_no_list(h, capacity):
    assert run(_fill_to_capacity, h, capacity) == 0
    with pytest.raises(ga.HeapExhaustedError):
        h.check()
    assert h.occupancy().live_blocks == 0


def _store_and_then_write(i, r, h, lengths):
    items = ga.heap_list(h, np.int32)
    for k in range(lengths[i]):
        items.append(k)
    view = items.view()
    r.store(i, items)
    if view.size > 0:
        view[0] = -1


def test_a_row_takes_a_lists_block_as_it_is_and_nothing_of_an_empty_list(either_heap, backend):
    h, lengths = either_heap, np.array([0, 1, 17, 0])
    with ga.Ragged(h, 4, np.int32) as r:
        before = h.occupancy().live_blocks
        for_each(_store_and_then_write, backend)(4, r, h, to_backend(lengths, backend))
        assert h.occupancy().live_blocks == before + 2
        assert r.to_list() == [[], [-1], [-1, *range(1, 17)], []]
    h.check()


def _other_dtype(i, h, out, addresses):
    out[i] = ga.heap_address(ga.heap_list_at(h, addresses[i], np.float32))


def test_only_a_live_list_of_the_dtype_is_found(h):
    (p,) = run(_new, h, 0)
    obey(h, p, [(APPEND, 7)])
    header = h.read(p - 16, 48, np.uint8)
    assert run(_other_dtype, h, p)[0] == 0
    assert obey(h, [0, h.malloc(48) + 16, p - 16, -16, p], [(SUM, 0)]) == [[0], [0], [0], [0], [7]]
    with pytest.raises(ga.InvalidListError, match=r"^4 invalid calls.*no live list of that dtype"):
        h.check()

    def as_if_left_behind():
        """A new block with the old header, which is sealed for that block's address."""
        q, words = h.malloc(48), header.view(np.int64).copy()
        words[0] ^= p ^ q + 16
        h.write(q, words)
        return q + 16

    assert obey(h, as_if_left_behind(), [(SUM, 0)]) == [[7]]
    h.reset()
    assert obey(h, [p, as_if_left_behind()], [(APPEND, 7)]) == [[0], [0]]
    with pytest.raises(ga.InvalidListError, match="heap_list_at"):
        h.check()


def test_a_full_heap_refuses_an_item_and_keeps_the_rest(tiny):
    (p,) = run(_new, tiny, 0)
    hog = tiny.malloc(tiny.occupancy().largest_free_block - 4096)
    fillers = []
    while tiny.capacity(4096) > 2:
        fillers.append(tiny.malloc(4096))
    taken = obey(tiny, p, [(APPEND, k) for k in range(2500)])[0]
    kept = sum(taken)
    fewest = {"scatter": 1000, "circular": 100}[tiny.strategy]
    assert fewest < kept < 2500 and taken[:kept] == [1] * kept
    # A circular heap puts the list's blocks anywhere in its room. Neither refuses one that fits.
    assert tiny.occupancy().largest_free_block < 2 * kept * 8
    assert obey(tiny, p, [(INSERT, 0), (SUM, 0), (GET, -1)]) == [[0, sum(range(kept)), kept - 1]]
    with pytest.raises(ga.HeapExhaustedError, match=f"^{2501 - kept} allocations failed"):
        tiny.check()
    tiny.free(hog)
    assert obey(tiny, p, [(APPEND, 1), (FREE, 0)]) == [[1, 0]]
    assert tiny.occupancy().live_blocks == len(fillers)


def test_a_list_that_could_not_be_made_is_empty_and_harmless(tiny):
    tiny.malloc(tiny.occupancy().largest_free_block)
    (p,) = run(_new, tiny, 0)
    commands = [(APPEND, 1), (SUM, 0), (SUM_VIEW, 0), (IS_TRUE, 0), (CLEAR, 0), (FREE, 0)]
    assert (p, obey(tiny, p, commands)) == (0, [[0, 0, 0, -1, 0, 0]])
    with pytest.raises(ga.HeapExhaustedError, match=r"^2 allocations"):
        tiny.check()


def test_a_list_of_records_can_be_passed_returned_and_rebound(new_heap, backend):
    def make(h, weight):
        nodes = ga.heap_list(h, NODE)
        nodes.append((1, weight, 0))
        return nodes

    make = device_function(make, backend)

    def body(i, h, out, counts):
        nodes = make(h, 0)
        for k in range(counts[i]):
            nodes.free()
            nodes = make(h, k)
        same = nodes
        for node in nodes:  # it grows, and moves, on the way
            if len(same) < 20:
                same.append(node)
                nodes[-1].next = len(nodes)
        last = nodes.pop()
        nodes.append((9, 9, 9))
        out[i] = 1000 * nodes[5].weight + last.next + nodes[20].tag
        nodes.free()

    h = new_heap(debug=True)  # whose poison would show a read of the old items
    assert run(body, h, [1, 2, 8]).tolist() == [20, 1020, 7020]
    with pytest.raises(ga.InvalidIndexError, match=r"^3 invalid calls.*index 20"):
        h.check()
    assert h.occupancy().live_blocks == 0


@pytest.mark.not_under_mlir("it cannot index an array by a field's name")
def test_extend_takes_arrays_of_any_stride_and_lists_and_casts(new_heap, backend):
    def body(i, h, given, nodes, out, nodes_out):
        items, small = ga.heap_list(h, np.float64), ga.heap_list(h, np.int8)
        taken = small.extend(given[:0]) + small.extend(given[:3]) + items.extend(given[::-2])
        taken += items.extend(small) + items.extend(nodes["tag"])
        for _ in range(2):  # the source moves while it is being read
            taken += items.extend(items) + items.extend(items.view()[::-1])
        records = ga.heap_list(h, NODE)
        taken += records.extend(nodes[::-1]) + records.extend(records)
        out[0] = taken
        for k in range(len(items)):
            out[1 + k] = items[k]
        for k in range(len(records)):
            nodes_out[k] = records[k]

    h = new_heap(debug=True)  # whose poison would show a read of the old items
    given, nodes = np.arange(250, 260), np.array([(k, k / 2, -k) for k in range(5)], NODE)
    expected = [259, 257, 255, 253, 251, -6, -5, -4, 0, 1, 2, 3, 4]
    for _ in range(2):
        expected = 2 * expected + 2 * expected[::-1]
    arrays = given, nodes, np.zeros(1 + len(expected)), np.zeros(10, NODE)
    there = [to_backend(array, backend) for array in arrays]
    for_each(body, backend)(1, h, *there)
    assert to_host(there[2]).tolist() == [11, *expected]
    assert to_host(there[3]).tolist() == 2 * nodes[::-1].tolist()
    h.check()


def _from_local_and_shared(i, h, out, unused):
    local, shared = cuda.local.array(3, np.int16), cuda.shared.array(2, np.bool_)
    local[0], local[1], local[2], shared[0], shared[1] = 2, 3, 4, True, False
    items = ga.heap_list(h, np.int32)
    items.extend(local)
    items.extend(shared)
    for item in items:
        out[i] = 10 * out[i] + item


@pytest.mark.not_under_mlir("the kernel names numba-cuda's own arrays")
def test_extend_takes_local_and_shared_arrays(h):
    if h.backend == "cpu":
        pytest.skip("only kernels have such arrays")
    assert run(_from_local_and_shared, h, 0) == 23410


def _only_write(i, h, out, addresses):
    def reach():
        return ga.heap_list_at(h, addresses[i], np.int32)

    k = addresses.size - addresses.size  # not a constant
    first, second = reach(), reach().view()
    first[k], second[k + 1] = 10, 20
    fresh = ga.heap_empty(h, 1, np.int32)
    out[i] = ga.heap_address(fresh)
    fresh[k] = 30


def test_stores_that_are_never_read_survive_closures_and_prange(h):
    inlined = numba.njit(inline="always")(_only_write)

    @numba.njit(parallel=True)
    def in_prange(h, out, addresses):
        for i in numba.prange(out.size):
            inlined(i, h, out, addresses)

    for parallel in (False, True)[: 1 + (h.backend == "cpu")]:
        addresses, fresh = run(_new, h, [0, 0]), np.zeros(2, np.int64)
        obey(h, addresses, [(APPEND, 0), (APPEND, 0)])
        if parallel:
            in_prange(h, fresh, addresses)
        else:
            fresh = run(_only_write, h, addresses)
        assert obey(h, addresses, [(GET, 0), (GET, 1), (FREE, 0)]) == [[10, 20, 0]] * 2
        for p in fresh:
            assert h.read(p, 1, np.int32) == 30
            h.free(p)
    assert_like_new(h)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i, h: ga.heap_list(h, 8), r"heap_list\(\): dtype must be a NumPy dtype"),
        (lambda i, h: ga.heap_list(h, np.int8).append(0.5), "x must fit int8, but is float64"),
        (lambda i, h: ga.heap_list(h, NODE).append((1, 2)), r"x must fit records of \(tag"),
        (lambda i, h: ga.heap_list(h, np.int8)[0.5], r"list\[k\]: k must be an integer"),
        (
            lambda i, h: ga.heap_list(h, np.int8).extend(i),
            "items must be a tuple, a row, a heap list or a 1-d",
        ),
        (
            lambda i, h: ga.heap_list(h, np.int8).extend(ga.heap_empty(h, (1, 1), np.int8)),
            "or a 1-d array, not a 2-d array of int8",
        ),
        (
            lambda i, h: ga.heap_list(h, np.int8).extend(ga.heap_list(h, np.float32)),
            r"extend\(\): items must fit int8, but holds float32",
        ),
        (lambda i, h: ga.heap_list(h, np.int8, 0.5), r"heap_list\(\): capacity must be an integer"),
        (lambda i, h: ga.heap_list(h, np.int8).insert(0.5, 1), r"insert\(\): k must be an integer"),
        (lambda i, h: ga.heap_list(h, np.int8).insert(0, 0.5), r"insert\(\): x must fit int8"),
        (lambda i, h: ga.heap_list(h, np.int8).pop(0.5), r"pop\(\): k must be an integer"),
        (lambda i, h: ga.heap_list(h, np.int8).swap(0, 0.5), r"swap\(\): j must be an integer"),
        (lambda i, h: ga.heap_free(h, ga.heap_list(h, np.int8)), r"its own free\(\)"),
    ],
)
def test_a_wrong_argument_is_named(h, body, message):
    assert_refused(body, h, message)
