"""What host code calls: `Heap`, `Ragged` and `heap_jit`."""
