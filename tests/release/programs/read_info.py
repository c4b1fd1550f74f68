"""A script that reads `gpualloc info --json`. It sees a card's keys only where there is a GPU."""

import json
import subprocess
import sys

CARD = {
    "device",
    "name",
    "compute_capability",
    "total_bytes",
    "free_bytes",
    "context_bytes",
    "granularity_bytes",
    "smallest_allocation_bytes",
    "largest_heap_bytes",
}

info = json.loads(subprocess.check_output([sys.executable, "-m", "gpualloc", "info", "--json"]))
assert {"cpu", "simulator"} <= set(info["backends"])
assert info["versions"]["gpualloc"]
assert info["cards"] or info["problems"]
for card in info["cards"]:
    assert set(card) >= CARD
