"""The circular heap: a ring of segments of any length, taken by next fit under try-locks.

Its ideas are CMalloc's (Vinkler and Havran, 2014). Start reading at `allocator.py`.
"""
