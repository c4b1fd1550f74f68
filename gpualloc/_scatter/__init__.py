"""The scatter heap: size-class pages and page runs, found through bitfields.

Start at `allocator`. docs/design.md says why the protocol is safe.
"""
