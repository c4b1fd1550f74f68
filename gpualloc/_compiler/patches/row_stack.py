"""Lets numba-cuda 0.30 compile with NumPy 2.5, which has dropped `np.row_stack`.

One of its modules names that function as it is imported, which would be at the first compile. So
the module is imported here, with a stand-in that is removed again at once.
"""

import importlib

import numpy as np

from .table import replaced

if not hasattr(np, "row_stack"):
    with replaced(np, "row_stack", lambda tup: np.vstack(tup)):
        importlib.import_module("numba.cuda.np.arrayobj")
