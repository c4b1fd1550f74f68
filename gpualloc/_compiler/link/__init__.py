"""Compiling device functions once, and linking them into kernels. Start at `registry`."""
