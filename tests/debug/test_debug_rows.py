"""On a debug heap every piece of a row is a block, with guards and an owner of its own."""

import numpy as np
import pytest
from row_steps import APPEND, CLEAR, EXTEND, LEAVE_OPEN, POP, SLAB_ROWS, STORE, WRITE, Rows
from threads import overwrite

from gpualloc import HeapCorruptionError, HeapLeakWarning

pytestmark = pytest.mark.only("scatter")


@pytest.fixture
def h(new_heap):
    return new_heap("16MiB", debug=True)


def _pieces(rows):
    """The address and the size of each live block but the table."""
    leaks = rows.h.leaks()
    blocks = zip(leaks.addresses.tolist(), leaks.sizes.tolist(), strict=True)
    return [(p, size) for p, size in blocks if p != rows.r._holding.block]


def test_no_length_makes_a_row_touch_a_guard_or_leak(h, backend):
    lengths = [7, 8, 21] if backend == "simulator" else range(300)
    plans = [(kind, n) for kind in (APPEND, WRITE, EXTEND, STORE) for n in lengths]
    rows = Rows(h, SLAB_ROWS)
    rows.change(
        [[(kind, k, n), (POP, k, n // 3), (WRITE, k, n % 11)] for k, (kind, n) in enumerate(plans)]
    )
    rows.assert_agree()
    rows.launch([[(LEAVE_OPEN, 0, 100)]])
    rows.r.free()
    h.check()
    assert not h.leaks()


@pytest.mark.parametrize("kind", [APPEND, WRITE, EXTEND])
def test_a_write_past_a_rows_piece_or_after_its_clearing_is_caught(h, kind):
    rows = Rows(h, SLAB_ROWS)
    rows.change([[(kind, 5, 8)]])
    ((p, size),) = _pieces(rows)
    assert h.read(p, size // 4, np.int32).tolist() == rows.lists[5]
    overwrite(h, p + size, np.zeros(1, np.int32))
    pytest.raises(HeapCorruptionError, h.check).match(f"past the end of the block at {p:#x}")
    rows.change([[(CLEAR, 5, 0)]])
    overwrite(h, p, np.zeros(1, np.int32))
    pytest.raises(HeapCorruptionError, h.check).match(f"{p:#x}, of 32 bytes, after it was freed")


def test_a_ragged_that_is_not_freed_is_listed_piece_by_piece(h):
    rows = Rows(h, SLAB_ROWS)
    rows.change([[(WRITE, 0, 9)], [(APPEND, 1, 1)], [(EXTEND, 2, 300)]])
    assert sorted(size for _, size in _pieces(rows)) == [32, 32, 64, 32 + 4 * 300]
    with pytest.warns(HeapLeakWarning, match="5 live blocks"):
        h.close()
