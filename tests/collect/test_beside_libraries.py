"""On a GPU: other libraries' arrays and streams, graphs, and results beyond 2^31 items."""

import gc

import numpy as np
import pytest
from numba import cuda
from numba.extending import overload
from plain_python import assert_same, expected
from test_collect import count_up

import gpualloc as ga
from gpualloc import collect

pytestmark = pytest.mark.cuda
LENGTHS = np.arange(5000) % 50


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@collect(np.float32)
def _column(i, out, table):
    out.append(table[i, 1])


def test_arrays_go_both_ways_with_no_copy(cupy, torch):
    table = np.arange(12, dtype=np.float32).reshape(4, 3)
    tensor = torch.tensor(table, device="cuda", requires_grad=True)
    for given in (cupy.asarray(table), tensor, cuda.to_device(table), torch.tensor(table)):
        assert _column.flat(4, given).copy_to_host().tolist() == [1, 4, 7, 10]
    for given in (cupy.asarray(table).T, tensor.T, cupy.asarray(table.T[::-1].copy())[::-1]):
        values = _column.flat(3, given)
        address = values.__cuda_array_interface__["data"][0]
        assert torch.as_tensor(values, device="cuda").data_ptr() == address
        assert torch.from_dlpack(values).data_ptr() == cupy.asarray(values).data.ptr == address
        assert cupy.from_dlpack(values).tolist() == [3, 4, 5]
    pytest.raises(TypeError, _column.flat, 4, tensor.bfloat16()).match("'table' holds torch.bfl")


def test_it_follows_the_work_on_a_side_stream(torch):
    side, lengths = torch.cuda.Stream(), torch.zeros(1000, dtype=torch.int64, device="cuda")
    out, count = torch.empty(5000, dtype=torch.int32, device="cuda"), lengths.new_zeros(())
    count_up.flat(1000, lengths)
    calls = (
        lambda: len(count_up.flat(1000, lengths)),
        lambda: len(count_up.flat(1000, lengths, stream=side)),
        lambda: count_up.flat(1000, lengths, out=out, count=count) or int(count),
    )
    for k, call in enumerate(calls, 1):
        with torch.cuda.stream(side):
            torch.cuda._sleep(20_000_000)
            lengths.fill_(k)
            assert call() == 1000 * k


def test_calls_that_do_not_wait_may_overlap(cupy):
    streams, lengths = (
        [cupy.cuda.Stream(non_blocking=True) for _ in range(4)],
        cupy.asarray(LENGTHS),
    )
    outs = [(cupy.empty(LENGTHS.sum(), np.int32), cupy.empty(1, np.int64)) for _ in range(40)]
    cupy.cuda.Device().synchronize()
    for k, (out, count) in enumerate(outs):
        count_up.flat(5000 - k, lengths, out=out, count=count, stream=streams[k % 4])
    ga.heap.default().check()
    right = expected(count_up, 5000, LENGTHS)[2][0]
    for k, (out, count) in enumerate(outs):
        total = LENGTHS[: 5000 - k].sum()
        assert int(count[0]) == total and np.array_equal(out[:total].get(), right[:total])
    assert ga.heap.default().occupancy().live_blocks == 0


def test_a_graph_follows_its_input_and_grows_the_heap(torch):
    from gpualloc._memory import gpu_queued

    h, lengths = ga.heap.init(), torch.zeros(100_000, dtype=torch.int64, device="cuda")
    out = lengths.new_empty(100_001), lengths.new_empty(40_000_000, dtype=torch.int32)
    count, graph = lengths.new_zeros(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        pytest.raises(ga.GpuAllocError, count_up.csr, 9, lengths, heap=h).match("being captured")
        count_up.csr(100_000, lengths, heap=h, out=out, count=count)
    for length in (3, 400, 0, 17):
        lengths.fill_(length)
        graph.replay()
        right = 1000 * torch.arange(100_000, device="cuda")[:, None] + torch.arange(length).cuda()
        assert torch.equal(out[1][: int(count)].long(), right.flatten())
        assert int(out[0][-1]) == 100_000 * length
    h.check()
    assert h.size > 160e6 and h.occupancy().live_blocks == 0 and gpu_queued._kept_for_graphs
    del graph
    gc.collect()
    for _ in range(1000):  # the driver reports a graph's end from a thread of its own
        h.trim()
        if not gpu_queued._kept_for_graphs:
            break
    assert not gpu_queued._kept_for_graphs


def test_a_wrong_guess_at_the_size_changes_nothing():
    for length in (40, 40, 41, 400, 400, 30, 0, 1, 400):
        lengths = np.full(3000, length)
        offsets, _, columns = expected(count_up, 3000, lengths)
        assert_same(found := count_up.csr(3000, lengths), [offsets, *columns])
        assert found[1].gpu_data.owner.size <= max(4 * found[1].nbytes, 1 << 17)
        del found


def _hidden_barrier():
    pass


@overload(_hidden_barrier)
def _compiled_barrier():
    def barrier():
        cuda.syncthreads()

    return barrier


def test_a_barrier_that_only_the_compiler_sees_is_refused():
    with pytest.raises(TypeError, match="cannot use a barrier"):
        collect(np.int32)(lambda i, out: _hidden_barrier()).flat(1)


@collect(np.uint8)
def _bytes(i, out, length):
    for k in range(length):
        out.append((i * length + k) % 251)


@pytest.mark.parametrize(("rows", "length"), [(1 << 20, 2100), (2**31 + 1000, 1)])
def test_more_than_two_billion_items(cupy, rows, length):
    with ga.heap.init() as h:
        values = cupy.asarray(_bytes.flat(rows, length, heap=h))
    assert values.size == rows * length > 2**31
    whole = values.size // 251 * 251
    assert (values[:whole].reshape(-1, 251) == cupy.arange(251, dtype=np.uint8)).all()
    assert values[whole:].tolist() == list(range(values.size - whole))
