"""Copying rows to and from arrays outside the heap, for any container."""
