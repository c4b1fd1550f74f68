"""The manual's tables of figures, made from the results in `benchmarks/results`.

A page marks a table's place with the name of the function that makes it:

    <!-- figures: times -->
    <!-- end -->
"""

import json
import re
from pathlib import Path

from . import allocator, containers, programs
from .run import Run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
TABLES = {each.__name__: each for each in (*allocator.TABLES, *containers.TABLES, *programs.TABLES)}
PLACE = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.S)


def load():
    """The GPU's results, and the CPU's."""
    folder = ROOT / "benchmarks" / "results"
    return [Run(json.loads((folder / name).read_bytes())) for name in ("h200.json", "cpu.json")]


def with_figures(text, gpu, cpu):
    return PLACE.sub(lambda at: f"{at[1]}\n{TABLES[at[2]](gpu, cpu)}\n\n{at[3]}", text)
