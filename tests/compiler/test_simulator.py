import pytest
from threads import python


@pytest.mark.xdist_group("simulator")
def test_every_back_end_test_passes_in_the_simulator():
    done = python(
        "-m", "pytest", "-q", "-m", "simulator", "-p", "no:cacheprovider", NUMBA_ENABLE_CUDASIM="1"
    )
    assert done.returncode == 0, done.stdout[-6000:]
