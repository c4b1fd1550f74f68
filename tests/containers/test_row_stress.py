"""A short run of the stress on rows."""

import numpy as np
import pytest
import row_stress


@pytest.mark.only("scatter")
@pytest.mark.parametrize("is_roomy", [True, False])
def test_stamped_items_survive_every_change(backend, strategy, is_roomy):
    rows = 32 if backend == "simulator" else 8192
    phase = row_stress.Phase(32 << 20 if is_roomy else 1 << 20, rows, 3)
    counted = row_stress.run_phase(phase, backend, seed=0, page_size=4096)
    assert counted["taken"] > 10 * rows
    assert (counted["dropped"] == 0) == (is_roomy or backend == "simulator")


def test_the_stress_notices_a_group_that_is_torn_apart():
    lengths = np.r_[3, np.zeros(row_stress.SHARED_ROWS - 1, int)]
    offsets, group = np.r_[0, np.cumsum(lengths)], row_stress.group_table()[0, -3:]
    row_stress.check_shared_rows(offsets, group, lengths)
    with pytest.raises(AssertionError, match="torn apart"):
        row_stress.check_shared_rows(offsets, group[[1, 0, 2]], lengths)
