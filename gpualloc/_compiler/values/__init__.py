"""The values that kernels pass to gpualloc: heaps, items, arrays and dtypes."""
