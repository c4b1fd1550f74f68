"""Every change that gpualloc makes to Numba. `table` lists them, each with its reason."""
