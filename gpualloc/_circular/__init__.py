"""The circular heap: a ring of segments, each a header and a block of any length.

A request takes the next free segments that fit, under locks. The ideas are CMalloc's (Vinkler and
Havran, 2014). `layout.py` defines the terms, and `allocator.py` has malloc and free.
"""
