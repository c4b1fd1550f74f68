"""What plugs into Numba. This is the only folder that imports its private modules."""
