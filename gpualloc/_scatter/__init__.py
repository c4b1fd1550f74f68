"""The scatter heap: small blocks are slots in pages of one size, and large ones are runs of pages.

Start reading at `allocator.py`. docs/internals defines the terms, and says why it is safe.
"""
