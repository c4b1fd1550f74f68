"""Running a collected function in plain Python, to compare with."""

import numpy as np

from benchmarks.launch import to_host


class _Out(list):
    def append(self, *values):
        super().append(values)

    def extend(self, items):
        super().extend((each,) for each in items)


def expected(collector, n, *args):
    """(offsets, rows, columns)"""
    outs = [_Out() for _ in range(n)]
    for i, out in enumerate(outs):
        collector.__wrapped__(i, out, *args)
    items, lengths = [item for out in outs for item in out], [len(out) for out in outs]
    columns = [np.zeros(len(items), part.dtype) for part in collector._parts]
    for k, item in enumerate(items):
        for column, value in zip(columns, item, strict=True):
            column[k] = value
    return np.cumsum([0, *lengths]), np.repeat(np.arange(n), lengths), columns


def assert_same(found, wanted):
    """The very bytes, padding included."""
    assert len(found) == len(wanted)
    for array, right in zip(map(to_host, found), wanted, strict=True):
        assert (array.dtype, array.shape) == (right.dtype, right.shape)
        assert array.tobytes() == right.tobytes()


def assert_agrees(collector, h, n, *args):
    """In all three forms, and with no memory left taken."""
    offsets, rows, columns = expected(collector, n, *args)
    assert_same(collector.csr(n, *args, heap=h), [offsets, *columns])
    assert_same(collector.coo(n, *args, heap=h), [rows, *columns])
    flat = collector.flat(n, *args, heap=h)
    assert_same(flat if len(columns) > 1 else [flat], columns)
    assert h.occupancy().live_blocks == 0
