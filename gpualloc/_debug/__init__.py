"""`debug=True`: a strategy that wraps another, to detect stray writes and leaks.

*Guards* are bytes of a known value on both sides of a block, and *poison* is a known value written
over a freed one. A freed block waits in a *quarantine* before its memory is used again.

A debug heap has a Numba type of its own, so an ordinary heap's kernels hold none of this code.
"""
