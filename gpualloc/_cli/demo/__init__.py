"""`gpualloc demo`: split text into words on the heap, read them back, and free them."""
