"""The allocator as compiled code: each kind of heap's functions, and their form for CUDA C++."""
