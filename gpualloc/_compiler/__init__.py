"""What plugs into Numba: types, lowerings and hooks.

This is the only folder that imports Numba's private modules. Start at `registry`.
"""
