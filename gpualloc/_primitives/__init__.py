"""The instructions that the allocator is written in.

This package is the only one that differs between GPU, CPU and simulator, and
the only one that knows Numba's internals.
"""
