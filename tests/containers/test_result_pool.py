"""On a GPU, an export's memory serves a later one, but only once nothing can still be using it."""

import gc

import numpy as np
import pytest
from busy_streams import independent_stream, kept_busy
from numba import cuda

import gpualloc as ga

pytestmark = pytest.mark.cuda
COUNT = 1 << 20


@pytest.fixture
def h():
    with ga.heap.init("64MiB") as h:
        yield h


def _filled_with(h, number):
    return ga.Ragged.from_csr(h, [0, COUNT], np.full(COUNT, number, np.int32))


def _export_and_drop(r, **options):
    """Returns the address that the values had."""
    address = r.to_csr(**options)[1].__cuda_array_interface__["data"][0]
    gc.collect()
    return address


def test_a_dropped_result_is_used_again(h):
    r = _filled_with(h, 1)
    assert len({_export_and_drop(r) for _ in range(4)}) == 1


def test_with_a_stream_it_is_used_again_only_once_every_stream_has_moved_on(h):
    r, stream = _filled_with(h, 1), independent_stream()
    first = _export_and_drop(r, stream=stream)
    with kept_busy(independent_stream()):
        addresses = [first, *(_export_and_drop(r, stream=stream) for _ in range(4))]
    assert len(set(addresses)) == 5
    cuda.synchronize()
    held = {_export_and_drop(r, stream=stream) for _ in range(10)}
    assert {_export_and_drop(r, stream=stream) for _ in range(100)} <= held | {*addresses}


@pytest.mark.parametrize("holder", ["array", "slice", "cupy", "cupy dlpack", "torch dlpack"])
def test_it_is_not_used_again_while_anything_refers_to_it(h, holder):
    ones, twos = _filled_with(h, 1), _filled_with(h, 2)
    held = ones.to_csr()[1]
    address = held.__cuda_array_interface__["data"][0]
    if holder == "slice":
        held = held[: COUNT // 2]
    elif holder != "array":
        module = pytest.importorskip(holder.split()[0])
        held = (module.from_dlpack(held) if "dlpack" in holder else module.asarray(held))[:-1]
    gc.collect()
    others = [twos.to_csr()[1] for _ in range(8)]  # more than the pool keeps
    assert address not in [each.__cuda_array_interface__["data"][0] for each in others]
    h.close()
    assert (cuda.as_cuda_array(held).copy_to_host() == 1).all()
