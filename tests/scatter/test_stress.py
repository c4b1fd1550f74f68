"""A short run of the stress on every back end."""

import numpy as np
import pytest
import stress

from benchmarks.launch import for_each
from gpualloc import heap
from gpualloc._memory.limits import is_under_the_sanitizer
from gpualloc._scatter import growing_keeper, planning

SCALE = {"cuda": (1024, 60), "cpu": (256, 400), "simulator": (16, 30)}


@pytest.mark.parametrize("debug", [False, True])
def test_stamps_survive_on_a_heap_kept_nearly_full(backend, strategy, debug):
    phase = stress.Phase(1 << 20 if backend == "simulator" else 8 << 20, 4096, 3.0)
    counted, share = stress.run_phase(
        phase, backend, *SCALE[backend], seed=0, debug=debug, strategy=strategy
    )
    assert counted["null"] > 0 and share > 0.4


@pytest.mark.skipif(is_under_the_sanitizer(), reason="it allows no growth during a kernel")
@pytest.mark.xdist_group("growing")
@pytest.mark.filterwarnings("ignore:.*borrowed")
@pytest.mark.parametrize(("pressure", "borrows"), [(0.2, False), (3.0, False), (3.0, True)])
def test_stamps_survive_while_the_heap_grows_and_is_trimmed(
    backend, pressure, borrows, monkeypatch
):
    if borrows and backend == "simulator":
        pytest.skip("its few requests do not outgrow the first piece while the card is full")
    monkeypatch.setattr(growing_keeper, "_SMALLEST_PIECE_BYTES", 1 << 16)
    nbytes = (2 if backend == "simulator" else 16) << 20
    phase = stress.Phase(nbytes, 4096, pressure, grows=True, borrows=borrows)
    counted, _ = stress.run_phase(phase, backend, *SCALE[backend], seed=1)
    assert counted["granted"] > 500 and (counted["null"] == 0 or pressure > 1)


def test_stamps_survive_across_columns(backend, monkeypatch):
    """The host back ends have one column of their own accord."""
    plan = planning.plan
    monkeypatch.setattr(planning, "plan", lambda *given, concurrent: plan(*given, True))
    counted, _ = stress.run_phase(stress.Phase(20 << 20, 4096, 2.0), backend, *SCALE[backend], 2)
    assert counted["granted"] > 1000


def test_the_stress_notices_a_block_handed_out_twice():
    h = heap.init("1MiB", backend="cpu")
    table, counters = np.array([h.malloc(5000)]), np.zeros(4, np.int64)
    stress._stamp(table[0], 5000, 1)
    stress._stamp(table[0] + 4096, 16, 2)
    for_each(stress._empty_table, "cpu")(1, h, table.ctypes.data, counters.ctypes.data)
    assert dict(zip(stress.COUNTERS, counters, strict=True))["bad stamps"] == 1
