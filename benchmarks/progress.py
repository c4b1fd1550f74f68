"""Showing how far a long run has come."""

import sys

from gpualloc._base.optional import optional


def bar(steps, title, **options):
    """A tqdm bar over `steps` on a terminal. A log gets one line."""
    if not sys.stderr.isatty():
        print(f"{title} ...", file=sys.stderr, flush=True)
    tqdm = optional("tqdm", "a benchmark or a stress", "-e '.[benchmarks]'").tqdm
    return tqdm(steps, title, disable=None, **options)
