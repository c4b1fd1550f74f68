"""One declaration gives a container all that it needs on every back end, and an owner."""

import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
import tally
from tally import Tally
from threads import assert_like_new, assert_refused, run

import gpualloc as ga
from gpualloc._compiler.link import units


def _add(i, pairs, out, keys):
    out[i] = pairs.add(keys[i], 0.5)


def _read(i, pairs, out, keys):
    for pair in pairs:
        out[i] += int(2 * pair["f1"]) * (pair["f0"] == keys[i])
    out[i] += 100 * pairs.count(keys[i]) + 10_000 * len(pairs) * bool(pairs)


def test_a_tiny_container_works(either_heap):
    assert len(Path(tally.__file__).read_text().splitlines()) < 60
    with Tally(either_heap, 12) as pairs:
        assert run(_add, pairs, np.arange(12) % 5).all() and not run(_add, pairs, [7]).any()
        assert run(_read, pairs, [0, 4, 7]).tolist() == [120_303, 120_202, 120_000]
    either_heap.check()
    assert either_heap.occupancy().live_blocks == 0
    assert {tally.add, tally.count, tally.length, tally.run} <= units.KERNELS_CALL  # for `warm`


@pytest.mark.only("scatter")
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i, pairs: pairs.add(1), "a value for each of 2 columns, not 1"),
        (lambda i, pairs: pairs.add(0.5, 1), r"add\(\): values must fit"),
        (lambda i, pairs: pairs.count(0.5), r"count\(\): key must fit int64"),
    ],
)
def test_its_arguments_are_checked(h, body, message):
    assert_refused(body, Tally(h, 1), message)


@pytest.fixture(
    params=[lambda h: Tally(h, 4), lambda h: ga.Ragged(h, 4, "i4")], ids=["tiny", "rows"]
)
def new(request):
    return request.param


def _length(i, container, out, unused):
    out[i] = len(container)


@pytest.mark.only("scatter")
@pytest.mark.parametrize(
    "end", [lambda c, h: c.free(), lambda c, h: h.reset(), lambda c, h: h.close()]
)
def test_an_owner_refuses_use_once_its_memory_has_gone(h, new, end):
    container = new(h)
    pytest.raises(TypeError, pickle.dumps, container).match("cannot be pickled")
    end(container, h)
    pytest.raises(ga.HeapClosedError, run, _length, container, 0)
    container.free()


@pytest.mark.only("scatter")
def test_an_owner_keeps_its_heap_alive(backend, new):
    container = new(h := ga.heap.init("1MiB", backend=backend))
    h = weakref.ref(h)
    gc.collect()
    run(_length, container, 0)
    del container
    gc.collect()
    assert h() is None


def _fill(i, r, out, lengths):
    for k in range(lengths[i]):
        r.append(i, k)


def test_a_loop_that_drops_its_containers_stays_at_a_steady_size(h, backend):
    lengths = np.full(20 if backend == "simulator" else 3000, 50)
    run(_fill, ga.Ragged(h, lengths.size, np.int32), lengths)
    gc.collect()  # a compiler's frames can hold the first launch's arguments
    for _ in range(6):
        r = ga.Ragged(h, lengths.size, np.int32)
        assert h.occupancy().live_blocks == 1
        run(_fill, r, lengths)
        r.to_csr()
    cycle = [r, Tally(h, 5)]
    cycle.append(cycle)
    del r, cycle
    gc.collect()
    assert_like_new(h)


@pytest.mark.only("scatter")
def test_one_that_is_dropped_after_a_reset_frees_nothing(h, new):
    dropped, later = new(h), new(h)
    del dropped
    h.reset()
    blocks = [h.malloc(size) for size in (80, 96, 96, 80)]
    del later
    assert h.occupancy().live_blocks == len(blocks)
