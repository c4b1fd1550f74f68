import pytest
from threads import python

_PARTS = "not circular", "circular"


@pytest.mark.slow
@pytest.mark.parametrize(
    "part",
    [pytest.param(k, marks=pytest.mark.xdist_group(f"simulator, {k}")) for k in _PARTS],
)
def test_every_back_end_test_passes_in_the_simulator(part):
    options = "-q", "-m", "simulator", "-k", part, "-p", "no:cacheprovider"
    done = python("-m", "pytest", *options, NUMBA_ENABLE_CUDASIM="1")
    assert done.returncode == 0, done.stdout[-6000:]
