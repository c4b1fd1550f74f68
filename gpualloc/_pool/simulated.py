"""The arrays that a pool of device memory hands out in Numba's simulator."""

from typing import Any

import numpy as np

from .._compiler.runtime import FakeCUDAArray
from .forms import require_alike


class SimulatedArray(FakeCUDAArray):  # type: ignore[misc]
    """The simulator's device array, which also copies padded rows."""

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        ary = np.empty_like(self._ary) if ary is None else ary
        require_alike(self._ary, ary)
        ary[...] = self._ary
        return ary

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        source = getattr(ary, "_ary", ary)
        require_alike(self._ary, source)
        self._ary[...] = source
