"""What kernels call: `heap_malloc` and the rest, arrays and lists."""
