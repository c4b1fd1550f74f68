"""How long a picture of a large heap takes."""

import io
from fractions import Fraction

import numpy as np

from gpualloc import heap_malloc
from gpualloc._memory import source_for

from . import kernels, requests
from .allocators import STRATEGIES, allocator
from .launch import to_backend
from .timing import wall_time

_HEAP_BYTES, _HEAP_BYTES_A_BLOCK = 100 << 30, 3200


def tables(settings, time_limit):
    yield "Heap.plot(), s", {name: _times(name, settings) for name in STRATEGIES}


def _times(name, settings):
    backend = settings.backend
    room = source_for(backend, None).share_of_free(Fraction(9, 10))
    with allocator(name, backend).open(min(_HEAP_BYTES // settings.divisor, room)) as h:
        blocks = h.size // _HEAP_BYTES_A_BLOCK
        addresses = to_backend(np.zeros(blocks, np.int64), backend)
        kernels.allocate(heap_malloc, requests.mixed, backend)(blocks, h, addresses, 16)
        h.check()

        def seconds():
            return wall_time(lambda: h.plot().savefig(io.BytesIO()), backend)[0] / 1e6

        row = {"heap, GiB": h.size / 2**30, "live blocks": blocks}
        return row | {"first picture": seconds(), "later ones": seconds()}
