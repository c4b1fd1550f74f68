"""Rewrite the tables of figures in the README and the docs: python -m benchmarks.manual"""

from . import PAGES, load, with_figures

runs = load()
for page in PAGES:
    page.write_text(with_figures(page.read_text("utf-8"), *runs), "utf-8")
