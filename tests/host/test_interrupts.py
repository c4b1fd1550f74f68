"""After Ctrl-C at any line of a host call, every object is usable and no memory is lost."""

import gc
import random
import signal
import threading
import time
from weakref import ref

import numba
import numpy as np
import pytest
from interrupting import at_each_line
from threads import assert_like_new, free, run

import gpualloc as ga
from benchmarks.launch import to_backend, to_host

pytestmark = pytest.mark.only("scatter")
ROWS = [[], [1, 2, 3], list(range(300)), [4]]
OFFSETS, VALUES = np.cumsum([0, *map(len, ROWS)]), np.concatenate(ROWS).astype(np.int64)


@pytest.fixture
def h(new_heap):
    return new_heap("4MiB", page_size=4096)


@pytest.fixture
def most(backend):
    return 25 if backend == "simulator" else 400


def live(h):
    h.verify()
    return h.occupancy().live_blocks


@pytest.mark.parametrize("nbytes", [64, 100_000])
@pytest.mark.parametrize("debug", [False, True])
def test_malloc_returns_its_block_or_keeps_none(new_heap, debug, nbytes, most):
    h, got = new_heap("1MiB", page_size=4096, debug=debug), []

    def check():
        assert live(h) == len(got)
        h.free(got.pop() if got else 0)

    at_each_line(lambda: lambda: got.append(h.malloc(nbytes)), check, most)


def test_a_block_that_awaits_its_free_is_freed_once(h, most):
    def prepare():
        pool = ga.Pool(heap=h)
        pool.empty(1000)
        del pool
        assert h._engine._abandoned
        return h.check

    def check():
        p = h.malloc(8192)  # it may be the same block, which a second free would take away
        assert live(h) == 1
        h.free(p)

    at_each_line(prepare, check, most)


def test_a_ragged_is_made_whole_or_not_at_all(h, most):
    made = []

    def check():
        while made:
            with made.pop() as r:
                assert r.to_list() in (ROWS, [[]] * 3)
        assert live(h) == 0

    at_each_line(lambda: lambda: made.append(ga.Ragged(h, 3, np.int64)), check, most)
    at_each_line(lambda: lambda: made.append(ga.Ragged.from_csr(h, OFFSETS, VALUES)), check, most)


def _append(i, r, out, rows):
    r.append(rows[i], i)


@pytest.mark.parametrize("method", ["clear", "free"])
def test_a_ragged_keeps_all_its_rows_or_none(h, backend, method, most):
    held, padding = [], 0 if backend == "simulator" else 2048

    def prepare():
        held[:] = [ga.Ragged.from_csr(h, np.pad(OFFSETS, (0, padding), "edge"), VALUES)]
        run(_append, held[0], 0)  # with many rows, that takes a slab
        return getattr(held[0], method)

    def check():
        if "freed" not in repr(held[0]):
            assert held[0].to_list()[:4] in ([[0], *ROWS[1:]], [[]] * 4)
        held[0].free()
        assert live(h) == 0
        h.check()

    at_each_line(prepare, check, most)


@pytest.mark.parametrize("name", ["to_csr", "to_csr into", "gather", "lengths", "read", "verify"])
def test_a_call_that_only_reads_can_be_made_again(h, name, most):
    r, p = ga.Ragged.from_csr(h, OFFSETS, VALUES), h.malloc(VALUES.nbytes)
    h.write(p, VALUES)
    out = np.zeros(5, np.int32), np.zeros_like(VALUES)
    call, expected = {
        "to_csr": (lambda: r.to_csr()[1], VALUES),
        "to_csr into": (lambda: r.to_csr(out=out)[1], VALUES),
        "gather": (lambda: h.gather([p], VALUES.size, np.int64)[1], VALUES),
        "lengths": (r.lengths, np.diff(OFFSETS)),
        "read": (lambda: h.read(p, VALUES.size, np.int64), VALUES),
        "verify": (lambda: [live(h)], [live(h)]),
    }[name]
    at_each_line(lambda: call, lambda: np.testing.assert_equal(to_host(call()), expected), most)


@ga.collect(np.int64)
def _copy_rows(i, out, offsets, values):
    out.extend(values[offsets[i] : offsets[i + 1]])


@pytest.mark.parametrize("form", ["new arrays", "out", "count"])
def test_collect_loses_no_memory_and_can_be_called_again(h, backend, form, most):
    arrays = [to_backend(np.array(each), backend) for each in (OFFSETS, VALUES, 0 * VALUES, [0])]
    options = {"new arrays": {}, "out": {"out": arrays[2]}}.get(form)
    options = {"out": arrays[2], "count": arrays[3]} if options is None else options

    def call():
        return _copy_rows.flat(len(OFFSETS) - 1, *arrays[:2], heap=h, **options)

    def check():
        assert live(h) == 0
        result = call()
        np.testing.assert_equal(to_host(arrays[2] if result is None else result), VALUES)

    at_each_line(lambda: call, check, most)


def test_reset_frees_everything_or_nothing(h, most):
    held = []

    def prepare():
        held[:] = [ga.Ragged.from_csr(h, OFFSETS, VALUES)]
        return h.reset

    def check():
        if live(h):
            assert held[0].to_list() == ROWS
        else:
            pytest.raises(ga.HeapClosedError, held[0].to_list)
        held[0].free()
        assert_like_new(h)

    at_each_line(prepare, check, most // 4)


def test_an_error_that_check_was_about_to_raise_is_not_lost(h, most):
    seen = []

    def check_and_note():
        try:
            h.check()
        except ga.InvalidFreeError as error:
            seen.append(str(error))

    def prepare():
        seen.clear()
        free(h, 16)
        return check_and_note

    def check():
        check_and_note()
        assert len(seen) == 1 and seen[0].startswith("1 invalid call")

    at_each_line(prepare, check, most)


def test_growing_and_trimming_leave_a_sound_heap(new_heap, most):
    h = new_heap("8MiB", max_size="64MiB")
    first, got = h.size, []

    def resize():
        h.grow("12MiB")
        h.trim()
        got.append(h.malloc("10MiB"))

    def check():
        assert live(h) == len(got)
        h.free(got.pop() if got else 0)
        h.trim()
        assert h.size == first

    at_each_line(lambda: resize, check, most // 4)


@pytest.mark.parametrize("max_size", [None, "8MiB"])
def test_making_and_closing_a_heap_loses_no_memory(backend, most, max_size):
    memories = []

    def make_and_close():
        with ga.heap.init("1MiB", max_size=max_size, backend=backend) as h:
            anchor = vars(getattr(h._engine.memory, "_anchor", h))
            memories.append((ref(h._engine.memory), anchor.get("_address"), anchor.get("_buffer")))

    def check():
        gc.collect(0)
        ga.heap.init("1MiB", backend=backend).close()

    at_each_line(lambda: make_and_close, check, most // 4)
    gc.collect()
    assert memories and not any(memory() for memory, *_ in memories)
    if backend == "cuda":
        from gpualloc._memory.gpu import _buffer_id

        assert all(_buffer_id(address) != buffer for _, address, buffer in memories)


@pytest.mark.cpu
def test_an_export_on_many_threads_ends_before_a_real_signal_is_passed_on():
    h, values = ga.heap.init("64MiB", backend="cpu"), np.arange(2_000_000)
    r = ga.Ragged.from_csr(h, np.arange(0, values.size + 1, 100), values)
    out, rng = (np.zeros(len(r) + 1, np.int64), np.zeros_like(values)), random.Random(0)
    r.to_csr(out=out)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(30):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.001, 0.01), 0.5)
                while True:
                    r.to_csr(out=out)
            signal.setitimer(signal.ITIMER_REAL, 0)
            out[1][:] = -1
            time.sleep(0.01)
            assert (out[1] == -1).all()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


@pytest.mark.cpu
@pytest.mark.parametrize("as_ragged", [False, True])
def test_a_heap_that_is_closed_stays_mapped_for_a_function_that_is_running(as_ragged):
    @numba.njit(nogil=True)
    def work(given, flags):
        flags[0] = 1
        while not ga.heap_view(flags.ctypes.data, 2, np.int64)[1]:
            step(given[0])

    step = numba.njit(
        (lambda r: r.append(0, r.pop(0)))
        if as_ragged
        else lambda h: ga.heap_free(h, ga.heap_malloc(h, 64))
    )
    h, flags = ga.heap.init("4MiB", backend="cpu"), np.zeros(2, np.int64)
    argument = ga.Ragged.from_csr(h, [0, 1], [5]) if as_ragged else h
    memory = ref(h._engine.memory)
    (thread := threading.Thread(target=work, args=((argument,), flags))).start()
    while not flags[0] and thread.is_alive():
        time.sleep(0.01)
    h.close()
    is_mapped, flags[1] = memory() is not None, 1
    thread.join()
    assert is_mapped and memory() is None
