"""What lies behind a `Heap`: its kind, its memory, its growth and the record of its incidents."""
