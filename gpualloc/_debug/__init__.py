"""`debug=True`: guards, poison and a quarantine, as a strategy around another strategy.

A debug heap has a Numba type of its own, so an ordinary heap's kernels hold none of this code.
"""
