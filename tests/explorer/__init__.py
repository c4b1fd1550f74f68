"""An interleaving explorer: it runs the shipped allocator source on primitives of its own."""
