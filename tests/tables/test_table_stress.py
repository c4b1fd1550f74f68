"""A short run of the stress on tables."""

import pytest
import table_stress


@pytest.mark.parametrize("key", table_stress.KEYS[::2], ids=["numbers", "bytes"])
def test_every_call_gives_what_it_must_or_is_counted_as_dropped(backend, key):
    threads = {"cuda": 1 << 16, "cpu": 1 << 13, "simulator": 20}[backend]
    assert table_stress.run_phase({}, key, backend, 4, threads)["dropped"] == 0
    if backend != "simulator":  # the slots of its 42,595 keys alone take more than that heap
        assert table_stress.run_phase({"size": "1MiB"}, key, backend, 4, 1 << 14)["dropped"] > 0
